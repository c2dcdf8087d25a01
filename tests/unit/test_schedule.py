import random
from datetime import UTC, datetime
from itertools import islice, takewhile
from pathlib import Path

import pytest
from croniter import croniter
from cronsim import CronSim

from pycron.errors import PycronError
from pycron.schedule.describe import describe, mismatches
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import changes_between, get_zone, parse_instant, parse_moment

TABLE = Path(__file__).parents[1] / "data" / "fire-times.tsv"
ROWS = [line.split("\t") for line in TABLE.read_text().splitlines()[1:]]
UTC_ZONE = get_zone("UTC")
AWKWARD_ZONES = [
    *("America/New_York", "Europe/London", "Europe/Dublin", "Australia/Lord_Howe"),
    *("Pacific/Chatham", "America/Santiago", "Africa/Casablanca", "Antarctica/Troll"),
    *("Pacific/Apia", "America/Havana"),
]


def parse(text, zone="UTC", seed=""):
    return parse_schedule(text, get_zone(zone), seed).schedule


def instant(text):
    return int(parse_instant(text, UTC_ZONE))


@pytest.mark.parametrize(("expression", "zone", "after", "expected"), ROWS)
def test_fire_times(expression, zone, after, expected):
    times = islice(parse(expression, zone).times_after(instant(after)), 4)
    assert (" ".join(map(get_zone(zone).iso, times)) or "never") == expected


def random_field(rng, low, high):
    """A field's text, with the values that it stands for."""
    first, last = sorted(rng.sample(range(low, high + 1), 2))
    step = rng.randint(2, max(2, high // 2))
    return rng.choice(
        [
            ("*", range(low, high + 1)),
            (f"*/{step}", range(low, high + 1, step)),
            (f"{first}", [first]),
            (f"{first},{last}", [first, last]),
            (f"{first}-{last}", range(first, last + 1)),
        ]
    )


def walk(minutes, hours, fixed, rules, start, end):
    """The rules for clock changes, applied minute by minute."""
    slots, highest = [], None
    for moment in range(start - 2 * 86400, end + 1, 60):
        local = moment + int(datetime.fromtimestamp(moment, rules).utcoffset().total_seconds())
        passed = range(highest + 60, local + 1, 60) if fixed and highest else [local]
        highest = max(highest or local, local)
        if moment > start and any(
            t // 60 % 60 in minutes and t // 3600 % 24 in hours for t in passed
        ):
            slots.append(moment)
    return slots


@pytest.mark.parametrize("name", AWKWARD_ZONES)
def test_agrees_with_a_walk_across_clock_changes(name):
    rng, zone = random.Random(name), get_zone(name)
    changes = changes_between(zone, instant("2010-01-01"), instant("2013-01-01"))
    assert changes
    for _ in range(40):
        minute, minutes = random_field(rng, 0, 59)
        hour, hours = random_field(rng, 0, rng.choice([3, 23]))
        hours = range(0, 24, int(hour[2:] or 1)) if hour[0] == "*" else hours
        schedule = parse(f"{minute} {hour} * * *", name)
        start = rng.choice(changes).at + 60 * rng.randint(-1500, 90)
        end = start + 60 * rng.randint(1, 3000)
        expected = walk(minutes, hours, "*" not in minute + hour, zone.rules, start, end)
        assert list(takewhile(end.__ge__, schedule.times_after(start))) == expected
        assert schedule.count(start, end) == len(expected)
        assert schedule.latest(start, end) == (expected[-1] if expected else None)


def test_agrees_with_croniter_and_cronsim():
    rng = random.Random(1)
    for _ in range(300):
        limits = [(0, 59), (0, 59), (0, 23), (1, 28), (1, 12), (0, 6)]
        words = [random_field(rng, *limit)[0] for limit in limits]
        text, start = " ".join(words), rng.randint(10**9, 2 * 10**9)
        ours = list(islice(parse(text).times_after(start), 5))
        moment = datetime.fromtimestamp(start, UTC)
        words[3] = "*"  # the two read a stepped day beside a weekday differently
        simple = " ".join(words)
        theirs = croniter(simple, moment, second_at_beginning=True)
        if "*/" not in words[5]:
            expected = [theirs.get_next(float) for _ in range(5)]
            assert list(islice(parse(simple).times_after(start), 5)) == expected, simple
        assert ours == [time.timestamp() for time in islice(CronSim(text, moment), 5)], text


def test_counts_a_year_of_seconds_without_visiting_them():
    start, end = instant("2027-01-01"), instant("2028-01-01")
    assert parse("*/5 * * * * *", "Europe/Berlin").count(start, end) == 365 * 86400 // 5
    assert parse("0 9 * * mon").count(start, end) == 52


def test_spread_depends_only_on_the_name_and_stays_in_range():
    def first(text, seed):
        return UTC_ZONE.local(parse(text, seed=seed).next_after(instant("2026-12-31T23:59:59")))

    names = [f"job{number}" for number in range(400)]
    assert {first("H(0-29) * * * *", name).minute for name in names} == set(range(30))
    assert {first("10~40 * * * *", name).minute for name in names} == set(range(10, 41))
    assert {first("H/15 * * * *", name).minute for name in names} == set(range(15))
    assert {first("0 0 H * *", name).day for name in names} == set(range(1, 29))
    assert first("H H * * *", "backup") == first("~ ~ * * *", "backup")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 */5 9-17 * * 1-5", "Every 5 minutes from 09:00 to 17:55, Monday to Friday"),
        ("* * * * * *", "Every second"),
        ("*/35 * * * *", "At minutes 0 and 35 of every hour"),
        ("30 2 * * *", "At 02:30 every day"),
        ("@HOURLY", "Every hour"),
        ("45 */2 * * *", "Every 2 hours at minute 45"),
        ("0 22-2 * * *", "Every hour from 22:00 to 02:00"),
        ("0 0 LW * *", "At 00:00, on the last weekday of the month"),
        ("0 0 * * fri#2", "At 00:00, on the 2nd Friday of the month"),
        ("0 16 1,2 * fri", "At 16:00, on the 1st and 2nd of the month and also on Friday"),
        ("0 0 1-31 * 1", "At 00:00 every day"),
        ("0 0 0 1 1,7 * 2030", "At 00:00, on the 1st of the month, in January and July, in 2030"),
        ("@every 90m", "Every 90 minutes"),
    ],
)
def test_descriptions(text, words):
    assert describe(parse(text), UTC_ZONE) == words


