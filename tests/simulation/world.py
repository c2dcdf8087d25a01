"""The core on a virtual clock, with pretend processes."""

import heapq
from collections import defaultdict

from pycron.clock import Now
from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.core import actions, events
from pycron.core.clock_watch import ClockWatch
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.core.timeouts import Timeouts
from pycron.model.error_rules import reads_as_error
from pycron.model.evidence import ErrorLine, Evidence
from pycron.model.history import Entry
from pycron.model.process import Exit
from pycron.model.reason import Why
from pycron.model.renaming import Renaming
from pycron.model.run import OPEN
from pycron.model.state import Records
from pycron.schedule.zones import get_zone, parse_instant
from pycron.shell.guards import starts_with_lock, with_refusal_reported

UTC = get_zone("UTC")
NOON = parse_instant("2027-01-04T12:00:00", UTC)


def load(text, zone="UTC"):
    loaded = parse_texts({Source("crontab"): text}, Context(get_zone(zone), 0))
    assert not loaded.errors, loaded.errors
    return loaded.jobs


def job(name, trigger, command="0", options=""):
    """A crontab entry whose command is the seconds that it takes, then its exit code."""
    return f"# pycron: name={name} {options}\n{trigger} takes {command}\n"


def by_command(run, job):
    seconds, *codes = job.command.split()[1:]
    return float(seconds), int(codes[min(run.attempt, len(codes)) - 1]) if codes else 0


def evidence_of(job, code, stderr):
    """A pretend run writes lines or gives its own `Evidence`. Its guard says no with a silent 1."""
    if stderr and isinstance(stderr[0], Evidence):
        return stderr[0]
    is_silent_no = code == 1 and not stderr
    return Evidence(
        errors=tuple(ErrorLine(line) for line in stderr if reads_as_error(line)),
        guard_said_no=is_silent_no and bool(with_refusal_reported(job.command)),
        may_be_locked_out=is_silent_no and starts_with_lock(job.command),
    )


