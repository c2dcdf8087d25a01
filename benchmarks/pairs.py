"""Two faults at once, with restarts, over a window of slots that is fixed beforehand."""

import contextlib
import itertools
import json
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks import faults
from benchmarks.ledger import Finding, judge_slots, judge_tasks, second
from benchmarks.measure import header, row
from tests.harness import EVERY_SECOND, entry, until

WINDOW_SECONDS = 18

LASTING = faults.full_disk, faults.locked_journal, faults.moved_crontabs, faults.blocked_log_pipe
DESTRUCTIVE = faults.removed_journal, faults.damaged_journal, faults.removed_state
SIGNALS = faults.frozen, faults.killed, faults.terminated
FAULTS = {
    fault.__name__: fault for fault in (*LASTING, *DESTRUCTIVE, faults.swapped_directory, *SIGNALS)
}

# Only a working directory that is still in place has the file `release`.
WRITE = 'test -e release && echo $PYCRON_JOB $PYCRON_SCHEDULED_AT $PYCRON_ATTEMPT >> "$HOME/ledger"'
HANG = """trap 'echo $PYCRON_SCHEDULED_AT >> "$HOME/timeouts"; exit 1' TERM; sleep 5 & wait"""
JOBS = {
    "plain": (WRITE, ""),
    "catching-up": (WRITE, "catch-up=all"),
    "retrying": (f"{WRITE} && test $PYCRON_ATTEMPT = 2", "retries=1 retry-delay=1s"),
    "hanging": (f"{WRITE}; {HANG}", "timeout=1s"),
}
CRONTAB = "".join(entry(name, EVERY_SECOND, *job) for name, job in JOBS.items())
BATCH = 'echo $PYCRON_JOB >> "$HOME/tasks"\n' * 3


class Trial:
    """One pair of faults. The seed decides the restarts, their signals and the exact moments."""

    def __init__(self, box, pair, seed):
        self.box, self.pair = box, [FAULTS[name] for name in pair]
        self.pick = random.Random(f"{pair} {seed}")
        self.accepted = {}  # when each task was submitted
        self.journals = {}  # when a live scheduler was first seen with each, by inode

    def run(self):
        box = self.box
        box.write("crontabs/jobs", CRONTAB + faults.CHATTY * (faults.blocked_log_pipe in self.pair))
        box.write("spare", CRONTAB)
        box.write("batch", BATCH)
        self.start()
        until(lambda: box.lines("ledger"))
        opening = int(time.time()) + 1
        self.window = range(opening, opening + WINDOW_SECONDS)
        with ThreadPoolExecutor() as submitters:
            # These are accepted before the faults, and fall due under them.
            self.submit("--in", "3s")
            self.submit("--in", "8s")
            self.inflict(lambda: submitters.submit(self.submit))
        self.check_recovery()
        return self.findings()

    def inflict(self, submit):
        first, then = self.pair
        with contextlib.ExitStack() as holding:
            self.wait_until(1)
            holding.enter_context(first(self.box))
            self.wait_until(2.5)
            if self.pick.random() < 0.3 and self.box.is_alive:
                self.stop()
                self.start()
            if then in SIGNALS:
                self.start()
            self.wait_until(3.5)
            holding.enter_context(then(self.box))
            submit()
            self.wait_until(6)
            self.stop()
            self.wait_until(7.5)
            self.start()
            submit()
            self.wait_until(10.5)
            if self.pick.random() < 0.5:  # what it holds in memory never reaches the disk
                self.stop()
        self.wait_until(12.5)
        submit()
        self.stop()
        self.start()

    def wait_until(self, offset):
        """Half of the waits end in the few milliseconds in which a second's runs start."""
        moment = self.window.start + offset + self.pick.uniform(0, 0.5)
        if self.pick.random() < 0.5:
            moment = round(moment) + self.pick.uniform(0, 0.02)
        self.note_journal()
        while (left := moment - time.time()) > 0:
            time.sleep(min(left, 0.1))
            self.note_journal()

    def note_journal(self):
        with contextlib.suppress(FileNotFoundError):
            if (status := self.box.journal.stat()).st_size and self.box.is_alive:
                self.journals.setdefault(status.st_ino, time.time())

    def start(self):
        box = self.box
        if box.is_alive:
            return
        log = {"stdout": box.reader.stdin, "stderr": box.reader.stdin}
        box.start(file=box.crontabs, cwd=box.app, wait=False, **log)
        # Without its crontabs it is right to refuse, and a blocked log can hold up the refusal.
        may_refuse = not box.crontabs.exists()
        with contextlib.suppress(AssertionError):
            until(lambda: not box.is_alive or box.is_up(), timeout=2 if may_refuse else 10)
        if box.is_up():
            for outage in box.outages:
                outage[1] = min(outage[1], time.time())
        elif not may_refuse:
            box.problems.append("a start hung" if box.is_alive else "a start failed")

    def stop(self):
        self.box.halt(self.pick.choice([signal.SIGTERM, signal.SIGKILL]))

    def submit(self, *flags):
        began = time.time()
        done = self.box.run("submit", "--json", "--batch", "batch", *flags, expect=None)
        if done.returncode == 0:
            batch = json.loads(done.stdout)
            for line in range(1, batch["count"] + 1):
                self.accepted[f"{batch['name']}.{line}"] = began

    def check_recovery(self):
        box, restarted = self.box, time.time()
        if restarted > self.window.stop:
            box.problems.append("the restarts outlasted the window")
        self.wait_until(WINDOW_SECONDS + 0.5)
        try:
            until(lambda: any(second(slot) > restarted for slot in box.lines("timeouts")), 5)
        except AssertionError:
            box.problems.append("no timeout works")
        if (health := box.run("health", expect=None)).returncode:
            box.problems.append(f"health fails: {(health.stdout + health.stderr).strip()}")
        box.halt(signal.SIGTERM)

    def findings(self):
        box, is_destructive = self.box, any(fault in DESTRUCTIVE for fault in self.pair)
        records, history_from = box.runs(), max(self.journals.values()) * is_destructive
        due = itertools.product(JOBS, self.window)
        return {
            "slots": judge_slots(due, box.lines("ledger"), records, history_from, box.outages),
            "tasks": judge_tasks(self.accepted, box.lines("tasks"), records, history_from),
        }


