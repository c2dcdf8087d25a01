"""What a machine tells the tools that watch many: its name, its pings, its metrics and links."""

import json
import urllib.request

import pytest

from pycron import __version__
from tests.harness import entry, free_port, until
from tests.integration.test_pings import monitor
from tests.integration.test_web import page

__all__ = ["monitor", "page"]


def test_status_and_every_log_line_name_the_machine(box):
    box.start(entry("a", "@reboot", "echo hi"), "--node", 'db "1"', "--log-format", "json")
    box.wait_for("a", "succeeded")
    assert box.json("status")["node"] == 'db "1"'
    box.stop()
    lines = list(map(json.loads, box.lines("log")))
    assert {"start", "output", "end"} <= {line.get("event") for line in lines}
    assert {line["node"] for line in lines} == {'db "1"'}


def test_an_alert_links_to_its_run_on_a_dashboard_that_names_the_machine(box, page):
    address = f"127.0.0.1:{free_port()}"
    flags = ["--web", address, "--web-path", "/cron", "--web-url", f"http://{address}/cron/"]
    flags += ["--node", "<b>db1", "--notify-command", "cat >> alerts"]
    box.start(entry("a", "@reboot", "echo no such table; false"), *flags)
    alert = json.loads(until(lambda: box.read("alerts")))
    assert alert["url"] == f"http://{address}/cron/runs/{alert['run']}"
    assert f"Link: {alert['url']}" in alert["message"].splitlines()
    page.goto(box.run("web", "--link").stdout.split()[-1])
    page.wait_for_selector("header #node")
    page.goto(alert["url"])
    assert page.inner_text("header #node") == "<b>db1"
    assert "no such table" in page.inner_text("main")


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", "ops/cron", "http://", "http://a b", "http://me:s3cret@ops"]
)
def test_a_web_url_is_a_plain_http_address(box, url):
    said = box.run("run", box.write("crontab", ""), "--web-url", url, expect=2).stderr
    assert "--web-url" in said and "s3cret" not in said


def test_names_are_filled_into_pings_and_the_result_is_masked(box, monitor):
    server = monitor()
    base = f"http://{server.address}/k3y"
    box.env["PING"] = base + "/{node}-{job}"
    box.write("filled", base + "/db1-example-com-db-dump_1\n")
    options = f"ping=env:PING ping-success={base}/ok/{{job}}"
    box.start(entry("DB.dump_1", "@reboot", "cat filled", options), "--node", "DB1.example.com")
    [run] = box.wait_for("DB.dump_1", "succeeded")
    until(lambda: len(server.seen) == 3)
    assert sorted(each.path for each in server.seen) == [
        "/k3y/db1-example-com-db-dump_1/0",
        "/k3y/db1-example-com-db-dump_1/start",
        "/k3y/ok/db-dump_1",
    ]
    box.stop()
    assert run["stdout"] == "***\n"
    assert "k3y" not in box.log + str([each.body for each in server.seen])


def test_check_warns_of_a_slug_that_changes_or_is_shared(box):
    box.env["PING"] = "http://127.0.0.1:1/k3y/{job}"
    named = "".join(entry(name, "@daily", "true") for name in ("a.b", "A-b", "dump-20240101"))
    box.write("crontab", f"# pycron-defaults: ping=env:PING\n@daily true\n{named}")
    found = box.json("check", "crontab")
    unnamed, shared = found["problems"]
    assert unnamed["line"] == 2 and "name=" in unnamed["message"]
    assert "a-b for both a.b and A-b" in shared["message"]
    assert "k3y" not in str(found)


@pytest.mark.parametrize("ending", ["{jobs}", "{Job}", "{job", "{{job}}", "{node}-{k3y}"])
def test_check_warns_of_a_misspelt_placeholder_in_a_ping(box, ending):
    box.env["PING"] = f"http://127.0.0.1:1/k3y/{ending}"
    box.write("crontab", entry("a", "@daily", "true", "ping-success=env:PING"))
    done = box.run("check", "crontab")
    assert "ping-success: env:PING has an unknown placeholder" in done.stdout + done.stderr
    assert "k3y" not in done.stdout + done.stderr


def test_the_metrics_tell_the_version_and_what_is_paused(box):
    port = free_port()
    box.start(entry("a", "@yearly", "true") + entry("b", "@yearly", "true"), "--metrics", port)

    def scrape(name):
        box.wait_for_journal()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return [line.removeprefix(name) for line in lines if line.startswith(name)]

    assert scrape("pycron_build_info") == [f'{{version="{__version__}"}} 1.0']
    box.run("pause", "a")
    assert scrape("pycron_paused")[:2] == ['{job="a"} 1.0', '{job="b"} 0.0']
    box.run("pause", "--all")
    box.run("resume", "a")
    assert scrape("pycron_paused") == ['{job="a"} 0.0', '{job="b"} 1.0', '{job="(tasks)"} 1.0']