class World:
    def __init__(self, text, *, wall=NOON + 0.5, zone="UTC", behave=by_command, lead=0, **limits):
        self.wall, self.monotonic, self.asleep, self.lead = wall, 0.0, 0.0, lead
        self.zone, self.behave, self.limits = zone, behave, limits
        self.slots, self.runs, self.job_states = {}, {}, {}
        self.seen = defaultdict(list)
        self.notes, self.boots, self.hands_on = [], 0, {}
        self.jobs = load(text, zone)
        self.start()

    @property
    def now(self):
        return Now(self.wall, self.monotonic)

    def start(self, unrecorded=None):
        self.boots += 1
        self._new_scheduler()
        self.clock, self.timeouts = ClockWatch(self.now, lambda: self.asleep), Timeouts()
        self.live, self.exits, self.stderr = {}, [], {}
        evictions = [events.Evict(f"boot{self.boots - 1}", Why.DIED())]
        loading = events.Load(self.jobs, after_downtime=True, unrecorded=unrecorded)
        self.send(loading, *evictions, events.Boot())

    def _new_scheduler(self):
        self.scheduler = Scheduler(Node(f"boot{self.boots}", "here", **self.limits), lead=self.lead)
        slots = [slot for slot in self.slots.values() if not slot.outcome]
        runs = [run for run in self.runs.values() if run.state in OPEN]
        self.scheduler.state.absorb(Records(slots, runs, self.job_states.values()))
        self.scheduler.state.next_id = max([*self.runs, *self.slots], default=0) + 1

    def restart_in_place(self, gap):
        """As `pycron restart` does: the runs stay alive, and the state comes from the records."""
        self.wall, self.monotonic = self.wall + gap, self.monotonic + gap
        self._new_scheduler()
        self.send(events.Load(self.jobs, after_restart=True))

    def restart(self, after=0):
        """As after `kill -9` of a whole container."""
        self.wall, self.monotonic = self.wall + after, self.monotonic + after
        self.start()

    def reload(self, text):
        self.jobs = load(text, self.zone)
        self.send(events.Load(self.jobs))

    def step_clock(self, seconds):
        self.wall += seconds
        self.send()

    def suspend(self, seconds):
        self.asleep += seconds
        self.step_clock(seconds)

    def ask(self, kind, *arguments):
        self.send(kind(*arguments))
        return self.seen[actions.Reply][-1].body

    def send(self, *batch):
        self.carry_out(self.decide([*self.clock.check(self.now), *batch]))

    def decide(self, batch):
        decided = self.scheduler.handle(batch, self.now)
        self.store(self.scheduler.state.changes())
        self.scheduler.state.commit()
        return decided

    def store(self, records):
        for renaming in Renaming.in_steps(records.renames):
            self.slots = {key: renaming.slot(slot) for key, slot in self.slots.items()}
            self.runs = {key: renaming.run(run) for key, run in self.runs.items()}
        self.slots.update((slot.id, slot) for slot in records.slots)
        self.runs.update((run.id, run) for run in records.runs)
        self.job_states.update((job_state.job, job_state) for job_state in records.job_states)
        self.notes += records.notes

    def carry_out(self, decided):
        for action in decided:
            self.seen[type(action)].append(action)
            if isinstance(action, actions.Start):
                seconds, code, *stderr = self.behave(action.run, action.job)
                self.stderr[action.run.id] = stderr
                self.live[action.run.id] = action
                self.timeouts.start(action.run.id, action.job.options.timeout, self.monotonic)
                heapq.heappush(self.exits, (self.monotonic + seconds, action.run.id, code, ()))
            elif isinstance(action, actions.Stop):
                heapq.heappush(self.exits, (self.monotonic, action.run, -1, action[1:]))

    def wait(self, seconds):
        """Jump from deadline to deadline."""
        until = self.monotonic + seconds
        while True:
            exit_at = self.exits[0][0] if self.exits else until
            pause = min(exit_at, self.timeouts.deadline(), until) - self.monotonic
            to_deadline = self.scheduler.deadline() - self.wall
            if 0 < to_deadline <= pause:
                self.wall, self.monotonic = self.scheduler.deadline(), self.monotonic + to_deadline
            elif to_deadline > 0 and pause > 0:
                self.wall, self.monotonic = self.wall + pause, self.monotonic + pause
            self.carry_out(self.timeouts.expired(self.monotonic + 1e-6))
            self.send(*self._ended())
            if self.monotonic >= until - 1e-6 and not (self.exits and self.exits[0][0] <= until):
                return

    def _ended(self):
        while self.exits and self.exits[0][0] <= self.monotonic + 1e-6:
            _, run, code, stop = heapq.heappop(self.exits)
            if start := self.live.pop(run, None):
                self.timeouts.end(run)
                verdict, reason = stop or (None, None)
                stderr = self.stderr.pop(run, ())
                status = Exit(code, output_bytes=len(stderr))
                evidence = evidence_of(start.job, code, stderr)
                ended = events.Ended(run, start.job, self.wall, status, evidence=evidence)
                yield ended._replace(
                    verdict=verdict, reason=reason, outputs=self.hands_on.get(start.job.name)
                )

    def of(self, name):
        """Its history, as `logs` lists it."""
        passed = [Entry.of_passed(slot).run for slot in self.slots.values() if slot.reason]
        return sorted(run for run in [*self.runs.values(), *passed] if run.job == name)

    def slots_of(self, name):
        return sorted(slot for slot in self.slots.values() if slot.job == name)

    def outcomes(self, name):
        return [slot.outcome for slot in self.slots_of(name)]

    def states(self, name):
        return [run.state for run in self.of(name)]

    def starts(self, name):
        """When each run began, in seconds after noon."""
        began = (start.run for start in self.seen[actions.Start] if start.run.job == name)
        return [round(run.started_at - NOON, 3) for run in began]

    @property
    def concerns(self):
        held = (each for job_state in self.job_states.values() for each in job_state.concerns)
        return [concern for concern in held if concern.is_open]

    @property
    def loud(self):
        return [(each.job, each.kind) for each in self.concerns if not each.is_quiet]

    @property
    def alerts(self):
        return [alert.event for alert in self.seen[actions.Alert]]
