"""The Events page, which lists what happened other than runs."""

from typing import Any

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.queries.events import latest_events, pruned_event_kinds
from pycron.client.times import read_period
from pycron.errors import NotFoundError, UsageError
from pycron.model.filters import NoteFilter
from pycron.model.history import Topic
from pycron.web.pages.rendering import page
from pycron.web.parameters import Filters, number

_PAGE_SIZE = 50
_TROUBLE = "trouble"  # the choice for every warning and error
# An event's kind is its topic, or its level if it has none.
_KINDS = [_TROUBLE, *sorted(Topic), "info", "warning", "error"]


def _events(request: Request, connection: Connection) -> dict[str, Any]:
    """Gather one page of the events that match the URL's filters, for the Events template."""
    asked = Filters(request, ("job", "kind", "since", "until"))
    offset = number(request, "offset", 0)
    values = {"asked": asked, "kinds": _KINDS, "offset": offset, "size": _PAGE_SIZE}
    try:
        kind = asked.choice("kind", _KINDS)
        job, is_prefix = asked.job(connection)
        wanted = NoteFilter(
            job=job,
            is_prefix=is_prefix,
            kind="" if kind == _TROUBLE else kind,
            only_trouble=kind == _TROUBLE,
            period=read_period(asked["since"], asked["until"], connection.zone),
        )
    except (UsageError, NotFoundError) as error:  # shown beside the form, to be put right
        return values | {"error": error}
    # Read one event more than fits on a page, to learn whether there is an older page.
    found = latest_events(connection, wanted, offset, _PAGE_SIZE + 1)
    # The page warns if old events of a kind that it lists may have been deleted (pruned).
    pruned = pruned_event_kinds(connection, wanted.period)
    if wanted.kind:
        pruned = [each for each in pruned if each == wanted.kind]
    return values | {
        "error": None,
        "notes": [event.note for event in found[:_PAGE_SIZE]],
        "has_older": len(found) > _PAGE_SIZE,
        "pruned": pruned,
    }


ROUTES = [page("/events", "events", _events)]
