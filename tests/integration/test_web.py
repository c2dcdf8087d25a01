"""The dashboard in headless Chromium, and its API."""

import json
import urllib.error
import urllib.request
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import EVERY_SECOND, entry, free_port, is_listening, need_program, until

MARKUP = "<img src=x onerror=alert(1)>"
CRONTAB = (
    entry(
        "talk",
        "@manual",
        f"echo '{MARKUP}'; until [ -e go ]; do sleep 0.1; done; echo second; sleep 99",
    )
    + entry(f"'{MARKUP}/a?b'", "0 9 * * 1-5", "true")
    + entry("broken", "@reboot", "exit 3")
)


class Site:
    def __init__(self, box, *flags, crontab=CRONTAB):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        box.start(crontab, "--web", port, *flags)
        until(lambda: is_listening(port))
        self.link = box.run("web", "--link").stdout.strip()
        self.token = self.link.partition("=")[2]

    def call(self, path, method="GET", **headers):
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        request = urllib.request.Request(self.url + path, headers=headers, method=method)
        try:
            with urllib.request.urlopen(request) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def json(self, path, method="GET"):
        status, body = self.call(path, method)
        assert status == 200, body
        return json.loads(body)


class Viewer(Site):
    """`pycron web` with these flags, in a process of its own."""

    def __init__(self, box, *flags, root=""):
        self.url = f"http://127.0.0.1:{(port := free_port())}{root}"
        path = ["--web-path", root] if root else []
        box.spawn([*box.python, "web", f"127.0.0.1:{port}", *flags, *path])
        until(lambda: is_listening(port) and "Dashboard" in box.log)
        self.link = box.run("web", "--link").stdout.strip()
        self.token = self.link.partition("=")[2]


def visit(page, site, path):
    page.goto(site.link)
    page.goto(site.url + path)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need_program("chromium"))
        page = browser.new_page()
        expect.set_options(timeout=20_000)
        yield page
        browser.close()


def test_sign_in_trigger_watch_and_kill(box, page):
    site, complaints, questions = Site(box), [], []
    page.goto(site.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("not this dashboard's token")).to_be_visible()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("dialog", lambda dialog: (questions.append(dialog.type), dialog.accept()))
    page.goto(site.link)
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], page.url) == (True, "Lax", site.url + "/")
    expect(page.locator("#jobs tbody tr").first).to_contain_text("broken")

    page.keyboard.press("/")
    page.keyboard.type("talk")
    expect(page.locator("#jobs tbody tr")).to_have_count(1)
    page.get_by_role("link", name="talk").click()
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Resume").click()
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("#output")).to_have_text(MARKUP)
    box.write("go", "")
    expect(page.locator("#output")).to_have_text(f"{MARKUP}\nsecond")
    page.get_by_role("button", name="Kill").click()
    expect(page.locator("h1 .badge")).to_have_text("killed")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == f"{MARKUP}\nsecond\n"
    assert (questions, complaints) == (["confirm"], [])


