"""`if-left-out` runs a slot on another day. It stays the same slot, and runs once."""

import random
from datetime import date, timedelta

import pytest

from pycron.config.calendar_losses import count_left_out
from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.core import actions
from pycron.model import orders
from pycron.model.job import listing_of
from pycron.model.reason import Why
from pycron.model.state import Unrecorded
from pycron.model.upcoming import next_slot
from pycron.schedule.zones import parse_instant
from tests.simulation.world import NOON, UTC, World, job, load

HOUR, DAY = 3600, 86400
FRIDAYS, HOLIDAY = "0 6 * * 5", "2027-01-08"  # noon is on Monday the 4th
PING = "ping=http://127.0.0.1:9/check"


@pytest.fixture
def days(tmp_path):
    def write(text):
        (tmp_path / "days").write_text(text or "# none")
        return tmp_path / "days"

    return write


def at(day, hour=6):
    return parse_instant(f"2027-01-{day:02}T{hour:02}:00", UTC)


def weekly(path, way, more=""):
    return job("a", FRIDAYS, options=f"skip-on={path} if-left-out={way} {more}")


def until(world, moment):
    world.wait(moment - world.wall)


def runs(world, name="a"):
    """The slot of each run that was started, and the second at which it was."""
    started = (each.run for each in world.seen[actions.Start] if each.run.job == name)
    return [(run.scheduled_at, int(run.started_at)) for run in started]


@pytest.mark.parametrize(("way", "day"), [("next", 11), ("previous", 7)])
def test_a_slot_and_its_followers_run_on_the_nearest_working_day(make_world, days, way, day):
    path = days(HOLIDAY)
    world = make_world(
        weekly(path, way, "stale-after=169h")
        + job("b", "@after a", options=f"skip-on={path} stale-after=169h")
        + job("other", FRIDAYS)
        + job("join", "@after a,other")
    )
    until(world, at(16))
    assert runs(world) == runs(world, "b") == [(at(8), at(day)), (at(15), at(15))]
    assert runs(world, "join") == [(at(8), at(max(8, day))), (at(15), at(15))]
    assert (world.concerns, world.alerts) == ([], [])


@pytest.mark.parametrize("edit", ["calendar", "option", "schedule"])
def test_a_slot_that_ran_early_does_not_run_again(make_world, days, edit):
    world = make_world(text := weekly(days(HOLIDAY), "previous"))
    until(world, at(7, 12))
    days("")
    edits = {"calendar": text, "option": job("a", FRIDAYS), "schedule": job("a", "0 6 * * 5,6")}
    world.reload(edits[edit])
    until(world, at(10))
    assert [slot for slot, _ in runs(world)].count(at(8)) == 1
    assert world.concerns == []


@pytest.mark.parametrize(
    ("way", "before", "after"), [("next", HOLIDAY, ""), ("previous", "", HOLIDAY)]
)
def test_a_slot_whose_new_time_has_passed_is_owed_and_can_be_rerun(
    make_world, days, way, before, after
):
    world = make_world(text := weekly(days(before), way))
    until(world, at(9 if way == "next" else 7, 12))
    days(after)
    world.reload(text)
    world.wait(60)
    assert world.slots_of("a")[0].reason.why is Why.MOVED_TO_THE_PAST
    assert world.loud == [("a", "late")]
    world.ask(orders.Rerun, "a")
    until(world, at(14))
    assert [slot for slot, _ in runs(world)] == [at(8)]
    assert world.concerns == []


def test_it_is_stale_only_if_the_moved_run_fails(days):
    def behave(run, _):
        return 1, int(run.scheduled_at == at(15))

    world = World(weekly(days("2027-01-15"), "next", "stale-after=169h"), behave=behave)
    until(world, at(18) - 1)
    assert world.concerns == []
    until(world, at(20))
    assert "stale" in [concern.kind for concern in world.concerns]


@pytest.mark.parametrize(("way", "renamed_at"), [("next", at(9)), ("previous", at(7, 12))])
def test_a_renamed_job_runs_its_moved_slot_once(make_world, days, way, renamed_at):
    world = make_world(text := weekly(days(HOLIDAY), way))
    until(world, renamed_at)
    world.reload(text.replace("name=a", "name=b"))
    until(world, at(14))
    assert [slot for slot, _ in runs(world) + runs(world, "b")] == [at(8)]
    assert world.concerns == []


