"""What every page of the dashboard promises: to say when it is old, and to act once."""

import contextlib
import signal
import socket
import sqlite3
import ssl
import subprocess
import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.harness import entry, free_port, is_listening, need_program, tick, until
from tests.integration.test_web import Site, page

__all__ = ["page"]

NIGHT = (
    "".join(entry(f"idle{number}", "@manual", "true") for number in range(30))
    + entry("mended", "@reboot", "test -e fixed")
    + entry("broken", "@reboot", "exit 3")
    + entry("again", "@reboot", "exit 4", "retries=2 retry-delay=1h")
    + entry("summer", "@manual", "echo ÉTÉ")
)


def test_the_first_page_tells_of_the_night_and_holds_still_under_the_pointer(box, page):
    site = Site(box, crontab=NIGHT)
    box.wait_for("mended", "failed")
    box.write("fixed", "")
    site.json("/api/jobs/mended/trigger", "POST")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(site.link)
    expect(page.locator("h1")).to_have_text("1 concern")
    expect(page.locator("#recent")).to_contain_text("mended")
    expect(page.locator("#jobs tr", has_text="again")).to_contain_text("retrying")
    ack = page.get_by_role("button", name="Acknowledge broken")
    page.route("**/ack", lambda route: route.abort(), times=1)
    ack.click()
    expect(page.locator("#message")).to_contain_text("may or may not have been done")
    ack.click(delay=2500)  # pressed across a refresh
    expect(page.locator("#concerns")).to_contain_text("quiet")
    expect(page.locator("#message")).to_be_hidden()

    page.locator("#jobs").get_by_role("link", name="idle0").hover()
    (box.folder / "fixed").unlink()
    site.json("/api/jobs/mended/trigger", "POST")
    expect(page.locator("#held")).to_be_visible()
    expect(page.locator("#jobs a:hover")).to_have_text("idle0")
    page.mouse.move(0, 0)
    expect(page.locator("#jobs tbody tr").first).to_contain_text("mended")

    assert "Page 2 of 2" in site.call("/?page=99")[1]
    assert [job["name"] for job in site.json(f"/api/jobs?q={quote('été')}")] == ["summer"]


