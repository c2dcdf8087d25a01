"""Every command, stand-in, page and route, on few and many jobs and on a long history."""

import contextlib
import statistics
import sys
import time
from functools import partial
from typing import NamedTuple

from benchmarks import measure, surface
from benchmarks.history import write_history
from benchmarks.measure import TOKEN, command, fetch, figure, header, row, scratch, seconds
from benchmarks.schedulers import crontab
from benchmarks.surface import Case
from tests.harness import RedisServer, entry, free_port, is_listening, until

KEEP_ALL = "--keep", 10**6, "--max-journal-size", "2G"
SLOW_SECONDS = 0.4  # what takes longer is timed once
MARGIN, NOISE_MS = 1.5, 5
OWN_JOBS = (
    entry("probe", "0 0 29 2 *", "echo hello"),  # seldom due, but a backfill has a slot to find
    entry("sleeper", "@manual", "sleep 600"),
    entry("broken", "@manual", "false"),
)


class Size(NamedTuple):
    jobs: int
    runs: int

    @classmethod
    def parse(cls, text):
        jobs, _, runs = text.partition(":")
        return cls(int(jobs), int(runs or max(100, int(jobs))))

    def __str__(self):
        return f"{self.jobs:,} jobs, {self.runs:,} runs"


FEW, MANY, MOST = Size(10, 100), Size(10_000, 10_000), Size(100_000, 100_000)
LONG, LONG_AND_WIDE = Size(10, 10**6), Size(1000, 10**6)
# A size, the one that it is held against, and how many times as much work it may be.
GROWTH = (MOST, MANY, 10, "jobs"), (LONG, FEW, 1, "runs"), (LONG_AND_WIDE, MANY, 1, "runs")


class Column:
    """One size's timings, in milliseconds by title. What goes wrong is kept in `failures`."""

    def __init__(self, box, size, rounds):
        self.box, self.size, self.rounds = box, size, rounds
        self.figures, self.failures = {}, []

    def prepare(self):
        box, jobs = self.box, list(measure.quiet_jobs(self.size.jobs - len(OWN_JOBS)))
        names = [f"job{number}" for number in range(len(jobs))]
        box.write("crontab", "".join([*OWN_JOBS, *map(entry, names, *zip(*jobs, strict=True))]))
        box.write("plain", crontab((schedule[2:], line) for schedule, line in jobs))
        box.write("report.sh", "#!/bin/sh\n", 0o755)
        box.write("editor", '#!/bin/sh\necho "# edited" >> "$1"\n', 0o755)
        box.env |= {"PYCRON_WEB_TOKEN": TOKEN, "EDITOR": str(box.folder / "editor")}
        box.run("install-shims", "bin")
        write_history(box, ["probe", *names], self.size.runs)

    @contextlib.contextmanager
    def noting_failure(self, title):
        try:
            yield
        except Exception as error:  # the rest is still worth timing
            self.figures[title] = "**failed**"
            self.failures.append(f"{title} with {self.size}: {error!r:.700}")

    def time(self, title, case, make_action):
        def once():
            reply = self.box.json(*case.before.split(), expect=None) if case.before else {}
            line = case.line.format(id=reply.get("runs", [0])[0])
            return seconds(make_action(line))

        with self.noting_failure(title):
            times = [once()]
            if times[0] < SLOW_SECONDS:  # the first only warms up
                times = [once() for _ in range(self.rounds)]
            self.figures[title] = statistics.median(times) * 1000

    def commands(self, cases, folder=None, suffix=""):
        """Those of pycron, or with a folder the programs in it."""

        def make_action(line):
            argv = f"{folder}/{line}".split() if folder else [*self.box.python, *line.split()]
            return command(
                self.box, *argv, statuses=(0, 1) if line in ("status", "fleet") else (0,)
            )

        for case in cases:
            self.time(f"`{short(case.line)}`{suffix}", case, make_action)

    def requests(self, cases, port, suffix=""):
        def make_action(status, line):
            method, path = line.split()
            return partial(fetch, port, path, method, status or 200)

        for case in cases:
            title = f"`{short(case.line)}`{suffix}" + ", refused" * bool(case.status)
            self.time(title, case, partial(make_action, case.status))

    def launch(self, title, argv, is_ready=None):
        began = time.perf_counter()
        process = self.box.spawn(list(map(str, argv)))
        is_ready = is_ready or self.box.is_up
        until(lambda: process.poll() is not None or is_ready(), timeout=120, every=0.005)
        assert process.poll() is None, (argv, self.box.log[-1000:])
        self.figures[f"{title}, until it answers"] = (time.perf_counter() - began) * 1000
        return process

    def stop(self, scheduler):
        taken = seconds(command(self.box, *self.box.python, "stop"))
        assert scheduler.wait(30) == 0, self.box.log[-1000:]
        self.figures.setdefault("`stop`", taken * 1000)

    def on_one_machine(self):
        box, web, metrics = self.box, free_port(), free_port()
        self.time("`python -c pass`", Case(""), lambda _: command(box, *measure.bare_python()))
        run = [*box.python, "run", "crontab", *KEEP_ALL]
        scheduler = self.launch("`run`", [*run, "--metrics", f"127.0.0.1:{metrics}"])
        measure.wait_until_idle(scheduler.pid)
        self.figures["Its own memory (MB)"] = measure.rss(scheduler.pid)
        self.commands(surface.COMMANDS)
        time.sleep(1)
        measure.wait_until_idle(scheduler.pid)  # it reloads what was edited
        argv = [*box.python, "web", f"127.0.0.1:{web}"]
        dashboard = self.launch("`web`", argv, lambda: is_listening(web) and fetch(web, "/queue"))
        self.requests(surface.REQUESTS, web)
        dashboard.terminate()
        self.requests(surface.METRICS, metrics, " of `--metrics`")
        self.stop(scheduler)

    def in_a_cluster(self):
        box, web = self.box, free_port()
        redis = RedisServer(box.folder / "redis")
        try:
            flags = "--redis", redis.url, "--cluster", "bench", "--web", f"127.0.0.1:{web}"
            flags += "--notify-command", "true"  # or `fleet` warns that there is none
            box.env["PYCRON_FLEET"] = redis.url
            node = self.launch("`run --redis`", [*box.python, "run", "crontab", *KEEP_ALL, *flags])
            until(lambda: is_listening(web) and box.run("nodes", expect=None).returncode == 0, 60)
            until(lambda: box.run("fleet", expect=None).stdout, 60)
            fetch(web, "/api/queue")  # which may have to start the server
            self.commands(surface.IN_A_CLUSTER)
            self.requests(surface.REQUESTS_IN_A_CLUSTER, web)
            self.stop(node)
        finally:
            box.env.pop("PYCRON_FLEET", None)
            redis.stop()

    def as_stand_ins(self):
        """Each has a new state, as its jobs are not those of the history."""
        box = self.box
        self.commands(surface.STAND_INS, "bin")
        for number, line in enumerate(surface.DAEMONS):
            box.state = box.folder / f"state{number}"
            box.env["PYCRON_STATE_DIR"] = str(box.state)
            daemon = self.launch(f"`{line}`", f"bin/{line}".split())
            assert box.run("ls", "--names").stdout.count("\n") >= self.size.jobs - len(OWN_JOBS), (
                line
            )
            if line == "cron -f":
                self.commands(surface.cases("cron status"), "root/etc/init.d", " of `/etc/init.d`")
            self.stop(daemon)


