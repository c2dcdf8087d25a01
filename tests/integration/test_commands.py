"""The commands, as a user types them."""

import json
import os
import signal
import socket
import subprocess

import pytest

from pycron.cli.commands import COMMANDS
from tests.harness import EVERY_SECOND, entry, is_gone, until


def test_next(box):
    found = box.json(
        "next", "30 2 * * *", "--tz", "America/New_York", "--from", "2027-03-13T03:00", "-n", 2
    )
    assert found == {
        "expression": "30 2 * * *",
        "description": "At 02:30 every day",
        "timezone": "America/New_York",
        "times": ["2027-03-14T03:00:00-04:00", "2027-03-15T02:30:00-04:00"],
    }
    assert (
        len(box.json("next", "@every 1m", "--from", "2027-01-01", "--until", "1h")["times"]) == 60
    )
    assert "never" in box.run("next", "0 0 31 2 *").stdout
    assert "^^" in box.run("next", "0 25 * * *", expect=1).stderr
    box.write("crontab", entry("a", "0 * * * *", "x") + entry("b", "30 * * * *", "y"))
    agenda = box.json("next", "--file", "crontab", "--from", "2027-01-01", "-n", 3)["times"]
    assert [slot["job"] for slot in agenda] == ["b", "a", "b"]


def test_check_lists_good_jobs_beside_every_problem(box):
    box.write("crontab", "@daily cat%in\n61 * * * * x\n* * * * * root y\n")
    found = box.json("check", "crontab", "--from", "2027-01-01", expect=1)
    assert [
        (job["command"], job["stdin"], job["user"], job["next"][0]) for job in found["jobs"]
    ] == [("cat", "in\n", None, "2027-01-02T00:00:00+00:00")]
    assert [(p["line"], p["severity"]) for p in found["problems"]] == [
        (1, "warning"),
        (2, "error"),
        (3, "error"),
    ]
    box.run("check", "-", input="@daily cat%in\n")
    box.run("check", "--strict", "-", input="@daily cat%in\n", expect=1)
    assert (
        "0 0 5 * * * * x"
        in box.run("check", "--compare", "supercronic", "-", input="0 5 * * * * x").stdout
    )


@pytest.mark.parametrize(
    "words",
    [
        "run nothing",
        "run crontab --timeout soon",
        "run crontab --log-format xml",
        "run crontab --redis redis://127.0.0.1:1",
        "run crontab --web nowhere",
        "run crontab --shard 3/3",
        "next",
        "next @daily --from tomorrowish",
        "next @daily --tz ../../etc",
        "check .. --dialect fcron",
        "logs --grep (",
        "convert nothing",
        "submit --batch nothing",
        "submit -o shards=2 true",
        "pause",
        "compat anacron",
        "ls crontab --names --json",
    ],
)
def test_mistakes_get_an_error_and_no_traceback(box, words):
    box.write("crontab", "@daily true\n")
    done = box.run(*words.split(), expect=None)
    assert done.returncode in (1, 2)
    assert "error: " in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["help"], "`pycron --help` lists them"),
        (["--json", "ls"], "flags come after the command"),
        (["--vesrion"], "did you mean --version?"),
        (["trigger", "", "--file", "crontab"], "`pycron ls` lists the jobs"),
    ],
)
def test_a_hint_leads_to_what_was_meant(box, words, hint):
    box.write("crontab", entry("a", "@daily", "true"))
    assert f"hint: {hint}" in box.run(*words, expect=None).stderr


@pytest.mark.parametrize(
    "words", ["ps", "trigger a", "kill a", "pause a", "resume --all", "reload", "health", "ls -w"]
)
def test_with_no_scheduler_each_command_says_how_to_start_one(box, words):
    done = box.run(*words.split(), expect=1)
    assert "pycron run" in done.stdout + done.stderr


def test_every_help_shows_an_example_within_80_columns(box):
    for name in COMMANDS:
        text = box.run(name, "--help").stdout
        assert f"  pycron {name}" in text.partition("Example")[2]
        assert max(map(len, text.splitlines())) <= 80


def test_listings_fit_and_users_text_stays_text(box):
    name = "[bold]日本語" + "x" * 80
    box.start(
        entry(
            name, "1-5,10-40/10,58 1,2,3,4,5,6 * * * *", "printf '\\033]0;title\\007[red]' \x1b[2J"
        )
    )
    box.run("trigger", "[bo", "--wait")
    for words in (["ls"], ["stats"], ["logs"], ["why", name], ["ls", "crontab"]):
        text = box.run(*words).stdout
        assert "\x1b" not in text
        assert "[bold]日本語" in text
        lines = [line for line in text.splitlines() if line != name]  # `ls` never cuts a name
        assert words[0] in ("logs", "why") or max(map(len, lines)) <= 80
    assert "\x1b" not in box.log
    assert "pycron ls" in box.run("logs", "nothing-like-it", expect=1).stderr


