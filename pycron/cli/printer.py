"""Runs and their output, on a terminal."""

import json
import re
import sys

from pycron.cli import render
from pycron.insight.access import scheduler_zone
from pycron.insight.runs import Progress, output_json, run_json, texts_of
from pycron.journal.reader import Journal
from pycron.model.job import task_command
from pycron.model.output import STDERR, Chunk
from pycron.model.run import QUEUED, RUNNING, Run, describe_ending
from pycron.schedule.zones import get_zone
from pycron.text import decode, one_line, printable


class Printer:
    def __init__(
        self, journal: Journal, pattern: re.Pattern[str] | None, *, raw: bool, as_json: bool
    ):
        self.zone = scheduler_zone(journal)
        self._pattern, self._raw, self._as_json = pattern, raw, as_json
        self._in_cluster = bool(journal.scheduler().get("cluster"))
        elsewhere = journal.zones_other_than(self.zone.name) if as_json else {}
        self._zones = {job: get_zone(name) for job, name in elsewhere.items()}
        self._announced: set[int] = set()
        self._current: int | None = None

    def matches(self, output: list[Chunk]) -> bool:
        if not self._pattern:
            return True
        return bool(self._pattern.search(decode(b"".join(chunk.data for chunk in output))))

    def show(self, progress: Progress, *, is_update: bool = False) -> None:
        run, output = progress
        if self._as_json:
            zone = self._zones.get(run.job, self.zone)
            print(json.dumps(run_json(run, zone) | output_json(output)))
        elif self._raw:
            write_raw(output)
        elif not is_update or (progress.is_over and run.id not in self._announced):
            print(self._header(run))
            self._print_output(run, output)
        else:
            self._show_update(progress)

    def _show_update(self, progress: Progress) -> None:
        """Runs interleave, so a header says whose output follows."""
        run, output = progress
        is_new = run.state == RUNNING and run.id not in self._announced
        if is_new or (output and self._current != run.id):
            self._announced.add(run.id)
            live = run._replace(ended_at=None, reason=None, exit_code=None, retry_at=None)
            print(self._header(live._replace(state=RUNNING)))
        self._print_output(run._replace(result=None), output)
        if progress.is_over:
            self._announced.discard(run.id)
            self.show(Progress(run, []))

    def _header(self, run: Run) -> str:
        self._current = run.id
        started = run.scheduled_at if run.state == QUEUED else run.started_at or run.scheduled_at
        when = render.paint(f"{self.zone.local(started):%Y-%m-%d %H:%M:%S}", "dim")
        name = render.paint(one_line(run.job), "bold")
        return f"{when} {name} #{run.id} {_summary(run, self._in_cluster)}"

    def _print_output(self, run: Run, output: list[Chunk]) -> None:
        if run.task:
            print(render.paint(f"  $ {one_line(task_command(run.task))}", "dim"))
        for stream, text in texts_of(output):
            lines = printable(text.replace("\r\n", "\n")).removesuffix("\n").split("\n")
            if self._pattern:
                lines = list(filter(self._pattern.search, lines))
            bar = render.paint("  ! ", "red") if stream == STDERR else render.paint("  | ", "dim")
            if lines:
                print(bar + f"\n{bar}".join(lines))
        if run.result:
            print(f"  = {one_line(run.result)}")


def write_raw(output: list[Chunk]) -> None:
    for chunk in output:
        stream = sys.stderr if chunk.stream == STDERR else sys.stdout
        stream.buffer.write(chunk.data)
        stream.flush()


def _summary(run: Run, with_node: bool) -> str:
    notes = {
        f"attempt {run.attempt}": run.attempt > 1,
        f"shard {run.shard}": run.shard is not None,
        f"on {run.node}": with_node and run.node and run.started_at,
        run.cause: run.cause in ("manual", "catch-up"),
    }
    state = render.paint(run.state.replace("_", " "), render.STATE_STYLES[run.state])
    return state + one_line(describe_ending(run, [note for note in notes if notes[note]]))
