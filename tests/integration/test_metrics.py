"""`run --metrics`, with Prometheus's own parser as the judge."""

import contextlib
import http.client
import signal
import socket
import threading
import time
import urllib.error
import urllib.request
from datetime import datetime
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client import Histogram as TheirHistogram
from prometheus_client.parser import text_string_to_metric_families

from pycron.endpoints.metrics import server
from pycron.endpoints.metrics.text import Family, Histogram, job_labels, labels
from pycron.errors import JournalError
from pycron.runtime.poller import Poller
from tests.harness import EVERY_SECOND, entry, free_port, is_listening, until

ODD = 'a"b\\n%d{é},'


def parse(text):
    families = list(text_string_to_metric_families(text.decode()))
    assert len({family.name for family in families}) == len(families)
    samples = [each for family in families for each in family.samples]
    found = {(each.name, *each.labels.values()): each.value for each in samples}
    assert len(found) == len(samples)
    return found


def get(port, path="/metrics", timeout=10):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=timeout) as response:
        return response.read()


def start(box, text, *flags):
    box.start(text, "--metrics", port := free_port(), *flags)
    return port


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_name_is_read_back_as_it_was(names):
    family = Family("m", "gauge", "M.")
    for keys in (job_labels(names), [labels(job=name) for name in names]):
        text = family.head + family.samples((key, 1) for key in keys)
        [read] = text_string_to_metric_families(text.decode())
        assert [each.labels["job"] for each in read.samples] == names


@given(st.lists(st.sampled_from([0, 0.1, 5, 5.001]) | st.floats(0, 1e6), min_size=1))
def test_a_histogram_is_the_librarys(values):
    bounds, registry = (0.1, 1, 5, 14400), CollectorRegistry()
    ours = Histogram("h", "H.", bounds)
    theirs = TheirHistogram("h", "H.", ["job"], buckets=bounds, registry=registry)
    for value in values:
        ours.observe("a", value)
        theirs.labels("a").observe(value)
    wanted = parse(generate_latest(registry))
    wanted.pop(("h_created", "a"), None)
    text = ours.head + ours.samples(zip(job_labels("ab"), ours.values("ab"), strict=True))
    assert parse(text) == pytest.approx(wanted, abs=1e-6)


def test_the_metrics_say_what_ls_says_with_no_second_process(box):
    text = entry(f"'{ODD}'", "@reboot", "false") + entry("busy", "@reboot", "exec sleep 60")
    text += entry("off", "@daily", "true", "enabled=false") + entry("held", "@hourly", "true")
    text += "".join(entry(f"j{n}", f"{n % 60} 3 29 2 *", "true") for n in range(300))
    port = start(box, text, "--keep", 1)
    box.run("pause", "held", "--for", "3h")
    for _ in range(3):
        box.run("trigger", "j299", "--wait")
    box.run("submit", "--in", "1h", "--", "true")
    found = parse(get(port))
    for job in box.json("ls"):
        name, upcoming = job["name"], job["next"]
        upcoming = upcoming and datetime.fromisoformat(upcoming).timestamp()
        assert found.get(("pycron_next_run_timestamp_seconds", name)) == upcoming
        assert found["pycron_consecutive_failures", name] == job["failures_in_a_row"]
        assert found["pycron_running", name] == (name == "busy")
        assert found["pycron_runs_total", name, "succeeded"] == job["recent"].count("succeeded")
    assert found["pycron_runs_total", ODD, "failed"] == found["pycron_concern", ODD, "failing"] == 1
    assert found["pycron_queued", "(tasks)"] == 1
    assert found["pycron_run_duration_seconds_count", "j299"] == 3  # though two are pruned
    assert found["pycron_run_lateness_seconds_bucket", "j299", "600.0"] == 3
    assert time.time() - found["pycron_last_success_timestamp_seconds", "j299"] < 60
    assert ("pycron_last_success_timestamp_seconds", ODD) not in found
    assert get(port, "/health") == b"OK"
    scheduler = psutil.Process(box.scheduler.pid)
    # The check of new jobs is a child for a moment.
    [child] = until(lambda: len(found := scheduler.children()) == 1 and found)
    assert child.name() == "sleep"
    box.stop(signal.SIGKILL)
    assert not is_listening(port)  # though its job lives on


def test_a_frozen_scheduler_gives_no_answer(box):
    port = start(box, "")
    box.scheduler.send_signal(signal.SIGSTOP)
    for path in ("/metrics", "/health"):
        with pytest.raises(TimeoutError):
            get(port, path, timeout=0.3)
    box.scheduler.send_signal(signal.SIGCONT)
    assert get(port, "/health") == b"OK"


