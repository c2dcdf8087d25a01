"""The rule for undone work, slot by slot, written without a look at the core.

It reads the crontab, the orders and the records, and takes no standing from the core. Where the
rule can be read both ways, a slot is `UNSURE`: a concern about it is allowed, but not required.
"""

from collections import defaultdict
from typing import NamedTuple

from pycron.model.reason import Why
from pycron.model.run import FAILURES, MISSED, QUEUED, REPLAYS, RUNNING, SUCCEEDED
from pycron.schedule.triggers import After, Delay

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
EXCUSES = PAUSES | LEFT_OUT | EDITS | OVERLAPS | {Why.INITIAL_DELAY, Why.RERUN_ONLY}
# The model does not take the core's word for these, but looks at the steps above for itself.
EXCUSED_FROM_ABOVE = {Why.STOPPED_BY, Why.OVERLAP_ABOVE, Why.NOTHING_FAILED, Why.NOT_JOINED}
OWED_FROM_ABOVE = {Why.HELD_UP, Why.JOIN_LOST_TO_OVERLAP, Why.FORGOTTEN_ABOVE, Why.BRANCH_DISABLED}
FROM_ABOVE = {"no record", *EXCUSED_FROM_ABOVE, *OWED_FROM_ABOVE}
SHORTAGES = {Why.LOCK, Why.MAX_PARALLEL, Why.NODES_FULL, Why.NO_TAGGED_NODE}


class Verdict(NamedTuple):
    standing: str
    why: object = None
    since: float = 0  # when it came to stand so
    started: bool = False
    failed: bool = False


