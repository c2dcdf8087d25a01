"""What alerts say, who hears of the scheduler's, and when: with a pretend outbox."""

import json
from types import SimpleNamespace

import pytest

from pycron.clock import Now
from pycron.core.actions import Alert
from pycron.diagnostics.heartbeat import Heartbeat
from pycron.environment import Environments
from pycron.model.concern import Concern, Trouble
from pycron.model.options import DEFAULTS, AlertEvent
from pycron.notify import fitting, wording
from pycron.notify.alerts import Alerts
from pycron.notify.storms import PendingAlert, Storms
from pycron.process.helpers import HelperEnding
from tests.simulation.world import job, load

[A] = load(job("a", "@daily", options="notify=json://127.0.0.1:1/s3cret")).values()
FAULT = Alert(AlertEvent.SCHEDULER, None, None, concern=Concern(Trouble.SCHEDULER, None, "x", 0))


def make_alerts(defaults=DEFAULTS):
    sent, journal = [], SimpleNamespace(batch=SimpleNamespace(outbox={}, notes=[]))
    outbox = SimpleNamespace(send=sent.append, warn=pytest.fail)
    return Alerts(outbox, Environments(), journal, None, "n1", defaults), sent


@pytest.mark.parametrize(
    ("kind", "more", "title"),
    [
        (Trouble.LATE, {}, "a is late on n1"),
        (Trouble.STALE, {"reminders": 1}, "a is still stale on n1"),
        (Trouble.FAILING, {"reminders": 2}, "a is still failing on n1"),
        (Trouble.FAILING, {"is_flapping": True}, "a is flapping on n1"),
    ],
)
def test_an_alert_says_why_and_what_to_run(kind, more, title):
    concern = Concern(kind, "a", "the cause", 0, **more)
    body = wording.alert_body(Alert(kind.event, None, A, 0, b"", concern, ["new command"]), "n1")
    assert (body["title"], body["changes"], body["run"]) == (title, ["new command"], None)
    assert all(x in body["message"] for x in ("the cause", "Next: pycron why a", "- new command"))


def test_an_sms_keeps_the_reason_and_the_last_line():
    sms = SimpleNamespace(body_maxlen=160, title_maxlen=0, notify_format="text")
    facts = "Job: a\nNode: n1\nStatus: failed (exit 1)\n" + "Scheduled: some time\n" * 5
    text = fitting.fit(facts + fitting.OUTPUT_HEADING + "x\n" * 99 + "the cause", "a failed", sms)
    assert ("exit 1" in text, text.endswith("the cause"), len(text) < 150) == (True, True, True)


def test_a_storm_is_one_message_a_minute():
    sizes = []
    storms = Storms(lambda target, alerts: sizes.append(len(alerts)))
    for second in range(400):
        storms.release(second)
        if second < 150 or second == 399:
            storms.add("url", PendingAlert("", A, 0, {"event": "failure", "job": "a"}), second)
    assert sizes == [1, 59, 60, 30, 1]


def test_the_schedulers_alerts_prefer_its_flags_and_never_reach_a_users_crontab():
    alerts, sent = make_alerts()
    alerts.load({"a": A._replace(origin=A.origin._replace(private_to="nobody"))})
    alerts.alert(FAULT)
    assert not sent
    alerts, sent = make_alerts(DEFAULTS._replace(notify=("json://127.0.0.1:1/own",)))
    alerts.load({"a": A})
    alerts.alert(FAULT)
    assert [json.loads(each.delivery.request)["target"][-4:] for each in sent] == ["/own"]


def test_a_refusing_target_is_the_same_fault_after_a_restart_from_a_released_row():
    alerts, sent = make_alerts()
    alerts.alert(Alert(AlertEvent.FAILURE, None, A))
    assert not alerts.faults()
    sent[0].on_failed_try("the service answered 403")
    before = alerts.faults()
    assert [each.delay for each in before.values()] == [3600]
    assert "s3cret" not in str(before)
    alerts, sent = make_alerts()
    row = {"channel": 0, "task": None, "alert": {"event": "failure", "job": "a"}}
    alerts.resume([("key", json.dumps(row))], lambda *_: A)
    assert alerts.faults().keys() == before.keys()
    sent[0].on_done(None)
    assert not alerts.faults()


def test_the_heartbeat_stops_while_health_fails():
    exits, beats, warnings = [], [], []
    heartbeat = Heartbeat(
        "state",
        helpers=SimpleNamespace(start=lambda process, on_end, timeout: exits.append(on_end)),
        environments=Environments(),
        beat=lambda: beats.append(None),
        warn=lambda key, text: warnings.append(text),
    )
    for minute, failure in enumerate([None, "exit 1", None]):
        now = Now(0, minute * 60)
        assert heartbeat.deadline(now) == now.monotonic
        heartbeat.work(now)
        exits.pop()(HelperEnding(failure))
    assert (len(beats), len(warnings)) == (2, 1)
