"""Decides who may use the dashboard: every request needs the token, and none may be cross-site.

The root is the path that the dashboard is served under, from --web-path. It is empty by default.
"""

import hmac
from email.utils import formatdate
from urllib.parse import quote, urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_RAW_HEADERS = [(name.lower().encode(), value.encode()) for name, value in _HEADERS.items()]
_COOKIE_DAYS = 30


class Keys:
    """Holds the token, and the cookie that a browser gets in exchange for it."""

    def __init__(self, token: str) -> None:
        self._token = token.encode(errors="surrogateescape")
        # Browsers send a cookie to every port of a host, so other local servers may see it. Hence
        # the cookie holds a hash of the token, and not the token itself.
        self._cookie_value = hmac.new(self._token, b"session", "sha256").hexdigest()
        # The name depends on the token too, so that two dashboards on one host do not overwrite
        # each other's cookie.
        self._cookie_name = f"pycron_{hmac.new(self._token, b'name', 'sha256').hexdigest()[:8]}"

    def is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.strip().encode(errors="replace"), self._token)

    def has_bearer(self, request: Request) -> bool:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(offered)

    def has_cookie(self, request: Request) -> bool:
        offered = request.cookies.get(self._cookie_name, "")
        return hmac.compare_digest(offered.encode(errors="replace"), self._cookie_value.encode())

    def sign_in(self, request: Request, wanted: str) -> Response:
        """Set the cookie, and redirect to `wanted` if that is a page of this dashboard."""
        root = request.app.state.root
        names_a_host = wanted.startswith("//")
        climbs_out = ".." in wanted.partition("?")[0].split("/")
        is_ours = wanted.startswith(f"{root}/") and not (names_a_host or climbs_out)
        response = RedirectResponse(wanted if is_ours else f"{root}/", 303)
        is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        response.set_cookie(
            self._cookie_name,
            self._cookie_value,
            max_age=_COOKIE_DAYS * 86400,
            httponly=True,
            path=root or "/",
            samesite="lax",  # "strict" would withhold it when a link from another site is opened
            secure=is_https,
        )
        return response


def inner_path(request: Request) -> str:
    """Return the request's path without the prefix that --web-path gave."""
    return str(request.scope["path"].removeprefix(request.app.state.root))


def _address(request: Request) -> str:
    """Return the request's path and query, to come back to after signing in."""
    query = request.scope["query_string"].decode("latin-1")
    path = quote(request.scope["path"])
    return f"{path}?{query}" if query else path


def _is_cross_site(request: Request) -> bool:
    """Say whether another site made the browser send this request (CSRF).

    Following a plain link from another site does not count.
    """
    fetch_site = request.headers.get("sec-fetch-site")
    if fetch_site:
        is_ours = fetch_site in ("same-origin", "none")  # "none": the user opened the address
        is_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        return not (is_ours or is_link)
    # Not every browser sends Sec-Fetch-Site, so fall back on Origin.
    origin = request.headers.get("origin")
    if origin is None:
        return False
    try:
        return urlsplit(origin).netloc != request.headers.get("host")
    except ValueError:  # a malformed origin
        return True


class Guard:
    """Wraps the application, to refuse what may not pass and to add the security headers."""

    def __init__(self, app: ASGIApp, keys: Keys, read_only: bool, root: str) -> None:
        self._app = app
        self._keys = keys
        self._read_only = read_only
        self._root = root

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request: refuse it or pass it on, and add the headers to either response."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                date = (b"date", formatdate(usegmt=True).encode())
                message["headers"] = [*message["headers"], *_RAW_HEADERS, date]
            await send(message)

        scope["root_path"] = self._root
        request = Request(scope)
        own_response = self._answer_if_outside_root(request) or self._refusal(request)
        handler = own_response or self._app  # a response is an ASGI application too
        await handler(scope, receive, send_with_headers)

    def _answer_if_outside_root(self, request: Request) -> Response | None:
        """Return a redirect or a 404 for a path that is not under the root, and otherwise None."""
        path = request.scope["path"]
        root = self._root
        if path.startswith(f"{root}/"):
            return None
        if path == root:
            return RedirectResponse(f"{root}/")
        hint = "a proxy must pass the whole path on"
        return JSONResponse({"error": f"the dashboard is under {root}/", "hint": hint}, 404)

    def _refusal(self, request: Request) -> Response | None:
        """Return the response that refuses this request, or None to let it through.

        If a request lacks credentials and asks for a page, it is let through, but rerouted to the
        sign-in form.
        """
        path = inner_path(request)
        is_reading = request.method in ("GET", "HEAD")
        if _is_cross_site(request):
            return JSONResponse({"error": "cross-site requests are refused"}, 403)
        is_public = path == "/signin" or (path.startswith("/static/") and is_reading)
        if is_public:
            return None
        has_bearer = self._keys.has_bearer(request)
        if not (has_bearer or self._keys.has_cookie(request)):
            is_for_a_page = is_reading and not path.startswith("/api")
            if is_for_a_page:
                self._divert_to_sign_in(request)
                return None
            challenge = {"WWW-Authenticate": "Bearer"}
            return JSONResponse({"error": "send the token as a bearer token"}, 401, challenge)
        # A browser names the origin of every POST. So a write that has the cookie, but names no
        # origin, did not come from our pages.
        names_its_origin = "origin" in request.headers or "sec-fetch-site" in request.headers
        is_write_by_cookie = not is_reading and not has_bearer
        if is_write_by_cookie and not names_its_origin:
            return JSONResponse({"error": "cross-site requests are refused"}, 403)
        if self._read_only and not is_reading:
            return JSONResponse({"error": "this dashboard is read-only"}, 403)
        return None

    def _divert_to_sign_in(self, request: Request) -> None:
        """Reroute the request to the sign-in form, and note which page to go to afterwards."""
        request.state.wanted = _address(request)
        request.scope["path"] = f"{self._root}/signin"
