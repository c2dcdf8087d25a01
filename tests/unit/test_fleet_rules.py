"""How a fleet judges its machines and when it alerts, with no Redis and no clock."""

from pycron.clock import NEVER
from pycron.fleet.member import _alert_delay
from pycron.fleet.records import ConcernLine, JobLine, Report
from pycron.fleet.speaker import Speaker, review
from pycron.fleet.states import classify, describe_silence
from pycron.fleet.store import Entry, Role, Roster
from pycron.units import HOUR

NOW = 1_000_000.0
FAILING = ConcernLine("failing", "exit 1", job="dump", since=NOW - 5)


def machine(name, *, silent_in=60, is_stopped=False, jobs=(), token="1", **report):
    report = Report(**{"job_count": len(jobs), "job_names": " ".join(jobs)} | report)
    return Entry(f"{name}\t{token}", name, NOW + silent_in, NOW - 60, 120, is_stopped, report)


def judged(*entries):
    names = {entry.id: entry.report.job_names.split() for entry in entries}
    return classify(Roster(NOW, "epoch", entries, {}), lambda ids: names)[0]


def states(*entries):
    return [(each.name, each.state) for each in judged(*entries)]


def test_machines_in_trouble_come_first():
    assert states(
        machine("a", concerns=[FAILING._replace(is_quiet=True)]),
        machine("b", is_stopped=True),
        machine("c", concerns=[FAILING]),
        machine("d", silent_in=0),
        machine("e", silent_in=-1, is_stopped=True),
    ) == [("d", "silent"), ("e", "silent"), ("c", "concerns"), ("b", "stopped"), ("a", "ok")]


def test_only_a_clean_stop_hands_slots_to_a_cluster_and_only_to_a_live_one():
    stopped = machine("stopped", silent_in=-1, is_stopped=True, cluster="shop")
    killed = machine("killed", silent_in=-1, cluster="shop")
    found = dict(states(stopped, killed, machine("live", cluster="shop")))
    assert found == {"stopped": "stopped", "killed": "silent", "live": "ok"}
    assert dict(states(stopped, killed, machine("live", cluster="other")))["stopped"] == "silent"


def test_a_concern_is_listed_once_for_a_cluster_but_for_each_lone_machine():
    nodes = [machine(name, cluster="shop", concerns=[FAILING]) for name in "ab"]
    lone = [machine(name, concerns=[FAILING]) for name in "cd"]
    assert [each.name for each in judged(*nodes, *lone) if each.concerns] == ["a", "c", "d"]


def test_twins_are_both_in_trouble_before_either_says_so():
    assert states(machine("a"), machine("a", token="2")) == [("a", "concerns")] * 2


def test_only_an_ephemeral_machine_whose_every_job_is_on_a_live_one_is_forgotten():
    def gone(name, jobs, is_ephemeral=True, **report):
        return machine(name, silent_in=-1, jobs=jobs, is_ephemeral=is_ephemeral, **report)

    found = states(
        machine("x", jobs="x"),
        machine("y", jobs="y"),
        gone("same", "x"),
        gone("spread", "xy"),
        gone("lasting", "x", is_ephemeral=False),
        gone("needed", "xz"),
        gone("needed too", "xz"),
        gone("list cut short", "xy", job_count=3),
    )
    silent = [name for name, state in found if state == "silent"]
    assert silent == ["lasting", "list cut short", "needed", "needed too"] and len(found) == 6


def test_a_silence_names_the_jobs_that_are_due_or_else_the_next():
    def said(*times, **report):
        soonest = [JobLine(f"job{at}", next_at=NOW + at) for at in times]
        return describe_silence(machine("a", soonest=soonest, **report), NOW, str)

    assert said(-1, 0, 5) == "a was last heard at 999940; due since then: job-1, job0"
    assert said(-1, job_count=2).endswith("job-1, and perhaps more")
    assert said(5).endswith("its next job is job5, at 1000005")
    assert said(is_stopped=True) == "a was stopped at 999940; it has no job scheduled"


def alerts_over(hours, is_silent):
    """Review one machine every five minutes, and return each alert's hour and event."""
    silence, sent = None, []
    for minute in range(0, hours * 60, 5):
        reason = f"unheard at {minute}" if is_silent(minute) else None
        silence, alert = review("a", silence, reason, NOW + minute * 60)
        if alert:
            sent.append((minute / 60, alert.event))
    return sent, silence


def test_reminders_slow_to_one_a_day_and_end_with_a_recovery():
    sent, left = alerts_over(82, lambda minute: minute < 80 * 60)
    assert sent == [*((hour, "silent") for hour in (0, 1, 3, 7, 15, 31, 55, 79)), (80, "recovery")]
    assert left is None


def test_a_machine_that_flaps_is_hushed_until_it_stays_away():
    sent, _ = alerts_over(5, lambda minute: minute % 10 == 0 or minute >= 180)
    assert [hour for hour, _ in sent if hour > 0.5] == [4]


class Member:
    """A speaker, and what it has sent. Members share the `silences` that Redis would hold."""

    def __init__(self, silences):
        self.silences, self.sent = silences, []
        self.speaker = Speaker(self.sent.append, silences.__setitem__)

    def beat(self, now=NOW):
        entries = [machine("a", silent_in=-1)]
        roster = self.speaker.record_deliveries(Roster(now, "epoch", entries, dict(self.silences)))
        self.speaker.review_machines(roster, judged(*entries))


def test_the_next_speaker_repeats_only_what_was_not_delivered_and_keeps_the_reminders():
    first, second, third = map(Member, [{}] * 3)
    first.beat()
    first.sent[0].has_failed = True
    first.beat()
    assert len(first.sent) == 1 and first.speaker.cannot_deliver

    second.beat()
    second.sent[0].is_delivered = True
    for member in (second, first, third):
        member.beat(NOW + HOUR - 1)
    assert [len(each.sent) for each in (first, second, third)] == [1, 1, 0]
    assert not first.speaker.cannot_deliver

    third.beat(NOW + HOUR)
    assert [each.to_store.reminders for each in third.sent] == [1]


def test_only_a_few_members_ever_alert_that_redis_is_away():
    speaker = Role("epoch", True, True, 0, True, True, NOW)
    keeper = speaker._replace(is_speaker=False)
    roles = speaker, keeper, None, keeper._replace(is_keeper=False)
    assert list(map(_alert_delay, roles)) == [0, 900, 900, NEVER]
