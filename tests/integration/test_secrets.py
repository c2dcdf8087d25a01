import json
import sqlite3
import tempfile
from pathlib import Path

import pytest

from pycron.config.secret_files import read_secret, read_secrets_dir
from pycron.errors import PycronError
from tests.harness import entry, free_port, need_program, need_root, until


def test_a_job_that_is_run_from_its_file_is_masked_too(box):
    box.env["API_TOKEN"], command = "abc-12345", "printf 'a abc'; printf -- '-12345 abc'"
    text = entry("a", "@manual", command) + entry("raw", "@manual", command, "mask=false")
    box.write("crontab", text)
    assert box.run("trigger", "a", "--file", "crontab").stdout == "a *** abc"
    assert box.json("trigger", "a", "--file", "crontab")["stdout"] == "a *** abc"
    assert box.run("trigger", "raw", "--file", "crontab").stdout == "a abc-12345 abc"


def test_no_secret_reaches_the_log_or_the_journal(box):
    box.env["API_TOKEN"] = "it's-a\"pw42"
    box.write("secrets/FILED", "from-a-file42\n")
    traced = f"sh -xc ': \"$API_TOKEN\"'; {need_program('bash')} -xc ': \"$API_TOKEN\"'"
    text = entry("a", "@reboot", f"{traced}; echo $FILED --token=inline42", "secrets-dir=secrets")
    text += entry("open", "@reboot", "echo Authorization: visible", "mask=false")
    text += entry("pipe", "@reboot", "false | cat", "pipefail=true")
    text += entry("lost", "@reboot", "X_TOKEN=folder42 true", "cwd=/folder42")
    box.start(text)
    box.wait_for("a", "succeeded")
    assert box.wait_for("pipe", "failed")[0]["exit_code"] == 1
    assert "/***" in box.wait_for("lost", "failed")[0]["reason"]
    shown = json.dumps([box.runs("a"), box.job("a")])
    assert box.stop() == 0
    assert "*** --token=***" in shown and "not kept" not in shown
    assert "Authorization: visible" in box.log
    stored = b"".join(path.read_bytes() for path in box.state.iterdir() if path.is_file())
    for secret in ("pw42", "file42", "inline42"):
        assert secret not in shown + box.log and secret.encode() not in stored


def test_passthrough_is_untouched_and_a_task_runs_whole(box):
    box.start(entry("a", "@yearly", "true"), "--passthrough")
    done = box.run("submit", "--wait", "--", "echo", "--token=inline42")
    assert "--token=***" in done.stdout
    until(lambda: "--token=inline42" in box.log)
    box.wait_for_journal()
    assert box.runs()[0]["command"] == "echo --token=***"
    assert box.stop() == 0
    (journal,) = [path for path in box.state.iterdir() if path.suffix in (".db", ".sqlite")]
    db = sqlite3.connect(journal)
    assert "inline42" not in "".join(db.iterdump())
    db.close()


def files_with(box, secret):
    files = [path for path in box.state.iterdir() if path.is_file()]
    return [path.name for path in files if secret in path.read_bytes()]


def test_a_finished_tasks_secret_is_not_left_in_free_pages_or_the_write_ahead_log(box):
    box.start(entry("a", "@yearly", "true"))
    for _ in range(3):
        box.run("submit", "--wait", "--", "true", "--token=" + "inline42" * 2000)
    until(lambda: not files_with(box, b"inline42"))


@pytest.mark.parametrize("what", [("--", "true", "--token=inline42"), ("--batch", "commands")])
def test_a_cancelled_tasks_secret_is_not_left_either(box, what):
    box.write("commands", "true --token=inline42\n" * 2)
    box.start(entry("a", "@yearly", "true"))
    task = box.json("submit", "--in", "1h", *what)["name"]
    assert files_with(box, b"inline42")
    box.run("kill", task)
    until(lambda: not files_with(box, b"inline42"))


def cancelled_run(box, *words):
    task = box.json("submit", "--in", "1h", *words)["name"]
    [run] = box.json("kill", task)["runs"]
    box.wait_for(task, "killed")
    return str(run)


def test_a_cancelled_task_is_rerun_as_it_was_submitted_or_not_at_all(box):
    box.start(entry("a", "@yearly", "true"))
    long_word = "x" * 5000
    whole = cancelled_run(box, "-o", "cwd=/usr", "--", "sh", "-c", f"pwd; echo {long_word}")
    assert box.run("rerun", whole, "--wait").stdout.split() == ["/usr", long_word]
    for words in (["--token=inline42"], ["x" * 100_000] * 6):
        refused = box.run("rerun", cancelled_run(box, "--", "true", *words), expect=1)
        assert "cannot be rerun" in refused.stderr


def test_credentials_come_from_files(box, redis, hook):
    box.env["PYCRON_REDIS_FILE"] = str(box.write("redis", redis.url + "\n"))
    box.env["PYCRON_WEB_TOKEN_FILE"] = str(box.write("token", "web-token-42\n"))
    box.env["PYCRON_CLUSTER"] = "shop"
    box.write("url", f"http://{hook.address}/check\n")
    text = entry("a", "* * * * * *", "cat token url", "ping=file:url")
    box.start(text, "--web", f"127.0.0.1:{free_port()}")
    until(lambda: any(body == b"***\n***\n" for _, body, _ in hook.requests))
    until(lambda: len(box.nodes()) == 1)
    assert "token=web-token-42" in box.run("web", "--link").stdout


@pytest.mark.parametrize("option", ["ping=file:absent", "ping=file:bad", "secrets-dir=absent"])
def test_a_bad_file_is_an_error_at_its_line(box, option):
    box.write("bad", "hunter22")
    box.write("crontab", entry("a", "@daily", "true", option))
    done = box.run("run", "crontab", expect=None)
    said = done.stdout + done.stderr
    assert done.returncode and "crontab:2" in said and "hunter22" not in said


def test_a_users_files_are_opened_with_their_rights():
    need_root()
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        (file := folder / "A").write_text("value\n")
        file.chmod(0o644)
        assert read_secrets_dir(name, "nobody") == {"A": "value"}
        file.chmod(0o600)
        with pytest.raises(PycronError, match="not a file of yours"):
            read_secret(str(file), "nobody")
