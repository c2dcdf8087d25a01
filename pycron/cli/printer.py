"""Prints runs and their output on a terminal.

An `Output` is a run with what it wrote, or with only the new part if it is an update. A task is a
one-off command. A suspect run is one that succeeded, but with signs that it did not do its work.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable

from pycron.cli import render
from pycron.client.queries.output import Output
from pycron.client.queries.runs import RunView
from pycron.model.output import STDOUT, Chunk
from pycron.model.run import QUEUED, RUNNING
from pycron.schedule.zones import Zone
from pycron.text import one_line

# What is printed before each line of a stream, and in which style.
_BARS = {"stdout": ("  | ", "dim"), "stderr": ("  ! ", "red"), "log": ("  > ", "yellow")}


class Printer:
    """Prints each run's output under a header. With a pattern, only matching lines are printed.

    `command_of` returns the command to show below a run's header, or "" for none.
    """

    def __init__(
        self,
        zone: Zone,
        pattern: re.Pattern[str] | None,
        *,
        in_cluster: bool,
        command_of: Callable[[RunView], str] = lambda _: "",
    ) -> None:
        self._command_of = command_of
        self._zone = zone
        self._pattern = pattern
        self._in_cluster = in_cluster
        # The ids of the runs that got a "running" header, and still need a header for their end.
        self._announced: set[int] = set()
        # The id of the run whose header was printed last. Another run's output needs a new header.
        self._current: int | None = None

    def show(self, output: Output) -> None:
        """Print a whole run, or what a run that is being followed has added."""
        run = output.run
        # A run is shown piece by piece if it is still going, or was when we first saw it. Any other
        # run is printed whole, under a single header.
        is_shown_live = run.is_open or run.id in self._announced
        if output.is_update and is_shown_live:
            self._show_update(output)
            return
        self._print_header(run, run.state, run.ending(self._in_cluster))
        self._print_output(output)
        if run.exit.result:  # what the function of a `call` job returned
            print(f"  = {one_line(run.exit.result)}")

    def _show_update(self, output: Output) -> None:
        """Print what a run that is being followed has added.

        Several runs may be printing at once. So a run gets a header when it starts, another
        whenever its output follows a different run's, and a last one when it ends.
        """
        run = output.run
        is_new = run.state == RUNNING and run.id not in self._announced
        follows_another_run = output.chunks and self._current != run.id
        if is_new or follows_another_run:
            self._announced.add(run.id)
            notes = ", ".join(run.notes(self._in_cluster))
            self._print_header(run, RUNNING, f" ({notes})" if notes else "")
        self._print_output(output)
        if not run.is_open:
            self._announced.discard(run.id)
            self.show(Output(run=run, chunks=[]))  # a last header, which says how it ended

    def _print_header(self, run: RunView, state: str, ending: str) -> None:
        """Print a run's time, job, number and state, and below them its command, if needed.

        `ending` is the text that follows the state, such as how long the run took.
        """
        self._current = run.id
        # A run that is queued, or that never started, is shown at the time when it was due.
        started_at = None if state == QUEUED else run.started_at
        when = render.paint(self._zone.readable(started_at or run.scheduled_at), "dim")
        name = render.paint(one_line(run.job), "bold")
        state_words = render.paint(state.replace("_", " "), render.STATE_STYLES[state])
        if run.warning:
            state_words += render.paint(" (suspect)", "yellow")
        print(f"{when} {name} #{run.id} {state_words}{one_line(ending)}")
        if run.is_task:
            print(render.paint(f"  $ {one_line(run.command)}", "dim"))
        else:
            render.print_command(self._command_of(run))

    def _print_output(self, output: Output) -> None:
        """Print the output line by line, each behind a bar that shows its stream."""
        # When searching, leave out the terminal's colour codes, which could split a match.
        for stream, text in output.parts(is_plain=bool(self._pattern)):
            lines = text.removesuffix("\n").split("\n")
            if self._pattern:
                lines = list(filter(self._pattern.search, lines))
            bar = render.paint(*_BARS[stream])
            if lines:
                print(bar + f"\n{bar}".join(lines))


def write_raw(chunks: list[Chunk]) -> None:
    """Write a run's output byte for byte: its stdout to ours, and all the rest to our stderr."""
    for chunk in chunks:
        stream = sys.stdout if chunk.stream == STDOUT else sys.stderr
        stream.buffer.write(chunk.data)
        stream.flush()


def say_if_failed(run: RunView) -> None:
    """Say on stderr how a run ended, unless it was a plain success."""
    is_suspect = bool(run.warning)
    if is_suspect:
        print(one_line(f"pycron: {run.job} succeeded, but {run.doubt}"), file=sys.stderr)
    elif run.exit_status or run.had_nothing_to_do:
        retry = "; it will be retried" if run.retry_at else ""
        outcome = f"{run.state.replace('_', ' ')}: {run.outcome}{retry}"
        print(one_line(f"pycron: {run.job} {outcome}"), file=sys.stderr)


def relay(outputs: Iterable[Output], as_json: bool) -> SystemExit:
    """Print the runs' output as it arrives, for `--wait`, and return an exit to raise.

    The exit's status is that of the first run that failed with no retry to come, or else 0.
    """
    status = 0
    for output in outputs:
        if as_json:
            print(json.dumps(output.to_json()))
        else:
            write_raw(output.chunks)
        run = output.run
        if not run.is_open:
            say_if_failed(run)
            is_last_attempt = run.retry_at is None
            if is_last_attempt:
                status = status or run.exit_status
    return SystemExit(status)
