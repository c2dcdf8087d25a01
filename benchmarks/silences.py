"""Thirty schedulers that watch each other, while they and their Redis come and go."""

import contextlib
import itertools
import json
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from functools import partial

from benchmarks.ledger import second
from benchmarks.measure import header, row, scratch
from benchmarks.servers import answer
from tests.harness import RedisServer, entry, until

NAMED, EPHEMERAL = 22, 8
SILENT_AFTER = 8
ALERT_TIMEOUT = 4 * SILENT_AFTER
MOST_SILENCES = 3  # of one machine, since a fourth in an hour is flapping
STEP = 2  # seconds between slots
MARGIN = 1  # a slot this near to a start or a blow is not owed
CRONTAB = entry("tick", f"*/{STEP} * * * * *", "echo $PYCRON_SCHEDULED_AT >> ledger")
KILL, FREEZE, STOP = signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM


class Machine:
    """One name in the fleet, and the spans in which a scheduler of that name was awake."""

    def __init__(self, box, name, flags):
        self.box, self.name, self.flags = box, name, ("--node", name, *flags)
        self.spans, self.awake_since, self.silences = [], None, 0
        self.is_frozen = False

    def wake(self):
        if self.is_frozen:
            self.box.scheduler.send_signal(signal.SIGCONT)
        else:
            self.box.start(CRONTAB, *self.flags)
        self.is_frozen, self.awake_since = False, time.time()

    def strike(self, blow):
        assert self.box.scheduler.poll() is None, f"{self.name} died by itself"
        self.spans.append((self.awake_since, time.time()))
        self.is_frozen, self.awake_since = blow == FREEZE, None
        self.box.scheduler.send_signal(blow)
        if not self.is_frozen:
            self.box.scheduler.wait(15)

    def owed_slots(self):
        spans = self.spans + ([(self.awake_since, time.time())] if self.awake_since else [])
        seconds = (range(int(began) + 1 + MARGIN, int(ended) - MARGIN) for began, ended in spans)
        return [slot for slot in itertools.chain(*seconds) if slot % STEP == 0]


