"""`pycron trigger`."""

import time
from collections.abc import Iterable
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import option
from pycron.cli.printer import write_raw
from pycron.cli.waiting import exit_status, say_if_failed, wait_for
from pycron.errors import NoSchedulerError
from pycron.insight.access import Access, pick_name
from pycron.insight.runs import Follower, output_json, run_json
from pycron.journal.reader import Journal
from pycron.model.job import Job
from pycron.model.output import Chunk, with_gaps_marked
from pycron.model.run import Run
from pycron.text import listing, one_line


def trigger(
    job: flags.JobName,
    wait: Annotated[bool, option("--wait", "Show its output, and exit with its status.")] = False,
    file: Annotated[
        str | None, option("--file", "Run it from this file, here, with no scheduler.", "FILE")
    ] = None,
    system: flags.System = False,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Run a job now, even if it is paused or disabled.

    \b
    Examples:
      pycron trigger backup --wait
      pycron trigger backup --file crontab.txt
    """
    if file:
        jobs = flags.load_or_exit([file], time.time(), system=system, dialect=dialect).jobs
        raise _run_here(jobs[pick_name(job, jobs)], jobs.values(), as_json)
    access = Access(state_dir, redis, cluster)
    reply = access.ask("trigger", job=access.job_name(job))
    ids: list[int] = reply["runs"]
    if wait:

        def is_ours(run: Run) -> bool:
            return (run.first_attempt or run.id) in ids

        def is_pending(journal: Journal) -> bool:
            if not journal.is_live and any(map(is_ours, journal.open_runs(as_stored=True))):
                raise NoSchedulerError(journal.folder)
            return journal.last_id() < max(ids)

        follower = Follower(min(ids) - 1, is_ours)
        raise wait_for(access, follower, len(ids), as_json, is_pending)
    if as_json:
        render.print_json(reply)
    else:
        runs = f"run{'s' * (len(ids) > 1)} {listing(list(map(str, ids)))}"
        print(one_line(f"Triggered {reply['job']} as {runs}; see `pycron logs -f --run {ids[0]}`"))


def _run_here(job: Job, others: Iterable[Job], as_json: bool) -> typer.Exit:
    from pycron.daemon.once import run_once
    from pycron.process.capture import Capture

    captures: dict[int, Capture] = {}
    statuses = []

    def on_output(run: Run, stream: int, data: bytes) -> None:
        if as_json:
            captures.setdefault(run.id, Capture(run.id, job.options.max_output)).add(stream, data)
        else:
            write_raw([Chunk(run.id, 0, stream, data)])

    def on_end(run: Run) -> None:
        if as_json:
            kept = captures.pop(run.id, Capture()).drain()
            output = list(with_gaps_marked(item for item in kept if isinstance(item, Chunk)))
            render.print_json(run_json(run._replace(id=0), job.zone) | output_json(output))
        elif run.result:
            print(run.result)
        say_if_failed(run)
        if run.retry_at is None:
            statuses.append(exit_status(run))

    run_once(job, others, on_output, on_end)
    return typer.Exit(next(filter(None, statuses), 0))
