"""Sending one machine's reports to the fleet's Redis, and watching the other machines.

A beat is one report. The roster is the list of all machines. One machine, the speaker, alerts about
those that go silent. A few, the keepers, hold a copy of the roster in case Redis loses it. The
epoch is an id of Redis's data, which changes after such a loss.
"""

import contextlib
import time
from collections.abc import Callable

from pycron import __version__
from pycron.core.core import Node
from pycron.errors import PycronError
from pycron.fleet.records import Report, read_text
from pycron.fleet.reporting import JobList, read_concerns, read_jobs
from pycron.fleet.speaker import Announcement, Speaker
from pycron.fleet.states import classify
from pycron.fleet.store import Beat, Role, Roster, SpeakerRank, Store, id_of
from pycron.model.run import FOREVER
from pycron.model.settings import Settings

_BEATS_PER_PERIOD = 4  # the period is --silent-after
_LONGEST_INTERVAL = 30
_CPU_SHARE_FOR_JOBS = 0.02  # listing the jobs may take at most this much of a core
_SHORTEST_WAIT = 0.25


class Link:
    """Publishes this machine's reports, and reads the roster while this machine is a keeper.

    If every machine read the roster, Redis's work would grow with the square of the fleet's size.
    All methods must be called from one thread.
    """

    def __init__(
        self,
        settings: Settings,
        node: Node,
        has_target: bool,
        announce: Callable[[Announcement], None],
    ) -> None:
        """Set up this machine's reports. Nothing is sent until the first `beat`.

        `announce` sends an alert, and `has_target` says that there is somewhere for one to go.
        """
        self._settings = settings
        self._name = read_text(node.name)
        self._id = id_of(self._name, node.token)
        self._has_target = has_target
        self._store = Store(settings.fleet or "")
        self._speaker = Speaker(announce, self._store.put_silence)
        self._began_at = time.monotonic()
        self.interval = min(settings.silent_after / _BEATS_PER_PERIOD, _LONGEST_INTERVAL)
        self.role: Role | None = None  # as of the last beat that got through
        self._roster: Roster | None = None  # a keeper's copy
        self._jobs = JobList()
        # Reading the jobs is costly. So it is repeated only after this monotonic time, and only if
        # the journal's count of writes has changed since the last read.
        self._may_read_jobs_at = 0.0
        self._batches_when_jobs_read = -1
        self._published_jobs = ""  # the list of jobs, as it was last sent

    def beat(self, batches_written: int) -> float:
        """Send a report, do any keeper's or speaker's work, and return the wait until the next.

        `batches_written` counts the journal's writes. While it stays the same, so do the jobs.
        """
        has_journal_changed = batches_written != self._batches_when_jobs_read
        if has_journal_changed and time.monotonic() >= self._may_read_jobs_at:
            self._read_jobs()
            self._batches_when_jobs_read = batches_written
        role = self._publish(is_stopped=False)
        self.role = role
        if self._roster and self._roster.epoch != role.epoch:  # Redis has lost its data
            self._store.restore(self._roster)
        # A former speaker still needs the roster, to record the alerts that it had sent.
        if role.is_keeper or self._speaker.has_pending_alerts:
            return self._refresh_roster(role)
        self._roster = None
        return self.interval

    def _refresh_roster(self, role: Role) -> float:
        """Take a new copy of the roster and, as the speaker, act on it. Return the next wait."""
        roster = self._store.roster()
        if roster.epoch != role.epoch:
            # Redis lost its data during this beat. Keep the old copy for the next beat to put back.
            return _SHORTEST_WAIT
        self._roster = self._speaker.record_deliveries(roster)
        # After a loss, the speaker waits until the other keepers have put their copies back.
        if role.is_speaker and role.is_roster_complete:
            return self._act_as_speaker(self._roster)
        return self.interval

    def leave(self) -> None:
        """Report a clean stop. If Redis is away, the machine will be taken for silent."""
        with contextlib.suppress(PycronError):
            self._read_jobs()
            if self._speaker.has_pending_alerts:
                self._speaker.record_deliveries(self._store.roster())
            self._publish(is_stopped=True)

    def _read_jobs(self) -> None:
        """Read the jobs from the journal for the next report, and set when that may be repeated.

        With thousands of jobs it is costly, so the pause grows with the CPU time that it took.
        """
        began = time.thread_time()
        with contextlib.suppress(PycronError):  # `read_concerns` reports an unreadable journal
            self._jobs = read_jobs(self._settings.state_dir)
        pause = (time.thread_time() - began) / _CPU_SHARE_FOR_JOBS
        self._may_read_jobs_at = time.monotonic() + min(pause, self.interval)

    def _publish(self, *, is_stopped: bool) -> Role:
        """Send this machine's report, and return the role that Redis gives it.

        The full list of jobs is large, so it goes along only if it has changed or Redis lacks it.
        """
        settings = self._settings
        jobs = self._jobs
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
        beat = self._build_beat(is_stopped)
        if jobs.text == self._published_jobs:
            role = self._store.beat(beat, report)
        else:
            role = self._store.beat(beat, report, jobs.text)
        if not role.has_jobs:  # Redis has lost them
            role = self._store.beat(beat, report, jobs.text)
        self._published_jobs = jobs.text
        return role

    def _build_beat(self, is_stopped: bool) -> Beat:
        """Return what Redis needs to tell when this machine is silent, and to choose its role."""
        period = self._settings.silent_after
        silent_in = period
        if is_stopped:  # a stopped machine is not missed until its first job is overdue
            first_due = next((job.next_at for job in self._jobs.soonest), None) or FOREVER
            silent_in += max(0, first_due - time.time())
        return Beat(
            id=self._id,
            name=self._name,
            period=period,
            interval=self.interval,
            uptime=time.monotonic() - self._began_at,
            silent_in=silent_in,
            rank=self._speaker_rank(is_stopped),
            is_stopped=is_stopped,
            heard_at=self._last_beat_to_verify(),
        )

    def _last_beat_to_verify(self) -> float:
        """Return when Redis took this machine's last beat, for Redis to check that it still has it.

        If Redis no longer has that beat, it has lost data, and begins a new epoch. Only a machine
        with a copy of the roster could put the data back, so any other returns 0, which skips the
        check.
        """
        return self.role.heard_at if self.role and self._roster else 0

    def _speaker_rank(self, is_stopped: bool) -> SpeakerRank:
        """Return how fit this machine is to be the speaker. A target is where alerts are sent."""
        if is_stopped or not self._has_target:
            return SpeakerRank.NO_TARGET
        if self._speaker.cannot_deliver:
            return SpeakerRank.TARGET_FAILING
        return SpeakerRank.TARGET_WORKING

    def _act_as_speaker(self, roster: Roster) -> float:
        """Remove the machines that have been replaced, and alert about the silent ones.

        Return the wait until the next beat, which is shorter if a machine is about to go silent.
        """
        # A replaced machine is an ephemeral one that has gone, and whose jobs others now have.
        machines, replaced = classify(roster, self._store.jobs)
        self._store.forget(replaced)
        self._roster = roster._replace(entries=[machine.entry for machine in machines])
        if self._has_target:
            self._speaker.review_machines(roster, machines)
        until_silent = (each.silent_at - roster.now for each in roster.entries)
        soonest = min((wait for wait in until_silent if wait > 0), default=self.interval)
        return min(self.interval, soonest + _SHORTEST_WAIT)
