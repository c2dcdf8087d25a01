"""A follower takes the time zone of its head, unless it has its own or its heads differ."""

import pytest

from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.config.toml import write_toml
from pycron.model.job import listing_of
from pycron.schedule.zones import get_zone, parse_instant
from tests.harness import entry

TOKYO = get_zone("Asia/Tokyo")
NOW = int(parse_instant("2027-01-04T12:00", TOKYO))
HEAD = entry("head", "0 2 * * *", "true", "tz=Asia/Tokyo")
FOLLOWER = entry("step", "@after head", "true")


def load(*texts, name="crontab"):
    sources = {Source(f"{number}-{name}"): text for number, text in enumerate(texts)}
    loaded = parse_texts(sources, Context(get_zone("UTC"), NOW))
    assert not loaded.errors
    return loaded


@pytest.mark.parametrize(
    "texts",
    [
        [HEAD + FOLLOWER],
        [FOLLOWER + HEAD],
        [FOLLOWER, "CRON_TZ=Asia/Tokyo\n" + entry("head", "0 2 * * *", "true")],
        [HEAD + "TZ=Europe/Oslo\n" + FOLLOWER],
        [HEAD + "CRON_TZ=Europe/Oslo\nCRON_TZ=\n" + FOLLOWER],
        [HEAD + entry("b", "@after head", "true", "tz=UTC") + entry("step", "@after b", "true")],
        [HEAD + HEAD.replace("head", "b") + entry("step", "@after head,b", "true")],
    ],
)
def test_a_follower_takes_the_zone_of_its_heads(texts):
    assert listing_of(load(*texts).jobs["step"]).zone == "Asia/Tokyo"


@pytest.mark.parametrize(
    "rest",
    [
        entry("step", "@after head", "true", "tz=UTC"),
        "CRON_TZ=UTC\n" + FOLLOWER,
        "# pycron-defaults: tz=UTC\n" + FOLLOWER,
        entry("b", "0 * * * *", "true", "tz=Europe/Oslo") + entry("step", "@after head,b", "true"),
        entry("step", "0 3 * * *", "true", "needs=head"),
    ],
)
def test_a_job_keeps_its_own_zone_and_a_join_of_two_zones_the_schedulers(rest):
    assert load(HEAD + rest).jobs["step"].zone.name == "UTC"


def test_a_followers_dates_are_days_of_its_heads_zone(tmp_path):
    (tmp_path / "days").write_text("2027-01-07\n")
    options = f"starts=2027-01-06 ends=2027-01-08 skip-on={tmp_path}/days"
    step = load(HEAD + entry("step", "@after head", "true", options)).jobs["step"]
    slots = {day: int(parse_instant(f"2027-01-0{day}T02:00", TOKYO)) for day in range(5, 10)}
    assert [day for day, at in slots.items() if not step.calendar.at(at)] == [6, 8]


def test_a_warning_is_given_once():
    loaded = load(HEAD + entry("step", "@after head", "true", "catch-up-within=1h"))
    assert len(loaded.problems) == 1


def test_a_converted_follower_still_takes_its_heads_zone():
    text = write_toml(load(HEAD + FOLLOWER).jobs.values())
    step = load(text, name="jobs.toml").jobs["step"]
    assert (step.zone.name, step.options.tz) == ("Asia/Tokyo", None)
