"""Zones from POSIX rules and from files, held to `date`."""

import subprocess
from importlib.resources import files

import pytest

from pycron.errors import PycronError
from pycron.schedule import zones
from pycron.schedule.zones import changes_between, default_zone, get_zone
from tests.unit.test_crontab import read, said

START, END = 1_798_000_000, 1_865_000_000


def assert_as_date_has_it(zone, tz):
    edges = [change.at + shift for change in changes_between(zone, START, END) for shift in (-1, 0)]
    instants = [*range(START, END, 400_000), *edges]
    asked = "".join(f"@{instant}\n" for instant in instants)
    date = ["/bin/date", "-f", "-", "+%FT%T%:z"]
    printed = subprocess.check_output(date, input=asked, env={"TZ": tz}, text=True)
    for each in (zone, get_zone(zone.name)):  # readers have only the name
        assert [each.iso(instant) for instant in instants] == printed.split()


def zone_file(name):
    return (files("tzdata") / "zoneinfo" / name).read_bytes()


@pytest.mark.parametrize(
    "rule",
    [
        *("CET-1CEST,M3.5.0,M10.5.0/3", "CST-8", "GMT+3", "UTC-05:30", "<+0545>-5:45"),
        *("AEST-10AEDT,M10.1.0,M4.1.0/3", "IST-1GMT0,M10.5.0,M3.5.0/1", "AAA3BBB,J60,J300/0"),
        *("<-02>2<-01>,M3.5.0/-1,M10.5.0/0", "IST-2IDT,M3.4.4/26,M10.5.0", "AAA3BBB1,59,300"),
    ],
)
def test_a_posix_rule_is_read_as_libc_reads_it(rule):
    assert_as_date_has_it(default_zone(rule), rule)


@pytest.mark.parametrize("text", ["CET-1CEST,M3.5.0", "CET-99", "Berlin", "AAA1BBB,J0,J9", "'"])
def test_a_broken_rule_is_not_taken_for_utc(text):
    with pytest.raises(PycronError, match="unknown time zone"):
        get_zone(text)


@pytest.mark.parametrize(("rule", "doubt"), [("GMT+3", "behind UTC"), ("CET-1CEST", "dates")])
def test_a_rule_that_misleads_earns_one_warning(rule, doubt):
    loaded = read(f"CRON_TZ={rule}\n@daily a\n@daily b")
    assert len(loaded.problems) == 1
    assert doubt in said(loaded, "warning")


@pytest.mark.parametrize("value", ['"Europe/Paris"', "'Europe/Paris'", '":Europe/Paris"\r'])
def test_quotes_from_an_env_file_are_dropped(monkeypatch, value):
    monkeypatch.setenv("TZ", value)
    assert default_zone().name == "Europe/Paris"


@pytest.fixture
def covered(tmp_path, monkeypatch):
    """The file that /etc/localtime leads to, and that a mount therefore lands on."""
    target = tmp_path / "zoneinfo/Etc/UTC"
    target.parent.mkdir(parents=True)
    (tmp_path / "localtime").symlink_to(target)
    monkeypatch.setattr(zones, "_SYSTEM_ZONE", str(tmp_path / "localtime"))
    monkeypatch.delenv("TZ", raising=False)
    return target


def test_the_systems_zone_is_the_one_in_the_file(covered):
    for name in ("Etc/UTC", "Europe/Berlin", "Asia/Kolkata", "Africa/Casablanca", "Europe/Dublin"):
        covered.write_bytes(zone_file(name))
        assert_as_date_has_it(default_zone(), str(covered))


def test_a_stored_name_outlives_the_file(covered):
    covered.write_bytes(zone_file("Asia/Tokyo"))
    name = default_zone().name
    covered.unlink()
    assert get_zone(name).offset(START) == 9 * 3600


@pytest.mark.parametrize("length", [3, 50, 300, -1, -9])
def test_a_zone_file_that_is_cut_short_is_an_error(covered, length):
    covered.write_bytes(zone_file("Europe/Berlin")[:length])
    with pytest.raises(PycronError, match="cannot read a time zone"):
        default_zone()


def test_a_trial_takes_the_zone_of_its_root_if_that_has_one(covered, tmp_path, monkeypatch):
    covered.write_bytes(zone_file("Asia/Tokyo"))
    monkeypatch.setenv("PYCRON_ROOT", str(root := tmp_path / "root"))
    assert default_zone().offset(START) == 9 * 3600
    (folder := root / str(tmp_path).lstrip("/")).mkdir(parents=True)
    (folder / "localtime").write_bytes(zone_file("Asia/Dubai"))
    assert default_zone().offset(START) == 4 * 3600