def test_logs_filters_and_follows(box):
    box.start(
        entry("good", EVERY_SECOND, "echo fine") + entry("gone", "@reboot", "echo oops >&2; exit 3")
    )
    [failure] = box.wait_for("gone", "failed")
    box.wait_for("good", "succeeded")
    for flags in (["--failed"], ["--grep", "o+ps"], ["--run", failure["id"]]):
        assert box.runs(None, None, *flags) == [failure]
    assert box.runs(None, None, "--since", "2199-01-01") == []
    assert box.runs(None, None, "--since", "1h")[0] == failure
    assert "good, gone" in box.run("logs", "go", expect=1).stderr.replace(
        "gone, good", "good, gone"
    )
    assert "did you mean good?" in box.run("logs", "goood", expect=1).stderr
    with open(box.folder / "followed", "w") as out:
        box.spawn([*box.python, "logs", "good", "-f", "--json"], stdout=out)
    ids = [
        json.loads(line)["id"]
        for line in until(lambda: box.lines("followed")[3:] and box.lines("followed"))
    ]
    assert ids == sorted(set(ids))


def test_output_is_followed_while_the_run_goes_on(box):
    box.start(
        entry("a", "@reboot", "printf early; until [ -e go ]; do sleep 0.1; done; echo ' late'")
    )
    with open(box.folder / "followed", "w") as out:
        box.spawn([*box.python, "logs", "-f"], stdout=out)
    until(lambda: "early" in box.read("followed") and "early" in box.log)
    box.write("go", "")
    until(lambda: "succeeded" in box.read("followed"))
    assert box.read("followed").count("early") == 1


def test_a_closed_pipe_is_quiet(box):
    script = '"$@" next "* * * * * *" -n 100000 | head -1'
    done = subprocess.run(["sh", "-c", script, "-", *box.python], env=box.env, capture_output=True)
    assert (done.stdout, done.stderr) == (b"Every second (UTC)\n", b"")


def test_trigger_ps_kill_and_why(box):
    box.start(
        entry("hold", "@manual", "echo $$ > pid; exec sleep 99", "lock=db")
        + entry("wait", "@manual", "echo out; echo err >&2; exit 5", "lock=db")
        + entry("never", "0 9 * * 1-5", "true")
    )
    box.run("trigger", "hold")
    box.run("trigger", "wait")
    held, waiting = until(lambda: (found := box.json("ps"))[0]["rss"] and found)
    assert (held["pid"], waiting["state"]) == (int(box.read("pid")), "queued")
    assert "lock db, held by hold" in box.json("why", "wait")["reason"]
    box.run("kill", held["id"])
    box.wait_for("hold", "killed")
    assert is_gone(held["pid"])
    done = box.run("trigger", "wait", "--wait", expect=5)
    assert (done.stdout, done.stderr.splitlines()[0]) == ("out\n", "err")
    assert "weekday was Saturday" in box.json("why", "never", "--at", "2028-01-01T09:00")["reason"]
    assert "failed 2 times" in box.run("health", "--failures", 2, expect=1).stdout
    [stats] = box.json("stats", "wait")
    assert (stats["runs"], stats["failed"], stats["success_rate"]) == (2, 2, 0)


def test_why_names_a_pause_an_overlap_and_downtime(box):
    box.start(entry("a", EVERY_SECOND, "sleep 99", "overlap=skip"), "--grace", 0)
    overlap = box.wait_for("a", "skipped")[0]
    box.run("pause", "a")
    paused = box.wait_for("a", "skipped", 2)[1]
    box.run("resume", "a")
    box.stop()
    first = until(lambda: "was down" in (why := box.json("why", "a"))["reason"] and why)
    until(lambda: box.json("why", "a")["at"] > first["at"])
    box.start()
    missed = box.wait_for("a", "missed")[0]
    for run, cause in ((overlap, "still running"), (paused, "paused"), (missed, "was down")):
        assert cause in box.json("why", "a", "--at", run["scheduled_at"])["reason"]


def test_trigger_from_a_file_needs_no_scheduler(box):
    box.write("crontab", "A=1\n" + entry("a", "@daily", "echo $A; sleep 99", "timeout=300ms"))
    assert box.run("trigger", "a", "--file", "crontab", expect=124).stdout == "1\n"


def test_a_task_waits_on_disk_with_its_exact_arguments(box):
    (box.folder / "here").mkdir()
    words = ["sh", "-c", 'printf "%s|" "$PWD" "$@"', "-", "a b", "$HOME", "100%", ""]
    assert "waits for" in box.run("submit", "--", *words, cwd=box.folder / "here").stderr
    doomed = box.json("submit", "--", "touch", "doomed")["name"]
    box.run("kill", doomed)
    later = box.json("submit", "--in", "1h", "--", "true")["name"]
    box.run("submit", "--priority", 5, "--", "echo", "first")
    box.start("", "--max-tasks", 1)
    outputs = [run["stdout"] for run in box.wait_for(None, "succeeded", 2)]
    assert outputs == ["first\n", f"{box.folder}/here|a b|$HOME|100%||"]
    box.run("kill", later)
    box.wait_for_journal()
    assert [run["state"] for run in box.runs(later)] == ["killed"]
    assert (box.json("ls"), box.json("ps")) == ([], [])
    assert box.run("submit", "--wait", "--in", "500ms", "--", "sh", "-c", "exit 9", expect=9)


