"""What `simulate` finds, against numbers that can be worked out by hand."""

import gc
import tracemalloc

import pytest

from pycron.schedule.zones import get_zone, parse_instant
from pycron.simulation.report import simulate
from pycron.simulation.scenario import Duration, Scenario, most_runs
from tests.simulation.world import job, load

HOUR, DAY = 3600, 86400
HOURLY = "0 * * * *"


def scenario(text, span=DAY, start="2027-01-04", zone="UTC", fail=(), places=None, **takes):
    jobs, first = load(text, zone), int(parse_instant(start, get_zone(zone)))
    durations = {name: Duration(takes.get(name, 1)) for name in jobs}
    return Scenario(jobs, first, first + span, durations, frozenset(fail), places)


def found(*arguments, **keywords):
    return simulate(scenario(*arguments, **keywords))


def counts(tally):
    return tally.runs, tally.skipped, tally.overlaps, tally.longest_wait


def test_a_join_runs_for_no_slot_that_lies_between_two_of_its_own():
    text = job("sync", "*/5 * * * *", options="overlap=skip") + job("dump", "0 2 * * *")
    text += job("join", "@after sync,dump")
    report = found(text, 4 * DAY, "2027-01-05T00:05", sync=420)
    assert counts(report.jobs["join"]) == (0, 4, 0, 0)
    note = "join: 4 skipped: sync skipped this slot, since its earlier run was still going"
    assert note in report.notes


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("allow", (6, 0, 5, 0)),
        ("skip", (3, 3, 0, 0)),
        ("queue", (4, 1, 0, HOUR)),
        ("replace", (6, 0, 0, 0)),
    ],
)
def test_a_run_that_outlasts_its_period_meets_its_policy(policy, expected):
    report = found(job("a", HOURLY, options=f"overlap={policy}"), 6 * HOUR, a=1.5 * HOUR)
    assert counts(report.jobs["a"]) == expected


def test_each_slot_of_a_stretch_of_skips_counts_once():
    report = found(job("a", HOURLY, options="overlap=skip"), a=11.5 * HOUR)
    assert counts(report.jobs["a"]) == (2, 22, 0, 0)
    assert report.notes == ["a: 22 skipped: another run was still running"]


def test_a_run_that_never_gets_a_place_has_waited_until_the_end():
    report = found(job("a", "0 0 * * *") + job("b", "0 1 * * *"), places=1, a=2 * DAY)
    assert counts(report.jobs["b"]) == (0, 0, 0, 23 * HOUR)
    assert "b: up to 23h waiting for a free place" in report.notes[0]


def test_jitter_and_retry_delays_are_no_wait():
    text = job("a", HOURLY, options="jitter=5m retries=2 retry-delay=1m success-codes=0,1")
    tally = found(text, fail=["a"]).jobs["a"]
    assert (*counts(tally), tally.failed) == (72, 0, 0, 0, 72)


def test_a_timeout_cuts_a_run_short():
    report = found(job("a", HOURLY, options="timeout=1m overlap=skip"), a=DAY)
    assert (*counts(report.jobs["a"]), report.jobs["a"].failed) == (24, 0, 0, 0, 24)
    assert report.notes == ["a: 24 runs cut short: hit timeout (1m)"]


def test_a_failure_stops_the_steps_below_it():
    text = job("a", "0 2 * * *") + job("b", "@after a") + job("c", "@after a")
    report = found(text + job("d", "@after b,c"), 7 * DAY, fail=["b"])
    assert [counts(each)[:2] for each in report.jobs.values()] == [(7, 0), (7, 0), (7, 0), (0, 7)]
    assert report.notes == ["d: 7 skipped: b failed"]


def test_waiting_for_what_a_job_needs_is_a_wait():
    text = job("a", "30 1 * * *") + job("b", "0 2 * * *", options="needs=a")
    assert counts(found(text, a=40 * 60).jobs["b"]) == (1, 0, 0, 600)


def test_the_busiest_moments_are_different_meetings():
    times = {"a": "0 2", "b": "5 2", "c": "6 2", "d": "0 9", "e": "0 9", "after": "10 2"}
    text = "".join(job(name, f"{time} * * *") for name, time in times.items())
    report = found(text, 7 * DAY, a=600, b=300, c=240)
    start = report.scenario.start
    assert [(running, at - start, sorted(jobs)) for running, at, jobs in report.busiest] == [
        (3, 2 * HOUR + 360, ["a", "b", "c"]),
        (2, 9 * HOUR, ["d", "e"]),
        (1, 2 * HOUR + 600, ["after"]),
    ]


@pytest.mark.parametrize(
    ("day", "hours", "change", "fixed", "hourly"),
    [
        ("03-28", 23, "forward 1h on 2027-03-28 at 02:00", "run once, at 03:00", "do not run"),
        (
            "10-31",
            25,
            "back 1h on 2027-10-31 at 03:00",
            "run only the first time",
            "run twice",
        ),
    ],
)
def test_a_clock_change_is_told_as_the_core_runs_it(day, hours, change, fixed, hourly):
    text = job("a", "30 2 * * *") + job("b", HOURLY) + job("c", "0 12 * * *")
    report = found(text, hours * HOUR, f"2027-{day}", "Europe/Berlin")
    assert [each.runs for each in report.jobs.values()] == [1, hours, 1]
    assert report.notes == [
        f"clocks in Europe/Berlin go {change}; these {fixed}: a (02:30)",
        f"clocks in Europe/Berlin go {change}; these {hourly}: b (02:00)",
    ]


def test_the_size_is_known_beforehand_for_every_kind_of_trigger():
    text = job("a", HOURLY) + job("b", "@after a", options="shards=3") + job("c", "@reboot")
    text += job("d", "@every 2h", options="retries=1") + job("e", HOURLY, options="enabled=false")
    plan = scenario(text + job("f", "@delay 59m"), fail=["d"], f=60)
    runs = {name: each.runs for name, each in simulate(plan).jobs.items()}
    assert most_runs(plan) == runs == {"a": 24, "b": 72, "c": 1, "d": 24, "e": 0, "f": 24}


def test_memory_does_not_grow_with_the_span():
    text = job("a", "* * * * *", options="overlap=replace")

    def peak(minutes):
        plan = scenario(text, minutes * 60, a=365 * DAY)
        gc.collect()  # empties the free lists, which would hide allocations from the later span
        tracemalloc.start()
        try:
            simulate(plan)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2100) + 80_000 > peak(4200)
