"""`run --web`: a server only while somebody is asking."""

import contextlib
import http.client
import shutil
import signal
import socket
import subprocess
import time

import psutil
import pytest

from pycron.journal.location import LOCK
from tests.harness import entry, free_port, is_listening, until

# The child's Python imports this first.
SOON_IDLE = "from pycron.web import on_demand; on_demand.IDLE_SECONDS = {}".format
CRASH = "open({!r}, 'a').write('x'); import os; os.write(2, b'no room'); os._exit(3)".format


def start(box, in_server="pass", text="", **keywords):
    box.write("site/sitecustomize.py", f"import sys\nif 'pycron.web' in sys.orig_argv: {in_server}")
    box.env["PYTHONPATH"] = str(box.folder / "site")
    box.start(text, "--web", port := free_port(), file=box.folder / "crontab", **keywords)
    return port


def connect(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    connection.connect()
    return connection


def ask(connection, path="/signin", **headers):
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            response.read()
            return response


def children(box):
    return psutil.Process(box.scheduler.pid).children()


def test_it_comes_for_a_request_and_leaves_and_a_session_outlasts_it(box):
    port = start(box, SOON_IDLE(0.3))
    assert f"Dashboard: http://127.0.0.1:{port}" in box.log
    assert not children(box)
    link = box.run("web", "--link").stdout.strip().partition(str(port))[2]
    cookie = ask(connect(port), link).headers["Set-Cookie"].partition(";")[0]
    until(lambda: not children(box))
    assert ask(connect(port), "/", Cookie=cookie).status == 200
    assert "warning" not in box.log.lower()


def test_the_link_outlasts_a_removed_state_directory(box):
    port = start(box, SOON_IDLE(0))
    link = box.run("web", "--link").stdout.strip()
    box.state.rename(box.folder / "removed")
    until(lambda: (box.state / "web-address").exists() and box.is_up())
    assert box.run("web", "--link").stdout.strip() == link
    assert ask(connect(port), link.partition(str(port))[2]).headers["Set-Cookie"]


def test_jobs_run_though_the_state_directory_cannot_be_locked(box):
    (box.state / LOCK).mkdir(parents=True)
    port = start(box, text=entry("a", "@reboot", "echo yes > ran"), wait=False)
    until(lambda: box.read("ran"))
    until(lambda: "nothing is recorded" in box.log)
    assert ask(connect(port)).status == 503


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_one_port_cannot_serve_the_metrics_too(box, host):
    box.write("crontab", "")
    port = free_port()
    flags = "--web", port, "--metrics", f"{host}:{port}"
    assert "same port" in box.run("run", "crontab", *flags, expect=2, timeout=10).stderr


def test_no_caller_is_dropped_as_it_comes_and_goes(box):
    port, servers = start(box, SOON_IDLE(0)), set()
    while len(servers) < 3:
        early = connect(port)  # it says nothing until another has had its answer
        assert ask(connect(port)).status == 401
        servers.update(each.pid for each in children(box))
        time.sleep(0.25)  # two of the server's ticks, at which it would leave
        assert ask(early).status == 401
        for step in range(8):  # on either side of the tick at which it does leave
            time.sleep(0.1 + step * 0.02)
            assert ask(connect(port)).status == 401
            servers.update(each.pid for each in children(box))
            if len(servers) >= 3:
                break


def test_probes_and_scans_start_nothing(box):
    port = start(box, CRASH(str(box.folder / "starts")))
    with contextlib.ExitStack() as held:
        for words in (b"", b"\x16\x03\x01\x02", b"\r\n\r\n") * 20:
            socket.create_connection(("127.0.0.1", port)).close()
            last = held.enter_context(socket.create_connection(("127.0.0.1", port), 10))
            last.sendall(words)
        with contextlib.suppress(ConnectionResetError):
            assert last.recv(1) == b""
        assert psutil.Process(box.scheduler.pid).num_fds() < 40
    assert not children(box) and not box.read("starts")


def test_a_server_that_keeps_crashing_is_reported_and_rests(box):
    port = start(box, CRASH(str(box.folder / "starts")))
    for said in ("the web server ended: no room", "the web server keeps failing"):
        with pytest.raises(ConnectionError):
            ask(connect(port))
        until(lambda said=said: said in box.log, every=0.01)
    assert {ask(connect(port)).status for _ in range(20)} == {503}
    assert box.read("starts") == "xx" and "no room" in box.log
    box.write("site/sitecustomize.py", "")
    until(lambda: ask(connect(port)).status == 401)
    assert "keeps failing" in box.run("events").stdout


def test_jobs_get_no_socket_and_the_folder_may_be_gone(box):
    (box.folder / "app").mkdir()
    job = entry("look", "@manual", "ls -l /proc/self/fd/", f"cwd={box.folder}")
    port = start(box, text=job, cwd=box.folder / "app")
    with contextlib.closing(connect(port)):
        seen = box.run("trigger", "look", "--wait").stdout
    assert "pipe:" in seen and "socket:" not in seen
    shutil.rmtree(box.folder / "app")
    token = box.run("web", "--link").stdout.strip().partition("=")[2]
    assert ask(connect(port), "/", Authorization=f"Bearer {token}").status == 200


def test_a_scheduler_that_follows_a_killed_one_waits_for_the_port(box):
    port = start(box)
    ask(connect(port))
    [server] = children(box)
    box.adopt(server.pid)
    server.suspend()  # as slow to notice as on a busy machine
    box.stop(signal.SIGKILL)
    successor = box.start(None, "--web", port, wait=False)
    with contextlib.suppress(subprocess.TimeoutExpired):
        successor.wait(1)
    with contextlib.suppress(psutil.NoSuchProcess):
        server.resume()
    until(lambda: successor.poll() is not None or box.is_up())
    assert successor.poll() is None and ask(connect(port)).status == 401


def test_a_server_of_its_own_sleeps_until_it_is_asked_or_told_to_stop(box):
    server = box.spawn([*box.python, "web", f"127.0.0.1:{(port := free_port())}"])
    until(lambda: is_listening(port))
    assert len(ask(connect(port)).headers.get_all("Date")) == 1
    switches = psutil.Process(server.pid).num_ctx_switches
    before = switches().voluntary
    time.sleep(1)
    assert switches().voluntary - before < 5
    server.send_signal(signal.SIGTERM)
    server.wait(10)
