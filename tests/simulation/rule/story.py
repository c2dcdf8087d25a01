"""One seed's story: jobs meet failures, outages, edits and orders, and every step is checked."""

import re
from collections import Counter
from copy import deepcopy
from datetime import datetime
from random import Random

from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.core import actions
from pycron.model import orders
from pycron.model.requests import Refusal
from pycron.model.run import FOREVER, MISSED, REPLAYS
from tests.simulation import scenes
from tests.simulation.rule.checks import (
    BrokenRuleError,
    check_no_false_alarm,
    check_nothing_is_silent,
    clock,
)
from tests.simulation.rule.crontab import SHORTEST_PERIOD, Crontab
from tests.simulation.rule.model import DONE, HOUR, Model, with_names
from tests.simulation.world import NOON, UTC, World, load

START = NOON + 9.9 * HOUR + 0.5  # midnight, and so a calendar's day, comes early in the story
MISHAPS = ["outage", "stall", "suspend", "step_clock", "edit", "pause", "trigger", "kill", "ack"]
MISHAPS += ["rerun", "rerun", "backfill", "trial", "let_go"]
DEPLOYS = [[], [], ["rename"], ["restart"], ["rename", "restart"]]


RERUN_THAT = re.compile(r"rerun that: `pycron rerun (?P<job>\w+) --at (?P<at>\S+)`")
MOST_SETTLEMENTS = 30


class Watched:
    """Makes a `World` tell its story of every decision."""

    def __init__(self, story, *arguments, **keywords):
        self.story = story
        story.world = self
        super().__init__(*arguments, **keywords)

    def decide(self, batch):
        self.story.before_step(batch)
        decided = super().decide(batch)
        self.story.after_step(decided)
        return decided

    def store(self, records):
        super().store(records)
        self.story.note(records)


class WatchedWorld(Watched, World):
    pass


