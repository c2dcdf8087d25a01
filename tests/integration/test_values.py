"""What a run is told of the slots before it, and what it hands on to its followers."""

import os
import shlex
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import Link, entry, need_namespaces, need_root, until

SHOW = "env | grep -e ^PYCRON_IN_ -e ^PYCRON_OUTPUT | sort"
BAD_FILES = {
    "echo no sign >> $PYCRON_OUTPUT": "line 1 is not NAME=value",
    r"printf 'A=1\nB=\0\n' >> $PYCRON_OUTPUT": "line 2 is not NAME=value",
    r"printf 'A=\377' >> $PYCRON_OUTPUT": "line 1 is not UTF-8",
    "yes A=1 | head -c 65537 >> $PYCRON_OUTPUT": "more than 64 KiB",
    "echo A=x-$DB_PASSWORD >> $PYCRON_OUTPUT": "line 1 holds a secret",
    "echo NEW_TOKEN=$(echo abc)defgh >> $PYCRON_OUTPUT": "secrets=-NEW_TOKEN",
    "ln -sf $PWD/private $PYCRON_OUTPUT": "removed or replaced",
    "rm $PYCRON_OUTPUT; mkfifo $PYCRON_OUTPUT": "removed or replaced",
    "echo no sign >> $PYCRON_OUTPUT; exit 7": None,
}


def leftovers(box):
    return list(box.folder.glob("pycron-output-*"))


def pair(command, options=""):
    return entry("a", "@manual", command, options) + entry("b", "@after a", SHOW)


def handed_on(box):
    box.run("trigger", "a", "--wait")
    return box.wait_for("b", "succeeded")[0]["stdout"]


def test_a_follower_gets_the_last_attempts_values_and_none_that_the_scheduler_inherited(box):
    box.env |= {"PYCRON_IN_OLD": "1", "PYCRON_OUTPUT": "/nowhere"}
    write = r"printf 'A=0\r\n\nA=é = 1\r\nTRY'$PYCRON_ATTEMPT= >> $PYCRON_OUTPUT"
    box.start(pair(f"{write}; test $PYCRON_ATTEMPT = 2", "retries=1 retry-delay=0"))
    assert handed_on(box) == "PYCRON_IN_A=é = 1\nPYCRON_IN_TRY2=\n"
    box.run("trigger", "a", "--file", "crontab")
    assert not leftovers(box)


def test_a_bad_file_fails_the_run_and_is_not_left_behind(box):
    box.write("private", "LEAK=1")
    text = "DB_PASSWORD=hunter2-hunter2\n"
    for index, command in enumerate(BAD_FILES):
        text += entry(f"a{index}", "@reboot", command) + entry(
            f"b{index}", f"@after a{index}", SHOW
        )
    box.start(text)
    reasons = {run["job"]: run["reason"] for run in box.wait_for(None, "failed", len(BAD_FILES))}
    for index, words in enumerate(BAD_FILES.values()):
        assert words in reasons[f"a{index}"] if words else reasons[f"a{index}"] is None
    assert "hunter2" not in str(reasons) and not box.runs(None, "succeeded")
    assert not leftovers(box)


def test_two_values_for_one_name_fail_the_join(box):
    text = entry("a", "@reboot", "true") + entry("d", "@after b,c", "true")
    for name in "bc":
        text += entry(name, "@after a", "echo WHO=$PYCRON_JOB > $PYCRON_OUTPUT")
    box.start(text)
    assert "hand on different values for WHO" in box.wait_for("d", "failed")[0]["reason"]


def test_the_file_of_a_scheduler_that_died_is_removed_by_the_next(box):
    box.start(pair("touch began; until test -e go; do sleep 0.05; done"))
    box.run("trigger", "a")
    until((box.folder / "began").exists)
    box.stop(signal.SIGKILL)
    box.write("go", "")
    assert leftovers(box)
    box.start()
    until(lambda: not leftovers(box))


@pytest.mark.parametrize("is_read_only", [False, True])
def test_another_users_job_hands_values_on_with_or_without_a_folder_for_them(box, is_read_only):
    need_root()
    prefix = []
    if is_read_only:
        need_namespaces()
        del box.env["TMPDIR"]
        own = shlex.quote(str(box.folder))
        steps = [f"mount --bind {own} {own}", f"cd {own}"]
        steps += [
            f"mount --rbind {d} {d} && mount -o remount,bind,ro {d}" for d in ("/tmp", "/dev/shm")
        ]
        steps += [f"cd {own}", 'exec "$@"']
        prefix = ["unshare", "-m", "sh", "-c", " && ".join(steps), "-"]
    box.start(pair("echo AT=$PYCRON_OUTPUT > $PYCRON_OUTPUT", "user=nobody"), prefix=prefix)
    path = handed_on(box).strip().removeprefix("PYCRON_IN_AT=")
    assert path.startswith("/proc/self/fd/") if is_read_only else not os.path.exists(path)


def test_values_that_wait_for_redis_outlast_a_restart(cluster, redis):
    wait = "touch began; until test -e go; do sleep 0.05; done"
    with closing(Link(redis.port)) as link:
        node = cluster.add("a", pair(f"{wait}; echo A=1 > $PYCRON_OUTPUT"), url=link.url)
        node.run("trigger", "a")
        until((node.folder / "began").exists)
        link.cut()
        node.write("go", "")
        until(lambda: not leftovers(node))
        node.stop()
        link.is_cut = False
        node.start(None, "--redis", link.url, "--cluster", "shop", "--node", "a")
        assert node.wait_for("b", "succeeded")[0]["stdout"] == "PYCRON_IN_A=1\n"


def test_a_trigger_does_not_shift_the_previous_slot(box):
    box.env |= {"PYCRON_PREVIOUS_AT": "old", "PYCRON_LAST_SUCCESS_AT": "old"}
    slot = (datetime.now(UTC) - timedelta(hours=12)).replace(minute=0, second=0, microsecond=0)
    show = "echo ${PYCRON_PREVIOUS_AT-none} ${PYCRON_LAST_SUCCESS_AT-none} $PYCRON_SCHEDULED_AT"
    text = entry("a", f"0 {slot.hour} * * *", show) + entry("b", "@after a", show)
    box.start(text + entry("c", "@manual", show))
    first, second = (box.run("trigger", "a", "--wait").stdout.split() for _ in range(2))
    assert (datetime.fromisoformat(first[0]), first[1]) == (slot, "none")
    assert second[:2] == [first[0], first[2]]
    assert box.wait_for("b", "succeeded")[0]["stdout"].split() == first
    assert box.run("trigger", "c", "--wait").stdout.split()[:2] == ["none", "none"]
    for job in "ab":
        assert box.run("trigger", job, "--file", "crontab").stdout.split()[:2] == first[:2]


def test_values_and_slots_are_not_among_what_changed(box):
    text = entry("a", "@manual", "echo N=$PYCRON_RUN_ID > $PYCRON_OUTPUT")
    box.start(text + entry("b", "@after a", "mkdir once") + entry("c", "@after b", "true"))
    for state in ("succeeded", "failed"):
        box.run("trigger", "a")
        box.wait_for("b", state)
    assert "PYCRON_" not in str(box.json("why", "b")["changes"])
