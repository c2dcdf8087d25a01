"""A year of ordinary life raises nothing, and each trouble in it raises just one thing."""

import random

import pytest

from pycron.core import actions, events
from pycron.model import orders
from pycron.model.concern import Fault
from tests.simulation.length import seeds
from tests.simulation.world import World

MINUTE, HOUR, DAY = 60, 3600, 86400
# Name, trigger, options, command, and the range of its durations.
MIX = [
    ("poll", "*/10 7-8 * * *", "overlap=skip", "x", (1, 800)),
    ("backup", "30 2 * * *", "lock=db stale-after=50h", "dump | gzip", (1200, 2400)),
    ("report", "@after backup", "", "x", (2400, 3600)),
    ("mail", "@after report", "", "x", (1, 20)),
    ("vacuum", "0 4 * * 0", "lock=db catch-up=latest", "x", (600, 1500)),
    ("flaky", "15 */6 * * *", "retries=3 retry-delay=20m", "x", (5, 200)),
    ("spread", "0 */4 * * *", "jitter=40m", "x; y", (5, 60)),
    ("guarded", "45 1 * * *", "", "test -f ready && x", (0, 5)),
    ("chatty", "0 12 * * *", "", "curl x | y", (1, 30)),
    ("queued", "0 10,11,12 * * *", "overlap=queue", "x", (2000, 3500)),
    ("wide", "0 20 * * 1-5", "shards=4", "x", (400, 900)),
    ("loop", "@delay 9h", "initial-delay=30m", "x", (100, 280)),
    ("export", "0 1 * * *", "skip-codes=3", "x", (HOUR, 1.5 * HOUR)),
    ("index", "@after export", "shards=2", "x", (600, 900)),
    ("publish", "@after export,index", "", "x", (5, 60)),
    ("tidy", "@after publish", "after-on=any", "x", (1, 9)),
    ("rescue", "@after export", "after-on=failure", "x", (1, 9)),
    ("invoices", "5 8 * * *", "needs=fetch", "x", (60, 900)),
    ("fetch", "*/10 7-8 * * *", "", "x", (1, 20)),
    ("merge", "@after poll,fetch", "", "x", (1, 20)),
    ("archive", "0 22 * * 6", "overlap=skip", "x", (20 * HOUR, 30 * HOUR)),
    ("closing", "0 0 L * *", "", "x", (3 * HOUR, 6 * HOUR)),
]
FREQUENT = ("poll", "fetch")
EXTRA = [("newcomer", "0 5 * * *", "stale-after=3d", "x", (1, 9))]


def crontab(mix):
    return "".join(
        f"# pycron: name={name} notify-command=x {options}\n{trigger} {command}\n"
        for name, trigger, options, command, _ in mix
    )


class Life(World):
    def __init__(self, seed):
        self.rng, self.next_ending = random.Random(seed), {}
        super().__init__(crontab(MIX), zone="America/New_York", behave=self._ending)

    def _ending(self, run, job):
        if trouble := self.next_ending.pop(job.name, None):
            return trouble
        seconds = self.rng.uniform(*next(row[4] for row in MIX + EXTRA if row[0] == job.name))
        may_fail = job.name == "guarded" or (job.name == "flaky" and run.attempt < 3)
        if job.name == "export" and self.rng.random() < 0.2:
            return seconds, 3
        noise = ["% Total % Received"] * (job.name == "chatty")
        return seconds, int(may_fail and self.rng.random() < 0.4), *noise

    def wait_until(self, hour, minute=0):
        while (
            not self.jobs["poll"].zone.iso(int(self.wall))[11:].startswith(f"{hour:02}:{minute:02}")
        ):
            self.wait(MINUTE - self.wall % MINUTE + 0.5)

    def deploy(self):
        """Short, and so it costs at most a slot of a job that has another within minutes."""
        due = (
            each.due for name, each in self.job_states.items() if name not in FREQUENT and each.due
        )
        if not self.live and min(due) > self.wall + MINUTE:
            self.restart(after=self.rng.uniform(1, 50))

    def upset(self):
        name = self.rng.choice(["poll", "flaky", "spread", "wide", "queued", "export", "index"])
        self.rng.choice(
            [
                self.deploy,
                lambda: self.reload(crontab(MIX + EXTRA * self.rng.randint(0, 1))),
                lambda: self.ask(orders.Pause, name, self.wall + self.rng.uniform(60, 3 * DAY)),
                lambda: self.ask(orders.Pause, None, self.wall + self.rng.uniform(60, 1800)),
                lambda: self.step_clock(self.rng.uniform(-30, 30)),
            ]
        )()


@pytest.mark.parametrize("seed", seeds(3))
def test_a_year_of_ordinary_life_raises_nothing(seed):
    life = Life(seed)
    while life.monotonic < 365 * DAY:
        life.upset()
        life.wait(life.rng.expovariate(1 / (6 * HOUR)))
        assert (life.loud, life.seen[actions.Alert]) == ([], [])
    assert life.boots > 100
    assert life.job_states["guarded"].failed > 100 < life.job_states["flaky"].failed


def backup_ends(*ending):
    def inject(life):
        life.wait_until(2, 29)
        life.next_ending["backup"] = ending

    return inject


def miss_the_backup(life):
    life.wait_until(2, 29)
    while life.live:  # or the restart would also interrupt that run
        life.wait(HOUR)
        life.wait_until(2, 29)
    life.restart(after=90)


def forget_a_pause(life):
    life.wait_until(4)
    life.ask(orders.Pause, "backup", life.wall + 50 * HOUR)
    life.wait(48 * HOUR + 45 * MINUTE)


# What is done, the event, and within how long it must be known.
TROUBLES = {
    "failing": (backup_ends(60, 3), "failure", 3 * MINUTE),
    "late": (miss_the_backup, "late", 15 * MINUTE),
    "slow": (backup_ends(2.2 * HOUR, 0), "slow", 2 * HOUR + MINUTE),
    "suspect": (backup_ends(1, 0, "dump: connection refused"), "suspect", 2 * MINUTE),
    "stale": (forget_a_pause, "stale", 30 * MINUTE),
    "scheduler": (lambda life: life.send(events.Faults({"file": Fault("broken")})), "scheduler", 1),
}


@pytest.mark.parametrize("seed", seeds(2))
def test_each_trouble_raises_one_concern_one_alert_in_time_and_one_recovery(seed):
    life = Life(seed)
    life.reload(crontab(row for row in MIX if row[0] != "vacuum"))  # it would wait for the backup
    for kind in life.rng.sample([*TROUBLES] * 3, 18):
        life.wait(life.rng.uniform(21, 24) * DAY)  # until the last trouble is forgotten
        inject, event, in_time = TROUBLES[kind]
        inject(life)
        life.wait(in_time)
        assert ([each for _, each in life.loud], life.alerts) == ([kind], [event])
        life.send(events.Faults({}))
        life.wait(2 * DAY)
        news = [each for each in life.seen.pop(actions.Alert) if not is_reminder(each)]
        assert ([each.event for each in news], life.loud) == ([event, "recovery"], [])


def is_reminder(alert):
    return alert.event != "recovery" and alert.concern.reminders
