"""Sending one ping, which tells an outside monitor about a run. This runs in a child process.

It uses requests, as Apprise does, so that pings and alerts obey the same proxy variables.
"""

import re
import ssl
import uuid
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter

_TIMEOUT = 10
_MAX_REDIRECTS = 5
_ANSWER_BYTES = 256
_HEADERS = {"User-Agent": "pycron", "Content-Type": "text/plain; charset=utf-8"}
_DEFAULT_PORTS = {"http": 80, "https": 443}
# What monitors answer, with a status of 200, to a ping that they drop. The first two are
# healthchecks.io's, and the last is that of Uptime Kuma's older versions.
_REFUSALS = {
    rb"OK \(not found\)": "the service does not know that check",
    rb"OK \(rate limited\)": "the service dropped it, as one of too many",
    rb'\{\s*"ok"\s*:\s*false': "the service refused it; its monitor may be unknown or paused",
}


class _SystemCertificates(HTTPAdapter):
    """Trusts the system's certificates too, since they may vouch for a private monitor."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**pool, "ssl_context": ssl.create_default_context()}


class _UrlLogin(requests.auth.AuthBase):
    """Sends the login that is in the ping's URL, if any, and never one from ~/.netrc."""

    def __init__(self, url: str) -> None:
        self._login = unquote_to_bytes(urlsplit(url).netloc.rpartition("@")[0])

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._login:
            request.headers["Authorization"] = f"Basic {b64encode(self._login).decode()}"
        return request


def send(ping: Mapping[str, str]) -> str | None:
    """Send the ping, and return why the monitor did not take it, or None if it did."""
    method, url, body = _build_request(ping)
    with requests.Session() as session:
        session.mount("https://", _SystemCertificates())
        session.headers.update(_HEADERS)
        session.auth = _UrlLogin(url)
        # Follow redirects in this loop. The requests library would follow them to any host, and
        # could drop the body on the way.
        for _ in range(1 + _MAX_REDIRECTS):
            with session.request(
                method, url, data=body, timeout=_TIMEOUT, allow_redirects=False, stream=True
            ) as answer:
                if not answer.is_redirect:
                    return _why_refused(answer)
                target = urljoin(url, answer.headers["Location"])
            if not _is_same_site(url, target):
                return f"the service answered {answer.status_code}, a redirect to another site"
            url = target
    return "the service redirected it too many times"


def _build_request(ping: Mapping[str, str]) -> tuple[str, str, bytes | None]:
    """Return the method, URL and body: a POST to URL/SIGNAL, or with no signal a GET of the URL.

    The signal is "start", or the run's exit status.
    """
    if "signal" not in ping:
        return "GET", ping["target"], None
    url = urlsplit(ping["target"])
    path = f"{url.path.rstrip('/')}/{ping['signal']}"
    # The monitor pairs a run's start with its end by `rid`, a run id that must be a UUID. Derive
    # that id from the text in "slot", which is the same in both pings.
    rid = uuid.uuid5(uuid.NAMESPACE_OID, ascii(ping["slot"]))
    query = f"{url.query}&rid={rid}" if url.query else f"rid={rid}"
    return "POST", url._replace(path=path, query=query).geturl(), ping["body"].encode()


def _is_same_site(url: str, target: str) -> bool:
    """Return whether a redirect keeps its origin, or only goes from http to https."""
    old, new = urlsplit(url), urlsplit(target)
    if old.hostname != new.hostname:
        return False
    if old.scheme != new.scheme:
        return new.scheme == "https"
    default_port = _DEFAULT_PORTS[old.scheme]
    return (old.port or default_port) == (new.port or default_port)


def _why_refused(answer: requests.Response) -> str | None:
    """Return why the monitor did not take the ping, or None if it did."""
    if not 200 <= answer.status_code < 300:
        return f"the service answered {answer.status_code}"
    start = next(answer.iter_content(_ANSWER_BYTES), b"")
    for pattern, why in _REFUSALS.items():
        if re.match(pattern, start):
            return why
    return None
