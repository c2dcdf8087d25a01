"""What 0.2.0's own core had under way goes on in today's, and its history raises nothing.

Each scene is played by that release on its virtual clock, and stored as it would have stored it.
"""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from pycron.cluster.layouts import v2
from pycron.core import actions
from pycron.journal.reader import Journal
from pycron.journal.store import Store
from pycron.model import orders
from pycron.model.settings import Settings
from tests.releases import unpack
from tests.simulation import scenes
from tests.simulation.world import NOON, World, job

MINUTE, HOUR, DAY = 60, 3600, 86400
ONE = NOON + HOUR
AT_ONE = "0 13 * * *"

PLAY = """
import json, sys
from pycron.cluster import records
from pycron.core import events
from pycron.journal.batch import Batch
from pycron.journal.store import Store
from pycron.model.pipeline import *
from pycron.model.run import *
from pycron.model.settings import Settings
from pycron.model.state import Records
from tests.simulation.world import NOON, World

MINUTE, HOUR, DAY, ONE = 60, 3600, 86400, NOON + 3600
crontab, scene, path, keep = sys.argv[1:]
world = World(crontab)
exec(scene)
everything = Records(*(list(each.values()) for each in (world.slots, world.runs, world.job_states)))
batch, store = Batch(), Store(path, Settings(keep=int(keep)))
batch.add(everything)
store.write(batch)
store.tidy(batch)
store.close()
change = records.encode_change(records.Change("", records.Head("v"), everything))
print(json.dumps({"now": world.wall, "fields": json.loads(change)["set"]}))
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    unpack("0.2.0", folder, "tests")
    return folder


@pytest.fixture
def play(release, tmp_path):
    def play(crontab, scene, keep=1000):
        command = [sys.executable, "-c", PLAY, crontab, scene, tmp_path / "journal.db", str(keep)]
        return json.loads(subprocess.check_output(command, cwd=release))

    return play


@pytest.fixture(params=["views", "migrated"])
def open_journal(request, tmp_path):
    def open_journal():
        if request.param == "migrated":
            Store(str(tmp_path / "journal.db"), Settings()).db.close()
        return Journal.open(str(tmp_path), is_live=True)

    return open_journal


@pytest.fixture(params=["views", "migrated", "redis"])
def upgrade(request, play, tmp_path):
    """Play a scene, and return today's scheduler as it has just started on what that left."""

    def upgrade(crontab, scene, then=None):
        left = play(crontab, scene)
        if request.param == "migrated":
            Store(str(tmp_path / "journal.db"), Settings()).db.close()
        with Journal.open(str(tmp_path), is_live=True) as journal:
            records = journal.open_records()
        if request.param == "redis":
            records = v2.read_state(left["fields"]).records
        world = World(then or crontab, wall=left["now"])
        world.store(records)
        world.restart()
        return world

    return upgrade


def ran(world):
    """What has started since the upgrade, with the slot in hours after noon."""
    starts = (start.run for start in world.seen[actions.Start])
    return [(run.job, (run.scheduled_at - NOON) / HOUR) for run in starts]


def test_history_that_was_no_concern_runs_nothing_and_raises_nothing(upgrade):
    crontab = job("a", AT_ONE, "60") + job("b", "@after a") + job("c", "0 14 * * *", "0", "needs=a")
    crontab += job("j", "@after a,b")
    scene = "world.restart(DAY); world.wait(HOUR + 5); world.ask(events.Kill, 'a')\n"
    world = upgrade(crontab, scene + "world.wait(2 * HOUR); world.ask(events.Trigger, 'c')")
    world.wait(12 * HOUR)
    assert (ran(world), world.concerns) == ([], [])


def test_a_failure_stays_loud_and_its_rerun_runs_what_it_held_up(upgrade):
    follower = job("b", "@after a")
    world = upgrade(
        job("a", AT_ONE, "0 1") + follower, "world.wait(2 * HOUR)", job("a", AT_ONE) + follower
    )
    world.wait(HOUR)
    assert (ran(world), world.loud) == ([], [("a", "failing")])
    scenes.settle(world, "a")
    world.wait(MINUTE)
    assert (ran(world), world.concerns) == ([("a", 1), ("b", 1)], [])


@pytest.mark.parametrize("since_the_slot", [MINUTE, 2 * HOUR])
def test_a_missed_slot_is_owed_whether_or_not_it_was_late_yet(upgrade, since_the_slot):
    world = upgrade(job("a", AT_ONE), f"world.restart(HOUR + {since_the_slot})")
    world.wait(2 * HOUR)
    assert (ran(world), world.loud) == ([], [("a", "late")])
    scenes.settle(world, "a")
    world.wait(MINUTE)
    assert (ran(world), world.concerns) == ([("a", 1)], [])


def test_a_half_finished_join_runs_once_with_the_values_that_it_had(upgrade):
    crontab = job("a", AT_ONE) + job("b", AT_ONE, "0 1 0", "retries=1 retry-delay=10m")
    scene = "world.hands_on['a'] = {'ROWS': '7'}; world.wait(HOUR + 5)"
    world = upgrade(crontab + job("j", "@after a,b"), scene)
    world.wait(HOUR)
    assert (ran(world), world.concerns) == ([("b", 1), ("j", 1)], [])
    assert world.slots_of("j")[-1].inputs == {"ROWS": "7"}


