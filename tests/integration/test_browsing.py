"""A page of history does bounded work, and its pages together leave nothing out."""

import contextlib
import sqlite3

import pytest

from pycron.client.connection import Connection
from pycron.client.queries.browsing import browse
from pycron.journal import browsing, schema
from pycron.journal.location import JOURNAL
from pycron.model.filters import RunFilter
from pycron.model.run import FAILURES, MISSED, NO_RUN, RUNNING

LAST = 300  # left running by a scheduler that died


@pytest.fixture
def connection(tmp_path, monkeypatch):
    monkeypatch.setattr(browsing, "_ROWS_A_STEP", 7)
    monkeypatch.setattr("pycron.client.queries.browsing._MOST_RUNS_SEARCHED", 9)
    run = "INSERT INTO runs (id, slot, job, scheduled_at, started_at, state, ended_at, node)"
    slot = "INSERT INTO slots (id, job, scheduled_at, outcome, ended_at, reason)"
    with contextlib.closing(schema.open_for_writing(str(tmp_path / JOURNAL), 1)) as db:
        for n in range(1, LAST + 1):
            if n % 10 == 5:
                db.execute(
                    f"{slot} VALUES (?1, 'a', ?1, 'missed', ?1, '{{\"why\": \"down\"}}')", (n,)
                )
                continue
            state = "running" if n == LAST else "succeeded" if n % 4 else "failed"
            values = n, state, None if n == LAST else n, "rare" if n == 2 else "usual"
            db.execute(f"{run} VALUES (?1, ?1, 'a', ?1, ?1, ?2, ?3, ?4)", values)
            db.execute("INSERT INTO output VALUES (?, 0, 1, ?)", (n, b"rest %d." % (n % 100)))
        db.execute("UPDATE runs SET exit_output_bytes = 1")
    with Connection(str(tmp_path)) as connection:
        yield connection


@pytest.mark.parametrize(
    ("wanted", "text", "expected"),
    [
        (RunFilter(), "", range(LAST, 0, -1)),
        (RunFilter(states=FAILURES), "", range(LAST, 0, -4)),
        (RunFilter(states=(MISSED,)), "", range(LAST - 5, 0, -10)),
        (RunFilter(states=(RUNNING,)), "", []),
        (RunFilter(node="rare"), "", [2]),
        (RunFilter(), "REST 42.", [242, 142, 42]),
    ],
)
def test_the_pages_hold_every_match_once(connection, wanted, text, expected):
    found, before = [], NO_RUN
    while before:
        page = browse(connection, wanted, text, before, 11)
        found += [run.id for run in page.runs]
        before = page.older
    assert found == list(expected)


@pytest.mark.parametrize(("wanted", "text"), [(RunFilter(node="rare"), ""), (RunFilter(), "42")])
def test_a_page_that_gives_up_says_how_far_it_got(connection, wanted, text):
    page = browse(connection, wanted, text, NO_RUN, 11)
    assert page.runs == []
    assert 200 < page.stopped_at == page.older < LAST


def test_a_hit_is_shown_without_its_terminal_codes(connection, tmp_path):
    coloured = b"a \x1b[01;31m\x1b[Kneedle\x1b(B\x1b[m b"
    with contextlib.closing(sqlite3.connect(tmp_path / JOURNAL)) as db, db:
        db.execute("UPDATE output SET data = ? WHERE run = ?", (coloured, LAST - 1))
    page = browse(connection, RunFilter(), "needle", LAST, 1)
    assert page.hits == {LAST - 1: ("a ", "needle", " b")}
