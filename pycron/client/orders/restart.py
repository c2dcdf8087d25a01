"""Restarts the scheduler in place."""

from pycron.client.connection import Connection
from pycron.client.queries.versions import read_versions
from pycron.errors import PycronError
from pycron.model.requests import Restart, Restarted


def restart_scheduler(connection: Connection) -> Restarted:
    """Restart the scheduler as the installed version, and return once it answers again."""
    versions = read_versions(connection)
    if not versions.can_restart:
        raise PycronError(
            f"pycron {versions.running} cannot restart itself",
            "stop it and start it again, at a time when no job is running",
        )
    return connection.ask(Restart())
