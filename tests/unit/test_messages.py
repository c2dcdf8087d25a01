"""What alerts and mail say, by Apprise's and the email package's own objects."""

import email
import email.policy
import json
import sys
from urllib.parse import parse_qsl

import pytest
import requests

from pycron.config.accounts import current_user
from pycron.config.problems import Report
from pycron.environment import Environments
from pycron.model.run import SUCCEEDED, Run
from pycron.notify import mail, services, targets
from pycron.notify.fitting import OUTPUT_HEADING
from tests.simulation.world import job, load

DISCORD = f"discord://{'1' * 18}/{'a' * 64}"
ROLE = "2" * 18


@pytest.fixture
def post_alert(monkeypatch):
    """Return a function that sends an alert through Apprise, and returns the request's body."""
    sent = []

    def post(self, request, **_):
        sent.append(request.body)
        response = requests.Response()
        response.status_code, response._content = 200, b"{}"
        return response

    def post_alert(url, output):
        message = f"Job: a\nStatus: failed{OUTPUT_HEADING}{output}"
        alert = {"event": "failure", "title": "a failed on n1", "message": message}
        assert services.load("notify")({"target": url, "alert": alert}) is None
        [body] = sent
        return body

    monkeypatch.setattr(requests.Session, "send", post)
    # Loading the sender patches this method, and later tests need the original back.
    monkeypatch.setattr(requests.Session, "rebuild_method", requests.Session.rebuild_method)
    return post_alert


@pytest.mark.parametrize("word", ["line", "ü<&>ü"])
@pytest.mark.parametrize(
    ("url", "field", "limit"),
    [(DISCORD, "content", 2000), (f"pover://{'u' * 30}@{'a' * 30}", "message", 1024)],
)
def test_a_long_alert_keeps_its_facts_and_its_last_words(post_alert, url, field, limit, word):
    body = post_alert(url, f"{word}\n" * 500 + "the cause")
    text = (json.loads(body) if field == "content" else dict(parse_qsl(body)))[field]
    assert limit / 3 < len(text) <= limit
    assert "Status: failed" in text
    assert text.endswith("the cause")


def test_a_long_alert_leaves_room_for_the_mentions_in_its_url(post_alert):
    body = post_alert(f"{DISCORD}?ping=<@%26{ROLE}>", "line\n" * 500 + "the cause")
    text = json.loads(body)["content"]
    assert len(text) <= 2000
    assert "the cause" in text
    assert text.endswith(f"<@&{ROLE}>")


@pytest.mark.parametrize(
    ("query", "allowed"),
    [
        ("", {"parse": [], "users": [], "roles": []}),
        ("?format=markdown", {"parse": [], "users": [], "roles": []}),
        (f"?ping=<@%26{ROLE}>", {"parse": [], "users": [], "roles": [ROLE]}),
        ("?parse=yes", None),
    ],
)
def test_only_the_url_says_whom_discord_mentions(post_alert, query, allowed):
    body = post_alert(DISCORD + query, "no such user: <@123> @everyone")
    assert json.loads(body).get("allowed_mentions") == allowed


@pytest.mark.parametrize(
    ("mailfrom", "shown", "envelope"),
    [
        ("a@b.org", "Cron Daemon <a@b.org>", "a@b.org"),
        ("<a@b.org>", "Cron Daemon <a@b.org>", "a@b.org"),
        ("Night Shift <a@b.org>", "Night Shift <a@b.org>", "a@b.org"),
        ("Zoë <a@b.org>", "Zoë <a@b.org>", "a@b.org"),
        ("root (Night Shift)", "Night Shift <root>", "root"),
        *((odd, None, None) for odd in ("Night Shift", "ops@", "-oQ/tmp", "$USER@b", "<", "")),
    ],
)
def test_mail_is_sent_whatever_mailfrom_says(mailfrom, shown, envelope):
    [a] = load(f"MAILFROM={mailfrom}\n" + job("a", "@daily")).values()
    run = Run(id=1, slot=1, job="a", scheduled_at=0, state=SUCCEEDED)
    process = mail.delivery(Environments(), a, run, b"hi", ["ops"], None).describe_process()
    letter = email.message_from_bytes(process.stdin, policy=email.policy.default)
    assert letter["From"] == (shown or f"Cron Daemon <{current_user()}>")
    assert list(process.argv[3:]) == (["-f", envelope] if envelope else [])


@pytest.mark.parametrize(
    ("mailto", "addresses", "mistyped"),
    [
        ("a@x b@x;c, d@x,", ["a@x", "b@x", "c", "d@x"], []),
        ('Night Shift <a@x>, "Doe, J" <b@x> c@x', ["a@x", "b@x", "c@x"], []),
        ('"a@x","b@x" (on call)', ["a@x", "b@x"], []),
        ("ops@, a@x -oQ/tmp", ["a@x"], ["ops@", "-oQ/tmp"]),
    ],
)
def test_every_address_in_an_odd_mailto_is_found(mailto, addresses, mistyped):
    assert mail.read_recipients(mailto) == (addresses, mistyped)


def test_a_reload_while_python_is_away_refuses_no_url(monkeypatch):
    [a] = load(job("a", "@daily", options="notify=json://127.0.0.1:1")).values()
    check, report = targets.UrlChecker(running=True), Report("crontab")
    monkeypatch.setattr(targets, "DELIVERY_PROGRAM", (sys.executable + "-away",))
    check(a, report)
    assert ["could not be started" in each.message for each in report.problems] == [True]
