"""Who may ask: a token for everything, and nothing from another site."""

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
    def __init__(self, token: str) -> None:
        self._token = token.encode(errors="surrogateescape")
        # Cookies ignore ports, so another local server may see this one: it is not the token.
        self._session = hmac.new(self._token, b"session", "sha256").hexdigest()
        self._cookie = f"pycron_{hmac.new(self._token, b'name', 'sha256').hexdigest()[:8]}"

    def is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.strip().encode(errors="replace"), self._token)

    def has_bearer(self, request: Request) -> bool:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(offered)

    def has_cookie(self, request: Request) -> bool:
        offered = request.cookies.get(self._cookie, "")
        return hmac.compare_digest(offered.encode(errors="replace"), self._session.encode())

    def sign_in(self, request: Request, wanted: str) -> Response:
        """Leads to `wanted`, if that is a page of this dashboard."""
        root = request.app.state.root
        is_ours = wanted.startswith(f"{root}/") and not wanted.startswith("//")
        is_ours = is_ours and ".." not in wanted.partition("?")[0].split("/")
        response = RedirectResponse(wanted if is_ours else f"{root}/", 303)
        is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        response.set_cookie(
            self._cookie,
            self._session,
            _COOKIE_DAYS * 86400,
            httponly=True,
            path=root or "/",
            samesite="lax",  # or a link from a chat would come without it; see _is_cross_site
            secure=is_https,
        )
        return response


def inner_path(request: Request) -> str:
    """Without --web-path."""
    return str(request.scope["path"].removeprefix(request.app.state.root))


def _address(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return quote(request.scope["path"]) + f"?{query}" * bool(query)


def _is_cross_site(request: Request) -> bool:
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:
        is_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not is_link
    try:
        return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
    except ValueError:
        return True


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys, read_only: bool, root: str) -> None:
        self._app, self._keys, self._read_only, self._root = app, keys, read_only, root

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                date = (b"date", formatdate(usegmt=True).encode())
                message["headers"] = [*message["headers"], *_RAW_HEADERS, date]
            await send(message)

        scope["root_path"] = self._root
        request = Request(scope)
        answer = self._outside(request) or self._refusal(request) or self._app
        await answer(scope, receive, send_with_headers)

    def _outside(self, request: Request) -> Response | None:
        path, root = request.scope["path"], self._root
        if path.startswith(f"{root}/"):
            return None
        if path == root:
            return RedirectResponse(f"{root}/")
        hint = "a proxy must pass the whole path on"
        return JSONResponse({"error": f"the dashboard is under {root}/", "hint": hint}, 404)

    def _refusal(self, request: Request) -> Response | None:
        path, is_reading = inner_path(request), request.method in ("GET", "HEAD")
        if _is_cross_site(request):
            return JSONResponse({"error": "cross-site requests are refused"}, 403)
        if path == "/signin" or (path.startswith("/static/") and is_reading):
            return None
        if not self._keys.has_bearer(request):
            if not self._keys.has_cookie(request):
                request.state.wanted = _address(request)
                request.scope["path"] = f"{self._root}/signin"  # the form, in place of the page
                if is_reading and not path.startswith("/api"):
                    return None
                challenge = {"WWW-Authenticate": "Bearer"}
                return JSONResponse({"error": "send the token as a bearer token"}, 401, challenge)
            # A browser names the origin of every POST, so one without it is not from our pages.
            if not is_reading and not {"origin", "sec-fetch-site"} & {*request.headers}:
                return JSONResponse({"error": "cross-site requests are refused"}, 403)
        if self._read_only and not is_reading:
            return JSONResponse({"error": "this dashboard is read-only"}, 403)
        return None
