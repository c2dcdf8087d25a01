"""Calendars under a real scheduler, and as its readers see them."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.schedule.zones import get_zone
from tests.harness import entry, need_root, tick, until

TODAY = datetime.now(UTC).date()
BACK = TODAY + timedelta(3)
CLOSED = (
    f"BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART;VALUE=DATE:{TODAY:%Y%m%d}\r\n"
    f"DTEND;VALUE=DATE:{BACK:%Y%m%d}\r\nSUMMARY:Closed\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
)


def test_readers_know_what_is_left_out_and_an_edit_takes_effect(box):
    box.write("days.ics", CLOSED)
    scheduler = box.start(tick("skip-on=days.ics tz=UTC"))
    assert "days.ics: Closed" in box.wait_for("tick", "skipped")[0]["reason"]
    assert box.job("tick")["next"].startswith(f"{BACK}T00:00:00")
    assert "days.ics: Closed" in box.json("why", "tick")["reason"]
    assert box.json("next", "--file", "crontab")["times"][0]["time"].startswith(str(BACK))
    assert "days.ics: Closed" in box.run("check", "crontab").stdout
    box.write("days.ics", CLOSED[:40])
    until(lambda: "cut short" in box.log)
    assert not box.runs("tick", "succeeded")
    box.write("days.ics", CLOSED.replace("SUMMARY", "STATUS:CANCELLED\r\nSUMMARY"))
    box.wait_for("tick", "succeeded")
    assert scheduler.poll() is None


def test_a_reader_of_redis_needs_no_file(make_box, redis):
    node, reader = make_box(), make_box()
    shared = "--redis", redis.url, "--cluster", "shop"
    node.write("days", f"{TODAY}..{BACK - timedelta(1)} # Closed\n")
    node.start(tick("skip-on=days tz=UTC"), *shared)
    node.wait_for("tick", "skipped")
    assert f"{BACK}T00:00:00" in reader.run("ls", "--json", *shared).stdout
    assert "days: Closed" in reader.json("why", "tick", *shared)["reason"]


def test_a_users_crontab_opens_a_calendar_with_that_users_rights(box):
    need_root()
    box.write("days", f"{BACK}\n")
    path = Path(box.folder, "days")
    os.chmod(box.folder, 0o755)
    texts = {Source("spool", owner="nobody"): tick(f"skip-on={path}")}
    assert not parse_texts(texts, Context(get_zone("UTC"), 0)).errors
    path.chmod(0o600)
    [error] = parse_texts(texts, Context(get_zone("UTC"), 0)).errors
    assert "nor one that you may read" in error.message


def test_check_always_counts_the_coming_years_slots(box):
    box.write("days.csv", "date,name\n2040-12-24,Closed\n2040-12-25,Closed\n")
    box.write("crontab", "# pycron: name=a skip-on=days.csv tz=UTC\n0 9 * * * true\n")
    for start, lost in ("2040-06-01", 2), ("2038-06-01", 0):
        output = box.run("check", "crontab", "--from", start).stdout
        assert f"a: skips {lost} of 365 slots in the coming year" in output
    [job] = box.json("check", "crontab", "--from", "2040-06-01")["jobs"]
    assert job["coming_year"] == {"left_out": 2, "total": 365, "unit": "slot"}


def test_the_reader_of_an_endless_rule_ends_with_nobody_to_stop_it():
    endless = "DTSTART:20270101T090000Z\nRRULE:FREQ=MINUTELY;BYSETPOS=5"
    text = f"BEGIN:VCALENDAR\nBEGIN:VEVENT\n{endless}\nEND:VEVENT\nEND:VCALENDAR\n"
    request = json.dumps([text, "UTC", 1_799_000_000, [], 1])
    reader = [sys.executable, "-m", "pycron.config.ical"]
    ended = subprocess.run(reader, input=request, text=True, timeout=30, check=False)
    assert ended.returncode in (-signal.SIGKILL, -signal.SIGXCPU)


def test_moved_slots_keep_their_own_time_and_readers_agree(box):
    now = datetime.now(UTC).replace(microsecond=0)
    soon, day = now + timedelta(seconds=4), timedelta(1)

    def yearly(name, slot, runs_at, way):
        box.write(f"{name}.days", f"{runs_at.date()}\n")
        options = f"only-on={name}.days if-left-out={way} tz=UTC catch-up=latest"
        command = f"echo $PYCRON_SCHEDULED_AT >> {box.folder}/{name}.log"
        return entry(name, f"{slot:%S %M %H %d %m} *", command, options)

    text = yearly("early", soon + day, soon, "previous") + yearly("waits", soon, soon + day, "next")
    box.start(text)
    box.wait_for("early", "succeeded")
    box.stop()
    box.start(text)
    assert box.lines("early.log") == [(soon + day).isoformat()]
    assert box.job("waits")["next"] == (soon + day).isoformat()
    until(lambda: datetime.now(UTC) > soon + timedelta(seconds=1))
    assert f"moves it to {soon + day:%F %T}" in box.json("why", "waits")["reason"]
    why = box.json("why", "early")
    assert why["ran"]
    assert f"moves that slot to {soon:%F %T}" in why["details"][0]
    [coming] = box.json("next", "--file", "crontab", "--from", soon.isoformat())["times"]
    assert coming == {"time": (soon + day).isoformat(), "job": "waits"}
    assert (box.runs("waits"), box.concerns()) == ([], [])


def test_check_and_backfill_take_a_moved_slot_for_one_that_runs(box):
    box.write("days", "2021-01-01\n2040-02-01\n")
    options = "skip-on=days tz=UTC"
    head = entry("a", "0 6 1W * *", "true", f"{options} if-left-out=next")
    box.start(head + entry("b", "@after a", "true", options))
    output = box.run("check", "crontab", "--from", "2040-01-15").stdout
    assert "b: moves the slot of 2040-02-01 to 2040-02-02" in output
    assert "skips on" not in output
    box.run("backfill", "a", "--from", "2020-12-31", "--until", "2021-01-02")
    assert box.wait_for("b", "succeeded")[0]["scheduled_at"].startswith("2021-01-01T06:00")
