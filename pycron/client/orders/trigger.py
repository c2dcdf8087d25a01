"""Triggers a job now, for real or as a trial: a test run that does not count as its work."""

from collections.abc import Sequence

from pycron.client.connection import Connection
from pycron.model.options import DEFAULTS, Options, restore_options
from pycron.model.orders import Trial, Trigger, Triggered
from pycron.model.trial import read_variables


def trigger_job(
    connection: Connection, name: str, is_trial: bool, assignments: Sequence[str]
) -> Triggered:
    """Tell the scheduler to run a job now. `assignments` are variables, as NAME=value."""
    # Only the job's own options tell which other names are those of secrets.
    listing = connection.journal.jobs.get(name) if assignments else None
    options = restore_options(listing.options) if listing else DEFAULTS
    return connection.ask(trigger_order(name, options, is_trial, assignments))


def trigger_order(
    name: str, options: Options, is_trial: bool, assignments: Sequence[str]
) -> Trigger | Trial:
    """Build a Trial order if a trial is asked for or a variable is set, and else a Trigger."""
    if is_trial or assignments:
        return Trial(name, read_variables(assignments, options) or None)
    return Trigger(name)
