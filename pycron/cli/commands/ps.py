"""Implements `pycron ps`, which shows what is running and what is waiting.

A replay is a rerun or a backfill, and has a row of its own. A task is a one-off command.
"""

import time

from pycron.cli import flags, render
from pycron.cli.render import Caption, Cell, Column
from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice, pause_notice
from pycron.client.names import command_if_unnamed
from pycron.client.queries.queue import Activity, Queue, read_queue
from pycron.client.queries.runs import RunView
from pycron.model.replay import Replay
from pycron.text import plural
from pycron.units import relative, rough_duration, rough_size


def ps(
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Show what is running and what is waiting.

    \b
    Examples:
      pycron ps
    """
    with Connection(state_dir, redis, cluster) as connection:
        render.print_notice(lag_notice(connection))
        queue = read_queue(connection)
        now = time.time()
        if as_json:
            render.print_json(queue.to_json(now))
        elif queue.entries or queue.unlisted or queue.replays:
            _show(connection, queue, now)
        elif connection.is_live():
            print("Nothing is running or waiting.")
        render.print_notice(pause_notice(connection))
        # For a cluster read through Redis, `is_live` is true even when no node is running.
        if connection.is_live() and not connection.is_running():
            render.print_notice(
                "No node is running: nothing will start, and any run above may be over"
            )
        connection.require_live()  # last, so that what a stopped scheduler left is still shown


def _show(connection: Connection, queue: Queue, now: float) -> None:
    """Print the table of replays and runs, and how many more tasks are waiting."""
    in_cluster = bool(connection.scheduler.cluster)
    numbers = [Column(title, is_number=True) for title in ("PID", "AGE", "CPU", "MEMORY")]
    columns = [Column("RUN", is_number=True), Column("JOB", 15), Column("STATE"), *numbers]
    columns.append(Column("NODE, NOTE" if in_cluster else "NOTE", 10))
    rows = [_replay_row(job, replay, now) for job, replay in queue.replays]
    rows += [_row(entry, now, in_cluster) for entry in queue.entries]
    # A generated name says little, so such a job's row also shows its command.
    runs = [entry.run for entry in queue.entries]
    commands = [command_if_unnamed(connection, job) for job, _ in queue.replays]
    commands += [command_if_unnamed(connection, run.job, run.stored) for run in runs]
    if rows:
        captions = [Caption(command) for command in commands]
        print("\n".join(render.table(columns, rows, captions, indent=" " * 5)))
    if queue.unlisted:
        print(f"{plural(queue.unlisted, 'more task')} waiting")


def _replay_row(job: str, replay: Replay, now: float) -> list[Cell | str]:
    """Return the cells for a rerun or a backfill, with its progress as the note."""
    age = rough_duration(max(0, now - replay.started_at))
    return ["-", job, replay.cause, "-", age, "-", "-", replay.progress]


def _row(entry: Activity, now: float, in_cluster: bool) -> list[Cell | str]:
    """Return a run's cells: its number, job, state, pid, age, CPU time, memory and a note."""
    run = entry.run
    age = run.age(now)  # negative if it is not due yet
    notes = [run.node if in_cluster else None, "trial" if run.is_trial else None, _detail(run, now)]
    return [
        str(run.id or "-"),
        run.job,
        render.state_cell(run.state),
        str(run.pid or "-"),
        rough_duration(age) if age >= 0 else relative(run.scheduled_at, now),
        "-" if entry.cpu_seconds is None else rough_duration(entry.cpu_seconds),
        "-" if entry.rss is None else rough_size(entry.rss),
        Cell(" ".join(filter(None, notes)), "dim"),
    ]


def _detail(run: RunView, now: float) -> str:
    """Return a run's note: when it will start if delayed, or else why it waits.

    In the second case, a task's command is added.
    """
    if run.not_before:
        verb = "retry" if run.attempt > 1 else "starts"
        return f"{verb} {relative(run.not_before, now)}"
    why_waiting = run.outcome.removeprefix("waiting ")  # its state says that much already
    return "; ".join(filter(None, [why_waiting, run.command]))