def with_names(names, held):
    """Copy a set or a mapping whose keys are jobs' names, or tuples that begin with one."""

    def renamed(key):
        return (renamed(key[0]), *key[1:]) if isinstance(key, tuple) else names.get(key, key)

    if isinstance(held, set):
        return set(map(renamed, held))
    copy = held.copy()
    copy.clear()
    for key in sorted(held, key=lambda key: renamed(key) != key):  # a namesake is overwritten
        copy[renamed(key)] = held[key]
    return copy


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
        self.endings = {}  # by a record's id, how many had ended before it
        self.short_since = {}  # by run, since when it has waited for a lock, a place or a node
        self.chosen = {}  # by job and time, the excuse that a slot had when it came
        self.pauses = {}  # until when, by job, or under None for everything
        self.unsettled = defaultdict(set)  # by job, the times of the slots that may yet be owed
        self.done_through = {}  # by job, its latest slot that is done
        self.done_ahead = {}  # by job, its latest slot that was done while dated in the future
        self.unsure = set()  # by job and time, those that a slot in the future may have settled
        self.came_again = set()  # by job and time, those that were settled before a step back
        self.left_alone = set()  # by job and time, the followers of a `rerun --only`
        self.replaying = {}  # by job, the spans that are waiting their turn to be run again
        self._next = {}  # by job, the next slot of its schedule
        self._verdicts, self._ancestors = {}, {}

    # What it is told.

    def load(self, jobs):
        for name in filter(self.above, self.jobs):
            for at in self.times[name]:
                if self.verdict(name, at).standing is not OPEN:
                    self.frozen.setdefault((name, at), self.by_steps_above(name, at))
        old, self.jobs = self.jobs, jobs
        self._ancestors.clear()
        for name, job in jobs.items():
            if name not in old:
                self.born[name] = self.now
                self.times[name].clear()
                self.unsettled[name].clear()
            line = [name, *self.ancestors(name)]
            if any(each not in old or old[each].trigger != jobs[each].trigger for each in line):
                self.reshaped[name] = self.now
                self._next[name] = job.schedule.next_after(int(self.now))
        self._verdicts.clear()

    def rename(self, names, jobs):
        """Know the same jobs by other names. `jobs` differ from its own in nothing else."""
        for field, held in list(vars(self).items()):
            if isinstance(held, dict | set):
                setattr(self, field, with_names(names, held))
        self.jobs = jobs
        for runs in (self.open_runs, *self.runs.values()):
            runs.update(
                {key: run._replace(job=names.get(run.job, run.job)) for key, run in runs.items()}
            )
        for (name, _), slots in self.records.items():
            slots.update({key: slot._replace(job=name) for key, slot in slots.items()})
        self._verdicts.clear()
        self._ancestors.clear()

    def tick(self, now):
        """List the slots that have come, whether or not the core has noticed them."""
        for run in self.short_since:
            if self.is_paused(self.open_runs[run].job, self.now):
                self.short_since[run] = now
        self.now = now
        for name, job in self.jobs.items():
            while (at := self._next[name]) is not None and at <= now:
                self._add(name, at)
                self._next[name] = job.schedule.next_after(at)

    def _add(self, name, at):
        self._verdicts.clear()
        self.times[name].add(at)
        self.unsettled[name].add(at)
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
            if run.cause == "trial":
                continue
            self._verdicts.clear()
            self.runs[run.slot][run.id] = self.open_runs[run.id] = run
            if run.state not in (QUEUED, RUNNING):
                del self.open_runs[run.id]
            if run.started_at is not None:
                self._note_start(run)
            is_short = run.state is QUEUED and run.waited and run.waited.why in SHORTAGES
            if is_short and run.cause not in REPLAYS:
                self.short_since.setdefault(run.id, self.now)
            else:
                self.short_since.pop(run.id, None)
        for slot in records.slots:
            self._verdicts.clear()
            if slot.job not in self.jobs or slot.cause == "trial":
                continue
            if slot.outcome:
                self.endings.setdefault(slot.id, len(self.endings))
            first, last = slot.scheduled_at, slot.until or slot.scheduled_at
            for at in sorted({first, last} - self.times[slot.job]):
                self._add(slot.job, at)
            covered = [first]
            if last > first:
                covered = [at for at in self.times[slot.job] if first <= at <= last]
            for at in covered:
                before = self.records[slot.job, at].get(slot.id)
                is_new = before is None
                self.records[slot.job, at][slot.id] = _as_of_first_ending(slot, before)
                # A replay takes up a slot that was settled only if it gets somewhere.
                is_news = (
                    self._has_started(slot) or slot.reason if slot.cause in REPLAYS else is_new
                )
                # Left-out slots are recorded late, and one of them may have been rerun by then.
                is_late_record = slot.reason and slot.reason.why in LEFT_OUT
                has_run = any(map(self._has_started, self.records[slot.job, at].values()))
                if is_news and not (is_late_record and has_run):
                    self.unsettled[slot.job].add(at)
            has_failed = slot.outcome in FAILURES
            if has_failed and self._is_ahead(self.done_through.get(slot.job, 0)):
                del self.done_through[slot.job]  # it will not settle this when its time comes
            if slot.outcome and self._read(slot).standing is DONE:
                self._note_done(slot.job, first)

    def _note_done(self, name, at):
        """After the clock is put back, a slot that is done is later than those in the future."""
        through = self.done_through.get(name, 0)
        if self._is_ahead(at):
            self.unsure.update((name, each) for each in self.unsettled[name])
            self.done_ahead[name] = at
            return
        if through < at or self._is_ahead(through):
            self.done_through[name] = at
        ahead = filter(self._is_ahead, self.unsettled[name])
        self.unsure.update((name, each) for each in ahead)

    def _is_ahead(self, at):
        return at > self.now + 60

    def _note_start(self, run):
        self.came_again.discard((run.job, run.scheduled_at))
        for name in self.jobs:
            if run.job in self.ancestors(name):
                self.frozen.pop((name, run.scheduled_at), None)
        for other in self.short_since:
            if other in self.open_runs and self.open_runs[other].job == run.job:
                self.short_since[other] = self.now

    def discount(self, seconds):
        """Leave a time in which nothing could start out of the time that runs have waited."""
        self.short_since = {run: since + seconds for run, since in self.short_since.items()}

    def step_clock(self, seconds):
        self.discount(seconds)
        then = self.now + seconds
        for name, job in self.jobs.items():
            self.born[name] = min(self.born[name], then)
            self.reshaped[name] = min(self.reshaped[name], then)
            if seconds < 0 and self.comes_again(name, seconds):
                self._next[name] = job.schedule.next_after(int(then))
            settled = self.times[name] - self.unsettled[name]
            self.came_again.update((name, at) for at in settled if at > then)

    def comes_again(self, name, seconds):
        """Return whether a job follows the clock back. As under cron, fixed times resist."""
        return not self.jobs[name].schedule.is_fixed_time or seconds < -3 * HOUR

    def let_go(self, name):
        self.unsettled[name] = {
            at
            for at in self.unsettled[name]
            if self.verdict(name, at).why == "above" or self._is_open(name, at)
        }

    # The crontab.

    def above(self, name):
        schedule = self.jobs[name].schedule
        return schedule.jobs if isinstance(schedule, After) else ()

    def ancestors(self, name):
        if name not in self._ancestors:
            steps = self.above(name)
            self._ancestors[name] = set(steps).union(*map(self.ancestors, steps))
        return self._ancestors[name]

    def _needed_by(self, name):
        """Return the jobs that it or a step above needs, and all that those wait for in turn."""
        line = (name, *self.ancestors(name))
        needs = {need for step in line for need in self.jobs[step].options.needs}
        return needs.union(*map(self.ancestors, needs), *map(self._needed_by, needs))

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
        return Verdict(OPEN) if self._is_open(name, at) else self.as_it_last_ended(name, at)

    def _is_open(self, name, at):
        return any(slot.outcome is None for slot in self.records[name, at].values())

    def as_it_last_ended(self, name, at):
        records = [slot for _, slot in sorted(self.records[name, at].items()) if slot.outcome]
        started = sorted(filter(self._has_started, records), key=lambda slot: self.endings[slot.id])
        counted = started or [slot for slot in records if slot.reason or slot.cause not in REPLAYS]
        last = counted[-1] if counted else None
        verdict = self._read(last) if last else Verdict(OWED, "no record", at)
        if not started and verdict.standing is OWED:
            return self._explain(name, at, verdict)
        if started and self._has_more_to_clean_up(name, at, records[-1]):
            return Verdict(OWED, "clean-up", verdict.since, started=True)
        if started and records[-1].outcome is MISSED and records[-1] is not last:
            return verdict._replace(standing=UNSURE)  # the clock was put back, so it came again
        return verdict

    def _has_more_to_clean_up(self, name, at, last):
        """Return whether a step above a clean-up has run again since the clean-up's last record."""
        options = self.jobs[name].options
        is_left_alone = (name, at) in self.frozen or (name, at) in self.left_alone
        if options.after_on != "any" or not options.enabled or is_left_alone:
            return False
        above = self._records_above(name, at)
        later = [slot for slot in above if self.endings.get(slot.id, 0) > self.endings[last.id]]
        again = [slot for slot in later if self._has_started(slot)]
        return bool(again) and all(slot.outcome for slot in above)

    def _records_above(self, name, at):
        return [slot for step in self.ancestors(name) for slot in self.records[step, at].values()]

    def _has_started(self, slot):
        return any(run.started_at is not None for run in self.runs[slot.id].values())

    def _read(self, slot):
        """Judge a record by its worst part, and a part by its last attempt."""
        if slot.reason:
            standing = EXCUSED if slot.reason.why in EXCUSES else OWED
            return Verdict(standing, _named(slot.reason.why), slot.ended_at or 0)
        runs = [run for _, run in sorted(self.runs[slot.id].items())]
        parts = {run.share: run for run in runs}
        # A node that was taken for dead may report a success after its retry was given up.
        parts |= {run.share: run for run in runs if _is_last_word(run, parts[run.share])}
        verdicts = [_read_run(run) for run in parts.values()]
        worst = min(verdicts, key=lambda each: (WORST_FIRST.index(each.standing), bool(each.why)))
        failed = any(each.failed for each in verdicts)
        return worst._replace(since=slot.ended_at, started=self._has_started(slot), failed=failed)

    def _explain(self, name, at, verdict):
        """Look for an excuse for a slot that never started."""
        is_of_this_shape = at > self.reshaped[name] or (name, at) in self.frozen
        if self.above(name) and is_of_this_shape and verdict.why in FROM_ABOVE:
            above = self.frozen.get((name, at)) or self.by_steps_above(name, at)
            if above.standing is OWED and above.why != "due" and verdict.why in EXCUSED_FROM_ABOVE:
                is_replayed = any(slot.cause in REPLAYS for slot in self._records_above(name, at))
                if is_replayed:  # which need not take back an excuse
                    return above._replace(standing=UNSURE)
            verdict = above._replace(since=max(above.since, verdict.since))
        is_triggered = any(slot.cause == "manual" for slot in self.records[name, at].values())
        excuse = self.chosen.get((name, at))
        if excuse is Why.DISABLED and self.above(name) and self.records[name, at]:
            excuse = None  # it was enabled by the time that the steps above had ended
        if excuse and verdict.standing is not OPEN and not is_triggered:
            return Verdict(EXCUSED, excuse, at)
        is_left_alone = verdict.why == "due" and (name, at) in self.left_alone
        if verdict.standing is OWED and (at <= self.reshaped[name] or is_left_alone):
            return verdict._replace(standing=UNSURE)
        return verdict

    def by_steps_above(self, name, at):
        """Judge a follower's slot by the same slot above it. If it should run, `why` is "due"."""
        options = self.jobs[name].options
        steps = [step for step in self.above(name) if at in self.times[step]]
        if options.after_on == "any" and at % 1:  # a trigger need only have reached each branch
            steps = [step for step in self.above(name) if self._has_reached(step, at)]
        if not steps or (len(steps) < len(self.above(name)) and options.after_on != "failure"):
            return Verdict(EXCUSED, "one side only", at)
        above = [self.verdict(step, at) for step in steps]
        standings = {each.standing for each in above}
        is_busy_above = any(self._is_open(step, at) for step in self.ancestors(name))
        if OPEN in standings or (is_busy_above and options.after_on == "any"):
            return Verdict(OPEN, "above")
        since = max(each.since for each in above)
        if not options.enabled:
            return Verdict(UNSURE if self.records[name, at] else EXCUSED, Why.DISABLED, since)
        short = [each for each in above if each.standing is not DONE or each.why]
        is_met = {
            "success": not short,
            "failure": any(each.failed for each in above),
            "any": any(self.verdict(step, at).started for step in self.ancestors(name)),
        }
        if is_met[options.after_on]:
            return Verdict(OWED, "due", since)
        if options.after_on == "failure":
            return Verdict(EXCUSED, "nothing failed", since)
        chosen = [each.why for each in short if each.standing in (DONE, EXCUSED)]
        chosen = [why for why in chosen if why is not Why.DISABLED and why not in OVERLAPS]
        # A branch that may have chosen not to run may have excused the slot.
        for standing in (UNSURE, OWED) if options.after_on == "success" else (OWED, UNSURE):
            if standing in standings and not (chosen and options.after_on == "success"):
                return Verdict(standing, "held up", since)
        if chosen:
            is_cut = any(not self.jobs[step].options.enabled for step in self.ancestors(name))
            return Verdict(UNSURE if is_cut and len(steps) > 1 else EXCUSED, chosen[0], since)
        why = next((each.why for each in short if each.why is Why.DISABLED), short[0].why)
        done_lately = self._causes_done_lately(name, since)
        if len(steps) == 1 or (why in OVERLAPS and done_lately - set(REPLAYS)):
            return Verdict(EXCUSED, why, since)
        # A join owes the slot. If no branch did its work, it is moot whether it lost anything.
        is_moot = len(short) == len(above) or (why in OVERLAPS and self._was_busy(name, at, since))
        is_moot |= why in OVERLAPS and bool(done_lately)  # it has only made up for old slots
        rests = any(isinstance(self.jobs[step].schedule, Delay) for step in self.ancestors(name))
        is_moot |= why is Why.DISABLED and at % 1 != 0 and not rests  # it was only triggered
        return Verdict(UNSURE if is_moot else OWED, why, since)

    def _has_reached(self, step, at):
        return any(at in self.times[each] for each in (step, *self.ancestors(step)))

    def _was_busy(self, name, at, moment):
        """Return whether a job had a recent, earlier slot that had not ended by then."""
        for earlier in (each for each in self.times[name] if moment - 3 * HOUR <= each < at):
            ends = [slot.ended_at for slot in self.records[name, earlier].values()]
            if not ends or any(end is None or end >= moment for end in ends):
                return True
        # A triggered slot that has come down one branch is not yet among the join's times.
        arrived = (each for step in self.above(name) for each in self.times[step] if each % 1)
        return any(moment - 3 * HOUR <= each < at for each in arrived)

    def _causes_done_lately(self, name, moment):
        ended = (slot for at in self.times[name] for slot in self.records[name, at].values())
        done = (slot for slot in ended if slot.outcome and self._read(slot).standing is DONE)
        return {slot.cause for slot in done if moment - 3 * HOUR < slot.ended_at <= moment}

    # What is a concern.

    def settle(self):
        """Drop the slots that are done, or that a later one has settled."""
        for name in self.jobs:
            through = self.done_through.get(name, 0)
            if self._is_ahead(through):
                through = 0
            before = min(through, self.now - self.window(name))
            for at in list(self.unsettled[name]):
                standing = self.verdict(name, at).standing
                is_too_old = at < before or (at <= self.born[name] and at % 1 == 0)
                if standing is DONE or (is_too_old and standing is not OPEN):
                    self.unsettled[name].remove(at)

    def overdue(self, name):
        """Yield the slots that a concern must name, each with the reason."""
        late_after = self.jobs[name].options.late_after + self.slack
        runs = [run for run in self.open_runs.values() if run.job == name]
        # A job's own run is judged in place of those that wait behind it.
        may_wait = self.is_paused(name, self.now) or any(run.state is RUNNING for run in runs)
        for run in runs:
            if not may_wait and self.now > self.short_since.get(run.id, self.now) + late_after:
                yield run.scheduled_at, f"waiting: {run.waited.why.code}"
        for at in sorted(self.unsettled[name]):
            verdict = self.verdict(name, at)
            if verdict.standing is not OWED or (name, at) in self.unsure:
                continue
            if at < self.done_ahead.get(name, 0) <= self.now:
                continue  # that slot's time has come, so it may count as a later one
            if verdict.failed:
                if (name, at) not in self.came_again:
                    yield at, "failed"
                continue
            has_waited = self.now > max(at, verdict.since) + late_after
            if has_waited and not self._is_being_made_up(name, at, verdict, runs):
                yield at, getattr(verdict.why, "code", verdict.why)

    def _is_being_made_up(self, name, at, verdict, runs):
        """Return whether a slot that could settle this one is on its way."""
        options = self.jobs[name].options
        line = {name, *self.ancestors(name)}
        spans = (span for step in line for span in self.replaying.get(step, ()))
        if any(at <= span.last for span in spans):
            return True
        busy = {(run.job, run.scheduled_at) for run in self.open_runs.values()}
        needed = self._needed_by(name) if verdict.why in ("held up", Why.NEED_UNMET) else ()
        if any(job in needed for job, _ in busy):
            return True
        if self.window(name):
            return any(run.job in line and run.cause in REPLAYS for run in self.open_runs.values())
        for run in runs:
            waits_for_need = run.state is QUEUED and run.waited and run.waited.why is Why.NEEDS
            if not waits_for_need and (run.scheduled_at > at or options.overlap != "allow"):
                return True
        is_coming = any(job in self.ancestors(name) and later >= at for job, later in busy)
        return verdict.why == "held up" and is_coming

    def may_worry(self, name):
        """Return whether the job has anything that a `failing` or `late` concern could be about."""
        for run in self.open_runs.values():
            is_hurt = any(each.state in FAILURES for each in self.runs[run.slot].values())
            if run.job == name and (run.state is QUEUED or is_hurt):
                return True
        for at in self.unsettled[name]:
            verdict = self.verdict(name, at)
            if verdict.standing is OPEN:  # a concern stays until the slot is done
                was_undone = any(slot.outcome for slot in self.records[name, at].values())
                if was_undone:
                    return True
            elif verdict.standing in (OWED, UNSURE):
                return True
        return False


def _as_of_first_ending(slot, before):
    """A record of skips grows with each new skip, but its earlier slots ended when they did."""
    has_grown = before is not None and before.outcome and before.size < slot.size
    return slot._replace(ended_at=before.ended_at) if has_grown else slot


def _is_last_word(run, last_attempt):
    return run.state is SUCCEEDED and last_attempt.started_at is None


def _read_run(run):
    why = run.reason.why if run.reason else None
    if run.state is SUCCEEDED:
        return Verdict(DONE)
    if why is Why.NOTHING_TO_DO:
        return Verdict(DONE, why)
    if why is Why.KILLED and run.started_at is not None:
        return Verdict(EXCUSED, why)
    is_lost_retry = run.attempt > 1 and (why in OVERLAPS or run.state is MISSED)
    if run.state in FAILURES or is_lost_retry:
        return Verdict(OWED, why, failed=True)
    return Verdict(EXCUSED if why in EXCUSES else OWED, _named(why))


def _named(why):
    """Tell a slot that an edit cancelled from one that a disabled branch never had."""
    return "cancelled" if why is Why.DISABLED else why
