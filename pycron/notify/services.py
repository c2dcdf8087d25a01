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
_LATE_IMPORTS_OF_APPRISE = ("idna.uts46data",)


def load(kind: str) -> Callable[[Request], str | None]:
    """The sender for a kind of request, with all the code that it needs already imported."""
    for name in (*_LATE_IMPORTS, *(_LATE_IMPORTS_OF_APPRISE if kind == "notify" else ())):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if kind == "notify":
        import apprise

        apprise.Apprise().add("json://localhost")  # the first URL imports every plugin
        logging.getLogger("apprise").addHandler(_complaints)
    elif kind == "sentry":
        importlib.import_module("sentry_sdk")
    return {"notify": _apprise, "ping": _ping, "sentry": _sentry}[kind]


class _Complaints(logging.Handler):
    """What Apprise has logged, by thread. It tells a status in no other way."""

    def __init__(self) -> None:
        super().__init__()
        self._said = threading.local()

    @property
    def text(self) -> str:
        return getattr(self._said, "text", "")

    def emit(self, record: logging.LogRecord) -> None:
        self._said.text = self.text + record.getMessage()


_complaints = _Complaints()


def _apprise(request: Request) -> str | None:
    import apprise

    # With a deadline, Apprise 2 sends from a small pool of threads, which dead servers would fill.
    inline: dict[str, Any] = {"async_mode": False}
    if hasattr(apprise.AppriseAsset, "_service_timeout"):
        inline["service_timeout"] = 0
    alert, sender = request["alert"], apprise.Apprise(asset=apprise.AppriseAsset(**inline))
    if not sender.add(request["target"]):
        return "Apprise cannot use the URL"
    message = alert["message"]
    if "overflow=" not in request["target"].lower():
        for service in sender:
            message = fit(message, alert["title"], service)
            service.overflow_mode = apprise.OverflowMode.TRUNCATE  # if even the facts are too long
    kinds = dict.fromkeys(("recovery", "success", "test"), apprise.NotifyType.SUCCESS)
    kinds |= dict.fromkeys(("failure", "scheduler"), apprise.NotifyType.FAILURE)
    kind = kinds.get(alert["event"], apprise.NotifyType.WARNING)
    text = apprise.NotifyFormat.TEXT  # so that output is escaped for services that take HTML
    if sender.notify(message, alert["title"], kind, body_format=text):
        return None
    status = re.search(r"error=(\d{3})\b", _complaints.text)
    return f"the service answered {status[1]}" if status else _UNREACHABLE


def _ping(request: Request) -> str | None:
    url = urllib.parse.urlsplit(request["target"])
    login, _, host = url.netloc.rpartition("@")
    address, body = request["target"].replace(url.netloc, host, 1), None
    if "signal" in request:
        path = f"{url.path.rstrip('/')}/{request['signal']}"
        rid = uuid.uuid5(uuid.NAMESPACE_OID, ascii(request["slot"]))
        query = "&".join(filter(None, [url.query, f"rid={rid}"]))
        address = url._replace(netloc=host, path=path, query=query).geturl()
        body = request["body"].encode()
    headers = {"User-Agent": "pycron", "Content-Type": "text/plain; charset=utf-8"}
    if login:
        headers["Authorization"] = (
            "Basic " + base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        )
    try:
        ping = urllib.request.Request(address, body, headers)
        with urllib.request.urlopen(ping, timeout=_TIMEOUT) as reply:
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
