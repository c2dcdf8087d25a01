"""`rerun` and `backfill`, judged by what the jobs themselves wrote."""

import shlex
import time

import pytest

from pycron.client.connection import Connection
from pycron.client.orders.past.rerun import rerun
from pycron.control.client import ask
from pycron.errors import PycronError
from pycron.model.ledger import Span
from pycron.model.orders import StartBackfill
from pycron.model.replay import Replay, Timing
from tests.harness import EVERY_SECOND, entry, until
from tests.integration.test_web import Site

WRITE = "echo $PYCRON_JOB $PYCRON_SCHEDULED_AT | cut -dT -f1 >> ran"
DAYS = "--from", "2020-03-01", "--until", "2020-03-03"


def job(name, trigger="0 2 1-9 3 *", then="true", options=""):
    return entry(name, trigger, f"{WRITE}; {then}", options)


def days_of(box, name):
    return [line[-2:] for line in box.lines("ran") if line.split()[0] == name]


def settle(box, *flags):
    until(lambda: not box.json("ps", *flags))


@pytest.fixture(params=["alone", "redis"])
def start(request, box, make_box):
    """Gives the box to type in, and the flags that reach the scheduler from there."""

    def start(text):
        if request.param == "alone":
            box.start(text)
            return box, ()
        flags = "--redis", request.getfixturevalue("redis").url, "--cluster", "c"
        box.start(text, *flags)
        outside = make_box()
        until(lambda: '"name"' in outside.run("ls", "--json", *flags, expect=None).stdout)
        return outside, flags

    return start


def test_a_rerun_frees_only_what_it_held_up_and_a_backfill_leaves_what_is_done(box, start):
    user, flags = start(
        job("a")
        + job("b", "@after a")
        + job("c", "@after a", "test -e mended")
        + job("d", "@after b,c")
    )
    first_day = "--from", "2020-03-01", "--until", "2020-03-01"
    assert "1 failed" in user.run("backfill", "a", *first_day, "--wait", *flags, expect=1).stderr
    [failed], [skipped] = user.runs("c", None, *flags), user.runs("d", None, *flags)
    assert "rerun c" in user.run("rerun", skipped["id"], *flags, expect=1).stderr
    box.write("mended", "")
    user.run("rerun", failed["id"], "--only", "--wait", *flags)
    settle(user, *flags)
    assert days_of(box, "d") == []
    user.run("rerun", user.runs("a", None, *flags)[0]["id"], "--wait", *flags)
    until(lambda: days_of(box, "d"))
    user.run("rerun", failed["id"], "--wait", *flags)
    settle(user, *flags)
    assert (days_of(box, "b"), days_of(box, "d")) == (["01"], ["01"])
    told = user.json("backfill", "a", *DAYS, "--wait", "--parallel", 2, *flags)
    slots = ["2020-03-02T02:00:00+00:00", "2020-03-03T02:00:00+00:00"]
    assert told == {"job": "a", "count": 2, "slots": slots}
    assert sorted(days_of(box, "d")) == ["01", "02", "03"]
    assert user.json("backfill", "a", *DAYS, "--wait", *flags)["count"] == 0


def test_a_backfill_joins_what_the_other_branch_did_and_leaves_nothing_to_do_alone(box):
    idle = "case $PYCRON_SCHEDULED_AT in *-02T*) exit 3; esac"
    box.start(job("a", then=idle, options="skip-codes=3") + job("b") + job("c", "@after a,b"))
    for name in "ab":
        box.run("backfill", name, *DAYS, "--wait")
    assert days_of(box, "c") == ["01", "03"]
    assert box.json("backfill", "a", *DAYS, "--dry-run")["count"] == 0
    assert box.json("backfill", "a", *DAYS, "--dry-run", "--redo")["count"] == 3
    assert not (box.json("stats", "a")[0]["lateness"] or {}).get("max")


def test_a_year_of_minutes_is_one_row_until_it_is_killed(box):
    box.start(job("a", "* * * * *"))
    box.run("pause", "a")
    year = "--from", "2021-01-01", "--until", "2021-12-31"
    told = box.json("backfill", "a", *year)
    assert (told["count"], len(told["slots"])) == (525_600, 1000)
    [_, row] = box.run("ps").stdout.splitlines()
    assert "0 of 525,600 slots" in row
    assert "already" in box.run("backfill", "a", *year, expect=1).stderr
    box.run("kill", "a")
    assert box.json("ps") == []