def test_an_open_page_says_when_it_is_old_and_why(box, page):
    box.start(tick())
    server = box.spawn([*box.python, "web", str(port := free_port())])
    until(lambda: is_listening(port))
    page.goto(box.run("web", "--link").stdout.strip())
    alarm = page.locator(".alarm:visible")
    with contextlib.closing(sqlite3.connect(box.state / "journal.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        expect(page.locator("#pulse")).to_have_text("Not recording")
    box.scheduler.send_signal(signal.SIGSTOP)
    expect(alarm).to_contain_text("is stalled")
    expect(page.locator("#pulse")).to_have_text("Not working")
    box.scheduler.send_signal(signal.SIGCONT)
    server.send_signal(signal.SIGSTOP)
    expect(page.locator("#offline")).to_contain_text("server is not answering")
    expect(page.locator("#pulse")).to_be_hidden()
    server.send_signal(signal.SIGCONT)
    expect(alarm).to_have_count(0)
    box.stop()
    expect(alarm).to_contain_text("No scheduler is running")


@pytest.mark.short_waits
def test_an_open_page_says_that_redis_or_every_node_has_gone(box, page, redis):
    cluster = ["--redis", redis.url, "--cluster", "shop"]
    site = Site(box, *cluster, crontab=tick())
    outside = [*cluster, "--state-dir", str(box.folder / "outside")]
    box.spawn([*box.python, "web", str(port := free_port()), *outside])
    until(lambda: is_listening(port))
    page.goto(box.run("web", "--link", *outside).stdout.strip())
    expect(page.get_by_role("link", name="Nodes")).to_be_visible()
    redis.stop()
    expect(page.locator(".alarm:visible")).to_contain_text("Redis")
    until(lambda: "Not working" in site.call("/queue")[1])
    redis.start()
    expect(page.locator(".alarm:visible")).to_have_count(0)
    box.stop(signal.SIGKILL)
    expect(page.locator(".alarm:visible")).to_contain_text("No node of cluster shop")


@contextlib.contextmanager
def tls_proxy(folder, port):
    pem = folder / "proxy.pem"
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    argv = [need_program("openssl"), *words.split(), "-keyout", pem, "-out", pem]
    subprocess.run(argv, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    def relay(plain):
        """One request a connection, as nginx makes them by default."""
        added = b"\r\nX-Forwarded-Proto: https\r\nConnection: close\r\n"
        with (
            contextlib.suppress(OSError),
            context.wrap_socket(plain, server_side=True) as near,
            near.makefile("rb") as request,
            socket.create_connection(("127.0.0.1", port)) as far,
        ):
            lines = list(iter(lambda: request.readline().rstrip(), b""))
            sizes = [int(line[15:]) for line in lines if line[:15].lower() == b"content-length:"]
            head = b"\r\n".join(line for line in lines if line[:11].lower() != b"connection:")
            far.sendall(head + added + b"\r\n" + request.read(sum(sizes)))
            while lines and (data := far.recv(1 << 16)):
                near.sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_links_sign_in_and_actions_work_under_a_path_behind_tls(box, page):
    site = Site(box, "--web-path", "cron/")
    assert site.link.startswith(f"{site.url}/cron/signin?")
    assert [site.call(path)[0] for path in ("/api/jobs", "/cron/api/jobs")] == [404, 200]
    page = page.context.browser.new_page(ignore_https_errors=True)
    with tls_proxy(box.folder, int(site.url.rpartition(":")[2])) as proxy:
        wanted = f"{proxy}/cron/jobs/talk?failed=1"

        def follow_link_from_elsewhere():
            page.goto(f"data:text/html,<a href='{wanted}'>alert</a>")
            page.get_by_role("link").click()

        def sign_in():
            page.get_by_label("Token").fill(site.token)
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_contain_text("talk")
            assert page.url == wanted

        follow_link_from_elsewhere()
        sign_in()
        [cookie] = page.context.cookies()
        assert (cookie["secure"], cookie["path"]) == (True, "/cron")
        page.context.clear_cookies()
        sign_in()
        follow_link_from_elsewhere()
        page.get_by_role("button", name="Run now").dblclick()
        page.wait_for_url(f"{proxy}/cron/runs/*")
        assert len(box.runs("talk")) == 1
        for elsewhere in ("//localhost:1/", "/other", "/cron/../other"):
            form = {"token": site.token, "next": elsewhere}
            reply = page.request.post(f"{proxy}/cron/signin", form=form, max_redirects=0)
            assert reply.headers["location"] == "/cron/"
    assert "not a plain path" in box.run("web", "--web-path", "/a b", expect=2).stderr


def test_the_whole_link_may_be_pasted_as_the_token(box, page):
    box.env["PYCRON_WEB_TOKEN"] = "long enough & full of 100% odd+characters"
    site = Site(box)
    page.goto(f"{site.url}/queue")
    for pasted in (f"{site.url}/signin?token=", f"{site.link}x"):
        page.get_by_label("Token").fill(pasted)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_text("not this dashboard's token")).to_be_visible()
    page.get_by_label("Token").fill(site.link)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Queue")


def test_a_refusal_can_be_dismissed_and_goes_when_things_have_changed(box, page):
    site = Site(box, crontab=entry("long", "@reboot", "sleep 99"))
    page.on("dialog", lambda dialog: dialog.accept())
    page.clock.install()
    page.goto(site.link)
    page.goto(f"{site.url}/queue")
    page.route(
        "**/kill", lambda route: route.continue_(url=f"{site.url}/api/jobs/task-{0:010}/kill")
    )
    message, kill = page.locator("#message"), page.get_by_role("button", name="Kill")
    for dismiss in (page.get_by_text("Dismiss").click, lambda: page.keyboard.press("Escape")):
        kill.click()
        expect(message.locator("code")).to_have_text("pycron ps")
        dismiss()
        expect(message).to_be_hidden()
    kill.click()
    expect(message).to_be_visible()
    page.clock.fast_forward(10_000)
    page.evaluate("refresh()")
    assert message.is_visible()
    page.mouse.move(0, 0)
    box.run("kill", "long")
    expect(message).to_be_hidden()


def test_when_the_scheduler_that_serves_a_page_stops_so_do_its_buttons(box, page):
    site = Site(box)
    page.goto(site.link)
    page.goto(f"{site.url}/jobs/talk")
    button = page.get_by_role("button", name="Run now")
    box.stop()
    expect(page.locator("#offline")).to_contain_text("Jobs may have stopped")
    expect(button).to_be_disabled()
    box.start(None, "--web", site.url.rpartition(":")[2])
    expect(button).to_be_enabled()


def test_pages_blame_a_frozen_redis_and_not_their_own_server(box, page, cluster, redis):
    cluster.add("a", entry("idle", "@manual", "true"))
    box.spawn([*box.python, "web", str(port := free_port()), *cluster.flags])
    until(lambda: is_listening(port))
    page.goto(box.run("web", "--link").stdout.strip())
    redis.process.send_signal(signal.SIGSTOP)
    expect(page.locator(".alarm:visible")).to_contain_text("Redis is unreachable")
    page.goto(f"http://127.0.0.1:{port}/runs", timeout=10_000)
    expect(page.locator("h1")).to_contain_text("Redis is unreachable")
    redis.process.send_signal(signal.SIGCONT)
    expect(page.locator("h1")).to_have_text("Runs")