def test_restarts_while_it_waits_cost_nothing(days):
    world = World(weekly(days(HOLIDAY), "next", "initial-delay=1m"))
    world.restart(after=5 * DAY)
    world.restart(after=HOUR)
    until(world, at(12))
    assert (runs(world), world.alerts) == ([(at(8), at(11))], [])


def test_catch_up_within_counts_from_the_new_time(days):
    world = World(weekly(days(HOLIDAY), "next", "catch-up=latest catch-up-within=2h"))
    world.restart(after=at(11, 7) - world.wall)
    world.wait(1)
    assert runs(world) == [(at(8), at(11, 7))]


def test_a_new_schedule_leaves_the_waiting_slot_owed(days):
    world = World(text := weekly(days(HOLIDAY), "next"))
    until(world, at(9))
    world.reload(text.replace("0 6", "0 7"))
    until(world, at(12))
    assert (world.outcomes("a"), world.loud) == (["missed"], [("a", "late")])


def test_a_slot_that_may_have_run_unrecorded_does_not_run_at_a_new_time(days):
    world = World(text := weekly(days(""), "next"))
    days(HOLIDAY)
    world.jobs, world.wall = load(text), at(9)
    world.start(Unrecorded(through=at(8, 7)))
    until(world, at(12))
    assert [slot.reason.why for slot in world.slots_of("a")] == [Why.UNRECORDED]


def test_a_pause_counts_at_the_new_time(days):
    world = World(weekly(days(HOLIDAY), "previous", PING))
    world.ask(orders.Pause, "a", at(7, 12))
    until(world, at(9))
    assert world.seen[actions.Ping] == []
    assert world.outcomes("a") == ["skipped"]


def test_a_trigger_while_it_waits_does_not_hide_its_failure(days):
    def behave(run, _):
        return 1, int(run.scheduled_at == at(8))

    world = World(weekly(days(HOLIDAY), "next"), behave=behave)
    until(world, at(9))
    world.ask(orders.Trigger, "a")
    until(world, at(12))
    assert world.loud == [("a", "failing")]


def test_a_job_that_needs_it_is_not_held_up_while_it_waits(days):
    world = World(
        weekly(days("2027-01-15"), "next")
        + job("b", "0 7 * * *", options="needs=a starts=2027-01-08")
    )
    until(world, at(19))
    assert (len(runs(world, "b")), world.alerts) == (11, [])


@pytest.mark.parametrize(("way", "day"), [("next", 11), ("previous", 7)])
def test_monitors_hear_at_the_slots_own_time(make_world, days, way, day):
    world = make_world(weekly(days(HOLIDAY), way, PING) + job("b", "@after a", options=PING))

    def told():
        return [ping.job.name for ping in world.seen[actions.Ping] if b"moved to" in ping.tail]

    until(world, at(8) - 1)
    assert told() == []
    world.wait(2)
    assert told() == ["a", "b"]
    state = world.job_states["a"]
    assert next_slot(world.jobs["a"], state.due, 0, 0, world.wall) == at(11 if day > 8 else 15)
    until(world, at(14))
    assert (told(), runs(world)) == (["a", "b"], [(at(8), at(day))])


def test_no_monitor_is_told_that_all_is_well_after_an_early_run_failed(days):
    world = World(weekly(days(HOLIDAY), "previous", PING), behave=lambda *_: (1, 1))
    until(world, at(9))
    assert "0" not in [ping.signal for ping in world.seen[actions.Ping]]


@pytest.mark.parametrize(
    ("trigger", "options", "dates", "expected"),
    [
        ("0 6 26 3 *", "skip-on={} if-left-out=next", "2027-03-26", "2027-03-29T06:00:00+02:00"),
        ("30 2 28 3 *", "skip-on={} if-left-out=next", "2027-03-28", "2027-03-29T02:30:00+02:00"),
        ("30 2 27 3 *", "only-on={} if-left-out=next", "2027-03-28", "2027-03-28T03:00:00+02:00"),
        (
            "30 2 1 11 *",
            "only-on={} if-left-out=previous",
            "2027-10-31",
            "2027-10-31T02:30:00+02:00",
        ),
        (
            "0 6 * * 2",
            "skip-on={} if-left-out=next",
            "2027-01-05..2027-01-11",
            "2027-01-12T06:00:00+01:00",
        ),
    ],
)
def test_where_a_slot_lands(days, trigger, options, dates, expected):
    a = load(job("a", trigger, options=options.format(days(dates))), "Europe/Berlin")["a"]
    first = a.run_times().next_after(int(NOON))
    assert a.zone.iso(first) == expected
    assert a.run_times().count(int(NOON), first) == 1
    assert listing_of(a).calendar.run_times(a.schedule).latest(int(NOON), first + 1) == first