class Story:
    """`omit` names the mishaps to leave out, by their numbers, which is how a story is shrunk."""

    def __init__(self, seed, make_world=WatchedWorld, omit=()):
        self.seed, self._make_world, self._omit = seed, make_world, omit
        self.random = Random(seed)
        self.model, self.world = Model(), None
        self.steps, self.lines = 0, []
        self.length = self.random.randint(2, 10)
        self._mishaps = self.random.sample(MISHAPS, self.random.randint(1, 4))
        self._mishaps += Random(f"{seed} deploys").choice(DEPLOYS)
        self._seconds = self.random.choice([[7], [7, 7, 200], [7, 200, 700, 1900], [7, 4000]])
        self._codes = self.random.choice([[0], [0, 0, 0, 0, 1, 3], [0, 1], [0, 0, 3]])
        self._limit = self.random.choice([100, 100, 100, 1, 2])
        self._starts = Counter()  # by job, time, shard and attempt
        self._asked = Counter()  # by job and time, the reruns and backfills that reach it
        self._repeats = set()  # by job and time, the slots that are to run even if they are done
        self._orders = ()  # the events of this step
        self._furthest = 0  # that the clock has read
        self.crontab = Crontab(self.random)
        while not _is_valid(self.crontab):
            self.crontab = Crontab(self.random)

    def run(self):
        self.lines.append(f"{self.crontab}max-parallel={self._limit}")
        text = str(self.crontab)
        self._make_world(self, text, wall=START, behave=self._behave, max_parallel=self._limit)
        for number in range(self.length):
            random = self.random = Random(f"{self.seed} {number}")
            self.world.wait(random.choice([20, 300, 1000, 3000]) * random.uniform(1, 2))
            if number not in self._omit:
                getattr(self, random.choice(self._mishaps))(random.choice(list(self.world.jobs)))
        self.world.wait(self.random.uniform(0, HOUR))
        self._mend()

    def tell(self, text):
        self.lines.append(f"{clock(self.world.wall)} {text}")

    def _behave(self, run, job):
        letter = ord(job.name.lower())
        luck = hash((self.seed, letter, run.scheduled_at, self._starts.total(), run.attempt))
        return self._seconds[luck % len(self._seconds)], self._codes[luck // 97 % len(self._codes)]

    # Mishaps and orders.

    def _a_while(self):
        return self.random.choice([30, 700, 2000, 4 * HOUR]) * self.random.uniform(1, 1.5)

    def outage(self, _):
        seconds = self._a_while()
        self.tell(f"* down for {seconds:.0f}s")
        self.model.discount(seconds)
        self.world.restart(seconds)

    def restart(self, _):
        """Replace the scheduler just before a slot may be due, and see that none is missed."""
        world = self.world
        world.wait((-world.wall - self.random.uniform(0.1, 1)) % SHORTEST_PERIOD)
        gap, known = self.random.uniform(0, 2), dict(world.slots)
        self.tell(f"* restarted in {gap:.1f}s")
        self.model.discount(gap)
        world.restart_in_place(gap)
        for slot in world.slots.values():
            if slot.outcome is MISSED and slot.reason and slot != known.get(slot.id):
                raise BrokenRuleError("missed by a restart", slot.job, slot.scheduled_at)

    def stall(self, _):
        seconds = self._a_while()
        self.tell(f"* stalled for {seconds:.0f}s")
        self.model.discount(seconds)
        scenes.stall(self.world, seconds)

    def suspend(self, _):
        seconds = self._a_while()
        self.tell(f"* asleep for {seconds:.0f}s")
        self.model.discount(seconds)
        self.world.suspend(seconds)

    def step_clock(self, _):
        seconds = self._a_while() * self.random.choice([1, 1, -1])
        self.tell(f"* the clock steps {seconds:+.0f}s")
        for name in self.model.jobs:
            if self.model.comes_again(name, seconds):
                times = self.model.times[name]
                again = [(name, at) for at in times if at > self.world.wall + seconds]
                self._asked.update(again)
                self._repeats.update(again)
        self.model.step_clock(seconds)
        self.world.step_clock(seconds)

    def edit(self, _):
        edited = deepcopy(self.crontab)
        edited.random = self.random
        change = edited.edit()
        if _is_valid(edited):
            self.crontab = edited
            self.tell(f"* {change}")
            self.world.reload(str(edited))

    def rename(self, _):
        """Rename jobs, which must change nothing, and perhaps edit one in the same load."""
        self.crontab.random = self.random
        names = self.crontab.rename()
        self.tell(f"* rename {names}")
        self.model.rename(names, load(str(self.crontab)))
        self._starts, self._asked, self._repeats = (
            with_names(names, each) for each in (self._starts, self._asked, self._repeats)
        )
        edited = deepcopy(self.crontab)
        change = edited.edit()
        # A job that goes in the load that renames it is not paired.
        if self.random.random() < 0.4 and "removed" not in change and _is_valid(edited):
            self.crontab = edited
            self.tell(f"* {change}")
        self.world.reload(str(self.crontab))

    def pause(self, name):
        name = self.random.choice([name, name, None])
        until = self.random.choice([FOREVER, self.world.wall + self._a_while()])
        if paused := [each for each, end in self.model.pauses.items() if end > self.world.wall]:
            name, until = paused[0], None
        self._pause_until(name, until)

    def _pause_until(self, name, until):
        self.model.pauses[name] = until or 0
        self.tell(f"* pause {name} until {until and clock(until)}")
        self.world.ask(orders.Pause, name, until)

    def trigger(self, name):
        self.tell(f"* trigger {name}")
        self.world.ask(orders.Trigger, name)

    def kill(self, name):
        target = self.random.choice([name, *self.model.open_runs])
        self.tell(f"* kill {target}")
        self.world.ask(orders.Kill, target)

    def ack(self, name):
        self.tell(f"* ack {name}")
        self.world.ask(orders.Ack, name, self.world.wall + self._a_while())

    def trial(self, name):
        self.tell(f"* trial {name}")
        self.world.ask(orders.Trial, name)

    def let_go(self, name):
        self.tell(f"* let go {name}")
        self.world.ask(orders.LetGo, name)

    def rerun(self, name):
        times = sorted(self.model.times[name])[-5:]
        at = self.random.choice([None, *times])
        only = self.random.random() < 0.15
        self.tell(f"* rerun {name} {at and clock(at)} {only=}")
        scenes.rerun(self.world, name, at, only=only)

    def backfill(self, name):
        if self.world.scheduler.core.is_timed(self.world.jobs[name]):
            first = self.world.wall - self._a_while()
            redo, parallel = self.random.random() < 0.2, self.random.choice([1, 1, 3])
            self.tell(f"* backfill {name} from {clock(first)} {redo=} {parallel=}")
            scenes.backfill(self.world, name, first, self.world.wall, redo=redo, parallel=parallel)

    def _mend(self):
        """Let every run succeed, follow the advice of `status`, and see that nothing is left."""
        self.tell("* everything is mended")
        world, self._seconds, self._codes = self.world, [0.001], [0]
        world.exits = [(world.monotonic, run, 0, ()) for run in sorted(world.live)]
        for name in list(self.model.pauses):
            self._pause_until(name, None)
        for _ in range(MOST_SETTLEMENTS):
            world.wait(5)
            busy = {run.job for run in self.model.open_runs.values()}
            undone = [each for each in world.concerns if each.kind in ("failing", "late")]
            names = sorted({each.job for each in undone if each.cleared_at is None}, key=str.lower)
            if busy or not names:
                return  # with a run still to come, it is too soon to tell
            self.tell(f"* settle {names[0]}")
            self._follow_hints(scenes.settle(world, names[0]))
        raise BrokenRuleError("not settled by its command", names[0])

    def _follow_hints(self, reply):
        """A rerun is refused if a step above it must run first, and then names that step."""
        for _ in self.world.jobs:
            hint = isinstance(reply, Refusal) and RERUN_THAT.search(reply.hint or "")
            if hint:
                written = datetime.fromisoformat(hint["at"]).timestamp()
                known = (at for times in self.model.times.values() for at in times)
                at = min(known, key=lambda each: abs(each - written))
                reply = scenes.rerun(self.world, hint["job"], at)

    # Every step.

    def before_step(self, batch):
        self.steps += 1
        self._furthest = max(self._furthest, self.world.wall)
        self.model.tick(self.world.wall)
        if self.model.jobs is not self.world.jobs:
            self.model.load(self.world.jobs)
        self._orders = batch

    def _hear(self, order):
        """Note what an order asks for."""
        model = self.model
        match order:
            case orders.LetGo():
                model.let_go(order.job)
            case orders.Rerun(at=None):
                self._ask_for(order.job, model.unsettled[order.job], is_alone=order.is_alone)
            case orders.Rerun():
                self._ask_for(order.job, [order.at], is_alone=order.is_alone)
                self._repeats.add((order.job, order.at))
            case orders.StartBackfill() if order.backfill.spans:
                first, last = order.backfill.spans[0]
                times = range(int(first), int(last) + 1, SHORTEST_PERIOD)
                self._ask_for(order.job, times, redo=order.backfill.repeats_job)

    def _ask_for(self, job, times, *, redo=False, is_alone=False):
        names = [name for name in self.model.jobs if job in (name, *self.model.ancestors(name))]
        slots = [(name, at) for name in names for at in times]
        self._asked.update(slots)
        if is_alone:
            self.model.left_alone.update(slot for slot in slots if slot[0] != job)
        if redo:
            self._repeats.update(slots)

    def note(self, records):
        self.model.store(records)
        self.lines += [(self.world.wall, records)]

    def after_step(self, decided):
        replies = [action.body for action in decided if isinstance(action, actions.Reply)]
        if replies and not isinstance(replies[0], Refusal):
            self._hear(self._orders[-1])
        self.model.settle()
        self.model.replaying = _still_to_replay(self.world.job_states, self.model)
        for action in decided:
            if isinstance(action, actions.Start) and not action.run.is_trial:
                self._check_start(action.run)
        check_nothing_is_silent(self.model, scenes.named_by_concerns(self.world))
        check_no_false_alarm(self.model, self.world.concerns)

    def _check_start(self, run):
        name, at, model = run.job, run.scheduled_at, self.model
        key = name, at, run.shard, run.attempt
        self._starts[key] += 1
        is_clean_up = model.jobs[name].options.after_on == "any"
        occasions = (
            sum(
                self._starts[step, at, None, 1] + self._starts[step, at, 0, 1]
                for step in model.ancestors(name)
            )
            if is_clean_up
            else 1
        )
        if self._starts[key] > max(1, occasions) + self._asked[name, at]:
            raise BrokenRuleError("ran twice", name, at)
        if at > self._furthest:
            raise BrokenRuleError("ran early", name, at)
        is_repeat = run.cause in REPLAYS and model.as_it_last_ended(name, at).standing is DONE
        if is_repeat and not is_clean_up and (name, at) not in self._repeats:
            raise BrokenRuleError("ran although it was done", name, at)
        is_first_part = run.attempt == 1 and not run.shard
        if run.cause == "after" and is_first_part and run.waited is None:
            is_first_time = at > model.reshaped[name] and not self._asked[name, at]
            if is_first_time and model.by_steps_above(name, at).why != "due":
                raise BrokenRuleError("ran out of turn", name, at)
            if at < model.born[name] and at % SHORTEST_PERIOD == 0 and not self._asked[name, at]:
                raise BrokenRuleError("ran a slot older than its job", name, at)

    def __str__(self):
        lines, told = [], {}
        for line in self.lines:
            if isinstance(line, str):
                lines.append(line)
                continue
            for subject, text in _describe(line[1]):
                if told.get(subject, "[]") != text:
                    told[subject] = text
                    lines.append(f"{clock(line[0])}   {subject} {text}")
        return "\n".join(lines)


def _describe(records):
    for slot in records.slots:
        if slot.reason:
            subject = f"{slot.job} {clock(slot.scheduled_at)} #{slot.id}"
            yield subject, f"{slot.outcome} x{slot.size}: {slot.reason}"
    for run in records.runs:
        why = run.waited if run.state == "queued" else run.reason
        subject = f"{run.job} {clock(run.scheduled_at)} #{run.id} {run.cause}"
        yield subject, f"{run.state} {why or ''}"
    for state in records.job_states:
        concerns = [f"{each.kind}: {each.words}" for each in state.concerns if each.is_open]
        yield f"! {state.job}", str(concerns)


def _still_to_replay(job_states, model):
    """Return the progress of reruns and backfills, as `ps` shows it."""
    return {
        name: [span for replay in job_states[name].replays_under_way for span in replay.spans]
        for name in model.jobs
        if name in job_states and job_states[name].replays
    }


def _is_valid(crontab):
    return not parse_texts({Source("crontab"): str(crontab)}, Context(UTC, 0)).errors


def failure_of(story):
    try:
        story.run()
    except Exception as error:
        return error
    return None


def shrunk(story, error, make_world=WatchedWorld):
    """Return the story without the mishaps that it does not need in order to fail that way."""
    omit = set()
    for number in range(story.length):
        shorter = Story(story.seed, make_world, omit | {number})
        other = failure_of(shorter)
        if other and str(other).split(":")[0] == str(error).split(":")[0]:
            story, error, omit = shorter, other, omit | {number}
    return story, error
