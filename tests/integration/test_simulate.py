"""`pycron simulate`, as a user types it."""

import pytest

from tests.harness import entry

CRONTAB = entry("export", "0 2 * * *", "touch ran") + entry("index", "0 2 * * *", "touch ran")


def test_it_reports_a_week_and_leaves_nothing_behind(box):
    box.write("crontab", CRONTAB)
    flags = "--from", "2027-01-04", "--tz", "Asia/Tokyo", "--max-parallel", 1
    report = box.json("simulate", "crontab", *flags, "--duration", "exp=5m")
    assert report["jobs"] == [
        {"job": "export", "runs": 7, "failed": 0, "skipped": 0, "overlaps": 0, "longest_wait": 0},
        {"job": "index", "runs": 7, "failed": 0, "skipped": 0, "overlaps": 0, "longest_wait": 300},
    ]
    assert report["peak"] == {"running": 1, "at": "2027-01-04T02:00:00+09:00", "jobs": ["export"]}
    assert "durations (given by --duration): export 5m" in report["notes"]
    assert [path.name for path in box.folder.iterdir()] == ["crontab"]


def test_a_job_takes_its_usual_time_unless_told_otherwise(box):
    box.start(entry("nap", "@yearly", "sleep 0.2") + entry("new", "@yearly", "true"))
    box.run("trigger", "nap", "--wait")
    box.stop()
    usual, assumed = box.json("simulate", "crontab")["notes"]
    assert usual.startswith("durations (usual, by the journal): nap ")
    assert assumed.endswith("new 1s")
    text = box.run("simulate", "crontab", "--duration", "nap=2h").stdout
    assert "2h (given)" in text
    assert "1s (assumed)" in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--for 5000w", "the limit is 1,000,000"),
        ("--for 0", "--for: it must be at least 1s"),
        ("--duration 5m", "is not JOB=DURATION"),
        ("--duration index=long", "'long' is not a duration"),
        ("--fail idnex", "--fail: no job is named 'idnex'"),
    ],
)
def test_a_mistake_is_named(box, flags, words):
    box.write("crontab", CRONTAB + entry("tick", "* * * * *", "true"))
    assert words in box.run("simulate", "crontab", *flags.split(), expect=2).stderr
