"""Looking after the state directory: a lock, journal or socket that goes missing is put back."""

import os
from collections.abc import Callable, Iterable

from pycron.control.server import Server
from pycron.journal.location import BOOKMARK, JOURNAL, LOCK, SOCKET, WEB_ADDRESS
from pycron.journal.ownership import Ownership, TakenError
from pycron.recording.recorder import Recorder
from pycron.runtime.part import EverySecond
from pycron.runtime.watched import Watched

# One refusal proves nothing, since a command that checks for a running scheduler holds the lock for
# a moment. Only a rival scheduler keeps it.
_REFUSALS_BEFORE_STOPPING = 3


class StateDirKeeper(EverySecond):
    """Checks the directory each second, while `must_poll` says so or a repair is unfinished.

    `must_poll` is true while files may change without a watcher reporting it. `give_way` is called
    to stop this scheduler, if another scheduler has taken the directory. `users_paths` are the
    crontabs and the working directory.
    """

    def __init__(
        self,
        ownership: Ownership,
        recorder: Recorder,
        server: Server,
        users_paths: Iterable[str],
        give_way: Callable[[], None],
        must_poll: Callable[[], bool],
    ) -> None:
        super().__init__(self._repair, lambda: self._needs_repair or must_poll())
        self._needs_repair = True
        self._ownership = ownership
        self._recorder = recorder
        self._server = server
        self._folder = ownership.folder
        self._give_way = give_way
        self._refusals = 0  # how many tries in a row have found the lock taken
        # A repair may recreate the state directory and its parents, but never a folder that also
        # held the user's files. If a deploy has removed such a folder, recreating it empty would
        # make it look as if the crontabs had been deleted. So repairs wait until `_must_exist` is
        # back.
        shared = {_shared_folder(self._folder, path) for path in users_paths}
        self._must_exist = max(shared, key=len)  # the deepest, which is inside all the others

    def _repair(self) -> None:
        """Put back the lock, and then the journal and the socket, if any is missing."""
        self._needs_repair = not self._restore_lock()
        if not self._needs_repair:
            self._recorder.journal.keep_in_place()
            self._restore_socket()

    def _restore_lock(self) -> bool:
        """Take the lock again if it has gone, and return whether it is held.

        If a rival keeps it for a few seconds, this scheduler stops.
        """
        try:
            os.stat(self._must_exist)  # raises if it is gone, before any folder is made
            if self._ownership.restore_files():
                self._recorder.note("warning", f"the lock in {self._folder} had gone, and is back")
        except TakenError as error:
            self._refusals += 1
            if self._refusals == _REFUSALS_BEFORE_STOPPING:
                self._recorder.note("error", f"{error.message}, so this one stops")
                self._give_way()
            return False
        except OSError as error:
            self._recorder.warn(
                "state directory", f"cannot take {self._folder} back: {error.strerror}"
            )
            return False
        self._refusals = 0
        return True

    def _restore_socket(self) -> None:
        """Make the control socket again if it has gone, or warn that it cannot be made."""
        try:
            self._server.listen()
        except OSError as error:
            self._needs_repair = True
            loss = f"no control socket, so no trigger, kill or pause: {error.strerror}"
            self._recorder.warn("socket", loss)


def watched_in(folder: str) -> list[Watched]:
    """Return the state directory's files, for a watcher that reports when one has gone.

    The journal's contents are watched too, to notice if the file is emptied. That is cheap, since
    most writes go to its write-ahead log.
    """
    entries = [
        Watched(os.path.join(folder, name)) for name in (LOCK, BOOKMARK, SOCKET, WEB_ADDRESS)
    ]
    journal = os.path.join(folder, JOURNAL)
    return [*entries, Watched(journal, contents_matter=True), Watched(f"{journal}-wal")]


def _shared_folder(state: str, path: str) -> str:
    """Return the deepest folder that holds both the state directory and a user's path.

    A repair must not recreate that folder. But a repair may recreate the state directory itself. So
    if `path` is inside the state directory, the result is the state directory's parent.
    """
    shared = os.path.commonpath([state, os.path.join("/", path)])
    is_inside_state = shared == state and path != state
    return os.path.dirname(state) if is_inside_state else shared
