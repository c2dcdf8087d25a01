"""`--wait`: relaying a run's output, and ending with its status."""

import json
import sys
import time
from collections.abc import Callable

import typer

from pycron.cli.printer import write_raw
from pycron.errors import PycronError
from pycron.insight.access import Access, scheduler_zone
from pycron.insight.runs import Follower, output_json, read_output, run_json
from pycron.journal.reader import Journal
from pycron.model.run import SUCCEEDED, TIMED_OUT, Run, describe_outcome
from pycron.text import one_line, plural

_POLL_SECONDS = 0.05


def exit_status(run: Run) -> int:
    """As a shell would give it, and 124 for a timeout, as timeout(1) does."""
    if run.state in (SUCCEEDED, TIMED_OUT):
        return 124 if run.state == TIMED_OUT else 0
    return run.exit_code or (128 + run.signal if run.signal else 1)


def say_if_failed(run: Run) -> None:
    if run.state != SUCCEEDED:
        retry = "; it will be retried" if run.retry_at else ""
        outcome = f"{run.state.replace('_', ' ')}: {describe_outcome(run)}{retry}"
        print(one_line(f"pycron: {run.job} {outcome}"), file=sys.stderr)


def wait_for(
    access: Access,
    follower: Follower,
    count: int,
    as_json: bool,
    is_pending: Callable[[Journal], bool],
) -> typer.Exit:
    """Until `count` runs have had their last attempt, or `is_pending` says that no more will."""
    status = 0
    follower.with_output = not as_json
    while count > 0:
        with access.journal() as journal:
            may_be_more = is_pending(journal)
            for progress in follower.poll(journal):
                run = progress.run
                write_raw(progress.output)
                if not progress.is_over:
                    continue
                if as_json:
                    shape = run_json(run, scheduler_zone(journal))
                    print(json.dumps(shape | output_json(read_output(journal, run))))
                say_if_failed(run)
                if run.retry_at is None:
                    count, status = count - 1, status or exit_status(run)
        if count > 0 and not (may_be_more or follower.watching):
            unseen = f"the outcome of {plural(count, 'run')} is unknown"
            raise PycronError(unseen, "they were cancelled, or pruned at once; see --keep")
        time.sleep(_POLL_SECONDS if count else 0)
    return typer.Exit(status)