class Trial:
    """The seed decides the scenes' order, the victims, the blows and the pauses."""

    def __init__(self, shared, make_box, seed):
        self.shared, self.make_box, self.pick = shared, make_box, random.Random(seed)
        self.redis = RedisServer(shared.folder / "redis")
        shared.adopt(self.redis.process.pid)
        self.machines, self.events, self.done = {}, [], Counter()
        self.named = [self.add(f"host{number}") for number in range(NAMED)]
        self.ephemeral = [self.add_ephemeral() for _ in range(EPHEMERAL)]

    def add(self, name, *flags):
        hook = f"cat >> {self.shared.folder}/alerts"
        flags += "--fleet", self.redis.url, "--silent-after", f"{SILENT_AFTER}s"
        flags += "--notify-command", hook
        machine = self.machines[name] = Machine(self.make_box(), name, flags)
        machine.wake()
        return machine

    def add_ephemeral(self):
        return self.add(f"pod{len(self.machines)}", "--ephemeral")

    def run(self):
        scenes = [self.several_go_quiet, self.roll, self.roll_through_a_loss]
        scenes += [partial(self.speaker_goes_quiet, blow) for blow in (KILL, FREEZE, STOP)]
        scenes += [self.loss_after_kills, self.loss_while_silent, self.loss_after_a_recovery]
        time.sleep(SILENT_AFTER / 2)
        for scene in self.pick.sample(scenes, len(scenes)):
            scene()
            time.sleep(self.pick.uniform(0, 2))
        time.sleep(1.5 * SILENT_AFTER)  # for an alert that should not come

    def several_go_quiet(self):
        with self.quiet(KILL, KILL, FREEZE, FREEZE, STOP, STOP):
            brief = self.victim()
            self.strike(brief, FREEZE, "Brief freezes")
            time.sleep(SILENT_AFTER / 3)
            brief.wake()

    def speaker_goes_quiet(self, blow):
        with self.quiet(KILL, of_speaker=blow):
            pass

    def loss_after_kills(self):
        with self.quiet(KILL, STOP, of_speaker=KILL):
            self.empty_redis()

    def loss_while_silent(self):
        with self.quiet(KILL, FREEZE, STOP) as victims:
            self.await_alerts(victims, "silent")
            self.empty_redis()
            time.sleep(SILENT_AFTER / 2)

    def loss_after_a_recovery(self):
        with self.quiet(KILL, FREEZE):
            pass
        self.empty_redis()

    def roll(self, midway=lambda: None):
        """Replace machines one by one: some under their own names, and some under new ones."""
        places = self.pick.sample(range(EPHEMERAL), EPHEMERAL // 2)
        for place in places:
            machine = self.victim()
            self.strike(machine, self.pick.choice([KILL, STOP]), "Replaced, same name")
            machine.wake()
            self.strike(self.ephemeral[place], self.pick.choice([KILL, STOP]), "Replaced, new name")
            self.ephemeral[place] = self.add_ephemeral()
            if place == places[1]:
                midway()

    def roll_through_a_loss(self):
        self.roll(midway=self.empty_redis)

    @contextlib.contextmanager
    def quiet(self, *blows, of_speaker=None):
        """Keep machines quiet until each has been alerted about, and then bring them back."""
        victims = []
        for blow in filter(None, (of_speaker, *blows)):
            is_speaker = of_speaker and not victims
            machine = self.named_speaker() if is_speaker else self.victim()
            self.strike(machine, blow, {KILL: "Kills", FREEZE: "Freezes", STOP: "Stops"}[blow])
            self.done["Of the speaker"] += bool(is_speaker)
            machine.silences += 1
            victims.append(machine)
        yield victims
        self.await_alerts(victims, "silent")
        time.sleep(self.pick.uniform(0, 1))
        for machine in victims:
            self.note(f"{machine.name} comes back")
            machine.wake()
        self.await_alerts(victims, "recovery")

    def victim(self):
        awake = [machine for machine in self.named if machine.awake_since]
        return self.pick.choice([each for each in awake if each.silences < MOST_SILENCES - 1])

    def named_speaker(self):
        """Return the speaker, after replacing any that could not be missed, or would flap."""
        while True:
            machine = until(self.speaker, ALERT_TIMEOUT)
            if machine in self.ephemeral:
                self.strike(machine, STOP, "Replaced, new name")
                self.ephemeral[self.ephemeral.index(machine)] = self.add_ephemeral()
            elif machine.silences == MOST_SILENCES:
                self.strike(machine, STOP, "Replaced, same name")
                machine.wake()
            else:
                return machine

    def speaker(self):
        found = answer(self.redis.port, "HGET", "pycron-fleet:{v1}:meta", "speaker") or b""
        machine = self.machines.get(found.decode().partition("\t")[0])
        return machine if machine and machine.awake_since else None

    def strike(self, machine, blow, kind):
        self.note(f"{blow.name} for {machine.name}")
        self.done[kind] += 1
        machine.strike(blow)

    def empty_redis(self):
        self.note("Redis restarts empty")
        self.done["Empty restarts"] += 1
        self.redis.process.kill()
        self.redis.process.wait()
        time.sleep(self.pick.uniform(0, 2))
        self.redis.start()
        self.shared.adopt(self.redis.process.pid)

    def note(self, what):
        self.events.append(f"{time.strftime('%T', time.gmtime())} {what}")

    def news(self):
        """Return each machine's events in order. Alerts about its jobs are left out."""
        found = {name: [] for name in self.machines}
        whole_lines = self.shared.read("alerts").split("\n")[:-1]
        for alert in map(json.loads, whole_lines):
            if alert["job"] is None:
                found[alert["node"]].append(alert["event"])
        return found

    def await_alerts(self, machines, event):
        def have_come():
            news = self.news()
            return all(news[each.name][-1:] == [event] for each in machines)

        with contextlib.suppress(AssertionError):  # the verdict says which did not
            until(have_come, ALERT_TIMEOUT)


def judge(trial):
    """Print the figures, and return what was wrong."""
    news, wrong, slots = trial.news(), [], Counter()
    for name, machine in trial.machines.items():
        if news[name] != ["silent", "recovery"] * machine.silences:
            wrong.append(f"{name} went quiet {machine.silences} times, and got {news[name]}")
        owed = machine.owed_slots()
        ran = Counter(map(second, machine.box.lines("ledger")))
        missed = [slot for slot in owed if slot not in ran]
        twice = [slot for slot in ran if ran[slot] > 1]
        slots.update({"Slots of live machines": len(owed), "Missed": len(missed)})
        slots.update({"Ran twice": len(twice)})
        if missed or twice:
            wrong.append(f"{name} missed {missed}, and ran {twice} twice")
    alerts = Counter(itertools.chain(*news.values()))
    outcome = {
        "Went quiet": sum(machine.silences for machine in trial.machines.values()),
        "`silent` alerts": alerts.pop("silent", 0),
        "Recoveries": alerts.pop("recovery", 0),
        "Other alerts": alerts.total(),
    }
    for figures in (dict(sorted(trial.done.items())), outcome | slots):
        header(*figures)
        row(*figures.values())
        print()
    return wrong


def keep_evidence(trial):
    folder = tempfile.mkdtemp(prefix="pycron-fleet-")
    trial.shared.write("faults", "\n".join(trial.events) + "\n")
    for name in ("faults", "alerts"):
        shutil.copy(trial.shared.write(name, trial.shared.read(name)), folder)
    for name, machine in trial.machines.items():
        shutil.copy(machine.box.folder / "log", f"{folder}/{name}.log")
    return folder


def silences(options):
    """A fleet of thirty through kills, freezes, stops, replacements and a Redis that empties"""
    with contextlib.ExitStack() as boxes:

        def make_box():
            return boxes.enter_context(scratch())

        trial = Trial(make_box(), make_box, options.seed)
        trial.run()
        wrong = judge(trial)
        assert not wrong, "\n".join([*wrong, f"The logs are in {keep_evidence(trial)}"])


WORKLOADS = [silences]
