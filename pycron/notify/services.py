"""Sending one alert, ping or Sentry event. This runs in a child process.

Each `_send` function returns why it failed, or None. A reason never quotes a library's message,
since those can hold the URL.
"""

import contextlib
import importlib
import logging
import re
import threading
from collections.abc import Callable
from typing import Any

from pycron.notify.fitting import fit

Request = dict[str, Any]

_UNREACHABLE = "the service could not be reached"
# Modules that the libraries import only in the middle of a request. By then the process may have
# switched to a user who cannot read them, so `load` imports them beforehand.
_LATE_IMPORTS = (
    "encodings.idna",
    "encodings.ascii",
    "encodings.latin_1",
    "netrc",
    "idna.uts46data",
)


def load(kind: str) -> Callable[[Request], str | None]:
    """Import all the code that a kind of request needs, and return the function that sends one.

    Everything is imported now, since the process may later switch to a user who cannot read the
    code.
    """
    for name in _LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if kind == "notify":
        import apprise

        from pycron.notify import redirects

        redirects.install_check()
        apprise.Apprise().add("json://localhost")  # the first URL imports every plugin
        logging.getLogger("apprise").addHandler(_apprise_log)
    elif kind == "ping":
        importlib.import_module("pycron.notify.pings")
    elif kind == "sentry":
        importlib.import_module("sentry_sdk")
    return {"notify": _send_alert, "ping": _send_ping, "sentry": _send_to_sentry}[kind]


class _AppriseLog(logging.Handler):
    """Keeps what Apprise logs on each thread, since only that log shows an HTTP status."""

    def __init__(self) -> None:
        super().__init__()
        self._by_thread = threading.local()

    @property
    def text(self) -> str:
        return getattr(self._by_thread, "text", "")

    def emit(self, record: logging.LogRecord) -> None:
        self._by_thread.text = self.text + record.getMessage()


_apprise_log = _AppriseLog()


def _send_alert(request: Request) -> str | None:
    """Send an alert through Apprise, cut to the length that its service takes."""
    import apprise

    from pycron.notify import redirects

    alert = request["alert"]
    sender = _apprise_on_this_thread()
    if not sender.add(request["target"]):
        return "Apprise cannot use the URL; a webhook is json://HOST, or jsons://HOST for HTTPS"
    # Override Apprise's `parse` and `overflow` settings, unless the user has set them in the URL.
    lowercase_url = request["target"].lower()
    if "parse=" not in lowercase_url:
        for service in sender:
            if "parse" in service.template_args:
                # Otherwise Discord would notify anyone whom a job's output mentions.
                service.parse = False
    message = alert["message"]
    if "overflow=" not in lowercase_url:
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
    status = re.search(r"error=(\d{3})\b", _apprise_log.text)  # how Apprise logs an HTTP status
    if status:
        return f"the service answered {status[1]}"
    return redirects.why_refused() or _UNREACHABLE


def _apprise_on_this_thread() -> Any:
    """Return an Apprise object that sends on the calling thread, where its log can be read."""
    import apprise

    settings: dict[str, Any] = {"async_mode": False}
    # Given a timeout, Apprise 2 would use a small pool of threads, which dead servers would fill.
    has_timeout_setting = hasattr(apprise.AppriseAsset, "_service_timeout")
    if has_timeout_setting:
        settings["service_timeout"] = 0
    return apprise.Apprise(asset=apprise.AppriseAsset(**settings))


def _send_ping(request: Request) -> str | None:
    from pycron.notify import pings

    try:
        return pings.send(request)
    except OSError:  # every error of the requests library is an OSError
        return _UNREACHABLE


def _send_to_sentry(request: Request) -> str | None:
    """Send one event to Sentry, and return why that failed, or None if it did not.

    Sentry's client never raises for a failure. It only tells its transport that it has dropped the
    event, so a subclass of the transport collects those reasons.
    """
    import sentry_sdk

    drop_reasons: list[str] = []

    class Transport(sentry_sdk.HttpTransport):
        def on_dropped_event(self, reason: str) -> None:
            drop_reasons.append(reason)

    client = sentry_sdk.Client(
        **request["target"],
        transport=Transport,
        default_integrations=False,
        send_client_reports=False,
    )
    client.capture_event(request["event"])
    # `close` waits until the event is sent. Its timing out would look like a success, so give it a
    # timeout so long that the scheduler kills this process first.
    client.close(timeout=3600)
    if not drop_reasons:
        return None
    status = drop_reasons[0].removeprefix("status_")  # an HTTP error's reason is like "status_500"
    return f"the service answered {status}" if status.isdecimal() else _UNREACHABLE
