"""Which scheduler an answer is about, and whether it is running."""

import time

from pycron.client.client import Client
from pycron.text import plural
from pycron.units import relative


def headline(client: Client) -> str:
    scheduler, now, jobs = client.scheduler(), time.time(), plural(client.job_count(), "job")
    if client.is_live() and scheduler.cluster:
        nodes = plural(len(client.cluster().nodes), "node")
        return f"{jobs} of cluster {scheduler.cluster}, {nodes} running"
    if client.is_live():
        started = relative(scheduler.started_at or now, now)
        return f"{jobs} of the running scheduler (pid {scheduler.pid}, started {started})"
    how = "died" if scheduler.started_at else "never started"
    if scheduler.stopped_at:
        how = f"stopped {relative(scheduler.stopped_at, now)}"
    return f"Not running: {jobs} of the last scheduler, which {how}; `pycron run FILE` starts one"
