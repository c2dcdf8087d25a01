"""Triggering a job, for real or as a trial."""

from collections.abc import Sequence

from pycron.client.connection import Connection
from pycron.model.options import DEFAULTS, Options, restore_options
from pycron.model.orders import Trial, Trigger, Triggered
from pycron.model.trial import read_variables


def trigger_job(
    connection: Connection, name: str, is_trial: bool, assignments: Sequence[str]
) -> Triggered:
    # Only the job's own options tell which other names are those of secrets.
    listing = connection.journal.jobs.get(name) if assignments else None
    options = restore_options(listing.options) if listing else DEFAULTS
    return connection.ask(trigger_order(name, options, is_trial, assignments))


def trigger_order(
    name: str, options: Options, is_trial: bool, assignments: Sequence[str]
) -> Trigger | Trial:
    """Return the order to give. To set a variable, as NAME=value, makes it a trial."""
    if is_trial or assignments:
        return Trial(name, read_variables(assignments, options) or None)
    return Trigger(name)
