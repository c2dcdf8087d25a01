"""Describes a scheduler and its concerns, for `pycron status`, `ls` and `show`.

A concern is a problem that is still open, and a quiet one does not call for attention. A slot is a
time at which a job was due. A slot is owed while its work is undone, and is settled by a command
such as `pycron rerun`. An outage is a single cause, such as downtime, for which slots were missed.
`more_flags` are added to the commands that are suggested, so that they reach the same scheduler.
"""

import textwrap
import time
from collections.abc import Sequence

from pycron.cli import render
from pycron.cli.render import paint
from pycron.client.connection import Connection
from pycron.client.names import command_if_unnamed
from pycron.client.queries.concerns import ConcernView
from pycron.client.queries.owed import some_of
from pycron.text import one_line, plural
from pycron.units import relative, rough_duration

_MOST_COMMANDS = 3  # in the row of an outage
INDENT = " " * 13  # of the lines below a concern's heading


def headline(connection: Connection) -> str:
    """Return a line that counts the jobs, and says whether their scheduler is running.

    For example: "3 jobs of the running scheduler (pid 7, started 2h ago)".
    """
    scheduler = connection.scheduler
    jobs = plural(connection.job_count(), "job")
    now = time.time()
    if connection.is_live() and scheduler.cluster:
        nodes = connection.cluster().nodes
        stopping = sum(node.state == "stopping" for node in nodes)
        running = plural(len(nodes) - stopping, "node")
        more = f", {stopping:,} stopping" if stopping else ""
        return f"{jobs} of cluster {scheduler.cluster}, {running} running{more}"
    if connection.is_live():
        started = relative(scheduler.started_at or now, now)
        state = "stopping" if connection.stopping() else "running"
        return f"{jobs} of the {state} scheduler (pid {scheduler.pid}, started {started})"
    if scheduler.stopped_at:
        how = f"stopped {relative(scheduler.stopped_at, now)}"
    elif scheduler.started_at:
        how = "died"
    else:
        how = "never started"
    return f"Not running: {jobs} of the last scheduler, which {how}; `pycron run FILE` starts one"


def print_concern(
    concern: ConcernView, more_flags: Sequence[str] = (), job_command: str = ""
) -> None:
    """Print a concern with its reason, and the commands that explain it and settle it.

    `job_command` is the job's own command, to show if its name says too little.
    """
    _print_heading(concern, concern.job, concern.tally)
    render.print_command(job_command, INDENT)
    _print_sentence(concern.reason)
    _print_held_up([concern])
    _print_suggestion(concern.next_command(*more_flags))
    _print_settling(concern, more_flags)
    _print_choices_if_suspect(concern, more_flags)


def _print_choices_if_suspect(concern: ConcernView, more_flags: Sequence[str]) -> None:
    """Print what to do about a run that succeeded, but looks as if it did not work.

    Only the user can tell whether the run worked. So offer one command to run it again and one to
    accept it as normal, each only if it applies to this concern.
    """
    rerun_command = concern.repeating_command(*more_flags)
    if rerun_command:
        _print_sentence("if the job did not work, mend it and run it again:", "dim")
        _print_suggestion(rerun_command)
        if concern.repeating_caution:
            _print_sentence(concern.repeating_caution, "yellow")
    ack_normal_command = concern.teaching_command(*more_flags)
    if ack_normal_command:
        _print_sentence("if it did work, say so:", "dim")
        _print_suggestion(ack_normal_command)


def print_outage(
    connection: Connection, concerns: Sequence[ConcernView], more_flags: Sequence[str]
) -> None:
    """Print a single entry for all the jobs that missed slots for one cause, such as downtime.

    `concerns` has one concern for each job. The entry ends with the commands that would make up the
    work.
    """
    oldest = min(concerns, key=lambda each: each.since)
    owed = sum(each.owed.slots for each in concerns)
    # With one slot for each job, the number of jobs says it all.
    tally = f"{owed:,} slots owed" if owed > len(concerns) else None
    _print_heading(oldest, plural(len(concerns), "job"), tally)
    jobs = some_of([str(each.job) for each in concerns])
    _print_sentence(f"slots of {jobs} were missed: {oldest.outage}")
    _print_held_up(concerns)
    _print_suggestion(concerns[0].next_command(*more_flags))
    _print_settling_of_outage(connection, concerns, more_flags)


def _print_settling_of_outage(
    connection: Connection, concerns: Sequence[ConcernView], more_flags: Sequence[str]
) -> None:
    """Print the commands that would run the first few jobs' missed slots, and count the others."""
    settleable = [each for each in concerns if each.owed.settlement]  # those with such a command
    for concern in settleable[:_MOST_COMMANDS]:
        _print_settling(concern, more_flags)
        render.print_command(command_if_unnamed(connection, concern.job), INDENT + "  which ")
    if len(settleable) > _MOST_COMMANDS:
        _print_sentence(f"and {len(settleable) - _MOST_COMMANDS:,} more; --json lists all", "dim")
    # Slots that may have run after all get a caution instead of a command. The caution is the same
    # for every job, so print it only once.
    may_have_run = [each for each in concerns if each.owed.is_unknown]
    if may_have_run:
        _print_settling(may_have_run[0], more_flags)


def _print_heading(concern: ConcernView, subject: str | None, tally: str | None) -> None:
    """Print a concern's first line: its kind, its subject, its age and what is owed."""
    style = "dim" if concern.is_quiet else render.STATE_STYLES[concern.kind]
    age = rough_duration(max(1, round(time.time() - concern.since)))
    parts = [subject and paint(one_line(subject), "bold"), f"for {age}", tally]
    quiet = " (quiet)" if concern.is_quiet else ""
    # A job whose command only stopped at its opening test, as in `test -f ready && work`, has not
    # really failed. So label it "guard", and not "failing".
    kind = "guard" if concern.is_guard else concern.kind
    print(f"  {paint(f'{kind:<11}', style)}{', '.join(filter(None, parts))}{quiet}")


def _print_held_up(concerns: Sequence[ConcernView]) -> None:
    """Print which other jobs these concerns keep from running, if any."""
    held_up = [each.words for concern in concerns for each in concern.held_up]
    if held_up:
        _print_sentence(f"holds up {some_of(held_up)}")


def _print_settling(concern: ConcernView, more_flags: Sequence[str]) -> None:
    """Print the command that would do the concern's owed work, and any caution about it."""
    command = concern.settling_command(*more_flags)
    if command:
        _print_suggestion(command)
    if concern.owed.caution:
        _print_sentence(concern.owed.caution, "yellow")


def _print_suggestion(command: str) -> None:
    print(INDENT + paint(f"$ {one_line(command)}", "cyan"))


def _print_sentence(text: str, style: str | None = None) -> None:
    """Print indented text, wrapped to at most three lines."""
    room = max(20, render.width() - len(INDENT))
    for line in textwrap.wrap(one_line(text), room, max_lines=3, break_on_hyphens=False):
        print(INDENT + paint(line, style))