def test_every_page_fits_a_phone_and_shows_names_as_text(box, page):
    site = Site(box)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.link)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_contain_text(f"{MARKUP}/a?b")
    for path in (page.url, "/", "/timeline", "/queue", "/runs/1", "/jobs/broken", "/preview"):
        assert page.goto(path if "://" in path else site.url + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("main img").count() == 0
    page.get_by_label("Expression").fill("0 18 LW * *")
    expect(page.locator("#answer")).to_contain_text("last weekday of the month")


def test_the_api_needs_the_token_and_refuses_other_sites(box):
    site = Site(box)
    assert site.token not in box.log
    assert site.call("/api/jobs", Authorization="Bearer wrong")[0] == 401
    assert site.call("/runs/1/download", Authorization="")[0] == 401
    assert site.call("/api/jobs/talk/trigger", "POST", Origin="http://127.0.0.1:1")[0] == 403
    assert site.call("/api/jobs/talk/trigger", "POST", **{"Sec-Fetch-Site": "same-site"})[0] == 403
    assert box.runs("talk") == []
    box.wait_for("broken", "failed")
    assert json.loads(site.call("/api/jobs")[1]) == box.json("ls")
    assert json.loads(site.call("/api/runs/1")[1]) == box.runs("broken")[0]
    assert json.loads(site.call("/api/jobs/talk/trigger", "POST")[1]) == {
        "job": "talk",
        "runs": [2],
    }
    paths = (
        "/api/jobs/none",
        "/api/runs/" + "9" * 30,
        "/api/runs?n=x",
        "/api/next?expression=x",
        "/?page=-1",
    )
    assert [site.call(path)[0] for path in paths] == [404, 404, 400, 400, 400]
    paths = (
        "health",
        "queue",
        "runs",
        "jobs/talk/runs",
        "jobs/talk/stats",
        "next?expression=@daily",
    )
    assert {site.call(f"/api/{path}")[0] for path in paths} == {200}


def test_read_only(box):
    box.env["PYCRON_WEB_TOKEN"] = "chosen"
    site = Site(box, "--read-only")
    assert site.token == "chosen"
    assert site.call("/api/jobs/talk/trigger", "POST")[0] == 403
    status, html = site.call("/jobs/talk")
    assert (status, "Run now" in html) == (200, False)


def test_the_api_survives_bytes_that_are_not_utf8_and_names_bad_parameters(box):
    site = Site(box)
    box.write("crontab", entry("latin", "@daily", "true", "description=caf\udce9"))
    box.run("reload")
    assert [site.call(path)[0] for path in ("/api/jobs", "/jobs/latin")] == [200, 200]
    assert site.call("/api/jobs/latin/pause?for=x", "POST")[0] == 400


def test_next_and_the_api_read_a_schedule_alike(box):
    site = Site(box, "--dialect", "supercronic", "--tz", "Asia/Tokyo")
    schedulers = {"dialect": "supercronic", "tz": "Asia/Tokyo"}
    cases = [
        ("0 5 1 1 * 2099", {}),  # only supercronic takes a sixth field for the year
        ("7 0 5 1 1 *", {"dialect": "pycron", "tz": "Europe/Berlin"}),
        ("H H 1 1 *", {"name": "backup"}),
    ]
    for expression, given in cases:
        flags = [f"--{key}={value}" for key, value in (schedulers | given).items()]
        printed = box.json("next", expression, "-n", 3, *flags)
        query = urlencode({"expression": expression, "n": 3, **given})
        assert site.json(f"/api/next?{query}") == printed | {"warnings": []}
        assert printed["times"][0].replace("T", " ") in site.call(f"/preview?{query}")[1]
    assert site.call("/api/next?expression=@daily&dialect=none")[0] == 400


def test_a_runs_times_are_in_its_jobs_zone_wherever_it_is_given(box):
    crontab = entry("east", "@manual", "true", "tz=Asia/Tokyo")
    crontab += entry("slow", "@manual", "sleep 99", "tz=Asia/Kolkata")
    site = Site(box, crontab=crontab)
    waited = box.json("trigger", "east", "--wait")
    task = box.json("submit", "--wait", "--", "true")
    box.run("trigger", "slow")
    box.wait_for("slow", "running")
    zones = {"east": "+09:00", "slow": "+05:30", task["job"]: "+00:00"}
    assert site.json(f"/api/runs/{waited['id']}") == waited == box.runs("east")[0]
    for runs, count in [
        (box.runs(), 3),
        (site.json("/api/runs"), 3),
        (site.json("/api/jobs/east/runs"), 1),
        (box.json("why", "east")["runs"], 1),
        (box.json("ps"), 1),
        (site.json("/api/queue"), 1),
    ]:
        assert len(runs) == count
        assert [run["started_at"][-6:] for run in runs] == [zones[run["job"]] for run in runs]


def test_the_api_kills_a_batch_by_its_name_as_kill_does(box):
    site = Site(box)
    first, second = (
        box.json("submit", "--in", "1h", "--batch", "-", input="true\ntrue\n")["name"]
        for _ in range(2)
    )
    assert box.json("kill", first) == {"job": first, "runs": [], "dropped": 2}
    reply = site.json(f"/api/jobs/{second}/kill", "POST")
    assert reply == {"job": second, "runs": [], "dropped": 2}
    assert box.json("ps") == []
    assert site.call("/api/jobs/tal/kill", "POST")[0] == 404


def test_long_running_readers_see_a_journal_that_is_replaced(box):
    box.write("word", "before")
    site = Site(box, crontab=entry("say", EVERY_SECOND, "cat word"))
    with open(box.folder / "followed", "wb") as followed:
        box.spawn([*box.python, "logs", "-f"], stdout=followed)

    def latest_words():
        return [site.json(f"/api/runs/{run['id']}")["stdout"] for run in site.json("/api/runs")]

    until(lambda: "before" in box.read("followed") and "before" in latest_words())
    for path in box.state.glob("journal.db*"):
        path.unlink()
    until(lambda: box.run("ls", "--names", expect=None).stdout == "say\n")
    box.write("word", "after")
    until(lambda: "after" in box.read("followed") and "after" in latest_words())
