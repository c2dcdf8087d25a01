"""A searched list of jobs, a page at a time."""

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
    """With what the search box and the pager need. A page past the last gives the last."""
    search = request.query_params.get("q", "").strip()
    at = max(1, number(request, "page", 1, 10**6))
    found = find(search, (at - 1) * PAGE_SIZE, PAGE_SIZE)
    pages = max(1, -(-found.total // PAGE_SIZE))
    if at > pages:
        at = pages
        found = find(search, (at - 1) * PAGE_SIZE, PAGE_SIZE)
    return found, {"total": found.total, "search": search, "number": at, "pages": pages}
