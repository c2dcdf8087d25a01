"""`pycron trigger`."""

import time
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.cli.flags import option
from pycron.cli.printer import write_raw
from pycron.cli.waiting import exit_status, say_if_failed, wait_for
from pycron.control.client import NoSchedulerError
from pycron.insight.access import Access, pick_name
from pycron.insight.runs import Follower, output_json, run_json
from pycron.journal.reader import Journal
from pycron.model.job import Job
from pycron.model.run import Chunk, Run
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
        raise _run_here(jobs[pick_name(job, jobs)], as_json)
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


def _run_here(job: Job, as_json: bool) -> typer.Exit:
    from pycron.daemon.once import run_once
    from pycron.model.run import with_gaps_marked
    from pycron.process.output import Capture

    capture = Capture(1, job.options.max_output)
    run, _ = run_once(job, capture.add if as_json else lambda *out: write_raw([Chunk(1, 0, *out)]))
    if as_json:
        chunks = [item for item in capture.drain() if isinstance(item, Chunk)]
        render.print_json(run_json(run, job.zone) | output_json(list(with_gaps_marked(chunks))))
    elif run.result:
        print(run.result)
    say_if_failed(run)
    return typer.Exit(exit_status(run))