def test_a_batch_runs_each_line_once_and_a_lock_holds_up_no_other_task(box):
    box.start("", "--max-tasks", 4)
    box.write("stuck", "sleep 99\n" * 400)
    box.run("submit", "--batch", "stuck", "--lock", "db")
    box.write("lines", "\ufeff# numbers\r\n" + "".join(f"echo {n} >> out\r\n" for n in range(600)))
    box.run("submit", "--batch", "lines", "--wait")
    assert sorted(map(int, box.lines("out"))) == list(range(600))


def test_bad_clients_delay_nothing(box):
    box.start(entry("tick", EVERY_SECOND, "true"))
    clients = []
    for payload in [
        b"",
        b"{",
        b"\xff\n",
        b"[" * 100_000 + b"\n",
        b'{"command": "kill", "target": {}}\n',
    ] * 8:
        clients.append(client := socket.socket(socket.AF_UNIX))
        client.connect(os.fspath(box.state / "control.sock"))
        client.sendall(payload)
    assert "malformed" in json.loads(clients[-1].recv(999))["error"]
    box.run("trigger", "tick", "--wait")
    box.wait_for("tick", "succeeded", 3)
    for client in clients:
        client.close()


def test_health_notices_a_frozen_scheduler(box):
    scheduler = box.start("")
    box.run("health")
    scheduler.send_signal(signal.SIGSTOP)
    assert "stalled" in box.run("health", expect=1).stdout


def test_static_shards_cover_every_job_once_and_keep_followers_together(make_box):
    text = "".join(
        entry(f"j{n}", "@daily", "x") + entry(f"f{n}", f"@after j{n}", "x") for n in range(20)
    )
    shares = []
    for index in range(2):
        (box := make_box()).start(text, "--shard", f"{index}/2")
        shares.append(box.run("ls", "--names").stdout.split())
    assert len(set(shares[0] + shares[1])) == len(shares[0] + shares[1]) == 40
    assert all(10 < len(share) == 2 * len({name[1:] for name in share}) for share in shares)


def test_a_long_task_is_not_pruned_before_its_end_is_seen(box):
    box.start("", "--keep", 5, "--keep-failures", 2, "--max-tasks", 2)
    slow = "until test -e go; do sleep 0.05; done; echo result; exit 7"
    waiter = box.spawn([*box.python, "submit", "--wait", "--", "sh", "-c", slow])
    box.wait_for(None, "running")
    for _ in range(10):
        box.run("submit", "--wait", "--", "false", expect=1)
    box.write("go", "")
    assert waiter.wait(20) == 7, box.log
    assert "result" in box.lines("log")


def test_commands_keep_their_bytes_in_a_locale_that_is_not_utf8(box):
    box.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    box.start(entry("a", "@manual", "echo héllo"))
    assert box.run("trigger", "a", "--file", "crontab").stdout == "héllo\n"
    assert box.run("submit", "--wait", "--batch", box.write("batch", "echo é")).stdout == "é\n"


def test_a_waiting_batch_is_explained_and_can_be_cancelled_whole(box):
    box.write("batch", "sleep 99\n" * 500)
    kept, idle = (box.json("submit", "--batch", "batch", "--in", "1h")["name"] for _ in range(2))
    assert "waiting for its time" in box.json("why", f"{idle}.7")["reason"]
    assert "still waiting" in box.run("logs", f"{idle}.7").stderr
    assert box.json("kill", idle)["dropped"] == 500
    box.start("")
    busy = box.json("submit", "--batch", "batch")["name"]
    box.wait_for(f"{busy}.1", "running")
    reply = box.json("kill", busy)
    assert len(reply["runs"]) + reply["dropped"] == 500
    until(lambda: {run["job"].partition(".")[0] for run in box.queue()} == {kept})


def test_trigger_from_a_file_retries_shards_and_hides_other_jobs_secrets(box):
    command = 'echo $PYCRON_SHARD.$PYCRON_ATTEMPT$OPS; test "$PYCRON_ATTEMPT" = 2'
    text = entry("a", "@daily", command, "shards=2 retries=1 retry-delay=0")
    box.write("crontab", text + entry("b", "@daily", "true", "notify=env:OPS"))
    box.env["OPS"] = "json://127.0.0.1:1/secret"
    printed = box.run("trigger", "a", "--file", "crontab").stdout
    assert sorted(printed.split()) == ["0.1", "0.2", "1.1", "1.2"]
    assert not box.state.exists()


def test_a_signal_ends_a_trigger_from_a_file_and_its_retry(box):
    box.write("crontab", entry("a", "@daily", "echo ran; false", "retries=1 retry-delay=1h"))
    trigger = box.spawn([*box.python, "trigger", "a", "--file", "crontab"])
    until(lambda: "will be retried" in box.log)
    trigger.terminate()
    assert trigger.wait(10) == 1
    assert box.log.count("ran\n") == 1