def test_a_backfill_leaves_out_what_the_calendar_does(box):
    days_off = box.write("off.txt", "2020-03-03..2020-03-04\n2190-01-01\n")
    box.start(job("a", options=f"starts=2020-03-02 skip-on={days_off}"))
    box.run("backfill", "a", "--from", "2020-03-01", "--until", "2020-03-05", "--redo", "--wait")
    assert days_of(box, "a") == ["02", "05"]


def test_slots_of_another_schedule_need_redo(box):
    box.start(job("a"))
    box.run("backfill", "a", *DAYS, "--wait")
    box.write("crontab", job("a", "0 1 1-9 3 *"))
    box.run("reload")
    refusal = box.run("backfill", "a", *DAYS, expect=1).stderr
    assert "3 slots" in refusal and "another schedule" in refusal and "--redo" in refusal
    box.run("backfill", "a", *DAYS, "--redo", "--wait")
    assert box.json("backfill", "a", *DAYS)["count"] == 0


def test_what_was_pruned_is_not_taken_for_not_run(box):
    box.start(job("a") + job("b"), "--keep", 2)
    box.run("backfill", "a", *DAYS, "--wait")
    box.run("backfill", "a", "--from", "2019-03-01", "--until", "2019-03-02", "--redo", "--wait")
    assert "pruned" in box.run("backfill", "a", *DAYS, expect=1).stderr
    box.run("backfill", "b", "--from", "2020-03-01", "--until", "2020-03-01", "--wait")
    [run] = box.runs("b")
    box.write("crontab", box.read("crontab") + job("c", "@after a,b"))
    box.run("reload")
    box.wait_for_journal()
    assert "what a did" in box.run("rerun", run["id"], expect=1).stderr
    box.run("rerun", run["id"], "--only", "--wait")


def test_a_recent_failure_is_known_although_older_history_is_pruned(box):
    box.start(job("a", then="test ! -e broken"), "--keep", 2)
    box.run("backfill", "a", *DAYS, "--wait")
    box.write("broken", "")
    day = "--from", "2019-03-01", "--until", "2019-03-01"
    box.run("backfill", "a", *day, "--redo", "--wait", expect=1)
    assert box.json("backfill", "a", *day, "--dry-run")["count"] == 1


def test_refusals_name_their_cause(box):
    box.start(job("a") + job("b", "@after a") + job("m", "@manual"))
    for words, status, cause in [
        (("backfill", "b", *DAYS), 0, "not due at 3 slots"),
        (("backfill", "m", *DAYS), 1, "trigger"),
        (("backfill", "a", "--from", "1d", "--until", "2190-01-01"), 1, "future"),
        (("backfill", "a", "--from", "1d", "--until", "2d"), 2, "after its end"),
        (("backfill", "a", "--from", "soon"), 2, "not a date"),
        (("backfill", "a", *DAYS, "--parallel", 0), 2, "parallel"),
        (("rerun", "a"), 1, "owe"),
        (("rerun", "nobody"), 1, "no job is named"),
        (("rerun", "a", "--at", "2020-03-02T05:00"), 1, "before that is 2020-03-02T02:00"),
        (("rerun", "a", "--at", "2190-03-02T02:00"), 1, "no slot at"),
        (("rerun", "a", "--at", "soon"), 2, "not a date"),
        (("rerun", "b", "--at", "2020-03-02T02:00"), 1, "rerun a"),
        (("rerun", 1, "--at", "1d"), 2, "cannot be combined"),
        (("ack", "a", "--let-go", "--for", "1h"), 2, "cannot be combined"),
        (("ack", "--scheduler", "--let-go"), 2, "cannot be combined"),
        (("rerun", 99), 1, "no run 99"),
    ]:
        assert cause in box.run(*words, expect=status).stderr
    sound = Replay((Span(86400, 86400),), 1, timings=(Timing("a", "@daily", "UTC", "pycron"),))
    for fault in {"total": "1"}, {"parallel": 0}, {"spans": None}, {"spans": [1]}:
        with pytest.raises(PycronError, match="malformed"):
            ask(str(box.state), StartBackfill("a", sound._replace(**fault)))
    assert box.lines("ran") == []


def test_a_task_is_submitted_again_unless_its_secret_is_gone(box):
    box.start(job("a"))
    box.run("submit", "--wait", "--", "echo", "a  b")
    assert box.run("rerun", 1, "--wait").stdout == "a  b\n"
    box.run("submit", "--wait", "--", "env", "API_TOKEN=s3cr3t-v4lue-77", "true")
    assert "secret" in box.run("rerun", 3, expect=1).stderr


