"""How the journal's records become stretches, and stretches the slots of a backfill."""

import random
from types import SimpleNamespace

import pytest

from pycron.client.orders.past.undone import as_spans, undone
from pycron.client.queries.standings import read_history, read_stretches
from pycron.model.graph import Graph, Links
from pycron.model.ledger import Span, find
from pycron.model.options import AfterOn
from pycron.model.reason import Why
from pycron.model.run import FAILED, MISSED, SUCCEEDED
from pycron.model.settling import is_after_on_met
from pycron.model.slot import Slot
from pycron.model.standing import Standing
from pycron.schedule import spans
from pycron.schedule.triggers import Every

MINUTES = Every(60)


def journal_of(*records):
    def within(job, first, last):
        own = [each for each in records if each.job == job]
        return [
            each for each in own if each.scheduled_at <= last and first <= each.as_stretch().last
        ]

    return SimpleNamespace(slots=SimpleNamespace(within=within, last_success=lambda *_: None))


def ran(number, at, outcome=SUCCEEDED, job="a", **fields):
    return Slot(number, job, at, outcome=outcome, has_started=True, **fields)


def missed(number, first, last, job="a"):
    return Slot(number, job, first, outcome=MISSED, reason=Why.DOWN(), until=last)


def outline(stretches):
    return [(each.first, each.last, each.size, each.outcome) for each in stretches]


def test_the_latest_start_counts_and_neighbours_that_fared_alike_are_one():
    journal = journal_of(
        *(ran(1, 120, FAILED), ran(2, 120), ran(3, 180), missed(4, 60, 600)),
        *(ran(5, 200.5, FAILED), ran(6, 240, outputs={"n": "1"})),
    )
    assert outline(read_stretches(journal, "a", MINUTES, Span(0, 500))) == [
        (60, 60, 1, MISSED),
        (120, 180, 2, SUCCEEDED),
        (240, 240, 1, SUCCEEDED),
        (300, 480, 4, MISSED),
    ]


def test_history_has_a_triggered_slot_only_if_that_is_rerun_and_the_success_before_each_span():
    journal = journal_of(
        *(ran(1, 60, FAILED), ran(2, 120, outputs={"n": "1"}), ran(3, 180)),
        *(ran(4, 190.5, FAILED), ran(5, 200.5, FAILED)),
    )
    history = read_history(journal, "a", MINUTES, [Span(60, 60), Span(200.5, 200.5)])
    assert [each.first for each in history.stretches] == [60, 180, 200.5]


@pytest.mark.parametrize("after_on", AfterOn)
@pytest.mark.parametrize("seed", range(20))
def test_stretches_give_the_slots_that_visiting_each_would(seed, after_on):
    dice = random.Random(seed)
    graph = Graph("abj", [("j", Links(("a", "b"), after_on=after_on))])
    records = []
    for number in range(90):
        job, at = dice.choice("abj"), 60 * dice.randint(1, 30)
        outcome = dice.choice([SUCCEEDED, SUCCEEDED, FAILED, None, MISSED])
        is_missed = outcome is MISSED
        last = at + 60 * dice.randint(0, 9)
        records.append(
            missed(number, at, last, job) if is_missed else ran(number, at, outcome, job)
        )
    ranked = sorted(records, key=lambda each: each.has_started)
    written = {job: [each.as_stretch() for each in ranked if each.job == job] for job in "abj"}
    whole = 130, 1700
    read = {job: read_stretches(journal_of(*records), job, MINUTES, Span(*whole)) for job in "abj"}

    def is_wanted(step, at):
        own = find(written[step], at)
        if own and own.standing in (Standing.DONE, Standing.OPEN):
            return False
        return step == "a" or is_after_on_met(graph, step, lambda job: find(written[job], at))

    for step in "aj":
        found = as_spans(MINUTES, undone(graph, step, read, whole, redo=False))
        wanted = [at for at in spans.times(MINUTES, [whole]) if is_wanted(step, at)]
        assert list(spans.times(MINUTES, found)) == wanted


def test_a_century_of_missed_seconds_is_never_visited():
    seconds, whole = Every(1), (1, 3_000_000_000)
    read = {
        "a": read_stretches(journal_of(missed(1, *whole), ran(2, 7)), "a", seconds, Span(*whole))
    }
    found = as_spans(seconds, undone(Graph("a", []), "a", read, whole, redo=False))
    assert found == [(1, 6), (8, whole[1])]
