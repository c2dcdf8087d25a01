"""Once a burst is over, the scheduler gives its memory back."""

import contextlib
import platform
import sqlite3
import subprocess
import sys

import psutil
import pytest

from pycron.clock import read_clocks
from pycron.daemon import memory
from tests.harness import EVERY_SECOND, entry, until

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it needs glibc")

MB = 1 << 20
KEPT_BY = """
import gc, psutil, threading
from pycron.clock import read_clocks
from pycron.config.source import Source
from pycron.config.files import read_text
from pycron.daemon import memory
from pycron.daemon.memory import MemoryTrimmer

memory._CPU_OF_A_BURST = -1

def burst():
    return [b"x" * 60_000 for _ in range(400)]

def after_reading_a_crontab():
    read_text(Source("crontab"))
    burst()

def in_a_cycle():
    cycle = burst()
    cycle.append(cycle)
    del cycle
    look()

def below_what_stays():
    global stays
    stays = burst()[-1]
    look()

def on_a_thread():
    def work():
        len(b"x" * 30_000_000)
        burst()
        look()
        len(b"x" * 100_000)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

def look(trimmer=MemoryTrimmer()):
    trimmer.work(read_clocks())

gc.disable()
look()
before = psutil.Process().memory_info().rss
{}()
print(psutil.Process().memory_info().rss - before)
""".format


@pytest.mark.parametrize(
    "burst", ["after_reading_a_crontab", "in_a_cycle", "below_what_stays", "on_a_thread"]
)
def test_little_of_a_burst_is_kept(box, burst):
    box.write("crontab", "* * * * * echo working\n" * 500)
    kept = subprocess.check_output([sys.executable, "-c", KEPT_BY(burst)], cwd=box.folder)
    assert int(kept) < 9 * MB


def test_the_longer_it_took_the_longer_it_rests(monkeypatch):
    monkeypatch.setattr(memory.time, "thread_time", iter([0, 0.001, 1, 1.2]).__next__)
    monkeypatch.setattr(memory, "_CPU_OF_A_BURST", -1)
    monkeypatch.setattr(memory, "_resident_size", lambda: MB)
    trimmer, now, rests = memory.MemoryTrimmer(), read_clocks(), []
    for _ in range(2):
        trimmer.work(now)
        rests.append(trimmer.deadline(now) - now.monotonic)
    assert rests == pytest.approx([10, 100], abs=1.01)


def test_a_flood_that_waited_for_the_journal_is_not_kept(box):
    often = "import pycron.daemon.memory as m; m._SECONDS_BETWEEN_LOOKS = m._SHARE_OF_TIME = 1"
    box.write("site/sitecustomize.py", often)
    flood = f"until [ -e go ]; do sleep 0.1; done; yes {'x' * 69} | head -c 60M; touch over"
    text = entry("flood", "@reboot", flood, "max-output=60M") + entry("tick", EVERY_SECOND, "date")
    env = box.env | {"PYTHONPATH": str(box.folder / "site")}
    scheduler = psutil.Process(box.start(text, env=env, stdout=subprocess.DEVNULL).pid)
    box.wait_for("tick", "succeeded")
    limit = scheduler.memory_info().rss + 12 * MB
    with contextlib.closing(sqlite3.connect(box.state / "journal.db", timeout=20)) as other:
        other.execute("BEGIN IMMEDIATE")
        box.write("go", "")
        until((box.folder / "over").exists, 60)
        until(lambda: scheduler.memory_info().rss > limit)
    until(lambda: scheduler.memory_info().rss < limit, 40)
