"""The dashboard's guard, in front of a site that answers with the path that reached it."""

import asyncio
import json
from http.cookies import SimpleCookie
from typing import NamedTuple

import pytest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.routing import Route

from pycron.web.guard import Guard, Keys, inner_path

TOKEN = "the-token"
HOST = "127.0.0.1:8000"
OURS, THEIRS = f"http://{HOST}", "http://127.0.0.1:8001"
PATHS = ("/", "/signin", "/jobs/{name}", "/api/jobs", "/static/app.js")
BEARER = {"authorization": f"Bearer {TOKEN}"}
CROSS_SITE = 403, {"error": "cross-site requests are refused"}
NO_TOKEN = 401, {"error": "send the token as a bearer token"}
READ_ONLY = 403, {"error": "this dashboard is read-only"}


def reached(path, wanted=None):
    return 200, {"path": path, "wanted": wanted}


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes

    @property
    def answer(self):
        return self.status, json.loads(self.body)

    @property
    def cookie(self):
        [cookie] = SimpleCookie(self.headers["set-cookie"]).values()
        return cookie


class GuardedSite:
    """Calls the guard as a server would, with no socket. A POST to /signin always signs in."""

    def __init__(self, token=TOKEN, root="", read_only=False):
        async def page(request):
            path = inner_path(request)
            if (request.method, path) == ("POST", "/signin"):
                return keys.sign_in(request, (await request.body()).decode())
            return JSONResponse({"path": path, "wanted": getattr(request.state, "wanted", None)})

        keys = Keys(token)
        self._app = Starlette(
            routes=[Route(path, page, methods=["GET", "POST", "DELETE"]) for path in PATHS],
            middleware=[Middleware(Guard, keys=keys, read_only=read_only, root=root)],
        )
        self._app.state.root = self._root = root

    def call(self, method, address, headers=None, body="", scheme="http"):
        path, _, query = address.partition("?")
        headers = {"host": HOST, **(headers or {})}
        scope = {
            "type": "http",
            "scheme": scheme,
            "method": method,
            "path": path,
            "query_string": query.encode("latin-1"),
            "headers": Headers(headers).raw,
        }
        sent = []

        async def receive():
            return {"type": "http.request", "body": body.encode()}

        async def send(message):
            sent.append(message)

        asyncio.run(self._app(scope, receive, send))
        start, content = sent
        return Reply(start["status"], Headers(raw=start["headers"]), content["body"])

    def sign_in(self, wanted="", **keywords):
        return self.call("POST", f"{self._root}/signin", body=wanted, **keywords)

    def session(self):
        """Sign in, and return the header that a browser would then send."""
        cookie = self.sign_in().cookie
        return {"cookie": f"{cookie.key}={cookie.value}"}


@pytest.fixture
def site():
    return GuardedSite()


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE"])
@pytest.mark.parametrize("offer", [f"Bearer {TOKEN}", f"bearer {TOKEN}", f"Bearer  {TOKEN} "])
def test_a_bearer_of_the_token_may_do_anything(site, method, offer):
    assert site.call(method, "/api/jobs", {"authorization": offer}).answer == reached("/api/jobs")


@pytest.mark.parametrize(
    "offer", ["", "Bearer", "Bearer x", "Bearer é", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN]
)
def test_nothing_else_passes_for_the_token(site, offer):
    reply = site.call("GET", "/api/jobs", {"authorization": offer})
    assert reply.answer == NO_TOKEN
    assert reply.headers["www-authenticate"] == "Bearer"


def test_a_token_that_is_not_utf8_is_compared_without_an_error():
    keys = Keys("caf\udce9")
    assert not keys.is_token("caf\udce8")


def test_a_stranger_gets_the_form_in_place_of_a_page(site):
    assert site.call("GET", "/jobs/a").answer == reached("/signin", wanted="/jobs/a")
    assert site.call("HEAD", "/jobs/a").status == 200
    assert site.call("GET", "/jobs/a b?x=é").answer == reached("/signin", "/jobs/a%20b?x=é")
    assert site.call("POST", "/jobs/a", {"origin": OURS}).answer == NO_TOKEN


def test_a_stranger_may_read_the_form_and_the_static_files(site):
    assert site.call("GET", "/signin").answer == reached("/signin")
    assert site.call("GET", "/static/app.js").answer == reached("/static/app.js")
    assert site.call("POST", "/static/app.js").answer == NO_TOKEN


def test_the_value_of_the_session_cookie_is_checked(site):
    ours, others = site.sign_in().cookie, GuardedSite("another-token").sign_in().cookie

    def read_with(value):
        return site.call("GET", "/api/jobs", {"cookie": f"{ours.key}={value}"}).answer

    assert read_with(ours.value) == reached("/api/jobs")
    for wrong in ("", "x", "é", TOKEN, ours.value[:-1], ours.value + "0", others.value):
        assert read_with(wrong) == NO_TOKEN


def test_a_session_outlives_a_restart_and_an_upgrade(site):
    assert GuardedSite().call("GET", "/", site.session()).answer == reached("/")
    released = "pycron_9b672c85=4ba9dd3925f232489be3aa5c5ff0358a78dd09eb706e9ad528b5a9562758cd2a"
    assert site.call("GET", "/", {"cookie": released}).answer == reached("/")


