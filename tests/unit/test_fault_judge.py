"""The fault run's judge must be able to fail."""

import math
from datetime import UTC, datetime

import pytest

from benchmarks.ledger import (
    Finding,
    audit,
    judge_slots,
    judge_tasks,
    lateness_by_slot,
    lateness_in_order,
    second,
)

EARLIER, SLOT, LATER = (f"2030-01-01T00:00:{at}+00:00" for at in (10, 20, 30))
FIRST, RETRY = f"job {SLOT} 1", f"job {SLOT} 2"
DOWN = [(second(EARLIER), second(LATER))]


def record(state, reason="the scheduler was down", at=SLOT, until=None, job="job"):
    return {"job": job, "state": state, "reason": reason, "scheduled_at": at, "until": until}


@pytest.mark.parametrize(
    ("lines", "records", "history_from", "outages", "expected"),
    [
        ([FIRST], [], EARLIER, [], Finding.RAN),
        ([FIRST, RETRY], [], EARLIER, [], Finding.RAN),
        ([FIRST, FIRST], [record("succeeded")], LATER, DOWN, Finding.TWICE),
        ([RETRY, RETRY, FIRST], [], EARLIER, [], Finding.TWICE),
        ([], [record("missed", at=EARLIER, until=LATER)], EARLIER, DOWN, Finding.EXPLAINED),
        ([], [], EARLIER, DOWN, Finding.UNEXPLAINED),
        ([], [record("succeeded")], EARLIER, DOWN, Finding.UNEXPLAINED),
        ([], [record("missed", reason=None)], EARLIER, DOWN, Finding.UNEXPLAINED),
        ([], [record("missed", job="other")], EARLIER, DOWN, Finding.UNEXPLAINED),
        ([], [], LATER, DOWN, Finding.DESTROYED),
        ([], [record("missed")], LATER, [], Finding.HELD_UP),
    ],
)
def test_a_slot_is_judged_by_what_its_job_wrote(lines, records, history_from, outages, expected):
    slot = "job", second(SLOT)
    assert judge_slots([slot], lines, records, second(history_from), outages) == {slot: expected}


def test_a_repeat_counts_outside_the_window_and_for_a_task_that_was_refused():
    assert list(judge_slots([], [FIRST, FIRST], [], 0, []).values()) == [Finding.TWICE]
    assert judge_tasks({}, ["task", "task"], [], 0) == {"task": Finding.TWICE}


def test_an_accepted_task_must_run_once_or_be_explained():
    accepted = {"once": 9, "twice": 9, "cut": 9, "lost": 9, "old": 1}
    records = [record("interrupted", job="cut")]
    assert judge_tasks(accepted, ["once", "twice", "twice"], records, history_from=5) == {
        "once": Finding.RAN,
        "twice": Finding.TWICE,
        "cut": Finding.EXPLAINED,
        "lost": Finding.UNEXPLAINED,
        "old": Finding.DESTROYED,
    }


WINDOW = range(second(EARLIER), second(EARLIER) + 3)


def iso(slot):
    return datetime.fromtimestamp(slot, UTC).isoformat()


def audited(slots, jobs=("job",)):
    records = [record("succeeded", None, iso(slot)) for slot in slots]
    return audit(jobs, WINDOW, [f"job {iso(slot)}" for slot in slots], records)


def test_an_audit_passes_when_every_slot_of_its_window_ran():
    found = audited([WINDOW.start - 1, *WINDOW])
    assert found.is_clean and found.slots == found.ran == len(WINDOW)


@pytest.mark.parametrize("lost", WINDOW)
def test_a_slot_lost_at_either_end_or_in_the_middle_is_noticed(lost):
    ran = [slot for slot in WINDOW if slot != lost]
    assert audited(ran).unaccounted == 1 and not audited(ran).is_clean
    late = lateness_by_slot(WINDOW, [f"{iso(slot)} {slot}.0" for slot in ran])
    assert late == [math.inf if slot == lost else 0 for slot in WINDOW]
    assert lateness_in_order(WINDOW, ran).count(math.inf) == 1
    due, lines = [("job", slot) for slot in WINDOW], [f"job {iso(slot)} 1" for slot in ran]
    assert judge_slots(due, lines, [], 0, DOWN)["job", lost] is Finding.UNEXPLAINED


def test_a_job_that_never_ran_is_noticed():
    assert audited(WINDOW, jobs=("job", "silent")).unaccounted == len(WINDOW)


def test_a_run_that_is_a_whole_period_late_shows_as_such():
    assert lateness_by_slot(WINDOW, [f"{iso(slot)} {slot + 1.25}" for slot in WINDOW]) == [1.25] * 3
    assert lateness_in_order(WINDOW, [slot + 1.25 for slot in WINDOW]) == [1.25] * 3


def test_lateness_is_refused_for_a_run_that_was_early_or_repeated():
    with pytest.raises(AssertionError, match="before its slot"):
        lateness_in_order(WINDOW, [slot - 0.001 for slot in WINDOW])
    with pytest.raises(AssertionError, match="more runs than slots"):
        lateness_in_order(WINDOW, [*WINDOW, WINDOW.stop])
    with pytest.raises(AssertionError, match="ran twice"):
        lateness_by_slot(WINDOW, [f"{EARLIER} {WINDOW.start}"] * 2)
