"""What jobs see, and what they cannot do to the scheduler or to each other."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.harness import EVERY_SECOND, entry, is_gone, need_namespaces, need_root, until


def test_a_job_sees_its_variables_input_and_directory(box):
    box.write("secrets", "export WORDS='s3 cret'\r\n")
    (box.folder / "work").mkdir()
    box.env |= {"SHELL": "/bin/false", "KEPT": "inherited", "PYCRON_WEB_TOKEN": "hidden"}
    box.start(
        "X=a\r\n# pycron: name=a\r\n@reboot echo $X $KEPT $PYCRON_WEB_TOKEN 2>&1\r\n"
        "X=b\r\nMAILTO=\r\n"
        + entry(
            "b",
            "@reboot",
            "echo $X $WORDS $PWD $PYCRON_JOB $PYCRON_ATTEMPT",
            "cwd=work env-file=secrets",
        )
        + "# pycron: name=c\n@reboot cat%one%two"
    )
    outputs = [run["stdout"] for run in box.wait_for(None, "succeeded", 3)]
    assert outputs == ["a inherited\n", f"b s3 cret {box.folder}/work b 1\n", "one\ntwo\n"]


def test_a_job_gets_a_clean_process(box):
    command = (
        "grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/$$/fd; cut -d' ' -f1,6 /proc/$$/stat"
    )
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    box.start(
        entry("a", "@reboot", command),
        prefix=["sh", "-c", 'trap "" HUP USR1 ALRM; exec "$@" 7<&0', "-"],
    )
    [run] = box.wait_for("a", "succeeded")
    _, blocked, _, ignored, *descriptors, pid, session = run["stdout"].split()
    assert (int(blocked, 16), int(ignored, 16) & 0x7FFFFFFF) == (0, 0)
    assert (descriptors, pid) == (["0", "1", "2"], session)


@pytest.mark.parametrize(
    "command",
    [
        "sleep 999 & echo $! >> pids; wait",
        "trap '' TERM; sleep 999 & echo $! >> pids; wait",
        "(setsid sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 999' &); sleep 999",
        "setsid env -i sleep 999 & echo $! >> pids; wait",
    ],
)
def test_a_timeout_leaves_nothing_alive(box, command):
    box.start(entry("a", EVERY_SECOND, command, "timeout=1 kill-after=300ms overlap=skip"))
    runs = box.wait_for("a", "timed_out", 2)
    assert all(is_gone(int(pid)) for pid in box.lines("pids")[: len(runs)])


def test_a_background_child_does_not_hold_its_run(box):
    box.start(
        entry("a", "@reboot", "(until [ -e go ]; do sleep 0.1; done; echo later) & echo done")
    )
    assert box.wait_for("a", "succeeded")[0]["stdout"] == "done\n"
    box.write("go", "")
    until(lambda: "later" in box.log)


def test_output_is_kept_byte_for_byte(box):
    box.env["LANG"] = "C"
    command = r"printf 'a\200\0\303'; sleep 0.2; printf '\251\033[2J'; echo " + "\udce9 >&2"
    box.start(entry("a", "@reboot", command), "--log-format", "json")
    [run] = box.wait_for("a", "succeeded")
    raw = box.run("logs", "--raw", text=False)
    assert (raw.stdout, raw.stderr) == (b"a\x80\0\xc3\xa9\x1b[2J", b"\xe9\n")
    assert run["stdout"] == "a\\x80\0é\x1b[2J"
    assert "é\\x1b[2J" in box.run("logs").stdout
    assert "é" in "".join(json.loads(line)["msg"] for line in box.log.splitlines())


def test_a_flood_costs_no_memory_and_delays_nobody(box):
    flood = "echo first; head -c 65537 /dev/zero; "
    flood += "yes | head -c 500M & yes | head -c 500M >&2; wait; echo last"
    text = entry("flood", "@manual", flood.replace("yes", f"yes {'x' * 69}"))
    scheduler = box.start(text + entry("tick", EVERY_SECOND, "true"), stdout=subprocess.DEVNULL)
    box.run("trigger", "flood")
    [run] = box.wait_for("flood", "succeeded", timeout=90)
    assert psutil.Process(scheduler.pid).memory_info().rss < 80 << 20
    assert run["truncated"]
    assert run["stdout"].startswith("first\n")
    assert run["stdout"].endswith("last\n")
    assert len(run["stdout"] + run["stderr"]) < (1 << 20) + 100
    assert {run["state"] for run in box.runs("tick")} <= {"succeeded", "running"}


def test_input_blocks_nothing(box):
    box.start(entry("a", "@reboot", "sleep 0.3%" + "x" * 61440) + entry("b", "@reboot", "cat"))
    assert len(box.wait_for(None, "succeeded", 2)) == 2


def test_an_unread_log_drops_lines_and_counts_them(box):
    text = entry("flood", "@reboot", "seq 1500000") + entry("tick", EVERY_SECOND, "echo tick")
    scheduler = box.start(text, stdout=subprocess.PIPE)
    assert box.wait_for("flood", "succeeded")[0]["stdout"].endswith("1500000\n")
    box.wait_for("tick", "succeeded", 3)
    assert any(b"log lines dropped" in line for line in scheduler.stdout)
    scheduler.stdout.close()
    assert box.stop() == 0


def test_a_reader_that_keeps_up_loses_nothing(box):
    scheduler = box.start(entry("a", "@reboot", "seq 1000000"), stdout=subprocess.PIPE)
    log = bytearray()
    with scheduler.stdout:
        # Line by line, a busy machine would not keep up.
        while b"succeeded" not in log[-4096:] and (data := scheduler.stdout.read1(1 << 16)):
            log += data
    assert log.count(b"stdout|") == 1_000_000


@pytest.mark.parametrize("limit", ["-n 1024", "-S -n 1024"])
@pytest.mark.slow
def test_two_thousand_at_once_under_a_low_descriptor_limit(box, limit):
    text = "".join(
        f"@reboot ulimit -n >> limits; sleep 0.5; : {number}\n" for number in range(2000)
    )
    box.start(text, prefix=["sh", "-c", f'ulimit {limit}; exec "$@"', "-"])
    until(lambda: len(box.lines("limits")) == 2000, 90)
    assert set(box.lines("limits")) == {"1024"}
    box.wait_for(None, "succeeded", 2000)


def test_as_pid_1_it_reaps_orphans_and_loses_no_status(box):
    need_namespaces()
    text = "".join(f"@reboot (sleep 0.1 &); exit 7; : {number}\n" for number in range(300))
    outer = box.start(text, prefix=["unshare", "-pf", "--mount-proc"])
    assert {run["exit_code"] for run in box.wait_for(None, "failed", 300)} == {7}
    [scheduler] = psutil.Process(outer.pid).children()
    until(lambda: not scheduler.children())
    scheduler.terminate()
    assert outer.wait(10) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
def test_stopping_runs_the_trap_and_records_it(box, number):
    box.start(
        entry("a", "@reboot", "trap 'echo bye; exit 3' TERM; touch ready; sleep 99 & wait"),
        "--grace",
        "200ms",
    )
    until((box.folder / "ready").exists)
    assert box.stop(number) == 0
    assert [(r["state"], r["exit_code"], r["stdout"]) for r in box.runs()] == [
        ("interrupted", 3, "bye\n")
    ]


def test_a_second_signal_skips_the_wait(box):
    scheduler = box.start(entry("a", "@reboot", "sleep 99"), "--grace", "forever")
    box.wait_for("a", "running")
    scheduler.terminate()
    until(lambda: "stopping" in box.log)
    assert scheduler.poll() is None
    assert box.stop() == 0


def test_limits_are_in_force_and_named(box):
    box.start(
        entry("nice", "@reboot", "nice", "nice=7")
        + entry("cpu", "@reboot", "while :; do :; done", "max-cpu-time=1")
        + entry("memory", "@reboot", "python -c 'bytearray(1 << 29)'", "max-memory=64M")
        + entry("big", "@reboot", "python -c 'b\"x\" * (1 << 27)'")
    )
    assert int(box.wait_for("nice", "succeeded")[0]["stdout"]) == min(os.nice(0) + 7, 19)
    assert "max-cpu-time" in box.wait_for("cpu", "failed")[0]["reason"]
    assert "max-memory" in box.wait_for("memory", "failed")[0]["reason"]
    assert box.wait_for("big", "succeeded")[0]["max_rss"] > 1 << 27
    assert 0 < box.runs("nice")[0]["max_rss"] < 1 << 27
    assert box.runs("nice")[0]["max_rss_is_bound"]


def test_a_job_that_cannot_start_fails_with_the_cause(box):
    box.start(
        entry("a", "@reboot", "true", "cwd=/no/such")
        + "SHELL=/no/shell\n"
        + entry("b", "@reboot", "true")
    )
    reasons = [run["reason"] for run in box.wait_for(None, "failed", 2)]
    assert ["/no/such" in reasons[0], "/no/shell" in reasons[1]] == [True, True]


def test_another_users_job_gets_nothing_of_roots(box):
    need_root()
    box.env["SECRET"] = "root's"
    (box.folder / "closed").mkdir(0o700)
    (box.folder / "closed" / "inner").mkdir(0o777)
    text = "A=1\n@reboot nobody echo $(id -u) $(id -G) $USER $A $SECRET > /dev/stdout\n"
    box.start(text + "# pycron: cwd=closed/inner\n@reboot nobody pwd", "--system")
    assert box.wait_for(None, "succeeded")[0]["stdout"] == "65534 65534 nobody 1\n"
    assert box.wait_for(None, "failed")[0]["stdout"] == ""


def test_toml_lists_and_calls(box):
    box.write(
        "work/tasks.py",
        "def add(a, b):\n    print('adding')\n    return {'sum': a + b}\ndef boom():\n    1 / 0\n",
    )
    text = """
        [defaults]
        cwd = "work"
        env = { A = 1 }
        [jobs.argv]
        schedule = "@reboot"
        command = ["printf", "%s|", "$A", "two words"]
        [jobs.add]
        schedule = "@after argv"
        call = "tasks:add"
        params = { a = 1, b = 2 }
        python = "/usr/bin/python3"
        [jobs.boom]
        schedule = "@reboot"
        call = "tasks:boom"
    """
    box.start(
        text if os.path.exists("/usr/bin/python3") else text.replace("python =", "#"),
        file="jobs.toml",
    )
    assert box.wait_for("argv", "succeeded")[0]["stdout"] == "$A|two words|"
    [added] = box.wait_for("add", "succeeded")
    assert (added["stdout"], added["result"]) == ("adding\n", {"sum": 3})
    assert "line 5, in boom" in box.wait_for("boom", "failed")[0]["stderr"]


def test_passthrough_keeps_the_streams_apart_and_untouched(box):
    with open(box.folder / "err", "wb") as stderr:
        box.start(
            entry("a", "@reboot", r"printf '\033[1mout'; printf err >&2"),
            "--passthrough",
            "-q",
            stderr=stderr,
        )
    box.wait_for("a", "succeeded")
    box.stop()
    assert (box.log, box.read("err")) == ("\x1b[1mout", "err")


def test_a_default_user_holds_for_every_job(box):
    need_root()
    box.start("@reboot id -un\n", "-o", "user=nobody")
    assert box.wait_for(None, "succeeded")[0]["stdout"] == "nobody\n"
