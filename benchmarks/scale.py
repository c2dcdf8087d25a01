"""Every command, stand-in and page, on few and many jobs and on short and long histories."""

import contextlib
import random
import subprocess
import sys
import time
import urllib.request

from benchmarks import measure
from benchmarks.measure import command, header, median_seconds, row, scratch
from benchmarks.schedulers import crontab
from pycron.journal.batch import Batch
from pycron.journal.store import Store
from pycron.model.output import Chunk
from pycron.model.process import Exit
from pycron.model.run import Run
from pycron.model.settings import Settings
from pycron.model.slot import Slot
from pycron.model.state import LETTERS, JobState, Records
from tests.harness import entry, free_port, is_listening, until

TOKEN = "benchmark"
READERS = (
    *("status", "ls", "logs", "logs probe", "logs --failed", "stats", "stats probe", "why probe"),
    "health",
)
COMMANDS = (
    *("--version", "next @daily", *READERS, "ls --json", "ps", "trigger probe", "pause probe"),
    *("resume probe", "submit -- true", "reload", "check crontab", "next --file crontab"),
    "convert crontab",
)
SHIMS = "crontab plain", "crontab -l", "supercronic -test plain"
PAGES = (
    *("/", "/?q=customer", "/timeline", "/timeline?hours=168", "/queue", "/runs", "/events"),
    *("/jobs/probe", "/runs/1", "/api/runs"),
)
MORE_PAGES = "/preview?expression=@daily", "/api/jobs?limit=50", "/api/jobs", "/api/health"


@contextlib.contextmanager
def serving(box, text):
    """Yields a function that makes the request for a path."""
    web, metrics = free_port(), free_port()
    box.env["PYCRON_WEB_TOKEN"] = TOKEN
    box.start(text, "--web", web, "--metrics", metrics, "--keep", 10**6, "--max-journal-size", "2G")
    until(lambda: is_listening(web) and is_listening(metrics))

    def get(path):
        url = f"http://127.0.0.1:{metrics if path == '/metrics' else web}{path}"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {TOKEN}"})
        return lambda: urllib.request.urlopen(request).read()

    yield get


def pycron(box, words):
    if words == "status":  # it exits with 1 when there is trouble, which some histories hold
        return lambda: box.run(words, expect=None).stdout.splitlines()[0]
    return command(box, *box.python, *words.split())


def milliseconds(actions):
    return {name: median_seconds(action, 1, least=2) * 1000 for name, action in actions.items()}


def with_jobs(count):
    jobs = list(measure.quiet_jobs(count - 1))
    with scratch() as box:
        box.write("plain", crontab((schedule[2:], line) for schedule, line in jobs))
        box.run("install-shims", "bin")
        box.write("crontab", entry("probe", "@manual", "echo hello") + crontab(jobs))
        began = time.perf_counter()
        box.start(wait=False)
        while not box.is_up():
            time.sleep(0.005)
        start_up = {"`run`, until it answers": (time.perf_counter() - began) * 1000}
        start_up["Its memory (MB)"] = measure.rss(box.scheduler.pid)
        box.stop()
        with serving(box, None) as get:
            box.run("trigger", "probe", "--wait")
            return start_up | milliseconds(
                {"`python -c pass`": command(box, sys.executable, "-c", "pass")}
                | {f"`{words}`": pycron(box, words) for words in COMMANDS}
                | {f"`{line}`": command(box, *f"bin/{line}".split()) for line in SHIMS}
                | {f"GET `{path}`": get(path) for path in (*PAGES, *MORE_PAGES, "/metrics")}
            )


def many_jobs(options):
    """By the number of jobs, in milliseconds"""
    counts = 10, 10_000, 100_000
    columns = [with_jobs(count) for count in counts]
    header("", *counts)
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


def after_run(job_state, run):
    is_good = run.state == "succeeded"
    return job_state._replace(
        succeeded=job_state.succeeded + is_good,
        failed=job_state.failed + (not is_good),
        streak=0 if is_good else job_state.streak + 1,
        last_run=run.id,
        last_success=run.ended_at if is_good else job_state.last_success,
        recent=job_state.recent[-19:] + LETTERS[run.state],
    )


def write_history(box, names, count, gap=0.25):
    """Runs that end now, `gap` seconds apart, one in fifty of them failed."""
    box.state.mkdir()
    store, pick = Store(str(box.state / "journal.db"), Settings()), random.Random(count)
    job_states, batch, first = {}, Batch(), time.time() - count * gap - 10
    for number in range(1, count + 1):
        name, slot = names[(number - 1) % len(names)], int(first + number * gap)
        state = "failed" if pick.random() < 0.02 else "succeeded"
        where = {"id": number, "job": name, "scheduled_at": slot, "ended_at": slot + pick.random()}
        ending = Exit(code=int(state == "failed"), output_bytes=6)
        run = Run(**where, slot=number, state=state, started_at=slot, exit=ending)
        batch.add(Records(slots=[Slot(**where, outcome=state)], runs=[run]))
        batch.add_output([Chunk(number, 0, 1, b"hello\n")])
        job_states[name] = after_run(job_states.get(name) or JobState(name), run)
        if number % 50_000 == 0 or number == count:
            batch.add(Records(job_states=job_states.values()))
            store.write(batch)
            batch = Batch()
    store.close()


def with_history(jobs, runs):
    names = ["probe", *(f"job{number}" for number in range(1, jobs))]
    with scratch() as box:
        write_history(box, names, runs)
        subprocess.run(["sync"])
        text = "".join(entry(name, "@yearly", "./report.sh --customer 1") for name in names)
        with serving(box, text) as get:
            return milliseconds(
                {f"`{words}`": pycron(box, words) for words in READERS}
                | {f"GET `{path}`": get(path) for path in PAGES}
            )


def many_runs(options):
    """By the number of runs in the journal, in milliseconds"""
    columns = [with_history(jobs, runs) for jobs in (10, 1000) for runs in (100, 10**6)]
    header("", "10 jobs: 100", "A million", "Ratio", "1,000 jobs: 100", "A million", "Ratio")
    for name in columns[0]:
        a, b, c, d = (column[name] for column in columns)
        row(name, a, b, f"{b / a:.2f}", c, d, f"{d / c:.2f}")


WORKLOADS = [many_jobs, many_runs]
