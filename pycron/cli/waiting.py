"""`--wait`: relaying a run's output, and ending with its status."""

import json
import sys
from collections.abc import Iterable

from pycron.cli.printer import write_raw
from pycron.client.output import Output
from pycron.client.runs import RunView
from pycron.text import one_line


def say_if_failed(run: RunView) -> None:
    if run.exit_status or run.had_nothing_to_do:
        retry = "; it will be retried" if run.retry_at else ""
        outcome = f"{run.state.replace('_', ' ')}: {run.outcome}{retry}"
        print(one_line(f"pycron: {run.job} {outcome}"), file=sys.stderr)


def relay(outputs: Iterable[Output], as_json: bool) -> SystemExit:
    """The status is that of the first run whose last attempt failed."""
    status = 0
    for output in outputs:
        if as_json:
            print(json.dumps(output.to_json()))
        else:
            write_raw(output.chunks)
        run = output.run
        if not run.is_open:
            say_if_failed(run)
            if run.retry_at is None:
                status = status or run.exit_status
    return SystemExit(status)
