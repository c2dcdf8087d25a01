"""Refusing the redirects that would lose an alert. This runs in a child process.

After a 301 or a 302, the requests library turns a POST into a GET with no body. If a sign-in page,
say, answered that GET, the alert would seem to have been delivered. Apprise makes its own requests,
so the check is patched into the requests library.
"""

import threading
from typing import Any
from urllib.parse import urlsplit

import requests

_STATUSES_THAT_DROP_THE_BODY = (301, 302)  # a 303 says that the POST was accepted
_HOST_THAT_REDIRECTS_ON_SUCCESS = "script.google.com"
_original_rebuild_method = requests.Session.rebuild_method
_by_thread = threading.local()


def install_check() -> None:
    """Make the requests library refuse every redirect that would drop a request's body."""
    requests.Session.rebuild_method = _checked_rebuild_method  # type: ignore[method-assign,assignment]


def why_refused() -> str | None:
    """Return the reason if this thread's request was refused for a redirect, and otherwise None."""
    status = getattr(_by_thread, "status", None)
    if not status:
        return None
    return f"the service answered {status}, a redirect; use the address that it leads to"


def _checked_rebuild_method(session: requests.Session, next_request: Any, answer: Any) -> None:
    """Raise an error if following a redirect would lose the body, and otherwise let it go ahead.

    This replaces `Session.rebuild_method`, which requests calls for each redirect. Apprise hides
    the error, so the status is also kept for `why_refused`.
    """
    has_body = answer.request.method != "GET"
    was_accepted = urlsplit(answer.url).hostname == _HOST_THAT_REDIRECTS_ON_SUCCESS
    if answer.status_code in _STATUSES_THAT_DROP_THE_BODY and has_body and not was_accepted:
        _by_thread.status = answer.status_code
        raise requests.TooManyRedirects
    _original_rebuild_method(session, next_request, answer)
