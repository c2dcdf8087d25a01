"""What passes from a scheduler to its successor in a restart: saving it, and taking it over."""

import os
import socket
from collections.abc import Callable
from functools import partial

from pycron import __version__
from pycron.config.source import Source
from pycron.control.server import Caller
from pycron.daemon.job_table import JobTable, save_job
from pycron.daemon.live_runs import LiveRuns
from pycron.daemon.reload import Reloader
from pycron.daemon.survivors import Survivors
from pycron.errors import PycronError
from pycron.model import named
from pycron.model.handover import VERSION, Handover, Rehearsal, SavedNotice, SavedText
from pycron.model.requests import Restarted
from pycron.model.settings import Settings
from pycron.notify.notifier import Notifier
from pycron.process.supervisor import Supervisor
from pycron.runtime import descriptor_store

_CALLER = "caller of restart"  # names the connection on which `pycron restart` awaits its reply


class Handovers:
    """Gathers a `Handover` from the parts before a restart, and gives it back to them after one."""

    def __init__(
        self,
        settings: Settings,
        *,
        token: str,
        reloader: Reloader,
        jobs: JobTable,
        supervisor: Supervisor,
        live: LiveRuns,
        survivors: Survivors,
        notifier: Notifier,
    ) -> None:
        self._settings = settings
        self._token = token
        self._reloader = reloader
        self._jobs = jobs
        self._supervisor = supervisor
        self._live = live
        self._survivors = survivors
        self._notifier = notifier

    def rehearsal(self) -> Rehearsal:
        """Return the question to put to the installed pycron: could it take over from this one?

        Raise an error if no version could, because a crontab cannot be read a second time.
        """
        if pipes := self._reloader.loader.files.read_from_pipes:
            message = f"cannot restart: its jobs came through a pipe ({pipes[0]})"
            raise PycronError(message, "a pipe cannot be read again; keep the jobs in a file")
        layout = None  # of the cluster's keys in Redis
        if self._settings.redis:
            # The module is loaded already, so this import gives the running version's format, even
            # if another version has been installed since.
            from pycron.cluster.records import FORMAT

            layout = FORMAT
        settings = named.dumps(self._settings)
        return Rehearsal(VERSION, settings, layout, self._reloader.tolerated_errors())

    def hand_over(self, asked_by: str, caller: Caller) -> Handover:
        """Gather all that the next scheduler needs and the journal lacks."""
        notices = self._notifier.undelivered()  # mails and pings
        texts = self._reloader.loader.files.last_good()  # of the crontabs
        return Handover(
            format=VERSION,
            version=__version__,
            token=self._token,
            asked_by=asked_by,
            descriptor_limit=self._supervisor.launcher.limit_for_jobs,
            descriptors={**descriptor_store.kept(), _CALLER: caller.fileno()},
            children=self._supervisor.save(),
            runs=self._live.save(),
            notices=[SavedNotice(notice, save_job(job)) for notice, job in notices],
            texts=[SavedText(named.dumps(source), text) for source, text in texts.items()],
        )

    def take_over(self, handover: Handover) -> Callable[[], None]:
        """Resume the runs and unsent notices that the last scheduler handed over.

        Return a function that tells the waiting `pycron restart` command that it has succeeded.
        """
        self._supervisor.launcher.limit_for_jobs = handover.descriptor_limit
        unclaimed = {child.marker: child for child in handover.children}
        for saved in handover.runs:
            child = unclaimed.pop(saved.run.marker)
            self._survivors.resume(saved, self._jobs.restore(saved.job), child)
        for helper in unclaimed.values():  # a child that is no run's is a helper process
            self._supervisor.dismiss(helper)
        for notice, job in handover.notices:
            self._notifier.send(notice, self._jobs.restore(job))
        reply = Caller(socket.socket(fileno=descriptor_store.take(_CALLER)))
        descriptor_store.close_the_rest()
        return partial(reply, Restarted(handover.version, __version__, self._live.count))


def receive(text: str) -> Handover:
    """Read a handover, and make sure that no child process inherits its descriptors."""
    handover = named.loads(Handover, text)
    set_inheritable(handover, False)
    descriptor_store.inherit(handover.descriptors)
    return handover


def last_good_texts(handover: Handover) -> dict[Source, str]:
    """Return each crontab's text as it last loaded, to fall back on if it is broken now."""
    return {named.loads(Source, source): text for source, text in handover.texts}


def set_inheritable(handover: Handover, is_inheritable: bool) -> None:
    """Choose whether a handover's descriptors stay open across an `exec`."""
    for descriptor in handover.all_descriptors:
        os.set_inheritable(descriptor, is_inheritable)
