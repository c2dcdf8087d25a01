"""A scheduler that is killed, and a machine that fails under it."""

import contextlib
import json
import math
import os
import random
import resource
import signal
import sqlite3
import subprocess
import threading
import time
from collections import Counter

import psutil

from benchmarks.faults import (
    CHATTY,
    blocked_log_pipe,
    damaged_journal,
    full_disk,
    locked_journal,
    rig,
)
from benchmarks.ledger import CLOCK, Audit, audit, lateness_by_slot, witness_names, witnesses
from benchmarks.measure import header, row, scratch, sleep_until, sleep_until_phase, window
from tests.harness import EVERY_SECOND, entry, until

KILLING_SECONDS = 180
FAULT_SECONDS = 20


def submit_until(box, is_over, acknowledged):
    while not is_over.wait(0.2):
        done = box.run("submit", "--json", "--batch", "batch", expect=None)
        if done.returncode == 0:
            stem = json.loads(done.stdout)["name"]
            acknowledged += [f"{stem}.{line}" for line in range(1, 21)]


def is_whole(box):
    with contextlib.closing(sqlite3.connect(box.state / "journal.db")) as db:
        return db.execute("PRAGMA quick_check").fetchall() == [("ok",)]


def kills(options):
    """`kill -9` at random moments, under 50 every-second jobs and a stream of tasks"""
    rounds, pick = 0, random.Random(9)
    with scratch() as box:
        box.write("crontab", witnesses(50))
        box.write("batch", "echo $PYCRON_JOB >> tasks\n" * 20)
        is_over, acknowledged, whole = threading.Event(), [], 0
        box.start(None, "--keep", 10**6)
        submitter = threading.Thread(target=submit_until, args=[box, is_over, acknowledged])
        submitter.start()
        due = window(round(KILLING_SECONDS * options.scale))
        while time.time() < due.stop:
            rounds += 1
            # Half of the blows are aimed at the few milliseconds in which a second's runs start.
            time.sleep(pick.uniform(0, 1))
            if pick.random() < 0.5:
                sleep_until_phase(1, pick.uniform(0, 0.04))
            box.stop(signal.SIGKILL)
            whole += box.run("ls", expect=None).returncode == 0 and is_whole(box)
            box.start(None, "--keep", 10**6, wait=False)
        is_over.set()
        submitter.join()
        until(lambda: box.is_up() and not box.json("ps"), timeout=120)
        box.stop()
        records, written = box.runs(), Counter(box.lines("tasks"))
        found = audit(witness_names(50), due, box.lines("ledger"), records)
    interrupted = {record["job"] for record in records if record["state"] == "interrupted"}
    lost = len(set(acknowledged) - written.keys() - interrupted)
    twice = sum(count > 1 for count in written.values())
    header("Kills", "Journal whole", *Audit.TITLES)
    row(rounds, whole, *found)
    print()
    header("Tasks acknowledged", "Ran", "Interrupted before writing", "Ran twice", "Lost")
    row(len(acknowledged), len(written), len(acknowledged) - len(written) - lost, twice, lost)
    assert found.is_clean and whole == rounds and not (lost or twice)


@contextlib.contextmanager
def no_descriptors(box):
    scheduler = psutil.Process(box.scheduler.pid)
    soft, hard = scheduler.rlimit(resource.RLIMIT_NOFILE)
    scheduler.rlimit(resource.RLIMIT_NOFILE, (3, hard))
    yield
    scheduler.rlimit(resource.RLIMIT_NOFILE, (soft, hard))


def as_another_user(box):
    """Root is exempt from the limit on processes. This user may still read our Python."""
    os.chown(box.folder, 54321, -1)
    rights = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    return ["setpriv", "--reuid=54321", *rights]


@contextlib.contextmanager
def no_processes(box):
    limit = ["setpriv", "--reuid=54321", "prlimit", f"--pid={box.scheduler.pid}"]
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    subprocess.run([*limit, f"--nproc=1:{hard}"], check=True)
    yield
    subprocess.run([*limit, f"--nproc={soft}:{hard}"], check=True)


def under(fault, length):
    """The window has one slot before the fault, and three after it."""
    with rig() as box:
        jobs = entry("clock", EVERY_SECOND, CLOCK) + CHATTY * (fault is blocked_log_pipe)
        prefix = as_another_user(box) if fault is no_processes else ()
        box.start(jobs, prefix=prefix, wait=False, stdout=box.reader.stdin)
        until(lambda: len(box.lines("stamps")) >= 2)
        due = window(1 + length + 3)
        sleep_until(due.start + 0.5)
        with fault(box):
            before = len(box.lines("stamps"))
            sleep_until(due[length] + 0.5)
            during = len(box.lines("stamps")) - before
        sleep_until(due.stop + 0.5)
        recorded = box.runs("clock", "succeeded", "--since", "2s")
        warnings = box.log.count("warning:")
        assert box.stop() == 0
        late = lateness_by_slot(due, box.lines("stamps"))
        ran = sum(map(math.isfinite, late))
        # A log that is blocked only briefly loses nothing, so it has nothing to warn of.
        is_told = warnings or (fault is blocked_log_pipe and length < FAULT_SECONDS)
        assert recorded and is_told and ran == len(due), (fault.__name__, late, box.log[-2000:])
    return len(due), ran, during, max(late) * 1000, warnings


def faults_of_the_machine(options):
    """Each fault of the machine, under an every-second job"""
    length = max(3, round(FAULT_SECONDS * options.scale))
    during = f"In its {length} seconds"
    header("Fault", "Slots", "Ran", during, "Worst lateness (ms)", "Warnings")
    faults = full_disk, damaged_journal, locked_journal, blocked_log_pipe
    for fault in (*faults, no_descriptors, no_processes):
        row(fault.__name__.replace("_", " ").capitalize(), *under(fault, length))


WORKLOADS = [kills, faults_of_the_machine]
