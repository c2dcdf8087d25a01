"""The installed pycron's answer to whether it could take a running scheduler's place.

It does all that a start does before it takes the state directory, and writes nothing.
"""

import gc
import os
import sys

from pycron import __version__
from pycron.config.secret_files import given_credential
from pycron.daemon import __main__  # noqa: F401 (a broken installation must fail here)
from pycron.daemon.launch import check_settings
from pycron.daemon.reload import Reloader
from pycron.errors import PycronError
from pycron.journal import location
from pycron.journal.reader import Journal, open_for_reading
from pycron.journal.schema import check_sqlite, translated
from pycron.model import handover, named
from pycron.model.handover import Rehearsal, Successor
from pycron.model.settings import Settings
from pycron.process.interpreter import own_python

_STOP_AND_START = "stop the scheduler, and start it again"
_LAYOUT_STEPS = (
    "stop and start the nodes one at a time; the new ones wait until the last old one has gone"
)


def main() -> None:
    """Tell a running scheduler whether this version of pycron could replace it, and exit.

    The running scheduler starts this process when it is asked to restart. The question comes on
    stdin as JSON, and the answer goes to stdout.
    """
    gc.disable()  # loading makes many objects, and this process soon ends
    try:
        _rehearse(named.loads(Rehearsal, sys.stdin.read()))
        answer = Successor(__version__, own_python(location.SCHEDULER_MODULE))
    except PycronError as error:
        answer = Successor(__version__, refusal=error.message, hint=error.hint)
    print(named.dumps(answer), flush=True)
    os._exit(0)  # freeing ten thousand jobs would only add to the wait


def _rehearse(asked: Rehearsal) -> None:
    """Raise the first reason why this version could not take over."""
    if asked.format > handover.VERSION:
        raise PycronError("it cannot take over from a later release", _STOP_AND_START)
    settings = named.loads(Settings, asked.settings)
    check_settings(settings)
    _load_optional_parts(settings)
    if settings.web:
        given_credential("PYCRON_WEB_TOKEN")  # raises if its file has gone since the start
    if settings.redis:
        _check_cluster(settings, asked.layout)
    if settings.fleet:
        from pycron.fleet.store import Store

        Store(settings.fleet)  # checks the URL and its files
    _check_journal(os.path.join(settings.state_dir or "", location.JOURNAL))
    for error in Reloader(settings).first_load().loaded.errors:
        # Only a new error counts. The running scheduler already passes over the known ones.
        if error.place not in asked.known_errors:
            raise PycronError(str(error).partition("\n")[0], "`pycron check` shows each problem")


def _load_optional_parts(settings: Settings) -> None:
    """Import the optional parts that these settings use, so that a broken one fails now."""
    wanted = {
        "pycron.cluster.backend": settings.redis,
        "pycron.fleet.member": settings.fleet,
        "pycron.endpoints.dashboard": settings.web,
        "pycron.endpoints.metrics.server": settings.metrics,
        "pycron.log.supercronic": settings.log_style == "supercronic",
    }
    for module, is_wanted in wanted.items():
        if is_wanted:
            __import__(module)


def _check_cluster(settings: Settings, layout: int | None) -> None:
    """Raise an error if the Redis URL is unusable, or this version lays out its keys differently.

    `layout` is the number of the layout that the running scheduler uses in Redis.
    """
    from pycron.cluster.connection import Connection
    from pycron.cluster.records import FORMAT

    Connection(settings.redis or "", settings.cluster or "")  # checks the URL and its files
    if layout != FORMAT:
        raise PycronError("it keeps the cluster in Redis in another layout", _LAYOUT_STEPS)


def _check_journal(path: str) -> None:
    """Raise an error if this version cannot read the journal's open runs."""
    check_sqlite()
    with translated("read", path), Journal(open_for_reading(path), is_live=True) as journal:
        journal.open_records()
