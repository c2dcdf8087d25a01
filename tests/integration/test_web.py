"""The dashboard in headless Chromium, and its API."""

import json
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import entry, free_port, is_listening, need_program, until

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
    def __init__(self, box, *flags):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        box.start(CRONTAB, "--web", port, *flags)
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
    assert (cookie["httpOnly"], cookie["sameSite"], page.url) == (True, "Strict", site.url + "/")
    expect(page.locator("tbody tr").first).to_contain_text("broken")

    page.keyboard.press("/")
    page.keyboard.type("talk")
    expect(page.locator("tbody tr")).to_have_count(1)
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
