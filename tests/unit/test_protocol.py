"""The codec of requests and replies."""

import json

import pytest

from pycron.control import protocol
from pycron.core import orders as rules
from pycron.doctor.finding import Checkup, Finding, Findings
from pycron.errors import NotFoundError, PycronError
from pycron.model import orders, requests
from pycron.model.concern import Concern, Trouble
from pycron.model.ledger import Span, Stretch
from pycron.model.reason import Why
from pycron.model.replay import History, Replay, Timing
from pycron.model.run import SUCCEEDED
from pycron.model.standing import Standing
from pycron.model.task import task_spec

DONE = Stretch(60, 60, Standing.DONE, SUCCEEDED, values={"rows": "7", "clash": None})
SKIPPED = Stretch(120, 180, Standing.EXCUSED, size=2, reason=Why.STILL_RUNNING(run=7))
HISTORY = (History("b", (DONE, SKIPPED), last_success=0.5),)
TIMINGS = (Timing("a", "@daily", "UTC", "pycron"),)
BACKFILL = Replay((Span(0, 86400),), 2, timings=TIMINGS, history=HISTORY)
RERUN = {"command": "rerun", "job": "a", "at": 60.0}


def rerun_with(**fields):
    stretch = {"first": 60, "last": 60, "standing": "done"} | fields
    return RERUN | {"history": [{"job": "a", "stretches": [stretch]}]}


def backfill_with(**fields):
    return {"command": "backfill", "job": "a", "backfill": {"spans": [], "total": 0} | fields}


def decode(message):
    return protocol.decode_request(json.dumps(message))


@pytest.mark.parametrize(
    "sent",
    [
        orders.Trigger("a", by="ann"),
        orders.Kill(7),
        orders.Kill("task-0123456789", task=task_spec("echo 'a\nb'"), dropped=2),
        orders.Pause(None, None),
        orders.Rerun("a", 60.0, HISTORY, {"day": "1"}),
        orders.Rerun("a"),
        orders.Trial("a", {"DRY_RUN": "1"}),
        orders.LetGo("a"),
        orders.StartBackfill("a", BACKFILL),
    ],
    ids=repr,
)
def test_a_request_arrives_as_it_was_sent(sent):
    received = protocol.decode_request(protocol.encode_request(sent))
    assert type(received) is type(sent)
    assert {name: getattr(received, name) for name in vars(sent)} == vars(sent)


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ({"command": "trigger"}, "job"),
        ({"command": "trigger", "job": ""}, "job"),
        ({"command": "trigger", "job": "a\n"}, "job"),
        ({"command": "trigger", "job": None}, "job"),
        ({"command": "stop", "now": 1}, "now"),
        ({"command": "kill", "target": True}, "target"),
        ({"command": "kill", "target": "a", "dropped": -1}, "dropped"),
        ({"command": "pause", "until": None}, "job"),
        ({"command": "pause", "job": "", "until": None}, "job"),
        ({"command": "pause", "job": "a", "until": float("nan")}, "until"),
        ({"command": "ack", "job": "a", "until": 1e300}, "until"),
        (RERUN | {"inputs": {"day": 1}}, "inputs"),
        (RERUN | {"history": [{}]}, "history"),
        (rerun_with(first="60"), "history"),
        (rerun_with(standing="lost"), "history"),
        (rerun_with(standing=None), "history"),
        (rerun_with(values={"rows": 7}), "history"),
        (rerun_with(reason={"why": "behind", "details": {"run": []}}), "history"),
        (backfill_with(cause="whim"), "backfill"),
        (backfill_with(timings=[{"job": "a"}]), "backfill"),
        (backfill_with(history=[{"job": "a", "last_success": -1}]), "backfill"),
        ({"command": "trial", "job": "a", "variables": {"A": 1}}, "variables"),
        ({"command": "trial", "job": "a", "variables": ["A=1"]}, "variables"),
    ],
)
def test_a_field_that_is_not_of_its_declared_type_is_refused(message, field):
    with pytest.raises(PycronError, match=f"{field} is missing or malformed"):
        decode(message)


@pytest.mark.parametrize("message", [[], {}, {"command": "dance"}, {"command": []}])
def test_an_unknown_request_is_refused(message):
    with pytest.raises(PycronError, match="not a request"):
        decode(message)


def test_what_only_the_scheduler_fills_in_is_not_read_from_the_wire():
    kill = decode({"command": "kill", "target": "a", "shared_task": {}, "reason": 1, "ticket": 9})
    assert (kill.shared_task, kill.reason, kill.ticket) == (None, Why.KILLED(), 0)


def test_the_sender_is_cut_to_one_short_line():
    sender = decode({"command": "trigger", "job": "a", "by": "a\nb" * 99}).by
    assert len(sender) == 100 and "\n" not in sender


def test_replies_arrive_as_records():
    concern = Concern(Trouble.SCHEDULER, None, Why.FAULT(fault="full"), 60.0, witnesses=("x",))
    for request, reply in [
        (requests.GetConcerns(), requests.OpenConcerns([concern])),
        (Checkup(), Findings([Finding("error", "no shell", job="a")])),
        (orders.Pause(None, None), orders.Paused(1, ("a",), unrecorded=True)),
    ]:
        received = protocol.decode_reply(request, protocol.encode_reply(reply))
        assert (type(received), received) == (type(reply), reply)


def test_a_refusal_is_raised_as_the_error_that_it_was():
    text = protocol.encode_reply(requests.Refusal.of(NotFoundError("no such job", "try ls")))
    with pytest.raises(NotFoundError, match="no such job") as raised:
        protocol.decode_reply(orders.Trigger("a"), text)
    assert raised.value.hint == "try ls"


def test_a_reply_of_another_shape_is_an_error_and_not_good_health():
    with pytest.raises(PycronError, match="cannot be read"):
        protocol.decode_reply(requests.GetStatus(), "{}")


def test_every_order_has_a_rule():
    declared = {kind for kind in requests.REQUESTS.values() if issubclass(kind, orders.Order)}
    assert declared == rules._RULES.keys()


@pytest.mark.parametrize(
    ("sent", "message", "reply"),
    [
        (requests.Shutdown(now=False), {"command": "stop", "now": False}, {}),
        (requests.GetStatus(), {"command": "status"}, {"fault": None, "journal_fault": "full"}),
        (requests.Reload(), {"command": "reload"}, {"jobs": 2, "errors": 0, "problems": []}),
    ],
)
def test_what_an_upgrade_needs_keeps_the_names_of_release_0_2(sent, message, reply):
    assert json.loads(protocol.encode_request(sent)) == message | {"by": ""}
    received = protocol.decode_reply(sent, json.dumps(reply))
    assert received._asdict() == received._field_defaults | reply