def test_mismatches_name_the_field():
    assert mismatches(parse("0 9 * * 1-5"), instant("2027-01-02T09:00")) == [
        "the weekday was Saturday, and the schedule wants Monday to Friday"
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("*/0 * * * *", "step '0'"),
        ("1,,2 * * * *", "empty item"),
        ("5.5 * * * *", "not a valid minute (0-59)"),
        ("0 0 25 * * 1", "for the 25th, write 0 0 0 25 * 1"),
        ("0 5 * * 1 2030", "write 0 0 5 * * 1 2030"),
        ("0 0 9 ? * 2-6", "MON-FRI for Quartz's reading, or TUE-SAT for Spring's"),
        ("? * * * *", "'?' is for the day and weekday"),
        ("0 9 * * 1–5", "en dash"),
        ("0 9 * * tues", "did you mean tue?"),
        ("0 0 * * 1#6", "out of range (1-5)"),
        ("@dayly", "did you mean @daily?"),
        ("@every 500ms", "whole seconds"),
        ("* * * *", "not 4"),
    ],
)
def test_errors_name_the_cause(text, said):
    with pytest.raises(PycronError) as caught:
        parse(text)
    assert said in f"{caught.value.message} {caught.value.hint}"


def test_only_a_step_wider_than_its_field_warns():
    assert not parse_schedule("*/60 * * * *", UTC_ZONE).warnings
    assert "@every 90m" in parse_schedule("*/90 * * * *", UTC_ZONE).warnings[0].hint


@pytest.mark.parametrize("name", ["Europe/Stokholm", "stockholm"])
def test_an_unknown_zone_is_an_error_with_the_likely_name(name):
    with pytest.raises(PycronError) as caught:
        get_zone(name)
    assert "Europe/Stockholm" in caught.value.hint


def test_moments_as_people_type_them():
    now = instant("2027-01-02T12:00")
    assert parse_moment("3:00", UTC_ZONE, now) == instant("2027-01-02T03:00")
    assert parse_moment("13:00", UTC_ZONE, now) == instant("2027-01-01T13:00")
    assert parse_moment("03:00", UTC_ZONE, now, future=True) == instant("2027-01-03T03:00")
    assert parse_moment("1h30m", UTC_ZONE, now) == now - 5400
    assert parse_instant("2027-03-14T02:30", get_zone("America/New_York")) == instant(
        "2027-03-14T03:00-04:00"
    )
