"""Alerts, pings, mail and metrics, against real servers on loopback."""

import email
import email.policy
import json
import signal
import subprocess
import urllib.request
import uuid

import pytest
from aiosmtpd.controller import Controller

from tests.harness import EVERY_SECOND, entry, free_port, is_listening, need_program, until


@pytest.fixture
def smtp():
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            self.append((envelope, message))
            return "250 OK"

    inbox = Inbox()
    controller = Controller(inbox, hostname="127.0.0.1", port=free_port())
    controller.start()
    inbox.port = controller.port
    yield inbox
    controller.stop()


def test_one_alert_and_one_recovery_with_the_secret_kept(box, hook):
    box.env["HOOK"] = f"json://{hook.address}/s3cret"
    box.start(
        entry("a", EVERY_SECOND, "echo detail $HOOK; test -e fixed", "notify=env:HOOK"),
        "--node",
        "n1",
    )
    box.wait_for("a", "failed", 3)
    box.write("fixed", "")
    failure, recovery = until(lambda: hook.alerts[1:] and hook.alerts)
    assert (failure["title"], recovery["title"]) == ("a failed on n1", "a recovered on n1")
    assert all(part in failure["message"] for part in ("exit 1", "Duration", "detail"))
    assert box.runs("a")[0]["stdout"] == "detail\n"


def test_an_undelivered_alert_outlives_a_crash_and_its_url_is_never_stored(box, hook):
    hook.status = 500
    box.start(entry("a", "@manual", "false", f"notify=json://user:s3cret@{hook.address}/s3cret"))
    box.run("trigger", "a")
    until(lambda: "answered 500" in box.log)
    box.wait_for_journal()
    box.stop(signal.SIGKILL)
    stored = b"".join(path.read_bytes() for path in box.state.glob("journal*"))
    assert "s3cret" not in stored.decode("latin-1") + box.log + box.run("ls", "--json").stdout
    hook.status = 200
    box.start()
    until(lambda: hook.alerts)
    box.stop()
    box.start()
    box.stop()
    assert len(hook.alerts) == 1


def test_a_server_that_hangs_delays_no_job_and_no_stop(box, hook):
    hook.status = None
    box.start(
        entry("a", EVERY_SECOND, "false", f"ping=http://{hook.address}"),
        "--notify",
        f"json://{hook.address}",
    )
    until(lambda: len(hook.requests) >= 2)
    box.wait_for("a", "failed", 4)
    assert box.stop() == 0
    assert {run["state"] for run in box.runs()} == {"failed"}


def test_ping_and_the_shell_hook(box, hook):
    box.start(
        entry(
            "a",
            "@reboot",
            "echo why; exit 4",
            f"ping=http://{hook.address}/uuid?k=1 notify-command='cat > event'",
        )
    )
    until(lambda: len(hook.requests) == 2)
    rid = uuid.UUID(hook.requests[0][0].partition("rid=")[2])
    assert [request[:2] for request in hook.requests] == [
        (f"/uuid/start?k=1&rid={rid}", b""),
        (f"/uuid/4?k=1&rid={rid}", b"why\n"),
    ]
    event = json.loads(until(lambda: box.read("event")))
    assert (event["event"], event["job"], event["exit_code"], event["output"]) == (
        "failure",
        "a",
        4,
        "why\n",
    )


@pytest.mark.parametrize(
    "option",
    ["notify=nosuch://s3cret", "ping=ftp://s3cret", "notify=env:UNSET", "ping-start=ftp://s3cret"],
)
def test_a_bad_url_is_an_error_at_load(box, option):
    box.write("crontab", entry("a", "@daily", "true", option))
    said = box.run("run", "crontab", expect=1).stderr
    assert "crontab:2: error" in said
    assert "s3cret" not in said


def test_notify_test(box, smtp):
    box.run("notify-test", f"mailto://127.0.0.1:{smtp.port}?from=a@example.org&to=b@example.org")
    assert "sent a test alert" in smtp[0][1]["Subject"]
    refused = box.run("notify-test", f"json://127.0.0.1:{free_port()}/s3cret", expect=1).stdout
    assert refused == "json://***: not delivered: the service could not be reached\n"


