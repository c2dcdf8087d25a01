"""What `status`, `why` and the pages say of owed slots, and that their commands settle them."""

import shlex
import signal
import time

import pytest

from tests.harness import EVERY_SECOND, entry, until
from tests.integration.test_web import Site

NOTE = "echo $PYCRON_JOB >> $HOME/ran"
FRAGILE = f"test -e $HOME/mended || exit 3; {NOTE}"


def concern_of(box, job):
    return until(lambda: next((each for each in box.concerns() if each["job"] == job), None))


def text_of(box, *words, expect=None):
    return box.run(*words, env=box.env | {"COLUMNS": "200"}, expect=expect).stdout


def settle(box, words):
    assert words[0] == "pycron"
    box.run(*words[1:])
    until(lambda: not box.concerns())
    box.wait_until_idle()


def test_a_failure_lists_what_it_holds_up_and_its_command_settles_both(box):
    site = Site(
        box,
        crontab=entry("a", "@manual", FRAGILE)
        + entry("b", "@after a", NOTE)
        + entry("c", "@after b", NOTE)
        + entry("tidy", "@after a", "true", "after-on=any"),
    )
    for count in (1, 2):
        box.run("trigger", "a")
        box.wait_for("tidy", "succeeded", count)
    [concern] = box.json("status", expect=1)["concerns"]
    assert (concern["settle"], concern["owed"]) == (["pycron", "rerun", "a"], 2)
    assert concern["held_up"] == [{"job": "b", "owed": 2}, {"job": "c", "owed": 2}]
    assert box.job("a")["concerns"] == [concern]
    text = text_of(box, "status")
    assert "2 slots owed" in text and "holds up b (2 slots) and c (2 slots)" in text
    assert "$ pycron why a\n" in text and "$ pycron rerun a\n" in text
    assert "settling it repeats tidy" in text
    assert site.json("/api/status")["concerns"] == [concern]
    _, page = site.call("/")
    assert "<code>pycron rerun a</code>" in page and 'jobs/c">c</a> (2 slots)' in page

    held = box.json("why", "c")
    assert held["reason"].startswith("it was skipped: a failed (2 slots")
    assert held["standing"] == "owed" and held["settle"][:4] == ["pycron", "rerun", "a", "--at"]
    assert f"`{shlex.join(held['settle'])}` settles it" in text_of(box, "why", "c")
    box.write("mended", "")
    settle(box, held["settle"])
    assert box.lines("ran") == ["a", "b", "c"]
    assert box.json("why", "c")["standing"] == "done"


def test_the_settling_command_keeps_the_flags_and_an_odd_name(box):
    box.start(entry("-a", "@manual", FRAGILE))
    box.run("trigger", "--", "-a")
    concern_of(box, "-a")
    flags = ["--state-dir", box.env.pop("PYCRON_STATE_DIR")]
    words = box.json("status", *flags, expect=1)["concerns"][0]["settle"]
    assert words == ["pycron", "rerun", *flags, "--", "-a"]
    box.write("mended", "")
    box.run(*words[1:])
    until(lambda: box.lines("ran") == ["-a"])


def test_a_job_whose_name_is_a_number_is_not_settled_as_a_run(box):
    box.start(entry("other", "@manual", NOTE) + entry("1", "@manual", FRAGILE))
    box.run("trigger", "other", "--wait")
    box.run("trigger", "1")
    words = concern_of(box, "1")["settle"]
    box.write("mended", "")
    settle(box, words)
    assert box.lines("ran") == ["other", "1"]


def test_a_cluster_is_settled_from_outside(box, make_box, redis):
    where = ["--redis", redis.url, "--cluster", "shop"]
    box.start(entry("a", "@manual", FRAGILE) + entry("b", "@after a", NOTE), *where)
    outside = make_box()
    until(lambda: not outside.run("trigger", "a", *where, expect=None).returncode)
    box.wait_for("b", "skipped")
    [concern] = until(lambda: outside.json("status", *where, expect=None)["concerns"])
    assert concern["settle"] == ["pycron", "rerun", "a", *where]
    assert concern["held_up"] == [{"job": "b", "owed": 1}]
    box.write("mended", "")
    outside.run(*concern["settle"][1:])
    until(lambda: box.lines("ran") == ["a", "b"])


