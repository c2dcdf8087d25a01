"""Things that go wrong under a scheduler. Each fault holds for as long as its `with` block."""

import contextlib
import ctypes
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time

from benchmarks.measure import scratch
from tests.harness import EVERY_SECOND, Box, entry, need_namespaces

CHATTY = entry("chatty", EVERY_SECOND, "seq 20000")  # fills a pipe within a second
CLONE_NEWNS = 0x20000
FREEZE_SECONDS = 3.5
RETAKE_SECONDS = 2

# It waits for a journal that it can lock, as another fault may have left none.
LOCKER = """
import sqlite3, sys, time
while True:
    try:
        db = sqlite3.connect(f"file:{sys.argv[1]}?mode=rw", uri=True, isolation_level=None)
        db.execute("BEGIN EXCLUSIVE")
        time.sleep(3600)
    except sqlite3.Error:
        time.sleep(0.05)
"""


class Rig(Box):
    """A box whose state, crontabs, working directory and log can each fail by itself."""

    def __init__(self, folder):
        super().__init__(folder)
        self.disk, self.crontabs, self.app = folder / "disk", folder / "crontabs", folder / "app"
        self.state = self.disk / "state"
        self.journal = self.state / "journal.db"
        self.env["PYCRON_STATE_DIR"] = str(self.state)
        self.write("app/release", "")
        self.reader = self.spawn(["cat"], stdin=subprocess.PIPE)
        self.problems = []
        self.outages = []  # [from, until] of each time that no scheduler could start a run
        self.scheduler = self.thaw = None

    @property
    def is_alive(self):
        return bool(self.scheduler) and self.scheduler.poll() is None

    def halt(self, number):
        if not self.is_alive:
            return
        self.outages.append([time.time(), float("inf")])
        self.scheduler.send_signal(number)
        self.scheduler.send_signal(signal.SIGCONT)  # as systemd does
        try:
            self.scheduler.wait(15)
        except subprocess.TimeoutExpired:
            self.problems.append("TERM did not stop it")
            self.stop(signal.SIGKILL)


@contextlib.contextmanager
def rig():
    """Its disk is a small tmpfs, in a mount namespace that this thread moves into."""
    need_namespaces()
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with scratch(Rig) as box, box.reader.stdin:
        box.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", box.disk], check=True)
        try:
            yield box
        finally:
            box.close()
            subprocess.run(["umount", "--lazy", box.disk], check=True)


@contextlib.contextmanager
def full_disk(box):
    """Whatever is freed meanwhile is taken too."""
    path, is_over = box.disk / "filler", threading.Event()

    def fill():
        with open(path, "wb", buffering=0) as filler:
            while not is_over.wait(0.02):
                with contextlib.suppress(OSError):
                    while True:
                        filler.write(bytes(1 << 16))

    (thread := threading.Thread(target=fill)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        path.unlink()


@contextlib.contextmanager
def locked_journal(box):
    locker = box.spawn([sys.executable, "-c", LOCKER, box.journal])
    yield
    assert locker.poll() is None, "the journal's locker died"
    locker.kill()
    locker.wait()


@contextlib.contextmanager
def removed_journal(box):
    for path in box.state.glob("journal.db*"):
        path.unlink(missing_ok=True)
    yield


@contextlib.contextmanager
def damaged_journal(box):
    uri = f"file:{box.journal}?mode=rw"
    with (
        contextlib.suppress(sqlite3.Error),  # another fault may stand in the way
        contextlib.closing(sqlite3.connect(uri, uri=True, timeout=0.5)) as db,
    ):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with contextlib.suppress(FileNotFoundError), open(box.journal, "r+b") as file:
        file.write(b"\xff" * box.journal.stat().st_size)
    yield


@contextlib.contextmanager
def removed_state(box):
    """Once the scheduler has had time to notice, a second one tries for its place."""
    shutil.rmtree(box.state, ignore_errors=True)
    if box.is_alive:
        if box.thaw:
            box.thaw.join()
        time.sleep(RETAKE_SECONDS)
        argv = [*box.python, "run", box.folder / "spare"]
        second = box.spawn(argv, cwd=box.app, stderr=subprocess.PIPE)
        with contextlib.suppress(subprocess.TimeoutExpired):
            second.wait(4)
        second.kill()
        if b"another scheduler" not in second.communicate()[1]:
            box.problems.append("a second scheduler was not refused")
    yield


@contextlib.contextmanager
def moved_crontabs(box):
    away = box.crontabs.rename(box.folder / "away")
    yield
    away.rename(box.crontabs)


@contextlib.contextmanager
def swapped_directory(box):
    new = box.write("new/release", "").parent
    old = box.app.rename(box.folder / "old")
    new.rename(box.app)
    time.sleep(0.5)  # for the runs that had already started in it
    shutil.rmtree(old)
    yield


@contextlib.contextmanager
def blocked_log_pipe(box):
    box.reader.send_signal(signal.SIGSTOP)
    yield
    box.reader.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def frozen(box):
    """This one lifts itself, unless a stop comes first."""
    if box.thaw:
        box.thaw.join()
    box.outages.append([time.time(), time.time() + FREEZE_SECONDS])
    box.scheduler.send_signal(signal.SIGSTOP)
    box.thaw = threading.Timer(FREEZE_SECONDS, box.scheduler.send_signal, [signal.SIGCONT])
    box.thaw.start()
    yield


@contextlib.contextmanager
def killed(box):
    box.halt(signal.SIGKILL)
    yield


@contextlib.contextmanager
def terminated(box):
    box.halt(signal.SIGTERM)
    yield
