"""Every alert has its own way out: real schedulers, and servers on loopback."""

import json
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from aiosmtpd.controller import Controller

from tests.harness import Hook, entry, free_port, need_program, need_root, until


@pytest.fixture
def dead():
    """The address of a server that accepts, and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def forty(options, command="false"):
    return "".join(entry(f"a{n}", "@reboot", command, options.format(n)) for n in range(40))


@pytest.mark.parametrize("option", ["notify=json://{}?rto=60", "ping=http://{}"])
def test_forty_dead_urls_delay_no_other_and_share_a_few_processes(box, hook, dead, option):
    among = entry("y", "@reboot", "false", option.format(hook.address + "/among"))
    after = entry("z", "@manual", "false", option.format(hook.address + "/after"))
    box.start(forty(option.format(dead + "/{}")) + among + after)
    box.wait_for(None, "failed", 41)
    box.run("trigger", "z")
    until(lambda: {path[:6] for path, *_ in hook.requests} == {"/among", "/after"})
    assert "not delivered" not in box.log  # so it waited for none of them to time out
    assert len(psutil.Process(box.scheduler.pid).children()) < 10


def test_forty_hung_hooks_and_mailers_delay_no_other(box):
    script = "#!/bin/sh\ngrep -q healthy && echo $1 >> arrived || exec sleep 60\n"
    box.write("bin/sendmail", script, 0o755)
    hook = "notify-command='sendmail hook'"
    text = f"MAILTO=ops\nPATH={box.folder}/bin:/usr/bin:/bin\n" + forty(hook, "echo sick; false")
    box.start(text + entry("z", "@manual", "echo healthy; false", hook))
    box.wait_for(None, "failed", 40)
    box.run("trigger", "z")
    until(lambda: sorted(box.lines("arrived")) == ["-i", "hook"])
    assert "not delivered" not in box.log


def test_a_failing_url_is_retried_without_its_neighbours(box, hook, dead):
    with Hook() as failing:
        failing.status = 500
        urls = [f"{dead}?rto=60", failing.address, hook.address]
        box.start(entry("a", "@reboot", "false", "notify=json://" + ",json://".join(urls)))
        until(lambda: len(failing.requests) >= 2)
        failing.shutdown()
    assert len(hook.requests) == 1
    assert "answered 500" in box.log


@pytest.mark.parametrize("name", ["http_proxy", "HTTP_PROXY"])
def test_a_crontabs_proxy_carries_its_pings_and_alerts(box, hook, dead, name):
    box.env["http_proxy"] = f"http://{dead}"
    text = f"{name}=http://{hook.address}\n"
    text += entry("a", "@reboot", "false", f"ping=http://{dead}/a notify=json://{dead}/a")
    text += "no_proxy=127.0.0.1\n" + entry("b", "@reboot", "true", f"ping=http://{hook.address}/b")
    box.start(text)
    until(lambda: len(hook.requests) == 5)
    proxied = {f"http://{dead}/a{end}" for end in ("", "/start", "/1")}
    assert {path.partition("?")[0] for path, *_ in hook.requests} == {*proxied, "/b/start", "/b/0"}


@pytest.fixture
def tls_hook(box, hook):
    """The hook, behind a certificate that is in the box as `cert`."""
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    argv = [need_program("openssl"), *make.split(), *names.split()]
    subprocess.run(argv, cwd=box.folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(box.folder / "cert", box.folder / "key")
    hook.socket = context.wrap_socket(hook.socket, server_side=True)
    return hook


def start_with_nobodys_crontab(box, text):
    """Under a Python that only root can run."""
    need_root()
    closed = box.folder / "closed"
    closed.mkdir(0o700)
    (closed / "venv").symlink_to(sys.prefix)
    box.python = [str(closed / "venv/bin/python"), *box.python[1:]]
    box.run("compat", "crontab", "-u", "nobody", "-", input=text)
    box.spawn([*box.python, "compat", "cron", "-f"])


def test_a_users_pings_and_alerts_go_out_by_their_own_certificate(box, tls_hook):
    options = f"ping=https://{tls_hook.address} notify=jsons://{tls_hook.address}/alert"
    text = f"SSL_CERT_FILE={box.folder}/cert\n" + entry("a", "@reboot", "false", options)
    start_with_nobodys_crontab(box, text)
    until(lambda: len(tls_hook.requests) == 3)
    assert {path.partition("?")[0] for path, *_ in tls_hook.requests} == {"/start", "/1", "/alert"}


def test_a_users_alert_has_neither_roots_files_nor_roots_variables(box, tls_hook):
    box.env["SSL_CERT_FILE"] = shutil.copy(box.folder / "cert", box.folder / "roots")
    (box.folder / "cert").chmod(0o600)
    options = f"ping=https://{tls_hook.address} notify=jsons://{tls_hook.address}"
    text = entry("a", "@reboot", "false", options) + f"SSL_CERT_FILE={box.folder}/cert\n"
    start_with_nobodys_crontab(box, text + entry("b", "@reboot", "false", options))
    until(lambda: box.log.count("not delivered") == 4 or tls_hook.requests)
    assert not tls_hook.requests


def test_a_users_alert_by_mail_needs_no_import_that_only_root_could_make(box):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope)
            return "250 OK"

    smtp = Controller(inbox := Inbox(), hostname="127.0.0.1", port=free_port())
    smtp.start()
    url = f"mailto://127.0.0.1:{smtp.port}?from=a@example.org&to=b@example.org"
    try:
        start_with_nobodys_crontab(box, entry("a", "@reboot", "echo ü; false", f"notify={url}"))
        assert until(lambda: inbox or "not delivered" in box.log) is inbox, box.log
    finally:
        smtp.stop()


@pytest.mark.parametrize(
    ("is_up", "said"), [(True, "the service answered 403"), (False, "could not be reached")]
)
def test_the_log_says_when_sentry_takes_no_event(box, hook, is_up, said):
    hook.status, address = 403, hook.address if is_up else f"127.0.0.1:{free_port()}"
    box.write("crontab", "* * * * * * * false\n")
    dsn = f"http://s3cret@{address}/1"
    box.spawn([*box.python, "compat", "supercronic", "-sentry-dsn", dsn, "crontab"])
    until(lambda: said in box.log)
    assert "s3cret" not in box.log


def test_mail_that_falls_due_while_its_library_is_away_is_sent_later(box):
    box.write("bin/sendmail", "#!/bin/sh\ncat > letter\n", 0o755)
    library = box.folder / "library"
    library.mkdir()
    (library / "email").symlink_to(Path(json.__file__).parents[1] / "email")
    box.env["PYTHONPATH"] = str(library)
    text = f"PATH={box.folder}/bin:/bin\nMAILTO=ops\n" + entry("a", "@manual", "echo hi")
    box.start(text)
    (library / "email").rename(library / "kept")
    box.write("library/email.py", "raise ImportError('away')")
    box.env.pop("PYTHONPATH")
    box.run("trigger", "a")
    until(lambda: "mail for a not delivered, and will be retried" in box.log)
    (library / "email.py").unlink()
    (library / "kept").rename(library / "email")
    until(lambda: box.read("letter").endswith("hi\n"))
    box.run("health")


def test_a_node_that_accepts_no_tasks_does_not_resume_a_tasks_hook(cluster):
    hook = "notify-command=echo {} >> tried; test -e fixed"
    text = entry("job", "@manual", "false", f"'{hook.format('job')}'")
    node = cluster.add("node", text, "--accept-tasks")
    node.run("submit", "-o", hook.format("task"), "--", "false")
    node.run("trigger", "job")
    until(lambda: set(node.lines("tried")) == {"task", "job"})
    node.stop()
    node.write("tried", "")
    node.write("fixed", "")
    node.start(None, *cluster.flags, "--node", "node")
    until(lambda: node.lines("tried"))
    node.stop()  # which waits for any hook that is under way
    assert node.lines("tried") == ["job"]