def test_mailto_through_a_real_sendmail(box, smtp):
    msmtp = need_program("msmtp")
    box.write(
        ".msmtprc",
        f"account default\nhost 127.0.0.1\nport {smtp.port}\nfrom x@example.org\n",
        0o600,
    )
    (box.folder / "bin").mkdir()
    (box.folder / "bin" / "sendmail").symlink_to(msmtp)
    box.env["PATH"] = f"{box.folder}/bin:{box.env['PATH']}"
    box.start(
        "MAILTO=a@example.org,b@example.org\nMAILFROM=cron@example.org\n"
        "@reboot true\n@reboot -n echo only on failure\n"
        "@reboot printf 'Bcc: evil@example.org\\n.\\nü\\n' # =?utf-8?q?=0ABcc:_evil@example.org?=\n"
    )
    until(lambda: smtp)
    box.stop()
    [(envelope, message)] = smtp
    assert (envelope.mail_from, envelope.rcpt_tos) == (
        "cron@example.org",
        ["a@example.org", "b@example.org"],
    )
    assert message["Subject"].startswith("Cron <")
    assert message["Bcc"] is None
    assert message.get_content().splitlines() == ["Bcc: evil@example.org", ".", "ü"]


@pytest.mark.parametrize("address", ["ops@", "@", "a..b@c", "a@b@c", "-oQ/tmp", "a@b."])
def test_a_mistyped_mailto_is_only_a_warning(box, address):
    box.write("bin/sendmail", "#!/bin/sh\n", 0o755)
    box.start(f"PATH={box.folder}/bin\nMAILTO={address}\n@reboot echo hi\n")
    until(lambda: "take plain addresses" in box.log)
    assert box.stop() == 0


def test_no_job_sees_an_alerts_url_in_any_shard(make_box):
    jobs = "".join(entry(f"env{n}", "@reboot", "env") for n in range(8))
    for shard in ("0/2", "1/2"):
        box = make_box()
        box.env |= {
            "HOOK": "http://127.0.0.1:1/hush",
            "PYCRON_OPTION": "ping=http://127.0.0.1:1/hush",
        }
        box.start(entry("a", "@manual", "true", "ping=env:HOOK") + jobs, "--shard", shard)
        assert "hush" not in box.wait_for(None, "succeeded")[0]["stdout"]


def fetch(port, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
        return response.read().decode()


def test_metrics_pass_promtool(box):
    promtool, port = need_program("promtool"), free_port()
    box.start(entry("'a\"b'", EVERY_SECOND, "false"), "--metrics", f"127.0.0.1:{port}")
    until(lambda: is_listening(port))
    for _ in range(2):
        box.run("submit", "--wait", "--", "true")
    text = until(
        lambda: (
            'lateness_seconds_count{job="a\\"b"}' in (found := fetch(port, "/metrics")) and found
        )
    )
    assert 'pycron_runs_total{job="(tasks)",state="succeeded"} 2.0' in text
    assert "task-" not in text
    assert subprocess.run([promtool, "check", "metrics"], input=text, text=True).returncode == 0
    assert fetch(port, "/health") == "OK"
    box.stop(signal.SIGKILL)
    until(lambda: not is_listening(port))


def test_supercronics_metrics_and_sentry(box, hook):
    port = free_port()
    box.write("crontab", "* * * * * * * false\n")
    flags = [
        f"-prometheus-listen-address=127.0.0.1:{port}",
        "-sentry-dsn",
        f"http://key@{hook.address}/1",
    ]
    box.spawn([*box.python, "compat", "supercronic", *flags, "crontab"])
    until(lambda: is_listening(port) and hook.requests)
    labels = '{command="false",position="0",schedule="* * * * * * *"}'
    until(lambda: f"supercronic_failed_executions{labels} 0" not in fetch(port, "/metrics"))
    assert f"supercronic_successful_executions{labels} 0" in fetch(port, "/metrics")
    assert hook.requests[0][0] == "/api/1/envelope/"
