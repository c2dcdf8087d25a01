"""Keeping the state directory: if it goes missing, its lock, journal and socket are put back."""

import os
from collections.abc import Callable, Iterable

from pycron.control.server import Server
from pycron.journal.location import BOOKMARK, JOURNAL, LOCK, SOCKET, WEB_ADDRESS
from pycron.journal.ownership import Ownership, TakenError
from pycron.recording.recorder import Recorder
from pycron.runtime.part import EverySecond
from pycron.runtime.watched import Watched

# A reader's probe holds the lock for a moment; a rival holds it for good.
_SECONDS_TO_YIELD = 3


class StateDirKeeper(EverySecond):
    """Checks the directory each second, while `must_poll` says so or something is amiss."""

    def __init__(
        self,
        ownership: Ownership,
        recorder: Recorder,
        server: Server,
        users_paths: Iterable[str],
        give_way: Callable[[], None],
        must_poll: Callable[[], bool],
    ) -> None:
        super().__init__(self._keep, lambda: self._is_amiss or must_poll())
        self._is_amiss = True
        self._ownership, self._recorder, self._server = ownership, recorder, server
        self._folder, self._give_way, self._refusals = ownership.folder, give_way, 0
        # Made again, a folder that a deploy has taken away would pass for an empty crontab.
        shared = {_shared_folder(self._folder, path) for path in users_paths}
        self._not_ours_to_make = max(shared, key=len)

    def _keep(self) -> None:
        """Put back the lock, and then the journal and the socket, if any is missing."""
        self._is_amiss = not self._keep_lock()
        if not self._is_amiss:
            self._recorder.journal.keep_in_place()
            self._keep_socket()

    def _keep_lock(self) -> bool:
        """Take the lock again if it has gone, and return whether it is held.

        If a rival keeps it for a few seconds, this scheduler stops.
        """
        try:
            os.stat(self._not_ours_to_make)
            if self._ownership.keep():
                self._recorder.note("warning", f"the lock in {self._folder} had gone, and is back")
        except TakenError as error:
            self._refusals += 1
            if self._refusals == _SECONDS_TO_YIELD:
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

    def _keep_socket(self) -> None:
        """Make the control socket again if it has gone, or warn that it cannot be made."""
        try:
            self._server.listen()
        except OSError as error:
            self._is_amiss = True
            loss = f"no control socket, so no trigger, kill or pause: {error.strerror}"
            self._recorder.warn("socket", loss)


def watched_in(folder: str) -> list[Watched]:
    """Return what the keeper looks at. The journal's own file is written only now and then."""
    entries = [
        Watched(os.path.join(folder, name)) for name in (LOCK, BOOKMARK, SOCKET, WEB_ADDRESS)
    ]
    journal = os.path.join(folder, JOURNAL)
    return [*entries, Watched(journal, contents_matter=True), Watched(f"{journal}-wal")]


def _shared_folder(state: str, path: str) -> str:
    """Return the deepest folder that holds both the state directory and a user's path.

    For a path inside the state directory, it is that directory's parent.
    """
    shared = os.path.commonpath([state, os.path.join("/", path)])
    return os.path.dirname(state) if shared == state != path else shared
