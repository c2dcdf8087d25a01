"""The rule for undone work, slot by slot, written without a look at the core.

It reads the crontab, the orders and the records, and takes no standing from the core. Where the
rule can be read both ways, a slot is `UNSURE`: a concern about it is allowed, but not required.
"""

from collections import defaultdict
from typing import NamedTuple

from pycron.model.reason import Why
from pycron.model.run import FAILURES, QUEUED, REPLAYS, RUNNING, SUCCEEDED
from pycron.schedule.triggers import After

OPEN, DONE, EXCUSED, UNSURE, OWED = "open", "done", "excused", "unsure", "owed"
WORST_FIRST = [OWED, UNSURE, EXCUSED, DONE]
HOUR = 3600

PAUSES = {Why.PAUSED, Why.ALL_PAUSED}
LEFT_OUT = {Why.BEFORE_STARTS, Why.AFTER_ENDS, Why.SKIP_ON, Why.ONLY_ON}
EDITS = {Why.DISABLED, Why.REMOVED, Why.RESCHEDULED, Why.DOWN_AND_RESCHEDULED}
OVERLAPS = {
    Why.STILL_RUNNING,
    Why.STILL_WAITING,
    Why.ALREADY_QUEUED,
    Why.STILL_UNTAGGED,
    Why.LATER_SLOT,
    Why.TOO_MANY_RUNS,
    Why.REPLACED,
}
EXCUSES = PAUSES | LEFT_OUT | EDITS | OVERLAPS | {Why.INITIAL_DELAY}
PLANNED_WAITS = {Why.START_DELAY, Why.RETRY_DELAY}
SHORTAGES = {Why.LOCK, Why.MAX_PARALLEL, Why.NODES_FULL, Why.NO_TAGGED_NODE}


class Verdict(NamedTuple):
    standing: str
    why: object = None
    since: float = 0  # when it came to stand so
    started: bool = False  # it, or the step above that stopped it
    failed: bool = False


