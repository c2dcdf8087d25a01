"""Refusing the redirects that would lose an alert, in the delivering child.

After a 301 or a 302, requests turns a POST into a GET with no body. Whatever answers that, such as
a sign-in page, would pass for a delivery. Apprise makes its own requests, so the check is put
into the library.
"""

import threading
from typing import Any
from urllib.parse import urlsplit

import requests

_DROP_THE_BODY = (301, 302)  # a 303 says that the POST was taken
_REDIRECTS_AFTER_TAKING = "script.google.com"
_follow = requests.Session.rebuild_method
_by_thread = threading.local()


def refuse_those_that_drop_the_body() -> None:
    requests.Session.rebuild_method = _follow_unless_dropped  # type: ignore[method-assign,assignment]


def refusal() -> str | None:
    """Return why this thread's request was given up, if that was for a redirect."""
    status = getattr(_by_thread, "status", None)
    return status and f"the service answered {status}, a redirect; use the address that it leads to"


def _follow_unless_dropped(session: requests.Session, next_request: Any, answer: Any) -> None:
    has_body = answer.request.method != "GET"
    was_taken = urlsplit(answer.url).hostname == _REDIRECTS_AFTER_TAKING
    if answer.status_code in _DROP_THE_BODY and has_body and not was_taken:
        _by_thread.status = answer.status_code
        raise requests.TooManyRedirects
    _follow(session, next_request, answer)
