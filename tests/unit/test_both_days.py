"""The warning about a day beside a weekday."""

import pytest

from pycron.config.dialects import DIALECTS
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import get_zone


def hints(day, weekday, dialect="pycron"):
    parsed = parse_schedule(f"0 6 {day} * {weekday}", get_zone("UTC"), "", DIALECTS[dialect].syntax)
    return [each.hint for each in parsed.warnings if "both day fields" in each.message]


@pytest.mark.parametrize(
    ("day", "weekday", "meant"),
    [
        ("1-3", "1-5", "first working day, write 1W as the day and * as"),
        ("28-31", "mon-fri", "last working day, write LW as"),
        ("14-16", "1-5", "write 15W as"),
        ("1-7", "6", "first Saturday, write * as the day and sat#1 as"),
        ("15-21", "7", "third Sunday, write * as the day and sun#3 as"),
        ("25-31", "fri", "friL"),
        ("13", "fri", "test the weekday in the command"),
        ("1,15", "1-5", "test the weekday in the command"),
        ("L", "fri", "test the weekday in the command"),
    ],
)
def test_it_names_the_likely_meaning(day, weekday, meant):
    [hint] = hints(day, weekday)
    assert meant in hint


@pytest.mark.parametrize("dialect", DIALECTS)
def test_it_follows_each_dialects_rule(dialect):
    [hint] = hints("1-7", "sat", dialect)
    assert ("needs `pycron run`" in hint) == (dialect in ("debian", "cronie", "busybox"))
    assert bool(hints("*/2", "sat", dialect)) == (dialect in ("busybox", "supercronic"))
    for day, weekday in (("*", "sat"), ("1-7", "*"), ("1-31", "sat"), ("1-7", "0-6")):
        assert not hints(day, weekday, dialect)
