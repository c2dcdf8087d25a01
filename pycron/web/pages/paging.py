"""Splits a searched list into numbered pages."""

import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from starlette.requests import Request

from pycron.web.pages.rendering import PAGE_SIZE
from pycron.web.parameters import number


class _Counted(Protocol):
    @property
    def total(self) -> int: ...


_Found = TypeVar("_Found", bound=_Counted)


def paged(
    request: Request, find: Callable[[str, int, int], _Found]
) -> tuple[_Found, dict[str, Any]]:
    """Return the page that the URL asks for, and the values for the search box and the pager.

    `find` takes the search's text, an offset and a limit. If the page number is too high, return
    the last page.
    """
    search = request.query_params.get("q", "").strip()
    wanted = max(1, number(request, "page", 1, 10**6))
    found = find(search, (wanted - 1) * PAGE_SIZE, PAGE_SIZE)
    pages = max(1, math.ceil(found.total / PAGE_SIZE))
    if wanted > pages:
        wanted = pages
        found = find(search, (wanted - 1) * PAGE_SIZE, PAGE_SIZE)
    return found, {"total": found.total, "search": search, "number": wanted, "pages": pages}