def test_a_join_left_behind_is_settled_by_repeating_the_step_above(box):
    box.start(
        entry("a", "@manual", "true")
        + entry("b", "@after a", "true")
        + entry("c", "@after a", FRAGILE)
        + entry("join", "@after b,c", NOTE, "late-after=1s")
    )
    box.run("trigger", "a")
    box.wait_for("join", "skipped")
    box.write("mended", "")
    box.run("trigger", "c")
    concern = concern_of(box, "join")
    assert concern["settle"][:4] == ["pycron", "rerun", "c", "--at"]
    assert "settling it repeats c" in text_of(box, "status")
    settle(box, concern["settle"])
    assert box.lines("ran") == ["c", "c", "join"]


def test_one_outage_is_one_row_and_a_concern_for_each_job(box):
    at = int(time.time()) + 4
    when = time.strftime("%S %M %H %d %m * %Y", time.gmtime(at))
    box.start("".join(entry(f"j{n}", when, NOTE, "late-after=1s") for n in range(10)))
    box.stop()
    until(lambda: time.time() > at + 2)
    box.start()
    until(lambda: len(box.concerns()) == 10)
    text = text_of(box, "status", expect=1)
    assert text.count("  late  ") == 1 and "10 jobs, for" in text
    assert "5 more were missed: the scheduler was down" in text
    assert text.count("the scheduler was down") == 1
    assert box.json("why", "j3")["settle"] == ["pycron", "rerun", "j3"]
    for concern in box.json("status", expect=1)["concerns"]:
        box.run(*concern["settle"][1:])
    until(lambda: len(box.lines("ran")) == 10 and not box.concerns())


def test_the_commands_for_an_outage_run_a_needed_job_first(box):
    at = int(time.time()) + 4
    first, second = (time.strftime("%S %M %H %d %m * %Y", time.gmtime(at + n)) for n in (0, 1))
    prices = entry("prices", first, "sleep 1; echo prices >> ran", "late-after=1s")
    box.start(prices + entry("report", second, "echo report >> ran", "late-after=1s needs=prices"))
    box.stop()
    until(lambda: time.time() > at + 3)
    box.start()
    until(lambda: len(box.concerns()) == 2)
    text = text_of(box, "status", expect=1)
    assert text.index("pycron rerun prices") < text.index("pycron rerun report")
    assert "report needs prices" in box.run("rerun", "report", expect=1).stderr
    box.run("rerun", "prices")
    box.run("rerun", "report", "--wait")
    assert box.lines("ran") == ["prices", "report"]


def test_no_command_is_offered_for_a_slot_that_may_have_run(box):
    box.start(entry("a", "@manual", "until test -e go; do sleep 0.05; done"))
    box.run("trigger", "a")
    pid = until(lambda: [run["pid"] for run in box.queue() if run["pid"]])[0]
    box.adopt(pid)
    box.stop(signal.SIGKILL)
    box.start()
    box.wait_for_journal()
    box.write("go", "")
    until(lambda: concern_of(box, "a")["owed"])
    assert concern_of(box, "a")["settle"] is None
    for words in (["status"], ["why", "a"]):
        text = text_of(box, *words)
        assert "nobody knows whether the slot ran" in text and "pycron rerun" not in text


def test_why_tells_a_settled_slot_from_an_excused_one(box):
    box.start(entry("a", EVERY_SECOND, FRAGILE))
    failed = box.wait_for("a", "failed")[0]["scheduled_at"]
    assert box.json("why", "a", "--at", failed)["standing"] == "owed"
    box.write("mended", "")
    box.wait_for("a", "succeeded")
    answer = box.json("why", "a", "--at", failed)
    assert (answer["standing"], answer["settle"]) == ("settled", None)
    assert "but a later one is" in text_of(box, "why", "a", "--at", failed)
    box.run("pause", "a")
    until(lambda: box.json("why", "a")["standing"] == "excused")


def test_why_names_the_skipped_join_above_a_step(box):
    box.start(
        entry("a", "@manual", "true")
        + entry("b", "@after a", "exit 3")
        + entry("c", "@after a", "true")
        + entry("merge", "@after b,c", "true")
        + entry("send", "@after merge", "true")
    )
    box.run("trigger", "a")
    box.wait_for("send", "skipped")
    assert "merge" in text_of(box, "why", "send").split("Schedule:")[0]
    box.run("trigger", "c", "--wait")
    box.wait_until_idle()
    assert "merge" in text_of(box, "why", "send").split("Schedule:")[0]