@pytest.mark.parametrize("way", ["next", "previous"])
def test_a_calendar_may_reach_to_the_end_of_time(days, way):
    a = load(weekly(days("1970-01-01..1970-01-09\n2027-01-09..2199-12-31"), way))["a"]
    assert a.run_times().next_after(int(NOON)) == at(8)


def test_check_does_not_count_a_moved_slot_as_lost(days):
    jobs = load(weekly(days(f"{HOLIDAY}\n2027-02-05..2027-02-12"), "next"))
    assert count_left_out(jobs, int(NOON))["a"].left_out == 1


@pytest.mark.parametrize(
    ("trigger", "options", "words"),
    [
        (FRIDAYS, "", "without a calendar"),
        ("@reboot", "skip-on={}", "no slots by the clock"),
        ("@after head", "skip-on={}", "nothing on an @after job"),
        ("0 6 * * 1-5", "skip-on={}", "moves none"),
        ("@every 7d", "skip-on={} initial-delay=1m", "new slots at each start"),
    ],
)
def test_a_use_that_makes_no_sense_is_reported(days, trigger, options, words):
    options = options.format(days(HOLIDAY)) + " if-left-out=next"
    text = job("head", FRIDAYS) + job("a", trigger, options=options)
    [problem] = parse_texts({Source("crontab"): text}, Context(UTC, int(NOON))).problems
    assert words in problem.message


def follow_a_story(world_of, days, seed):
    """Edit the calendar and the option, and restart, at random. Each slot must have one record."""
    dice = random.Random(seed)
    trigger = dice.choice([FRIDAYS, "0 6 * * 1,4", "30 2 * * 0", "0 6,18 1,10,20 * *", "@every 5d"])
    rule = dice.choice(["skip-on", "only-on"])
    catch_up = dice.choice(["none", "latest", "all"])
    more = f"catch-up={catch_up} {dice.choice(['', PING])}"

    def text():
        dates = (date(2027, 2, 20) + timedelta(n) for n in range(200) if dice.random() < 0.4)
        way = dice.choice(["next", "next", "previous", "previous", "skip"])
        options = f"{rule}={days(chr(10).join(map(str, dates)))} if-left-out={way} {more}"
        return job("a", trigger, options=options) + job("b", "@after a")

    start = NOON + 60 * DAY + 0.5  # the clocks change three weeks later
    world = world_of(text(), wall=start, zone="Europe/Berlin")
    for _ in range(40):
        begun, planned = len(runs(world)), world.jobs["a"].calendar
        world.wait(dice.randrange(2 * DAY))
        assert all(planned.run_time(slot) <= second for slot, second in runs(world)[begun:])
        if dice.random() < 0.4:
            world.reload(text())
        elif dice.random() < 0.6 and world_of is World:
            world.jobs = load(text(), world.zone) if dice.random() < 0.5 else world.jobs
            world.restart(after=dice.randrange(3 * DAY))
        world.wait(1)
    end, schedule = int(world.wall), world.jobs["a"].schedule
    world.wait(30 * DAY)
    started = [slot for slot, _ in runs(world)]
    assert started == sorted(set(started)) == [slot for slot, _ in runs(world, "b")]
    for slot in schedule.times_after(int(start)):
        if slot > end:
            break
        records = [each for each in world.slots_of("a") if each.as_stretch().covers(slot)]
        assert len(records) == 1, slot
        assert catch_up != "all" or records[0].outcome != "missed"


def test_no_slot_runs_twice_or_is_lost(make_world, days):
    for seed in range(40 if make_world is World else 3):
        print("seed", seed)
        follow_a_story(make_world, days, seed)
