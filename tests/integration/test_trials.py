"""`trigger --trial`, and the variables that imply it."""

import pytest

from pycron.control.client import ask
from pycron.errors import PycronError
from pycron.model.orders import Trial
from tests.harness import EVERY_SECOND, entry, until
from tests.integration.test_web import Site

SHOWS = entry("a", "@yearly", 'echo "dry=$DRY_RUN"; test ! -e broken', "secrets=PIN")


def test_a_trial_has_its_variables_no_followers_and_no_concern(box):
    box.start(SHOWS + entry("b", "@after a", "echo >> followed", "after-on=any"))
    assert box.run("trigger", "a", "-e", "DRY_RUN=a=b c", "--wait").stdout == "dry=a=b c\n"
    box.write("broken", "")
    assert box.run("trigger", "a", "--trial", "--wait", expect=1).stdout == "dry=\n"
    box.wait_until_idle()
    assert [run["cause"] for run in box.runs()] == ["trial", "trial"]
    assert not box.concerns() and not box.read("followed")


def test_a_trial_settles_nothing_and_its_rerun_is_a_trial_too(box):
    box.start(SHOWS)
    broken = box.write("broken", "")
    box.run("trigger", "a", "--wait", expect=1)
    broken.unlink()
    trial = box.json("trigger", "a", "-e", "DRY_RUN=1", "--wait")
    assert box.run("rerun", trial["id"], "--wait").stdout == "dry=1\n"
    box.wait_until_idle()
    assert [concern["kind"] for concern in box.concerns()] == ["failing"]


def test_a_real_slot_waits_behind_a_trial(box):
    hold = 'if [ "$HOLD" ]; then touch held; until [ -e go ]; do sleep 0.02; done; fi'
    box.start(entry("a", EVERY_SECOND, hold, "overlap=skip"))
    until(lambda: box.run("trigger", "a", "-e", "HOLD=1", expect=None).returncode == 0)
    until(lambda: (box.folder / "held").exists())
    [waiting] = box.wait_for("a", "queued")
    box.write("go", "")
    until(lambda: waiting["id"] in [run["id"] for run in box.runs("a", "succeeded")])


def test_a_trial_runs_from_a_file(box):
    box.write("crontab", SHOWS)
    assert box.run("trigger", "a", "--file", "crontab", "-e", "DRY_RUN=1").stdout == "dry=1\n"


def test_a_bad_name_or_a_secret_is_refused_and_not_repeated(box):
    box.start(SHOWS)
    for assignment, cause in [
        ("hunter22", "NAME=value"),
        ("1A=hunter22", "not a variable's name"),
        ("PYCRON_JOB=hunter22", "pycron's own"),
        ("API_TOKEN=hunter22", "secret"),
        ("PIN=hunter22", "secret"),
        ("DB=postgres://ann:hunter22@db/main", "secret"),
    ]:
        refusal = box.run("trigger", "a", "-e", assignment, expect=2).stderr
        assert cause in refusal and "hunter22" not in refusal
    with pytest.raises(PycronError, match="secret"):
        ask(str(box.state), Trial("a", {"API_TOKEN": "hunter22"}))
    assert box.runs() == []


def test_the_api_tries_a_job_but_does_not_choose_its_code(box):
    site = Site(box, crontab=SHOWS)
    for name in "API_TOKEN", "PYCRON_JOB", "PATH", "BASH_ENV", "LD_PRELOAD":
        assert site.call(f"/api/jobs/a/trigger?env={name}=x", "POST")[0] == 400
    site.json("/api/jobs/a/trigger?env=DRY_RUN=1&env=B=2", "POST")
    box.wait_for("a", "succeeded")
    site.json("/api/jobs/a/trigger?trial=1", "POST")
    found = [(run["cause"], run["stdout"]) for run in box.wait_for("a", "succeeded", 2)]
    assert found == [("trial", "dry=1\n"), ("trial", "dry=\n")]
