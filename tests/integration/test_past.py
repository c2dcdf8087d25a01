"""`rerun` and `backfill`, judged by what the jobs themselves wrote."""

import pytest
from pycron.model.pipeline import Backfill, Span

from pycron.client.connection import Connection
from pycron.client.orders.past.rerun import rerun
from pycron.control.client import ask
from pycron.errors import PycronError
from pycron.model.orders import StartBackfill
from tests.harness import entry, until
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
    assert f"rerun {failed['id']}" in user.run("rerun", skipped["id"], *flags, expect=1).stderr
    box.write("mended", "")
    user.run("rerun", failed["id"], "--only", "--wait", *flags)
    settle(user, *flags)
    assert days_of(box, "d") == []
    user.run("rerun", user.runs("a", None, *flags)[0]["id"], "--wait", *flags)
    settle(user, *flags)
    assert (days_of(box, "b"), days_of(box, "d")) == (["01"], [])
    user.run("rerun", failed["id"], "--wait", *flags)
    until(lambda: days_of(box, "d") == ["01"])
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
    box.start(job("a") + job("b") + job("c", "@after a,b"), "--keep", 2)
    box.run("backfill", "a", *DAYS, "--wait")
    box.run("backfill", "a", "--from", "2019-03-01", "--until", "2019-03-02", "--redo", "--wait")
    assert "pruned" in box.run("backfill", "a", *DAYS, expect=1).stderr
    box.run("backfill", "b", "--from", "2020-03-01", "--until", "2020-03-01", "--wait")
    [run] = box.runs("b")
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
        (("backfill", "b", *DAYS), 1, "backfill a"),
        (("backfill", "m", *DAYS), 1, "trigger"),
        (("backfill", "a", "--from", "1d", "--until", "2190-01-01"), 1, "future"),
        (("backfill", "a", "--from", "1d", "--until", "2d"), 2, "after its end"),
        (("backfill", "a", "--from", "soon"), 2, "not a date"),
        (("backfill", "a", *DAYS, "--parallel", 0), 2, "parallel"),
        (("rerun", "a"), 2, "number"),
        (("rerun", 99), 1, "no run 99"),
    ]:
        assert cause in box.run(*words, expect=status).stderr
    sound = Backfill("@daily", "UTC", "pycron", hold=0, spans=(Span(86400, 86400),), total=1)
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


def test_a_rerun_is_planned_again_if_the_other_branch_ends_meanwhile(box, monkeypatch):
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