def test_health_fails_when_the_command_does(box):
    (box.folder / "app").mkdir()
    port = free_port()
    box.start("", "--metrics", port, file=box.folder / "crontab", cwd=box.folder / "app")
    (box.folder / "app").rmdir()
    until(lambda: box.run("health", expect=None).returncode)
    with pytest.raises(urllib.error.HTTPError) as refusal:
        get(port, "/health")
    with refusal.value as reply:
        assert reply.code == 503 and b"working directory" in reply.read()


def test_odd_callers_hold_up_neither_jobs_nor_scrapes(box):
    port = start(box, entry("tick", EVERY_SECOND, "true"))
    with contextlib.ExitStack() as held:
        for words in [b""] * 30 + [
            b"\x16\x03\x01",
            b"GET /met",
            b"GET\n\n",
            b"PUT /\n\n",
        ]:
            held.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(words)
        until(lambda: parse(get(port))["pycron_runs_total", "tick", "succeeded"])
        old = held.enter_context(socket.create_connection(("127.0.0.1", port)))
        old.sendall(b"GET /metrics?a=b HTTP/1.0\r\n\r\n")
        reply = held.enter_context(old.makefile("rb")).read()
        assert ("pycron_running", "tick") in parse(reply.partition(b"\r\n\r\n")[2])
    box.run("health")


@pytest.fixture
def serving(monkeypatch):
    """A server with that text, whose loop stops turning once `is_stuck`."""
    monkeypatch.setattr(server, "_TIMEOUT", 0.3)
    loop = SimpleNamespace(poller=Poller(), is_stuck=False, port=free_port())
    metrics = server.MetricsServer(str(loop.port), loop, None, loop.poller, warn=None)

    def turn():
        while not loop.is_stuck:
            loop.poller.poll(0.01)

    (thread := threading.Thread(target=turn)).start()
    yield loop
    loop.is_stuck = True
    thread.join()
    metrics.lend()[0].close()


def test_a_scrape_fails_if_the_loop_sticks_half_way(serving):
    def text():
        yield b"a 1\n" * 10_000
        serving.is_stuck = True
        for _ in range(20):
            time.sleep(0.01)  # its work
            yield b"b 1\n" * 10_000

    serving.text = text
    with pytest.raises(http.client.IncompleteRead):
        get(serving.port)


def test_a_busy_loop_does_not_starve_a_scrape(serving):
    turns, poll = [], serving.poller.poll
    serving.poller.poll = lambda wait: (turns.append(time.sleep(0.02)), poll(wait))
    serving.text = lambda: iter([b""] * 300 + [b"a 1\n"])
    assert get(serving.port) == b"a 1\n" and len(turns) < 50


def test_a_journal_that_cannot_be_read_is_a_503(serving):
    def text():
        yield b""
        raise JournalError("cannot read it", False)

    serving.text = text
    with pytest.raises(urllib.error.HTTPError) as refusal:
        get(serving.port)
    with refusal.value as reply:
        assert (reply.code, reply.read()) == (503, b"cannot read it\n")


def test_unfinished_requests_and_a_crowd_cost_nobody_an_answer(box):
    """A probe that is refused gets a healthy scheduler restarted."""
    port = start(box, "")
    with contextlib.ExitStack() as held:

        def begin(words):
            caller = held.enter_context(socket.create_connection(("127.0.0.1", port), 10))
            caller.sendall(words)
            return caller

        slow = [begin(b"GET /health HTTP/1.1\r\n") for _ in range(6)]
        assert get(port, "/health", timeout=3) == b"OK"
        for caller in slow:
            caller.sendall(b"\r\n")
        crowd = [begin(b"GET /health HTTP/1.1\r\n\r\n") for _ in range(60)]
        assert psutil.Process(box.scheduler.pid).num_fds() < 55
        assert {caller.recv(12) for caller in slow + crowd} == {b"HTTP/1.1 200"}


UPGRADED = """
import os, sys
class Gone:
    def find_spec(name, *_):
        if name.startswith("pycron") and os.path.exists("upgraded"):
            raise ImportError(name)
sys.meta_path.insert(0, Gone)
"""


def test_it_needs_none_of_the_files_that_an_upgrade_replaces(box):
    box.write("site/sitecustomize.py", UPGRADED)
    box.env["PYTHONPATH"] = str(box.folder / "site")
    port = start(box, entry("a", "@daily", "true"))
    box.write("upgraded", "")
    assert get(port, "/health") == b"OK" and ("pycron_running", "a") in parse(get(port))
