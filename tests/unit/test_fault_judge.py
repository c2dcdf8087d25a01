"""The fault run's judge must be able to fail."""

import pytest

from benchmarks.ledger import Finding, judge_slots, judge_tasks, second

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