def short(line):
    return line.replace(f" {surface.SPAN}", "").partition("?from=")[0].replace("{id}", "ID")


def take(size, rounds):
    began = time.monotonic()
    with scratch() as box:
        column = Column(box, size, rounds)
        column.prepare()
        for part in (column.on_one_machine, column.in_a_cluster, column.as_stand_ins):
            with column.noting_failure(part.__name__.replace("_", " ").capitalize()):
                part()
            box.close()
    print(f"[{size} took {time.monotonic() - began:.0f} s]", file=sys.stderr)
    return column


def too_steep(figures):
    """What one row grows with faster than its work."""
    for size, smaller, work, cause in GROWTH:
        large, small = figures.get(size), figures.get(smaller)
        are_timed = isinstance(large, float) and isinstance(small, float)
        if are_timed and large > small * work * MARGIN + NOISE_MS:
            yield cause


def everything(options):
    """Every command, stand-in, page and route, in milliseconds"""
    assert not (left := surface.untimed()), f"benchmarks/surface.py does not time {sorted(left)}"
    sizes = list(map(Size.parse, options.size or [])) or [FEW, MANY, MOST, LONG, LONG_AND_WIDE]
    columns = [take(size, options.rounds) for size in sizes]
    header("", *map(str, sizes), "Too steep in")
    for title in dict.fromkeys(title for column in columns for title in column.figures):
        figures = {column.size: column.figures.get(title, "") for column in columns}
        row(title, *figures.values(), ", ".join(dict.fromkeys(too_steep(figures))))
    print(
        f"\nToo steep is over {figure(MARGIN * 10)} times the time for 10 times the jobs, or over "
        f"{MARGIN} times for a longer history, with {NOISE_MS} ms allowed for noise."
    )
    failures = [failure for column in columns for failure in column.failures]
    assert not failures, "\n".join(["", *failures])


WORKLOADS = [everything]
