"""How long it takes to look at a fleet of 1,000 machines with 50 jobs each."""

import contextlib
import os
import time
from functools import partial

from benchmarks.measure import TOKEN, command, fetch, header, median_seconds, row, scratch
from pycron import __version__
from pycron.fleet.records import ConcernLine, JobLine, Report
from pycron.fleet.store import Beat, SpeakerRank, Store, id_of
from pycron.model import named
from tests.harness import RedisServer, free_port, is_listening, until

MACHINES, JOBS = 1000, 50


def fill(url):
    """Write the reports. One machine in ten has three concerns, and one in a hundred is silent."""
    now = time.time()
    names = ["backup", *(f"job-{number}" for number in range(1, JOBS))]
    with contextlib.closing(Store(url)) as store:
        for number in range(MACHINES):
            name = f"db{number:04}"
            failing = names[:3] if number % 10 == 5 else []
            jobs = [
                JobLine(
                    job, "failed" if job in failing else "succeeded", now - 3600, now + 600 + at
                )
                for at, job in enumerate(names)
            ]
            reason = "run 812 failed: exit 1: pg_dump: error: connection to server was refused"
            report = Report(
                version=__version__,
                url=f"https://{name}.example.com",
                concerns=[ConcernLine("failing", reason, job, now - 600) for job in failing],
                job_count=JOBS,
                soonest=[JobLine(job.name, next_at=job.next_at) for job in jobs[:10]],
                has_target=True,
            )
            silent_in = 3600 if number % 100 else 0
            beat = Beat(
                id_of(name, "1"), name, 3600, 900, 1, silent_in, SpeakerRank.TARGET_WORKING, False
            )
            store.beat(beat, report, named.to_json(named.as_json_value(jobs)))


def looking(options):
    """A fleet of 1,000 machines with 50 jobs each"""
    with scratch() as box, contextlib.ExitStack() as stack:
        redis, port = RedisServer(box.folder / "redis"), free_port()
        stack.callback(redis.stop)
        fill(redis.url)
        box.env |= {"PYCRON_FLEET": redis.url, "PYCRON_WEB_TOKEN": TOKEN}
        box.spawn([*box.python, "web", f"127.0.0.1:{port}"])
        until(lambda: is_listening(port))
        actions = {
            line: command(box, *box.python, *line.split(), statuses=(1,))
            for line in ("fleet", "fleet --json", "fleet backup")
        }
        for path in ("/fleet", "/fleet?job=backup", "/api/fleet"):
            actions[f"GET {path}"] = partial(fetch, port, path)
        times = {title: median_seconds(action) for title, action in actions.items()}
    header("", "Milliseconds")
    for title, took in times.items():
        row(f"`{title}`", took * 1000)
    print(f"\nThe load average was {os.getloadavg()[0]:.1f}.")
    assert max(times.values()) < options.patience, "each must answer within a second"


WORKLOADS = [looking]
