"""The child process that sends alerts, pings or Sentry events, each on a thread of its own.

Its argument is the kind of request, or "check" to only check URLs. It reads lines of JSON: first
the user to run as, and then one request to a line. As each request ends, it prints that request's
number, and for a failure a reason.
"""

import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from pycron.model.process import Identity
from pycron.notify import services
from pycron.process.identity import become

# How many seconds to wait for a request to finish before starting the next one beside it. A healthy
# server thus gets its requests one by one, and not in a flood.
_HEAD_START = 0.01
_SYSTEM_CERTIFICATES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_print_lock = threading.Lock()


def _switch_user(identity: list[Any] | None, variables: dict[str, str]) -> None:
    """Take on the identity and the variables of the user whose requests follow.

    Call this only once everything is imported, since that user may not be able to read Python's
    files.
    """
    os.environ.clear()
    os.environ.update(variables)
    if identity:  # otherwise the requests are sent as the scheduler's user
        become(Identity(*identity))
        # The certificates that came with this Python may be unreadable now, so use the system's.
        for path in filter(os.path.exists, _SYSTEM_CERTIFICATES):
            os.environ.setdefault("SSL_CERT_FILE", path)
    # The requests library ignores SSL_CERT_FILE, so copy the path to the variable that it reads.
    bundle = os.environ.get("CURL_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")
    if bundle:
        os.environ.setdefault("REQUESTS_CA_BUNDLE", bundle)


def _send_and_report(
    number: int, send: Callable[[services.Request], str | None], line: str
) -> None:
    """Send one request, and print its number and any reason why it failed."""
    try:
        failure = send(json.loads(line))
    except Exception as error:
        failure = f"the delivery failed with {type(error).__name__}"
    with _print_lock:
        print(number, failure or "", flush=True)


def _check_urls() -> None:
    """Print y or n for each URL that is read, to say whether Apprise can use it."""
    import apprise

    for line in sys.stdin:
        is_usable = apprise.Apprise().add(json.loads(line))
        print("y" if is_usable else "n", end="", flush=True)


def main() -> None:
    """Check the URLs on stdin, or send each request on it, as the program's argument says."""
    # Silence the libraries' log messages, which can quote a secret URL.
    logging.getLogger().addHandler(logging.NullHandler())
    kind = sys.argv[1]
    if kind == "check":
        _check_urls()
        return
    send = services.load(kind)
    _switch_user(**json.loads(sys.stdin.readline()))
    threads = []
    for number, line in enumerate(sys.stdin):
        thread = threading.Thread(target=_send_and_report, args=(number, send, line))
        thread.start()
        thread.join(_HEAD_START)
        threads.append(thread)
    # Wait for the threads here. Python would also wait for them at exit, but it is shutting down by
    # then, and that makes some libraries fail.
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    main()
