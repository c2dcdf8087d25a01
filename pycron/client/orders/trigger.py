"""Triggers a job now, for real or as a trial: a test run that does not count as its work."""

import shlex
from collections.abc import Sequence

from pycron.client.connection import Connection
from pycron.client.queries.owed import Ledgers, some_of
from pycron.client.queries.pipeline import graph_of
from pycron.errors import PycronError
from pycron.model.options import DEFAULTS, Options, restore_options
from pycron.model.orders import Trial, Trigger, Triggered
from pycron.model.trial import read_variables


def trigger_job(
    connection: Connection, name: str, is_trial: bool, assignments: Sequence[str]
) -> Triggered:
    """Tell the scheduler to run a job now. `assignments` are variables, as NAME=value."""
    # Setting a variable that holds a secret is refused. The job's options are needed for that
    # check, since they can declare more names to be secrets.
    listing = connection.journal.jobs.get(name) if assignments else None
    options = restore_options(listing.options) if listing else DEFAULTS
    return connection.ask(trigger_order(name, options, is_trial, assignments))


def follower_notice(connection: Connection, name: str) -> str | None:
    """Return a warning about triggering a job that follows others, or None for any other job.

    Such a job normally gets values from the jobs that it follows, but a triggered run gets none. If
    the job owes a slot (a scheduled run that was left undone), the user may have meant to run that
    slot, so the warning gives the command for it.
    """
    try:
        parents = graph_of(connection.journal).parents(name)
        if not parents:
            return None
        command = Ledgers(connection.journal).owed_by(name).command(connection.zone_of(name))
    except PycronError:  # a broken journal must not block an order
        return None
    notice = f"{name} follows {some_of(parents)}, but a triggered run gets no values from above."
    if command:
        notice += f" `{shlex.join(command)}` runs the slot that it owes."
    return notice


def trigger_order(
    name: str, options: Options, is_trial: bool, assignments: Sequence[str]
) -> Trigger | Trial:
    """Build a Trial order if a trial is asked for or a variable is set, and else a Trigger."""
    if is_trial or assignments:
        return Trial(name, read_variables(assignments, options) or None)
    return Trigger(name)
