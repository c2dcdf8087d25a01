"""Pings and hooks count as delivered only when they were. The monitors are mocks on loopback."""

import contextlib
import http.server
import os
import ssl
import subprocess
import threading
from datetime import date, timedelta
from typing import NamedTuple

import pytest

from pycron.notify import services
from tests.harness import entry, free_port, need_program, until

LOGIN = "Basic bWU6czNjcmV0"  # me:s3cret


class Seen(NamedTuple):
    method: str
    path: str
    login: str | None
    body: bytes


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        path = self.path.partition("?")[0]
        self.server.seen.append(Seen(self.command, path, self.headers["Authorization"], body))
        location = self.server.redirects.get(path)
        self.send_response(302 if location else self.server.status)
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(self.server.text)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def monitor(monkeypatch):
    """Start monitors, which this process reaches with no proxy."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with contextlib.ExitStack() as stack:

        def start(status=200, text=b"OK", tls=None):
            server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.status, server.text, server.seen, server.redirects = status, text, [], {}
            server.address = f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose certificate only OpenSSL's own store holds."""
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    argv = [need_program("openssl"), *make.split(), *names.split()]
    subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    return context


def ping(url):
    return services.load("ping")({"target": url, "signal": "0", "slot": "1", "body": "done"})


@pytest.mark.parametrize(
    ("status", "text", "said"),
    [
        (200, b"OK", None),
        (201, b"Created", None),
        (200, b"", None),
        (200, b'{"ok":true}', None),
        (200, b"OK (not found)", "does not know that check"),
        (200, b"OK (rate limited)", "too many"),
        (200, b'{"ok":false,"msg":"Monitor not found or not active."}', "unknown or paused"),
        (429, b"", "answered 429"),
        (302, b"", "answered 302"),
    ],
)
def test_what_monitors_answer(monitor, status, text, said):
    failure = ping(f"http://{monitor(status, text).address}")
    assert said in failure if said else failure is None


@pytest.mark.parametrize("origin", ["http://127.0.0.1", "http://localhost", "https://localhost"])
def test_a_redirect_to_another_origin_is_a_failure_and_is_not_followed(monitor, origin):
    first, sign_in = monitor(), monitor()
    first.redirects["/0"] = f"{origin}:{sign_in.server_port}/sign-in"
    assert "redirect to another site" in ping(f"http://me:s3cret@{first.address}")
    assert sign_in.seen == []


def test_a_redirect_to_https_and_within_it_keeps_the_whole_ping(monitor, tls):
    plain, secure = monitor(), monitor(tls=tls)
    plain.redirects["/0"] = f"https://{secure.address}/0"
    secure.redirects["/0"] = "/0/"
    assert ping(f"http://me:s3cret@{plain.address}") is None
    assert secure.seen == [Seen("POST", path, LOGIN, b"done") for path in ("/0", "/0/")]


def test_a_redirect_from_https_to_http_is_not_followed(monitor, tls):
    plain, secure = monitor(), monitor(tls=tls)
    secure.redirects["/0"] = f"http://{plain.address}/0"
    assert "redirect to another site" in ping(f"https://me:s3cret@{secure.address}")
    assert plain.seen == []


def test_an_unknown_certificate_gets_no_ping(monitor, tls, monkeypatch):
    secure = monitor(tls=tls)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "could not be reached" in ping(f"https://{secure.address}")
    assert secure.seen == []


def test_a_circle_of_redirects_ends(monitor):
    server = monitor()
    server.redirects["/0"] = "/0"
    assert "too many times" in ping(f"http://{server.address}")


def test_no_password_is_taken_from_netrc(monitor, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = monitor()
    ping(f"http://{server.address}")
    assert [each.login for each in server.seen] == [None]


def test_pings_and_alerts_obey_all_proxy_and_a_range_in_no_proxy(monitor, box):
    proxy, target = monitor(), monitor()
    options = f"ping-failure=http://{target.address}/{{0}} notify=json://{target.address}/{{0}}"
    text = f"http_proxy=\nno_proxy=\nall_proxy=http://{proxy.address}\n"
    text += entry("a", "@reboot", "false", options.format("a"))
    text += f"http_proxy=http://127.0.0.1:{free_port()}\nno_proxy=127.0.0.0/8\n"
    box.start(text + entry("b", "@reboot", "false", options.format("b")))
    until(lambda: len(proxy.seen + target.seen) == 4)
    assert [each.path for each in proxy.seen] == [f"http://{target.address}/a"] * 2
    assert [each.path for each in target.seen] == ["/b"] * 2


def test_slots_with_no_work_reach_the_monitor_as_successes(monitor, box):
    server, today = monitor(), date.today()
    box.write("holidays", f"{today - timedelta(2)}..{today + timedelta(2)}\n")
    text = entry("a", "* * * * * *", "true", f"skip-on=holidays ping=http://{server.address}/a")
    text += entry("b", "@reboot", "exit 3", "skip-codes=3")
    box.start(text + entry("c", "@after b", "true", f"ping=http://{server.address}/c"))
    until(lambda: {each.path for each in server.seen} == {"/a/0", "/c/0"})
    bodies = {each.path: each.body for each in server.seen}
    assert b"holidays" in bodies["/a/0"]
    assert bodies["/c/0"] == b"skipped: b had nothing to do"


def test_a_hook_whose_cwd_is_gone_runs_in_the_schedulers_directory(box):
    (box.folder / "work").mkdir()
    hook = f"notify-command='pwd -P > {box.folder}/where'"
    box.start(entry("a", "@manual", "true", f"cwd=work {hook}"))
    (box.folder / "work").rmdir()
    box.run("trigger", "a")
    assert until(lambda: box.lines("where")) == [str(box.folder.resolve())]


def test_a_digest_gives_each_failure_its_last_line(box, hook):
    text = "".join(entry(n, "@reboot", f"echo early; echo {n} broke; false") for n in "abc")
    box.start(text, "--notify", f"json://{hook.address}")
    box.wait_for(None, "failed", 3)
    until(lambda: hook.alerts)
    box.stop()
    first, digest = hook.alerts
    for name in set("abc") - {first["title"][0]}:
        assert f"exit 1\n  {name} broke" in digest["message"].replace("\r", "")
    assert "early" not in digest["message"]


def test_trigger_file_says_that_it_leaves_out_hooks_and_pings(monitor, box):
    server = monitor()
    text = entry("a", "@manual", "false", f"ping=http://{server.address}")
    text += entry("b", "@manual", "false", "notify-command='touch told'")
    box.write("crontab", text + entry("c", "@manual", "false"))
    said = [box.run("trigger", name, "--file", "crontab", expect=1).stderr for name in "abc"]
    assert ["sends no alerts or pings" in each for each in said] == [True, True, False]
    assert not server.seen and not (box.folder / "told").exists()


def test_an_alert_that_is_redirected_to_a_sign_in_page_is_not_delivered(box, monitor):
    server = monitor()
    server.redirects["/hook"] = "/sign-in"
    done = box.run("notify-test", f"json://{server.address}/hook", expect=1)
    assert "302, a redirect" in done.stdout + done.stderr
    assert [each.path for each in server.seen] == ["/hook"]
