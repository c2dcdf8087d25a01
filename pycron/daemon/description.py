"""What a scheduler records about itself: that it started, how it is set up, and that it stopped."""

import os
import time

from pycron import __version__
from pycron.config.load import Loader
from pycron.core.core import Node
from pycron.daemon.pidfile import PidFile
from pycron.model.handover import Handover
from pycron.model.history import Topic
from pycron.model.scheduler import SchedulerInfo, StopInfo
from pycron.model.settings import Settings
from pycron.recording.recorder import Recorder
from pycron.runtime.part import Part

# These are stored, so that another pycron command can read the crontabs as the scheduler does.
_SETTINGS_FOR_READING = ("system", "dialect", "discover", "spool")


class Description(Part):
    """Keeps the journal's description of this scheduler, and removes its pid file at the end."""

    def __init__(
        self, settings: Settings, node: Node, loader: Loader, recorder: Recorder, pid_file: PidFile
    ) -> None:
        self._settings = settings
        self._node = node
        self._loader = loader
        self._recorder = recorder
        self._pid_file = pid_file
        self._started_at = time.time()
        self._load_errors: list[str] = []
        self._stopping: StopInfo | None = None  # set once a stop has begun

    def note_start(self, previous: SchedulerInfo) -> None:
        """Record an event for this scheduler's start, and a warning if the last one crashed."""
        note = self._recorder.note
        has_crashed = previous.started_at and not previous.stopped_at
        if has_crashed:
            crash = f"the last scheduler (pid {previous.pid}) died without recording a stop"
            note("warning", crash, Topic.CRASHED)
        folder = self._settings.state_dir
        where = f"journal in {folder}" if folder else "no journal"
        details = f"pycron {__version__}, pid {os.getpid()}, {self._loader.zone.name}, {where}"
        note("info", f"started: {details}", Topic.STARTED)
        if self._settings.state_warning:
            note("warning", self._settings.state_warning)

    def note_restart(self, previous: SchedulerInfo, handover: Handover) -> None:
        """Note a restart. The scheduler keeps the start time of the one that it replaces."""
        self._started_at = previous.started_at or self._started_at
        versions = f"pycron {__version__} replaces {handover.version}"
        self._recorder.note(
            "info", f"restarted by {handover.asked_by}: {versions}", Topic.RESTARTED
        )

    def describe(self, load_errors: list[str]) -> None:
        """Store the description again, with the errors of the crontabs' latest load."""
        self._load_errors = load_errors
        self._store(stopped_at=None)

    def note_stopping(self, cause: str) -> None:
        """Store that a stop has begun, and when its grace ends: the time that runs get to finish.

        A second request to stop ends the grace now.
        """
        now = time.time()
        first_stop = self._stopping
        if first_stop:
            self._stopping = first_stop._replace(grace_ends=min(first_stop.grace_ends, now))
        else:
            self._stopping = StopInfo(now, cause, grace_ends=now + self._settings.grace)
        self._store(stopped_at=None)

    def close(self, deadline: float) -> None:
        self._recorder.note("info", "stopped", Topic.STOPPED)
        self._store(stopped_at=time.time())
        self._pid_file.remove()

    def _store(self, stopped_at: float | None) -> None:
        """Write this scheduler's description to the journal, where other commands read it."""
        settings = self._settings
        self._recorder.journal.batch.scheduler = SchedulerInfo(
            pid=os.getpid(),
            token=self._node.token,
            node=self._node.name,
            version=__version__,
            timezone=self._loader.zone.name,
            files=list(self._loader.files.named.values()),
            reading={key: getattr(settings, key) for key in _SETTINGS_FOR_READING},
            errors=self._load_errors,
            cluster=settings.cluster if settings.redis else None,
            started_at=self._started_at,
            stopping=self._stopping,
            stopped_at=stopped_at,
        )
