"""Commands that must agree with the scheduler, in its zone, its dialect and its state."""

import os
import subprocess

import pytest

from tests.harness import entry, free_port, until


def test_an_empty_user_does_not_mean_the_caller(box):
    box.run("compat", "crontab", "-", input="@daily true\n")
    box.run("compat", "crontab", "-u", "", "-r", expect=2)
    assert box.run("compat", "crontab", "-l").stdout == "@daily true\n"


def test_a_task_is_due_in_the_schedulers_zone(box):
    box.start("", "--tz", "Asia/Tokyo")
    assert "T09:00:00+09:00" in box.run("submit", "--at", "2099-06-01T09:00", "--", "true").stdout
    assert box.json("ps")[0]["scheduled_at"] == "2099-06-01T09:00:00+09:00"


def test_every_command_that_reads_a_file_obeys_the_dialect(box):
    box.env["PYCRON_DIALECT"] = "supercronic"
    box.write("crontab", entry("a", "0 5 * * * *", "echo 50% done"))
    assert box.json("ls", "crontab")[0]["next"].endswith("T05:00:00+00:00")
    assert box.run("trigger", "a", "--file", "crontab").stdout == "50% done\n"
    assert "--compare supercronic" in box.run("convert", "crontab", expect=2).stderr


def test_previews_of_a_file_use_its_own_schedule_and_initial_delay(box):
    box.start(entry("a", "0 0 1 1 *", "true"))
    box.write("edited", entry("a", "7 * * * *", "true"))
    assert box.json("ls", "edited")[0]["next"].endswith(":07:00+00:00")
    box.write("delayed", entry("a", "@every 10m", "true", "initial-delay=1h1m"))
    [job] = box.json("check", "delayed", "--from", "2030-01-01")["jobs"]
    agenda = box.json("next", "--file", "delayed", "--from", "2030-01-01", "-n", 3)["times"]
    assert [time[11:16] for time in job["next"]] == ["01:01", "01:11", "01:21"]
    assert [slot["time"] for slot in agenda] == job["next"]


def test_kill_prefers_a_jobs_name_to_a_runs_number(box):
    box.start(
        entry("task-cleanup-daily", "@reboot", "sleep 99") + entry("1", "@reboot", "sleep 99")
    )
    box.wait_for(None, "running", 2)
    assert box.json("kill", "1")["runs"] == [2]
    assert box.json("kill", "task-cleanup-dai")["runs"] == [1]


def test_why_knows_what_holds_a_delay_job_back(box):
    box.start(entry("a", "@delay 1s", "true"))
    box.run("pause", "a")
    box.wait_for("a", "skipped")
    assert "paused" in box.json("why", "a", "--at", "2099-01-01T00:00")["reason"]
    box.run("resume", "a")
    box.stop()
    until(lambda: "scheduler was down" in box.json("why", "a", "--at", "now")["reason"])


def test_waiting_for_a_retry_ends_when_the_scheduler_does(box):
    box.start(entry("a", "@manual", "false", "retries=1 retry-delay=1h"))
    waiter = box.spawn([*box.python, "trigger", "a", "--wait"])
    box.wait_for("a", "queued")
    box.stop()
    assert waiter.wait(20) == 1


def test_following_keeps_a_character_whole_across_polls(box):
    halves = r"printf 'x\346'; until [ -e go ]; do sleep 0.1; done; printf '\227\245\n'"
    box.start(entry("a", "@reboot", halves))
    with open(box.folder / "followed", "w") as file:
        box.spawn([*box.python, "logs", "-f"], stdout=file)
    until(lambda: "| x" in box.read("followed"))
    box.write("go", "")
    until(lambda: "succeeded" in box.read("followed"))
    assert "日" in box.read("followed")


def test_no_link_is_made_up_for_a_token_from_elsewhere(box):
    box.start("", "--web", free_port(), env=box.env | {"PYCRON_WEB_TOKEN": "secret"})
    assert "PYCRON_WEB_TOKEN" in box.run("web", "--link", expect=1).stderr


@pytest.mark.parametrize("schedule", ["@yearly", "@every 36500d", "0 0 * 2 sun#5"])
def test_previews_end_before_dates_do(box, schedule):
    assert box.json("next", schedule, "-n", 10_000)["times"][-1] < "9999"


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("check - <&-", 1),
        ("submit --batch - <&-", 0),
        ("compat crontab <&-", 1),
        ("next @daily >&-", 0),
        (os.fsdecode(b"kill task-0123456789.\xff"), 1),
    ],
    ids=ascii,
)
def test_closed_streams_and_stray_bytes_give_no_traceback(box, line, status):
    assert box.spawn(f"pycron {line}", shell=True, stdin=subprocess.DEVNULL).wait(20) == status
    assert "Traceback" not in box.log
