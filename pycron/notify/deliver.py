"""The child that delivers one message. It reads JSON, and on failure prints a reason.

A reason never quotes a library's message, since those can hold the URL.
"""

import json
import logging
import re
import sys
from typing import Any

TIMEOUT = 10


def _apprise(request: dict[str, Any]) -> str | None:
    import apprise

    alert, sender = request["alert"], apprise.Apprise()
    if not sender.add(request["target"]):
        return "Apprise cannot use the URL"
    kinds = {"failure": apprise.NotifyType.FAILURE, "missed": apprise.NotifyType.WARNING}
    kind = kinds.get(alert["event"], apprise.NotifyType.SUCCESS)
    complaints = _Complaints()
    logging.getLogger("apprise").addHandler(complaints)
    text = apprise.NotifyFormat.TEXT  # so that output is escaped for services that take HTML
    if sender.notify(alert["message"], alert["title"], kind, body_format=text):
        return None
    status = re.search(r"error=(\d{3})\b", complaints.text)
    return f"the service answered {status[1]}" if status else "the service could not be reached"


class _Complaints(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += record.getMessage()


def _ping(request: dict[str, Any]) -> str | None:
    import base64
    import urllib.error
    import urllib.parse
    import urllib.request

    url = urllib.parse.urlsplit(request["target"])
    login, _, host = url.netloc.rpartition("@")
    address = url._replace(netloc=host, path=f"{url.path.rstrip('/')}/{request['signal']}").geturl()
    headers = {"User-Agent": "pycron", "Content-Type": "text/plain; charset=utf-8"}
    if login:
        headers["Authorization"] = (
            "Basic " + base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        )
    try:
        ping = urllib.request.Request(address, request["body"].encode(), headers)
        urllib.request.urlopen(ping, timeout=TIMEOUT).close()
    except urllib.error.HTTPError as error:
        return f"the service answered {error.code}"
    except OSError:
        return "the service could not be reached"
    return None


def _sentry(request: dict[str, Any]) -> str | None:
    import sentry_sdk

    sentry_sdk.init(**request["target"], default_integrations=False, shutdown_timeout=TIMEOUT)
    event = {"level": "error", "message": request["message"], "extra": request["fields"]}
    sentry_sdk.capture_event(event)  # type: ignore[arg-type]
    sentry_sdk.flush(TIMEOUT)
    return None


def _check_urls() -> None:
    import apprise

    for line in sys.stdin:
        print("y" if apprise.Apprise().add(json.loads(line)) else "n", end="", flush=True)


def main() -> None:
    logging.getLogger().addHandler(logging.NullHandler())
    if sys.argv[1] == "check":
        _check_urls()
        return
    send = {"notify": _apprise, "ping": _ping, "sentry": _sentry}[sys.argv[1]]
    try:
        failure = send(json.load(sys.stdin))
    except Exception as error:
        failure = f"the delivery failed with {type(error).__name__}"
    sys.exit(failure)


if __name__ == "__main__":
    main()