class Model:
    """`slack` is how many seconds after its time a concern may be raised."""

    def __init__(self, slack=1):
        self.now, self.slack = 0, slack
        self.jobs = {}
        self.born = {}  # by job, when it came to exist
        self.reshaped = {}  # by job, when its schedule or that of a step above last changed
        self.frozen = {}  # by job and time, a follower's verdict from before an edit
        self.times = defaultdict(set)  # by job, the times of its slots
        self.records = defaultdict(dict)  # by job and time, the records of a slot by id
        self.runs = defaultdict(dict)  # by a record's id, its runs by id
        self.open_runs = {}  # by id
        self.short_since = {}  # by run, since when it has waited for a lock, a place or a node
        self.chosen = {}  # by job and time, the excuse that a slot had when it came
        self.pauses = {}  # until when, by job, or under None for everything
        self.given_up = {}  # by job and time, the newest record when it was let go
        self.trials = set()  # the ids of their records
        self._next = {}  # by job, the next slot of its schedule
        self._verdicts = {}

    # What it is told.

    def load(self, jobs):
        for name in filter(self.above, self.jobs):
            for at in self.times[name]:
                if self.verdict(name, at).standing is not OPEN:
                    self.frozen.setdefault((name, at), self.by_steps_above(name, at))
        old, self.jobs = self.jobs, jobs
        for name, job in jobs.items():
            if name not in old:
                self.born[name] = self.now
                self.times[name].clear()
            line = [name, *self.ancestors(name)]
            if any(each not in old or old[each].trigger != jobs[each].trigger for each in line):
                self.reshaped[name] = self.now
                self._next[name] = job.schedule.next_after(int(self.now))
        self._verdicts.clear()

    def tick(self, now):
        """List the slots that have come, whether or not the core has noticed them."""
        self.now = now
        for name, job in self.jobs.items():
            while (at := self._next[name]) is not None and at <= now:
                self._add(name, at)
                self._next[name] = job.schedule.next_after(at)

    def _add(self, name, at):
        self._verdicts.clear()
        self.times[name].add(at)
        if not self.jobs[name].options.enabled:
            self.chosen[name, at] = Why.DISABLED
        elif self.jobs[name].calendar.at(at):
            self.chosen[name, at] = Why.SKIP_ON
        elif self.is_paused(name, at) and not self.above(name):
            self.chosen[name, at] = Why.PAUSED
        for below in self.jobs:
            above = self.above(below)
            is_shared = name in above and all(at in self.times[each] for each in above)
            if is_shared and at > self.reshaped[below] and at not in self.times[below]:
                self._add(below, at)

    def store(self, records):
        for run in records.runs:
            self._verdicts.clear()
            self.runs[run.slot][run.id] = self.open_runs[run.id] = run
            if run.state not in (QUEUED, RUNNING):
                del self.open_runs[run.id]
            if run.started_at is not None:
                self._note_start(run)
            if run.state is QUEUED and run.waited and run.waited.why in SHORTAGES:
                self.short_since.setdefault(run.id, self.now)
            else:
                self.short_since.pop(run.id, None)
        for slot in records.slots:
            self._verdicts.clear()
            if slot.job not in self.jobs or slot.id in self.trials:
                continue
            first, last = slot.scheduled_at, slot.until or slot.scheduled_at
            if first not in self.times[slot.job]:
                self._add(slot.job, first)
            covered = [first]
            if last > first:
                covered = [at for at in self.times[slot.job] if first <= at <= last]
            for at in covered:
                self.records[slot.job, at][slot.id] = slot

    def _note_start(self, run):
        for name in self.jobs:
            if run.job in self.ancestors(name):
                self.frozen.pop((name, run.scheduled_at), None)
        for other in self.short_since:
            if other in self.open_runs and self.open_runs[other].job == run.job:
                self.short_since[other] = self.now

    def skip_time(self, seconds):
        """Follow a step of the clock, or a sleep. Neither counts as time that a run has waited."""
        self.short_since = {run: since + seconds for run, since in self.short_since.items()}
        then = self.now + seconds
        for name, job in self.jobs.items():
            self.born[name] = min(self.born[name], then)
            self.reshaped[name] = min(self.reshaped[name], then)
            if seconds < 0 and self.comes_again(name, seconds):
                self._next[name] = job.schedule.next_after(int(then))

    def comes_again(self, name, seconds):
        """As under cron, only a time of day does not follow the clock back, and only for 3 hours."""
        return not self.jobs[name].schedule.fixed or seconds < -3 * HOUR

    def let_go(self, name):
        for at, verdict in list(self.unsettled(name)):
            if verdict.standing in (OWED, UNSURE):
                self.given_up[name, at] = max(self.records[name, at], default=0)
        self._verdicts.clear()

    # The crontab.

    def above(self, name):
        schedule = self.jobs[name].schedule
        return schedule.jobs if isinstance(schedule, After) else ()

    def ancestors(self, name):
        return {each for step in self.above(name) for each in (step, *self.ancestors(step))}

    def is_paused(self, name, at):
        return max(self.pauses.get(name, 0), self.pauses.get(None, 0)) > at

    def window(self, name):
        """Return for how long a slot matters even though a later one is done."""
        line = (self.jobs[each].options for each in (name, *self.ancestors(name)))
        spans = [each.catch_up_within or float("inf") for each in line if each.catch_up == "all"]
        return max(spans, default=0)

    # A slot's standing.

    def verdict(self, name, at):
        if (name, at) not in self._verdicts:
            self._verdicts[name, at] = self._judge(name, at)
        return self._verdicts[name, at]

    def _judge(self, name, at):
        records = [slot for _, slot in sorted(self.records[name, at].items())]
        if any(slot.outcome is None for slot in records):
            return Verdict(OPEN)
        return self.as_it_last_ended(name, at)

    def as_it_last_ended(self, name, at):
        records = [slot for _, slot in sorted(self.records[name, at].items()) if slot.outcome]
        started = [slot for slot in records if self._has_started(slot)]
        counted = started or [slot for slot in records if slot.cause not in REPLAYS]
        last = counted[-1] if counted else None
        verdict = self._read(last) if last else Verdict(OWED, "no record", at)
        if not started and verdict.standing is OWED:
            verdict = self._explain(name, at, verdict)
        is_given_up = self.given_up.get((name, at), -1) >= (last.id if last else 0)
        if verdict.standing in (OWED, UNSURE) and is_given_up:
            return verdict._replace(standing=EXCUSED, why="let go")
        return verdict

    def _has_started(self, slot):
        return any(run.started_at is not None for run in self.runs[slot.id].values())

    def _read(self, slot):
        """Judge a record by its worst part, and a part by its last attempt."""
        if slot.reason:
            standing = EXCUSED if slot.reason.why in EXCUSES else OWED
            return Verdict(standing, slot.reason.why, slot.ended_at or 0)
        parts = {run.share: run for _, run in sorted(self.runs[slot.id].items())}
        verdicts = [_read_run(run) for run in parts.values()]
        worst = min(verdicts, key=lambda each: (WORST_FIRST.index(each.standing), bool(each.why)))
        failed = any(each.failed for each in verdicts)
        return worst._replace(since=slot.ended_at, started=self._has_started(slot), failed=failed)

    def _explain(self, name, at, verdict):
        """Look for an excuse for a slot that never started."""
        if self.above(name):
            above = self.frozen.get((name, at)) or self.by_steps_above(name, at)
            if above.why != "due":
                verdict = above._replace(since=max(above.since, verdict.since))
            elif verdict.why == "no record":
                verdict = above
        is_triggered = any(slot.cause == "manual" for slot in self.records[name, at].values())
        if (name, at) in self.chosen and verdict.standing is not OPEN and not is_triggered:
            return Verdict(EXCUSED, self.chosen[name, at], at, verdict.started)
        if at < self.born[name]:
            return Verdict(EXCUSED, "older than its job", at)
        if verdict.standing is OWED and at <= self.reshaped[name]:
            return verdict._replace(standing=UNSURE)
        return verdict

    def by_steps_above(self, name, at):
        """Judge a follower's slot by the same slot above it. If it should run, `why` is "due"."""
        steps = self.above(name)
        if not all(at in self.times[step] for step in steps):
            return Verdict(EXCUSED, "one side only", at)
        above = [self.verdict(step, at) for step in steps]
        standings = {each.standing for each in above}
        if OPEN in standings:
            return Verdict(OPEN)
        since = max(each.since for each in above)
        started = any(each.started for each in above)
        if not self.jobs[name].options.enabled:
            return Verdict(EXCUSED, Why.DISABLED, since, started)
        worked = [each.standing is DONE and not each.why for each in above]
        after_on = self.jobs[name].options.after_on
        is_met = {
            "success": all(worked),
            "failure": any(each.failed for each in above),
            "any": started,
        }
        if is_met[after_on]:
            return Verdict(OWED, "due", since, started)
        if after_on == "failure":
            return Verdict(EXCUSED, "nothing failed", since, started)
        for standing in (OWED, UNSURE):
            if standing in standings:
                return Verdict(standing, "held up", since, started)
        whys = [each.why for each in above if each.why]
        if any(worked) and Why.DISABLED in whys:
            return Verdict(OWED, "disabled branch", since, started)
        if any(worked) and OVERLAPS.intersection(whys) and not self._did_lately(name, since):
            return Verdict(OWED, "overlap above", since, started)
        return Verdict(EXCUSED, whys[0], since, started)

    def _did_lately(self, name, moment):
        ended = (slot for at in self.times[name] for slot in self.records[name, at].values())
        done = (slot for slot in ended if slot.outcome and self._read(slot).standing is DONE)
        return any(slot.ended_at > moment - 3 * HOUR for slot in done)

    # What is a concern.

    def unsettled(self, name):
        """Yield the slots that are not done or settled, latest first."""
        is_overtaken, window = False, self.window(name)
        for at in sorted(self.times[name], reverse=True):
            if is_overtaken and at < self.now - window:
                return
            verdict = self.verdict(name, at)
            if verdict.standing is not DONE:
                yield at, verdict
            elif at <= self.now:
                is_overtaken = True

    def overdue(self, name):
        """Yield the slots that a concern must name, each with the reason."""
        late_after = self.jobs[name].options.late_after + self.slack
        runs = [run for run in self.open_runs.values() if run.job == name]
        runs = [run for run in runs if run.slot not in self.trials]
        is_working = any(run.state is RUNNING for run in runs)  # that run is judged instead
        for run in runs:
            if not is_working and self.now > self.short_since.get(run.id, self.now) + late_after:
                yield run.scheduled_at, f"waiting: {run.waited.why.code}"
        coming = [run.scheduled_at for run in runs if _is_under_way(run)]
        for at, verdict in self.unsettled(name):
            if verdict.standing is OPEN and not self.records[name, at]:
                coming.append(at)
            if verdict.standing is not OWED:
                continue
            is_hidden = not self.window(name) and any(later > at for later in coming)
            if verdict.failed:
                yield at, "failed"
            elif not is_hidden and self.now > max(at, verdict.since) + late_after:
                yield at, getattr(verdict.why, "code", verdict.why)

    def may_worry(self, name):
        """Return whether the job has anything that a `failing` or `late` concern could be about."""
        for run in self.open_runs.values():
            is_hurt = any(each.state in FAILURES for each in self.runs[run.slot].values())
            if run.job == name and (run.state is QUEUED or is_hurt):
                return True
        for at, verdict in self.unsettled(name):
            if verdict.standing is OPEN and len(self.records[name, at]) > 1:
                verdict = self.as_it_last_ended(name, at)  # until it is done, a concern stays
            if verdict.standing in (OWED, UNSURE):
                return True
        return False


def _read_run(run):
    why = run.reason.why if run.reason else None
    if run.state is SUCCEEDED:
        return Verdict(DONE)
    if why is Why.NOTHING_TO_DO:
        return Verdict(DONE, why)
    if why is Why.KILLED and run.started_at is not None:
        return Verdict(EXCUSED, why)
    if run.state in FAILURES or run.attempt > 1:
        return Verdict(OWED, why, failed=True)
    return Verdict(EXCUSED if why in EXCUSES else OWED, why)


def _is_under_way(run):
    return run.state is RUNNING or (run.waited and run.waited.why in PLANNED_WAITS)