@pytest.mark.parametrize(
    ("after_on", "words"),
    [("failure", "After a fails"), ("any", "After a ends, whatever the outcome")],
)
def test_a_follower_is_described_by_its_after_on(box, after_on, words):
    box.start(entry("a", "@manual", "true") + entry("b", "@after a", ":", f"after-on={after_on}"))
    box.wait_for_journal()
    assert words in text_of(box, "show", "b") and words in text_of(box, "why", "b")
    assert box.job("b")["description"] == words
    assert box.json("check", "crontab")["jobs"][1]["description"] == words


def test_a_join_is_described_with_each_of_its_branches(box):
    branches = entry("a", "@yearly", "true") + entry("b", "@yearly", "true")
    box.start(branches + entry("c", "@after a,b", "true"))
    box.wait_for_journal()
    assert box.job("c")["description"] == "After a and b succeed"


def test_a_trial_is_labelled_and_is_no_setback(box):
    command = "test -z $DRY_RUN || until test -e go; do sleep 0.05; done"
    site = Site(box, crontab=entry("a", "@manual", command))
    box.run("trigger", "a", "--wait")
    box.run("trigger", "a", "-e", "DRY_RUN=1")
    box.wait_for("a", "running")
    assert "trial" in text_of(box, "ps") and "trial" in site.call("/queue")[1]
    box.write("crontab", entry("a", "@manual", "exit 3"))
    box.write("go", "")
    box.run("reload")
    box.wait_until_idle()
    box.run("trigger", "a", "--trial", "--wait", expect=3)
    box.wait_for_journal()
    assert "trial" in text_of(box, "logs", "a") and "trial" in text_of(box, "show", "a")
    assert box.json("status")["recent"] == []
    assert [run["cause"] for run in box.json("why", "a")["runs"]] == ["manual"]


def test_a_slot_that_is_being_rerun_is_not_offered_again(box):
    box.start(entry("a", "@manual", "test -e $HOME/mended || exit 3; sleep 60"))
    box.run("trigger", "a", "--wait", expect=3)
    box.write("mended", "")
    box.run(*concern_of(box, "a")["settle"][1:])
    box.wait_for("a", "running")
    assert concern_of(box, "a")["settle"] is None
    text = text_of(box, "status", expect=1)
    assert "being run again" in text and "pycron rerun" not in text
    assert "pycron rerun" not in text_of(box, "why", "a")


def test_a_slot_that_waits_for_a_need_is_settled_by_rerunning_the_needed_job(box):
    at = int(time.time()) + 4
    first, second = (time.strftime("%S %M %H %d %m * %Y", time.gmtime(at + n)) for n in (0, 1))
    box.start(entry("prices", first, FRAGILE) + entry("report", second, NOTE, "needs=prices"))
    box.wait_for("report", "skipped")
    advice = box.json("why", "report")["settle"]
    assert advice == ["pycron", "rerun", "prices"]
    box.write("mended", "")
    settle(box, advice)
    until(lambda: box.lines("ran") == ["prices", "report"])


def test_a_suspect_run_can_be_rerun_by_its_jobs_name(box):
    copy = entry("copy", "@manual", "cat $HOME/data | wc -l")
    site = Site(box, crontab=copy + entry("send", "@after copy", NOTE))
    box.run("trigger", "copy")
    box.wait_for("send", "succeeded")
    assert concern_of(box, "copy")["kind"] == "suspect"
    text = text_of(box, "status", expect=1)
    assert "$ pycron rerun copy --at " in text and "a rerun does not repeat send" in text
    assert "/jobs/copy/rerun" in site.call("/")[1]
    box.write("data", "")
    settle(box, ["pycron", "rerun", "copy"])
    assert box.lines("ran") == ["send"]


def test_triggering_a_follower_says_that_it_gets_no_values(box):
    box.start(entry("a", "@manual", "true") + entry("b", "@after a", FRAGILE))
    assert box.run("trigger", "a").stderr == ""
    concern_of(box, "b")
    notice = box.run("trigger", "b").stderr
    assert "b follows a, but a triggered run gets no values" in notice
    assert "`pycron rerun b` runs the slot that it owes" in notice