def test_the_api_backfills_and_reruns(box):
    site = Site(box, crontab=job("a"))
    path = "/api/jobs/a/backfill?from=2020-03-01&until=2020-03-02"
    assert site.json(f"{path}&dry_run=1", "POST")["count"] == 2
    assert site.json(path, "POST")["count"] == 2
    first, _ = box.wait_for("a", "succeeded", 2)
    assert site.json(f"/api/runs/{first['id']}/rerun", "POST")["job"] == "a"
    until(lambda: days_of(box, "a") == ["01", "02", "01"])
    for query in "", "from=soon", "from=1d&parallel=0":
        assert site.call(f"/api/jobs/a/backfill?{query}", "POST")[0] == 400


def test_a_rerun_reaches_a_join_whose_other_branch_ended_after_the_journal_was_read(
    box, monkeypatch
):
    box.start(
        job("a")
        + job("left", "@after a", "test -e mended")
        + job("right", "@after a", "until [ -e go ]; do sleep 0.02; done")
        + job("join", "@after left,right")
    )
    box.run("trigger", "a")
    [failed] = until(lambda: box.runs("left", "failed"))
    box.write("mended", "")
    order = Connection.ask

    def late_order(connection, request):
        box.write("go", "")
        until(lambda: box.runs("join", "skipped"))
        return order(connection, request)

    monkeypatch.setattr(Connection, "ask", late_order)
    connection = Connection(str(box.state), None, None)
    rerun(connection, connection.journal.run(failed["id"]), is_alone=False, is_awaited=False)
    until(lambda: box.runs("join", "succeeded"))


def concerned(box):
    box.wait_until_idle()
    return [concern["job"] for concern in box.concerns()]


def test_backfills_of_both_heads_run_the_join_once_a_slot_with_both_values(box, start):
    def head(name, then="true"):
        return job(name, then=f"{then}; echo {name.upper()}=$PYCRON_SCHEDULED_AT > $PYCRON_OUTPUT")

    user, flags = start(
        head("a", "until [ -e go ]; do sleep 0.02; done")
        + head("b")
        + job("j", "@after a,b", "echo $PYCRON_IN_A $PYCRON_IN_B $PYCRON_SCHEDULED_AT >> joined")
    )
    for name in "ab":
        user.run("backfill", name, "--from", "2020-03-01", "--until", "2020-03-06", *flags)
    box.write("go", "")
    until(lambda: len(box.lines("joined")) >= 6)
    settle(user, *flags)
    slots = [f"2020-03-0{day}T02:00:00+00:00" for day in range(1, 7)]
    assert sorted(box.lines("joined")) == [f"{at} {at} {at}" for at in slots]


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_second_backfill_runs_the_followers_that_failed(box, name):
    fails = "case $PYCRON_SCHEDULED_AT in *-0[13]T*) test -e mended; esac"
    box.start(job("a") + job("b", "@after a", fails) + job("c", "@after b"))
    box.run("backfill", "a", *DAYS, "--wait", expect=1)
    box.write("mended", "")
    assert box.json("backfill", name, *DAYS, "--wait")["count"] == 2
    assert days_of(box, "a") == ["01", "02", "03"]
    assert days_of(box, "b") == ["01", "02", "03", "01", "03"]
    assert days_of(box, "c") == ["02", "01", "03"]
    assert box.json("backfill", name, *DAYS)["count"] == 0


def test_a_backfill_wants_only_the_slots_that_a_follower_has_and_is_due_at(box):
    box.start(job("a") + job("b", "0 2 1,3 3 *"))
    for name in "ab":
        box.run("backfill", name, *DAYS, "--wait")
    followers = job("off", "@after a", options="enabled=false")
    followers += job("alarm", "@after a", options="after-on=failure")
    followers += job("new", "@after a", options="starts=2021-01-01")
    followers += job("j", "@after a,b", options="after-on=any")
    box.write("crontab", box.read("crontab") + followers)
    box.run("reload")
    box.wait_for_journal()
    assert box.json("backfill", "j", *DAYS, "--dry-run")["count"] == 2
    assert box.json("backfill", "a", *DAYS, "--wait")["count"] == 2
    assert (days_of(box, "j"), days_of(box, "a")) == (["01", "03"], ["01", "02", "03"])
    assert box.json("backfill", "a", *DAYS, "--dry-run")["count"] == 0