def test_a_clean_up_remembers_that_a_step_far_above_it_had_started(upgrade):
    crontab = job("a", AT_ONE, "60") + job("b", "@after a")
    crontab += job("c", AT_ONE, "0", "jitter=1h") + job("mop", "@after b,c", "0", "after-on=any")
    world = upgrade(crontab, "world.wait(HOUR); world.ask(events.Kill, 'a'); world.wait(1)")
    world.ask(orders.Kill, "c")
    world.wait(HOUR)
    assert ran(world) == [("mop", 1)]


def test_a_rerun_goes_on_to_its_join_and_repeats_no_follower(upgrade):
    others = job("b", AT_ONE) + job("j", "@after a,b") + job("seen", "@after a")
    scene = """
world.wait(2 * HOUR)
world.behave = lambda run, job: (0, 1)
beside = (Ending('b', ONE, ONE, SUCCEEDED, values={'ROWS': '7'}),)
world.ask(events.Rerun, 'a', ONE, Journey('a', already_ran=('seen',), beside=beside))
world.wait(5)"""
    world = upgrade(job("a", AT_ONE, "0 1 0", "retries=1 retry-delay=10m") + others, scene)
    world.wait(HOUR)
    assert (ran(world), world.concerns) == ([("a", 1), ("j", 1)], [])
    assert world.slots_of("j")[-1].inputs == {"ROWS": "7"}
    assert world.job_states["a"].replays is None


def test_a_backfill_goes_on_through_its_join(upgrade):
    crontab = job("a", AT_ONE, "0 1 0", "retries=1 retry-delay=10m") + job("b", AT_ONE)
    scene = """
world.wait(5)
span = Span(int(ONE - 2 * DAY), int(ONE - DAY))
beside = (Ending('b', *span, SUCCEEDED),)
backfill = Backfill('0 13 * * *', 'UTC', 'pycron', 0, (span,), 2, beside=beside)
world.ask(events.StartBackfill, 'a', backfill)
world.wait(5)"""
    world = upgrade(crontab + job("j", "@after a,b"), scene)
    world.wait(50 * MINUTE)
    assert ran(world) == [("a", -47), ("j", -47), ("a", -23), ("a", -23), ("j", -23)]
    assert world.job_states["a"].backfill.progress == "2 of 2 slots, 0 failed"


def test_a_parked_ending_reaches_its_followers(upgrade):
    scene = """
world.wait(2 * HOUR)
parked = Pipeline(parked=(Passage(Ending('a', ONE, ONE, SUCCEEDED), Cause.SCHEDULE),))
world.job_states['a'] = world.job_states['a']._replace(pipeline=parked)"""
    world = upgrade(job("a", AT_ONE) + job("b", "@after a"), scene)
    world.wait(MINUTE)
    assert ran(world) == [("b", 1)]


def test_a_later_slot_that_had_nothing_to_do_is_done(upgrade):
    scene = "world.wait(2 * HOUR); world.behave = lambda run, job: (0, 3); world.wait(DAY)"
    world = upgrade(job("a", AT_ONE, "0", "skip-codes=3"), scene)
    job_state = world.job_states["a"]
    assert (job_state.succeeded_through, job_state.done_through) == (ONE, ONE + DAY)


def test_old_slots_have_the_standings_of_todays_rule(play, open_journal):
    crontab = job("broken", AT_ONE, "0 1") + job("held", "@after broken")
    crontab += job("idle", AT_ONE, "0 3", "skip-codes=3") + job("spared", "@after idle")
    crontab += job("killed", AT_ONE, "600", "lock=x priority=1") + job("cut", AT_ONE, "0", "lock=x")
    scene = "world.wait(HOUR + 5); world.ask(events.Kill, 'cut'); world.ask(events.Kill, 'killed')"
    play(crontab, scene + "; world.wait(5)")
    with open_journal() as journal:
        slots = {run.job: journal.slot(run.slot) for run in journal.history()}
    assert {name: (slot.standing, slot.has_started) for name, slot in slots.items()} == {
        "broken": ("owed", True),
        "held": ("owed", False),
        "idle": ("done", True),
        "spared": ("excused", False),
        "killed": ("excused", True),
        "cut": ("owed", False),
    }
    assert str(slots["held"].reason) == "broken failed"


def test_what_the_release_had_pruned_is_known(play, open_journal):
    play(job("a", "0 * * * *"), "world.wait(10 * HOUR + 5)", keep=3)
    with open_journal() as journal:
        gone = journal.pruned("a", ["succeeded"])
        assert journal.pruned("a", ["failed", "skipped"]).runs == 0
    assert (gone.runs, gone.through_id) == (7, 7)
    assert NOON + 7 * HOUR < gone.before <= NOON + 8 * HOUR


def test_the_views_follow_a_release_that_is_still_writing(play, tmp_path):
    play(job("a", AT_ONE, "0 1"), "world.wait(2 * HOUR)")
    with Journal.open(str(tmp_path)) as journal:
        assert journal.job_state("a").ledger_or_empty.owed_count == 1
        with closing(sqlite3.connect(tmp_path / "journal.db")) as db, db:
            db.execute("UPDATE job_states SET watch = NULL")
        assert journal.job_state("a").ledger_or_empty.owed_count == 0
