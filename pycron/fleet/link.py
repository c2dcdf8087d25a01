"""One member's dealings with the fleet's Redis. One thread calls it all."""

import contextlib
import time
from collections.abc import Callable

from pycron import __version__
from pycron.core.core import Node
from pycron.errors import PycronError
from pycron.fleet.records import Report, read_text
from pycron.fleet.reporting import JobList, read_concerns, read_jobs
from pycron.fleet.speaker import Announcement, Speaker
from pycron.fleet.states import judge
from pycron.fleet.store import Beat, Role, Roster, Store, Voice, id_of
from pycron.model.run import FOREVER
from pycron.model.settings import Settings

_BEATS_A_PERIOD = 4
_LONGEST_INTERVAL = 30
_SHARE_FOR_JOBS = 0.02  # of a core, at most, goes on listing them
_SHORTEST_WAIT = 0.25


class Link:
    """Publishes this machine's reports, and watches the fleet while it has one of the few seats.

    Only those with a seat read the roster, so that the fleet's work grows with its size, and not
    with the square of that. They remember it too, in case Redis loses it.
    """

    def __init__(
        self,
        settings: Settings,
        node: Node,
        has_target: bool,
        announce: Callable[[Announcement], None],
    ) -> None:
        self._settings = settings
        self._name = read_text(node.name)
        self._id = id_of(self._name, node.token)
        self._has_target = has_target
        self._store = Store(settings.fleet or "")
        self._speaker = Speaker(announce, self._store.put_silence)
        self._began_at = time.monotonic()
        self.interval = min(settings.silent_after / _BEATS_A_PERIOD, _LONGEST_INTERVAL)
        self.role: Role | None = None  # as of the last beat that got through
        self._roster: Roster | None = None
        self._jobs = JobList()
        self._may_read_jobs_at = 0.0
        self._jobs_as_of = -1  # the count of batches that the journal had written
        self._published = ""

    def beat(self, batches_written: int) -> float:
        """Report, and watch if that is this member's turn. Return the wait until the next beat."""
        if batches_written != self._jobs_as_of and time.monotonic() >= self._may_read_jobs_at:
            self._read_jobs()
            self._jobs_as_of = batches_written
        role = self.role = self._publish(is_stopped=False)
        if self._roster and self._roster.epoch != role.epoch:
            self._store.restore(self._roster)
        if not (role.has_seat or self._speaker.is_waiting):
            self._roster = None
            return self.interval
        roster = self._store.roster()
        if roster.epoch != role.epoch:  # lost within this beat: the next puts back the old copy
            return _SHORTEST_WAIT
        roster = self._roster = self._speaker.settle(roster)
        return self._speak(roster) if role.speaks and role.is_whole else self.interval

    def leave(self) -> None:
        """Report a clean stop. If Redis is away, the machine will be taken for silent."""
        with contextlib.suppress(PycronError):
            self._read_jobs()
            if self._speaker.is_waiting:
                self._speaker.settle(self._store.roster())
            self._publish(is_stopped=True)

    def _read_jobs(self) -> None:
        began = time.thread_time()
        with contextlib.suppress(PycronError):  # which is among the concerns
            self._jobs = read_jobs(self._settings.state_dir)
        rest = (time.thread_time() - began) / _SHARE_FOR_JOBS
        self._may_read_jobs_at = time.monotonic() + min(rest, self.interval)

    def _publish(self, *, is_stopped: bool) -> Role:
        settings, jobs = self._settings, self._jobs
        report = Report(
            version=__version__,
            url=settings.web_url,
            cluster=settings.cluster if settings.redis else None,
            concerns=read_concerns(settings.state_dir, is_stopped=is_stopped),
            job_count=jobs.total,
            job_names=jobs.digest,
            soonest=jobs.soonest,
            is_ephemeral=settings.ephemeral,
            has_target=self._has_target,
        )
        beat = self._describe_beat(is_stopped)
        role = self._store.beat(beat, report, "" if jobs.text == self._published else jobs.text)
        if not role.has_jobs:
            role = self._store.beat(beat, report, jobs.text)
        self._published = jobs.text
        return role

    def _describe_beat(self, is_stopped: bool) -> Beat:
        period = self._settings.silent_after
        silent_in = period
        if is_stopped:
            first_slot = next((job.next_at for job in self._jobs.soonest), None) or FOREVER
            silent_in += max(0, first_slot - time.time())
        voice = Voice.UNDELIVERED if self._speaker.cannot_deliver else Voice.CLEAR
        return Beat(
            id=self._id,
            name=self._name,
            period=period,
            interval=self.interval,
            uptime=time.monotonic() - self._began_at,
            silent_in=silent_in,
            voice=voice if self._has_target and not is_stopped else Voice.NO_TARGET,
            is_stopped=is_stopped,
            heard_at=self.role.heard_at if self.role and self._roster else 0,
        )

    def _speak(self, roster: Roster) -> float:
        """Tidy the roster, and alert. Return the wait until another machine could go silent."""
        machines, replaced = judge(roster, self._store.jobs)
        self._store.forget(replaced)
        self._roster = roster._replace(entries=[machine.entry for machine in machines])
        if self._has_target:
            self._speaker.speak(roster, machines)
        waits = (each.silent_at - roster.now for each in roster.entries)
        soonest = min((wait for wait in waits if wait > 0), default=self.interval)
        return min(self.interval, soonest + _SHORTEST_WAIT)
