"""Sending one request, in the delivering child. Each function returns why it failed, or None.

A reason never quotes a library's message, since those can hold the URL.
"""

import base64
import contextlib
import importlib
import logging
import re
import threading
import urllib.error
import urllib.parse
import urllib.request
import uuid
from collections.abc import Callable
from typing import Any

from pycron.notify.fitting import fit

Request = dict[str, Any]

_TIMEOUT = 10
_UNREACHABLE = "the service could not be reached"
# healthchecks.io says so with a status of 200.
_UNKNOWN_CHECK = b"OK (not found)"
# What the libraries would import in the middle of a request.
_LATE_IMPORTS = ("encodings.idna", "encodings.ascii", "encodings.latin_1", "netrc")
_LATE_IMPORTS_OF_APPRISE = (*_LATE_IMPORTS, "idna.uts46data")


def load(kind: str) -> Callable[[Request], str | None]:
    """Import all the code that a kind of request needs, and return the function that sends one."""
    for name in _LATE_IMPORTS_OF_APPRISE if kind == "notify" else _LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if kind == "notify":
        import apprise

        apprise.Apprise().add("json://localhost")  # the first URL imports every plugin
        logging.getLogger("apprise").addHandler(_apprise_log)
    elif kind == "sentry":
        importlib.import_module("sentry_sdk")
    return {"notify": _apprise, "ping": _ping, "sentry": _sentry}[kind]


class _AppriseLog(logging.Handler):
    """Keeps what Apprise logs on each thread, since it tells an HTTP status in no other way."""

    def __init__(self) -> None:
        super().__init__()
        self._by_thread = threading.local()

    @property
    def text(self) -> str:
        return getattr(self._by_thread, "text", "")

    def emit(self, record: logging.LogRecord) -> None:
        self._by_thread.text = self.text + record.getMessage()


_apprise_log = _AppriseLog()


def _apprise(request: Request) -> str | None:
    import apprise

    # With a deadline, Apprise 2 sends from a small pool of threads, which dead servers would fill.
    inline: dict[str, Any] = {"async_mode": False}
    if hasattr(apprise.AppriseAsset, "_service_timeout"):
        inline["service_timeout"] = 0
    alert = request["alert"]
    sender = apprise.Apprise(asset=apprise.AppriseAsset(**inline))
    if not sender.add(request["target"]):
        return "Apprise cannot use the URL"
    message = alert["message"]
    if "overflow=" not in request["target"].lower():
        for service in sender:
            message = fit(message, alert["title"], service)
            service.overflow_mode = apprise.OverflowMode.TRUNCATE  # if even the facts are too long
    kind = apprise.NotifyType.WARNING
    if alert["event"] in ("recovery", "success", "test"):
        kind = apprise.NotifyType.SUCCESS
    elif alert["event"] in ("failure", "scheduler"):
        kind = apprise.NotifyType.FAILURE
    text = apprise.NotifyFormat.TEXT  # so that output is escaped for services that take HTML
    if sender.notify(message, alert["title"], kind, body_format=text):
        return None
    status = re.search(r"error=(\d{3})\b", _apprise_log.text)
    return f"the service answered {status[1]}" if status else _UNREACHABLE


def _http_request(request: Request) -> urllib.request.Request:
    """Build a ping: a POST below the URL if it has a signal, or else a GET of the URL itself."""
    url = urllib.parse.urlsplit(request["target"])
    login, _, host = url.netloc.rpartition("@")
    headers = {"User-Agent": "pycron", "Content-Type": "text/plain; charset=utf-8"}
    if login:
        credentials = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        headers["Authorization"] = f"Basic {credentials}"
    if "signal" not in request:
        return urllib.request.Request(request["target"].replace(url.netloc, host, 1), None, headers)
    path = f"{url.path.rstrip('/')}/{request['signal']}"
    rid = uuid.uuid5(uuid.NAMESPACE_OID, ascii(request["slot"]))
    query = f"{url.query}&rid={rid}" if url.query else f"rid={rid}"
    address = url._replace(netloc=host, path=path, query=query).geturl()
    return urllib.request.Request(address, request["body"].encode(), headers)


def _ping(request: Request) -> str | None:
    try:
        with urllib.request.urlopen(_http_request(request), timeout=_TIMEOUT) as reply:
            if reply.read(len(_UNKNOWN_CHECK)) == _UNKNOWN_CHECK:
                return "the service does not know that check"
    except urllib.error.HTTPError as error:
        return f"the service answered {error.code}"
    except OSError:
        return _UNREACHABLE
    return None


def _sentry(request: Request) -> str | None:
    import sentry_sdk

    losses: list[str] = []

    class Transport(sentry_sdk.HttpTransport):
        def on_dropped_event(self, reason: str) -> None:
            losses.append(reason)

    client = sentry_sdk.Client(
        **request["target"],
        transport=Transport,
        default_integrations=False,
        send_client_reports=False,
    )
    client.capture_event(request["event"])
    client.close(timeout=3600)  # a flush that times out says nothing, so the scheduler ends this
    if not losses:
        return None
    status = losses[0].removeprefix("status_")
    return f"the service answered {status}" if status.isdecimal() else _UNREACHABLE
