"""What Kubernetes, systemd and load balancers do to a scheduler: probes, and early signals."""

import re
import signal
import socket
import sys
from pathlib import Path

import pytest

from pycron import __version__
from tests.harness import ROOT, free_port, lacking, until

MANIFEST = (ROOT / "examples/deploy/kubernetes.yaml").read_text()
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
# Sends a signal as the CLI begins to load, and again as the scheduler does.
SIGNAL_EARLY = """
import os, sys
def on_event(event, details):
    if event == "import" and details[0] in ("pycron.cli.app", "pycron.daemon.assembly"):
        with open("sent", "a") as sent:
            print(details[0], file=sent)
        os.kill(os.getpid(), {number})
sys.addaudithook(on_event)
"""
FAIL_ON_REQUEST = """
import os, sys
def on_event(event, details):
    if event == "os.chdir" and os.path.exists("break"):
        raise RuntimeError("planted")
sys.addaudithook(on_event)
"""


def customize(box, code):
    box.write("site/sitecustomize.py", code)
    box.env["PYTHONPATH"] = str(box.folder / "site")


def request(port, method, path):
    with socket.create_connection(("127.0.0.1", port), timeout=10) as client:
        client.sendall(f"{method} {path} HTTP/1.1\r\n\r\n".encode())
        with client.makefile("rb") as reply:
            return reply.read()


def liveness_probe():
    found = re.search(r"livenessProbe:\s+exec:\s+command: \[pycron, (.*)\]", MANIFEST)
    return found[1].split(", ")


def test_the_liveness_probe_passes_while_redis_is_away(box, redis):
    box.env |= {"PYCRON_REDIS": redis.url, "PYCRON_CLUSTER": "shop"}
    box.start("@daily true\n", "--metrics", port := free_port())
    until(box.nodes)
    redis.stop()
    until(lambda: box.is_up().fault)
    box.run("health", expect=1)
    assert "warning: " in box.run(*liveness_probe()).stdout
    assert b" 503 " in request(port, "GET", "/health")
    assert b" 200 " in request(port, "GET", "/live")


def test_the_probe_passes_for_a_node_that_starts_while_redis_is_away(box, redis):
    box.env |= {"PYCRON_REDIS": redis.url, "PYCRON_CLUSTER": "shop"}
    redis.stop()
    box.start("@daily true\n")
    until(lambda: box.is_up().fault)
    box.run(*liveness_probe())


def test_the_liveness_probe_fails_for_a_dead_node_of_a_live_cluster(cluster, box, redis):
    cluster.add("other", "@daily true\n")
    box.env |= {"PYCRON_REDIS": redis.url, "PYCRON_CLUSTER": "shop"}
    box.run("health")
    box.run(*liveness_probe(), expect=1)


def test_the_liveness_probe_fails_after_an_error_in_pycron(box):
    customize(box, FAIL_ON_REQUEST)
    box.start("", "--metrics", port := free_port())
    box.write("break", "")
    until(lambda: box.is_up().fault)
    assert "planted" in box.run(*liveness_probe(), expect=1).stdout
    assert b" 503 " in request(port, "GET", "/live")


def test_liveness_is_not_asked_about_jobs(box):
    assert "--failures" in box.run("health", "--liveness", "--failures", 1, expect=2).stderr


def test_the_examples_name_no_other_version():
    files = [ROOT / "README.md", ROOT / "Dockerfile", *ROOT.glob("docs/**/*.md")]
    files += [path for path in ROOT.glob("examples/**/*") if path.is_file()]
    pinned = re.compile(rb"pycron[\w\[\],-]*(?::|==|-)v?(\d+\.\d+\.\d+)")
    named = {version.decode() for path in files for version in pinned.findall(path.read_bytes())}
    assert named == {__version__}


@on_linux
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR2])
@pytest.mark.parametrize("words", [["run"], ["compat", "supercronic"]])
def test_a_reload_during_the_start_waits_and_jobs_inherit_no_mask(box, words, number):
    customize(box, SIGNAL_EARLY.format(number=int(number)))
    # With no shell, since dash clears the mask that it is given.
    job = '[jobs.mask]\nschedule = "@reboot"\ncommand = ["cp", "/proc/self/status", "status"]\n'
    box.write("jobs.toml", job)
    scheduler = box.spawn([*box.python, *words, "jobs.toml"])
    until(lambda: scheduler.poll() is not None or "SigBlk" in box.read("status"))
    assert scheduler.poll() is None, box.log
    assert box.lines("sent") == ["pycron.cli.app", "pycron.daemon.assembly"]
    assert re.search(r"SigBlk:\s0+\n", box.read("status"))


def test_an_early_reload_does_not_hide_why_the_start_failed(box):
    customize(box, SIGNAL_EARLY.format(number=int(signal.SIGHUP)))
    box.write("crontab", "61 * * * * true\n")
    assert "minute 61" in box.run("run", "crontab", expect=1).stderr


@pytest.mark.parametrize("words", [["ls"], ["compat", "crontab", "-l"]])
def test_a_hang_up_still_ends_other_commands(box, words):
    customize(box, SIGNAL_EARLY.format(number=int(signal.SIGHUP)))
    box.run(*words, expect=-signal.SIGHUP)


def test_both_units_start_again_after_a_hang_up_that_came_before_pythons_first_line(box):
    box.python = [str(Path(sys.executable).with_name("pycron"))]
    written = box.run("service", "install", "--print").stdout
    for unit in (written, (ROOT / "examples/deploy/pycron.service").read_text()):
        assert "RestartForceExitStatus=SIGHUP" in unit.splitlines()


def test_head_gets_what_get_does_without_the_body(box):
    box.start("", "--metrics", port := free_port())
    for path in ("/metrics", "/health", "/live", "/other"):
        head, _, body = request(port, "GET", path).partition(b"\r\n\r\n")
        assert body
        assert request(port, "HEAD", path) == head + b"\r\n\r\n"


def test_an_ipv6_port_takes_ipv4_too(box):
    if not socket.has_dualstack_ipv6():
        lacking("IPv6")
    # As for [::], IPv4 reaches this only through a dual-stack socket, but it stays on loopback.
    box.start("", "--metrics", f"[::ffff:127.0.0.1]:{(port := free_port())}")
    assert b" 200 " in request(port, "GET", "/health")
