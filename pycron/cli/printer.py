"""Runs and their output, on a terminal."""

import json
import re
import sys

from pycron.cli import render
from pycron.insight.access import scheduler_zone
from pycron.insight.runs import Progress, output_json, run_json, texts_of
from pycron.journal.reader import Journal
from pycron.model.job import task_command
from pycron.model.run import QUEUED, RUNNING, STDERR, Chunk, Run, describe_outcome
from pycron.schedule.zones import get_zone
from pycron.text import decode, one_line, plural, printable
from pycron.units import rough_duration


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
        return not self._pattern or bool(
            self._pattern.search(decode(b"".join(c.data for c in output)))
        )

    def show(self, progress: Progress, *, is_update: bool = False) -> None:
        run, output = progress
        if self._as_json:
            print(
                json.dumps(run_json(run, self._zones.get(run.job, self.zone)) | output_json(output))
            )
        elif self._raw:
            write_raw(output)
        elif not is_update or (progress.is_over and run.id not in self._announced):
            print(self._header(run))
            self._print_output(run, output)
        else:
            is_new = run.state == RUNNING and run.id not in self._announced
            if is_new or (output and self._current != run.id):
                self._announced.add(run.id)
                print(
                    self._header(
                        run._replace(
                            state=RUNNING, ended_at=None, reason=None, exit_code=None, retry_at=None
                        )
                    )
                )
            self._print_output(run._replace(result=None), output)
            if progress.is_over:
                self._announced.discard(run.id)
                self.show(Progress(run, []))

    def _header(self, run: Run) -> str:
        self._current = run.id
        started = run.scheduled_at if run.state == QUEUED else run.started_at or run.scheduled_at
        when = render.paint(f"{self.zone.local(started):%Y-%m-%d %H:%M:%S}", "dim")
        name = render.paint(one_line(run.job), "bold")
        return f"{when} {name} #{run.id} {summary(run, self._in_cluster)}"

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


def summary(run: Run, with_node: bool = False) -> str:
    text = render.paint(run.state.replace("_", " "), render.STATE_STYLES[run.state])
    if run.slots > 1:
        span = rough_duration((run.last_slot or 0) - run.scheduled_at)
        text += f" {plural(run.slots, 'slot')} over {span}"
    if run.duration is not None:
        text += f" in {rough_duration(run.duration)}"
    notes = [f"attempt {run.attempt}"] * (run.attempt > 1) + [f"shard {run.shard}"] * (
        run.shard is not None
    )
    notes += [f"on {run.node}"] * bool(with_node and run.node and run.started_at)
    notes += [run.cause] * (run.cause in ("manual", "catch-up"))
    rest = f" ({', '.join(notes)})" if notes else ""
    if outcome := describe_outcome(run):
        rest += f": {outcome}"
    if run.retry_at:
        rest += f"; retry after {rough_duration(run.retry_at - (run.ended_at or 0))}"
    return text + one_line(rest)