def test_a_follower_whose_successes_were_pruned_is_not_backfilled_twice(box):
    box.start(job("a") + job("b", "@after a"), "--keep", 3)
    box.run("backfill", "a", *DAYS, "--wait")
    for _ in range(2):
        box.run("trigger", "b", "--wait")
    refusal = box.run("backfill", "a", *DAYS, expect=1).stderr
    assert "whether b has done 2 slots" in refusal and "pruned" in refusal


def test_a_failure_that_outlives_its_mending_does_not_run_a_follower_twice(box):
    box.start(
        job("a")
        + job("b", "@after a", "echo N=$$ > $PYCRON_OUTPUT; test -e mended")
        + job("c", "@after b"),
        "--keep",
        2,
    )
    first_day = "--from", "2020-03-01", "--until", "2020-03-01"
    box.run("backfill", "a", *first_day, "--wait", expect=1)
    box.write("mended", "")
    box.run("backfill", "a", *first_day, "--wait")
    box.run("backfill", "a", "--from", "2021-01-01", "--until", "2024-12-31", "--wait")
    assert box.runs("b", "failed")
    assert "what b did" in box.run("rerun", "a", "--at", "2020-03-01T02:00", expect=1).stderr


def test_a_follower_in_a_backfill_is_told_its_latest_earlier_success(box):
    box.start(job("a") + job("b", "@after a", "echo ${PYCRON_LAST_SUCCESS_AT:-none} >> last"))
    for day in "2020-03-01", "2020-03-04":
        box.run("backfill", "a", "--from", day, "--until", day, "--wait")
    box.run("backfill", "a", "--from", "2020-03-02", "--until", "2020-03-05", "--wait")
    told = [line[:10] for line in box.lines("last")]
    assert told == ["none", "2020-03-01", "2020-03-01", "2020-03-02", "2020-03-04"]


def test_rerun_of_a_job_runs_what_it_owes_and_what_that_held_up(box, start):
    user, flags = start(job("a", then="test -e mended") + job("b", "@after a"))
    user.run("trigger", "a", "--wait", *flags, expect=1)
    assert concerned(box) == ["a"]
    assert "rerun a" in user.run("rerun", "b", *flags, expect=1).stderr
    box.write("mended", "")
    again = user.json("rerun", "a", "--wait", *flags)
    box.wait_for("b", "succeeded")
    assert again["scheduled_at"] == box.runs("a", "failed")[0]["scheduled_at"]
    assert concerned(box) == []


def test_a_number_is_a_job_if_one_has_that_name(box):
    box.start(job("a") + job("1", then="test -e mended"))
    box.run("trigger", "a", "--wait")
    box.run("trigger", "1", "--wait", expect=1)
    box.write("mended", "")
    assert [box.json("rerun", word, "--wait")["job"] for word in ("1", "#1")] == ["1", "a"]


def test_the_clean_up_runs_again_after_a_rerun_above_it(box):
    box.start(
        job("stop-app", then="test -e mended")
        + job("backup", "@after stop-app")
        + job("start-app", "@after backup", options="after-on=any")
    )
    box.run("trigger", "stop-app")
    box.wait_for("start-app", "succeeded")
    box.write("mended", "")
    box.run("rerun", "stop-app")
    box.wait_for("start-app", "succeeded", 2)
    order = [line.split()[0] for line in box.lines("ran")]
    assert order == ["stop-app", "start-app", "stop-app", "backup", "start-app"]


def soon(seconds=3):
    """Return a daily schedule whose slot is about to come."""
    return time.strftime("%S %M %H * * *", time.gmtime(time.time() + seconds))


def test_a_rerun_that_meets_a_need_lets_the_needer_run_for_its_slot(box):
    daily = soon()
    box.start(job("prices", daily, "test -e mended") + job("report", daily, options="needs=prices"))
    [skipped] = box.wait_for("report", "skipped")
    box.write("mended", "")
    box.run("rerun", "prices")
    [run] = box.wait_for("report", "succeeded")
    assert run["scheduled_at"] == skipped["scheduled_at"]
    assert concerned(box) == []