def attempt(pair, seed):
    """How many slots and tasks had each finding, and a line about the pair if it failed."""
    with faults.rig() as box:
        findings = {}
        try:
            findings = Trial(box, pair, seed).run()
        except Exception as error:  # the other pairs are still worth running
            box.problems.append(f"not judged: {error!r:.200}")
        counts = Counter((kind, found) for kind in findings for found in findings[kind].values())
        wrong = [
            f"{count} {kind} {found.value.lower()}"
            for (kind, found), count in counts.items()
            if found.is_wrong
        ]
        if not (problems := [*wrong, *dict.fromkeys(box.problems)]):
            return counts, None
        kept = keep(box, findings)
    return counts, f"- `--pair {'+'.join(pair)} --seed {seed}`: {'; '.join(problems)} ({kept})"


def keep(box, findings):
    box.close()
    judged = itertools.chain.from_iterable(each.items() for each in findings.values())
    box.write("findings", "".join(f"{what} {found.value}\n" for what, found in judged))
    kept, sockets = tempfile.mkdtemp(prefix="pycron-pair-"), shutil.ignore_patterns("*.sock")
    return shutil.copytree(box.folder, kept, ignore=sockets, dirs_exist_ok=True)


def every_pair(seed):
    """The next seed has each pair in the other order. A lasting fault cannot strike twice."""
    for number, pair in enumerate(itertools.combinations_with_replacement(FAULTS, 2)):
        if pair[0] != pair[1] or FAULTS[pair[0]] not in LASTING:
            yield pair[::-1] if (number + seed) % 2 else pair


def pairs(options):
    """Every pair of faults, with restarts"""
    chosen = [tuple(pair.split("+")) for pair in options.pair] or list(every_pair(options.seed))
    if any(len(pair) != 2 or set(pair) - FAULTS.keys() for pair in chosen):
        raise SystemExit(f"--pair takes FIRST+SECOND, from: {' '.join(FAULTS)}")
    totals, failed = Counter(), 0
    with ThreadPoolExecutor(options.at_once) as pool:
        for counts, failure in pool.map(attempt, chosen, itertools.repeat(options.seed)):
            totals += counts
            if failure:
                failed += 1
                print(failure)
    print(f"\n{len(chosen) - failed} of {len(chosen)} pairs passed, with seed {options.seed}.\n")
    header("", "Due", *(found.value for found in Finding))
    for kind in ("slots", "tasks"):
        cells = [totals[kind, found] for found in Finding]
        row(kind.capitalize(), sum(cells), *cells)
    if failed:
        raise SystemExit(1)


WORKLOADS = [pairs]