def test_dashboards_on_one_host_do_not_share_a_cookies_name(site):
    assert site.sign_in().cookie.key != GuardedSite("another-token").sign_in().cookie.key


def test_the_cookie_gives_the_token_away_to_nobody(site):
    reply = site.sign_in()
    cookie = reply.cookie
    assert TOKEN not in reply.headers["set-cookie"]
    assert (cookie["httponly"], cookie["samesite"], cookie["path"]) == (True, "lax", "/")
    assert int(cookie["max-age"]) == 30 * 24 * 3600
    as_bearer = {"authorization": f"Bearer {cookie.value}"}
    assert site.call("GET", "/api/jobs", as_bearer).answer == NO_TOKEN


def test_the_cookie_is_secure_wherever_the_browser_used_https(site):
    assert not site.sign_in().cookie["secure"]
    assert site.sign_in(scheme="https").cookie["secure"]
    assert site.sign_in(headers={"x-forwarded-proto": "https"}).cookie["secure"]


@pytest.mark.parametrize(
    ("root", "wanted", "location"),
    [
        ("", "/jobs/a?page=2", "/jobs/a?page=2"),
        ("", "/jobs/a?q=/../?", "/jobs/a?q=/../?"),
        ("", "", "/"),
        ("", f"{THEIRS}/", "/"),
        ("", "//127.0.0.1:8001/", "/"),
        ("/cron", "/cron/jobs/a", "/cron/jobs/a"),
        ("/cron", "/cronies", "/cron/"),
        ("/cron", "/cron/../other", "/cron/"),
        ("/cron", "/cron/..?x", "/cron/"),
    ],
)
def test_signing_in_leads_only_to_a_page_of_the_dashboard(root, wanted, location):
    reply = GuardedSite(root=root).sign_in(wanted)
    assert (reply.status, reply.headers["location"]) == (303, location)


@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_a_change_with_a_cookie_must_say_where_it_came_from(site, method):
    session = site.session()
    assert site.call(method, "/jobs/a", session).answer == CROSS_SITE
    for proof in ({"origin": OURS}, {"sec-fetch-site": "same-origin"}):
        assert site.call(method, "/jobs/a", session | proof).answer == reached("/jobs/a")


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    "source",
    [
        {"origin": THEIRS},
        {"origin": "null"},
        {"origin": "http://["},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": OURS},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"},
    ],
    ids=str,
)
def test_another_site_is_refused_whatever_it_holds(site, method, source):
    for credential in (BEARER, site.session()):
        assert site.call(method, "/jobs/a", credential | source).answer == CROSS_SITE
    assert site.call(method, "/signin", source).answer == CROSS_SITE


def test_another_site_may_link_to_a_page_but_not_post_a_form(site):
    navigation = site.session() | {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert site.call("GET", "/jobs/a", navigation).answer == reached("/jobs/a")
    assert site.call("POST", "/jobs/a", navigation).answer == CROSS_SITE


@pytest.mark.parametrize("fetch_site", ["same-origin", "none"])
def test_the_browsers_word_counts_where_a_proxy_changes_the_host(site, fetch_site):
    headers = site.session() | {"sec-fetch-site": fetch_site, "origin": THEIRS}
    assert site.call("POST", "/jobs/a", headers).answer == reached("/jobs/a")


def test_every_answer_forbids_frames_and_foreign_content():
    site = GuardedSite(root="/cron")
    replies = [
        site.call("GET", "/cron/", BEARER),
        site.sign_in(),
        site.call("GET", "/cron/api/jobs"),
        site.call("GET", "/cron/", {"origin": THEIRS}),
        site.call("GET", "/other"),
    ]
    assert [reply.status for reply in replies] == [200, 303, 401, 403, 404]
    for reply in replies:
        directives = reply.headers["content-security-policy"].split("; ")
        policy = dict(each.split(" ", 1) for each in directives)
        assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
        assert policy["form-action"] == "'self'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["referrer-policy"] == "same-origin"
        assert reply.headers["cache-control"] == "no-store"


def test_a_read_only_dashboard_signs_in_and_shows_but_changes_nothing():
    site = GuardedSite(read_only=True)
    for credential in (BEARER, site.session() | {"origin": OURS}):
        assert site.call("GET", "/jobs/a", credential).answer == reached("/jobs/a")
        assert site.call("HEAD", "/jobs/a", credential).status == 200
        assert site.call("POST", "/jobs/a", credential).answer == READ_ONLY


def test_under_a_web_path_nothing_outside_it_is_served():
    site = GuardedSite(root="/cron")
    assert site.sign_in().cookie["path"] == "/cron"
    assert site.call("GET", "/cron/jobs/a", BEARER).answer == reached("/jobs/a")
    assert site.call("GET", "/cron/jobs/a").answer == reached("/signin", wanted="/cron/jobs/a")
    assert site.call("GET", "/cron").headers["location"] == "/cron/"
    outside = {
        "error": "the dashboard is under /cron/",
        "hint": "a proxy must pass the whole path on",
    }
    for path in ("/jobs/a", "/cronies"):
        assert site.call("GET", path, BEARER).answer == (404, outside)