def test_a_join_stays_loud_after_a_trigger_mends_a_branch_until_its_command_settles_it(box):
    box.start(
        job("a", soon())
        + job("b", "@after a")
        + job("c", "@after a", "test -e mended")
        + job("j", "@after b,c", options="late-after=1s")
    )
    box.wait_for("j", "skipped")
    box.write("mended", "")
    box.run("trigger", "c", "--wait")
    until(lambda: concerned(box) == ["j"])
    box.run(*box.concerns()[0]["settle"][1:])
    box.wait_for("j", "succeeded")
    assert concerned(box) == []


def test_rerun_at_finds_a_scheduled_slot_and_a_triggered_one_by_its_printed_time(box):
    box.start(job("a", then="test -e mended") + job("b", "@after a"))
    failed = box.json("trigger", "a", "--wait", expect=1)
    box.write("mended", "")
    box.run("rerun", "a", "--at", failed["scheduled_at"][:19], "--wait")
    assert concerned(box) == [] and len(box.runs("b", "succeeded")) == 1
    box.run("rerun", "a", "--at", "2020-03-02T02:00", "--wait")
    assert box.wait_for("b", "succeeded", 2)[-1]["scheduled_at"].startswith("2020-03-02T02:00:00")


def test_under_catch_up_all_a_rerun_waits_for_every_owed_slot(box):
    box.start(job("a", then="test -e mended", options="catch-up=all"))
    for _ in range(3):
        box.run("trigger", "a", "--wait", expect=1)
    box.write("mended", "")
    assert len(box.run("rerun", "a", "--wait", "--json").stdout.splitlines()) == 3
    assert concerned(box) == []


def test_letting_go_clears_the_concern_and_leaves_nothing_to_rerun(box):
    box.start(job("a", then="false"))
    box.run("trigger", "a", "--wait", expect=1)
    assert box.json("ack", "a", "--let-go") == {"job": "a", "let_go": 1}
    assert concerned(box) == []
    box.run("rerun", "a", expect=1)


def paused_over_three_slots(box, *words):
    box.run("pause", *words)
    until(lambda: sum(run["count"] for run in box.runs("a", "skipped")) >= 3)


@pytest.mark.parametrize("word", ["a", "--all"])
def test_resume_lists_the_slots_that_the_pause_cost_and_how_to_make_them_up(box, word):
    box.start(entry("a", EVERY_SECOND, "echo $PYCRON_SCHEDULED_AT >> ticks") + job("idle"))
    paused_over_three_slots(box, word)
    [cost] = box.json("resume", word)["skipped"]
    assert cost["count"] == sum(run["count"] for run in box.runs("a", "skipped"))
    assert "skipped" not in box.json("resume", word)
    box.run(
        "rerun", "a", "--at", box.json(*cost["backfill"][1:], "--dry-run")["slots"][1], "--wait"
    )
    assert box.json(*cost["backfill"][1:], "--wait")["count"] == cost["count"] - 1
    ticks = box.lines("ticks")
    assert {cost["from"], cost["until"]} <= set(ticks) and len(ticks) == len(set(ticks))
    # Two pauses count as one, unless a scheduled run comes between them.
    until(lambda: max(box.lines("ticks")) > cost["until"])
    box.run("pause", word)
    until(lambda: sum(run["count"] for run in box.runs("a", "skipped")) > cost["count"])
    flags = ["--state-dir", box.env.pop("PYCRON_STATE_DIR")]
    advice = box.run("resume", word, *flags).stdout.splitlines()[-1]
    command = shlex.split(advice.partition(": ")[2])
    assert command[:4] == ["pycron", "backfill", "a", "--from"] and command[4] > cost["until"]
    assert command[-2:] == flags


def test_the_api_reruns_a_job_lets_go_and_lists_what_a_pause_cost(box):
    site = Site(box, crontab=job("a", EVERY_SECOND) + job("b", then="false"))
    box.run("trigger", "b", "--wait", expect=1)
    assert site.json("/api/jobs/b/rerun", "POST")["job"] == "b"
    box.wait_for("b", "failed", 2)
    assert site.json("/api/jobs/b/ack?let_go=1", "POST") == {"job": "b", "let_go": 1}
    site.json("/api/jobs/b/rerun?at=2020-03-02T02:00&only=1", "POST")
    until(lambda: days_of(box, "b")[2:] == ["02"])
    for path in "jobs/b/rerun?at=soon", "ack?let_go=1", "jobs/b/ack?let_go=1&for=1h":
        assert site.call(f"/api/{path}", "POST")[0] == 400
    paused_over_three_slots(box, "a")
    assert site.json("/api/jobs/a/resume", "POST")["skipped"][0]["count"] >= 3
