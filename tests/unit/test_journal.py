import json
import os
import random
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pycron.client.queries.output import read_output
from pycron.errors import PycronError
from pycron.journal import rows, schema
from pycron.journal.batch import Batch
from pycron.journal.bookmark import Bookmark
from pycron.journal.reader import Journal
from pycron.journal.restart import recover
from pycron.journal.store import Store
from pycron.journal.writer import Writer
from pycron.log import formats
from pycron.model.filters import ALWAYS
from pycron.model.job import Listing
from pycron.model.output import Chunk
from pycron.model.process import Exit
from pycron.model.reason import Why
from pycron.model.run import RUNNING, SUCCEEDED, Cause, Run
from pycron.model.settings import Settings
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records, Rename
from pycron.process.capture import Capture
from pycron.schedule.zones import get_zone
from tests.harness import until


class Recorder:
    def __init__(self, folder, **settings):
        self.store = Store(str(folder / "journal.db"), Settings(**settings))
        self.last_id = 0

    def record(self, job, state="succeeded", output=b"", count=1, task=None):
        batch = Batch()
        for _ in range(count):
            self.last_id += 1
            cause, passed = Cause.TASK if task else Cause.SCHEDULE, state == "skipped"
            where = {
                "id": self.last_id,
                "job": job,
                "scheduled_at": 1,
                "cause": cause,
                "ended_at": 2,
            }
            slot = Slot(**where, task=task, outcome=state, reason=Why.PAUSED() if passed else None)
            ending = Exit(output_bytes=len(output))
            run = Run(**where, slot=slot.id, state=state, started_at=1, exit=ending)
            batch.add(Records(slots=[slot], runs=[] if passed else [run]))
            batch.add_output([Chunk(self.last_id, 0, 1, output)] if output else [])
        self.store.write(batch)
        self.store.tidy(batch)


def write_slots(store, ids, state="succeeded", cause=Cause.SCHEDULE, **totals):
    """Record a job's slots, one a minute, and its totals after them."""
    batch = Batch()
    for number in ids:
        where = {"id": number, "job": "a", "scheduled_at": number * 60, "cause": cause}
        where["ended_at"] = number * 60 + 5
        if state == "missed":
            slot = Slot(**where, outcome=state, reason=Why.DOWN(), size=3, until=number * 60 + 2)
            batch.add(Records(slots=[slot]))
        else:
            run = Run(**where, slot=number, state=state, started_at=number * 60)
            batch.add(Records(slots=[Slot(**where, outcome=state)], runs=[run]))
    batch.add(Records(job_states=[JobState("a", 1, last_run=max(ids), **totals)] if totals else []))
    store.write(batch)
    store.tidy(batch)


def gone(store, *states):
    return Journal(store.db, is_live=True).pruned("a", states)


def test_what_retention_deletes_is_stored_by_state_and_without_trials(tmp_path):
    store = Store(str(tmp_path / "journal.db"), Settings(keep=2, keep_failures=1))
    write_slots(store, [1, 2], "failed")
    write_slots(store, [3], "missed")
    write_slots(store, [4])
    assert gone(store, "succeeded", "missed") == (0, 0, 0, 0)
    write_slots(store, [5, 6])
    write_slots(store, [7], cause=Cause.TRIAL)
    write_slots(store, [8, 9])
    assert gone(store, "succeeded") == (3, 360, 365, 6)
    assert gone(store, "failed") == (1, 60, 65, 1)
    assert gone(store, "missed") == (3, 182, 185, 3)
    assert 360 < gone(store, "failed", "succeeded").before < 360.001


def test_what_goes_to_make_room_is_stored_too(tmp_path):
    store = Store(str(tmp_path / "journal.db"), Settings(keep=10**6, max_journal_size=1 << 20))
    write_slots(store, range(1, 20_001))
    [(kept, oldest)] = store.db.execute("SELECT count(*), min(id) FROM runs")
    assert 0 < kept < 20_000
    assert gone(store, "succeeded")[::3] == (20_000 - kept, oldest - 1)


def test_runs_that_never_reached_the_journal_count_as_pruned_once(tmp_path):
    store = Store(str(tmp_path / "journal.db"), Settings())
    write_slots(store, [1, 2])
    write_slots(store, [3], succeeded=3)  # as a cluster's log and then its state are copied
    assert gone(store, "succeeded").runs == 0
    write_slots(store, [8, 9], succeeded=9)
    write_slots(store, [10], succeeded=10)
    assert gone(store, "succeeded") == (4, 480, 480, 7)


def test_a_trial_is_neither_a_success_nor_a_failure_of_its_job(tmp_path):
    store = Store(str(tmp_path / "journal.db"), Settings())
    write_slots(store, [1])
    write_slots(store, [2], "failed", Cause.TRIAL)
    journal = Journal(store.db, is_live=True)
    assert journal.breakage("a") is None
    assert journal.periods.totals(ALWAYS, "a") == {"a": {"succeeded": 1}}
    assert len(journal.timings("a", 10)) == 1
    store.db.execute("INSERT INTO jobs (name, command) VALUES ('first', ''), ('a', '')")
    assert journal.timeline.troubled_first(0, [], "", 0, 9) == ["first", "a"]


def test_retention_is_per_job_and_keeps_failures_longer(tmp_path):
    recorder = Recorder(tmp_path, keep=10, keep_failures=3)
    recorder.record("quiet")
    recorder.record("noisy", "failed", count=5)
    for number in range(50):
        recorder.record("noisy", output=b"x")
        recorder.record(f"task-{number}", task="{}")
    with Journal.open(str(tmp_path)) as journal:
        assert [run.state for run in journal.history("noisy")] == ["succeeded"] * 10 + [
            "failed"
        ] * 3
        assert [len(list(journal.history(name))) for name in ("quiet", "")] == [1, 10]
    counts = "SELECT (SELECT count(*) FROM output), (SELECT count(*) FROM slots)"
    assert recorder.store.db.execute(counts).fetchone() == (10, 24)


def test_slots_that_had_no_run_are_history_like_any_other(tmp_path):
    recorder = Recorder(tmp_path, keep=4)
    for state in ["succeeded", "skipped"] * 5:
        recorder.record("a", state)
    with Journal.open(str(tmp_path)) as journal:
        assert [run.id for run in journal.history("a", page=1)] == [10, 9, 8, 7]
        assert [run.state for run in journal.runs_after(7, 2)] == ["skipped", "succeeded"]
        assert (journal.run(8).reason, journal.last_id()) == (Why.PAUSED(), 10)


def test_the_size_limit_takes_the_noisy_jobs_old_output_before_any_record(tmp_path):
    recorder = Recorder(tmp_path, max_journal_size=4 << 20)
    recorder.record("quiet", output=b"precious")
    for _ in range(300):
        recorder.record("noisy", output=os.urandom(100_000))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 4 << 20
    with Journal.open(str(tmp_path)) as journal:
        newest, *_, oldest = runs = list(journal.history("noisy"))
        assert len(runs) == 300
        assert len(read_output(journal, newest)[0].data) == 100_000
        assert b"100,000 bytes of output not kept" in read_output(journal, oldest)[0].data
        assert journal.output(1)[0].data == b"precious"


def test_with_no_output_left_the_size_limit_takes_the_noisy_jobs_records(tmp_path):
    recorder = Recorder(tmp_path, max_journal_size=1 << 20, keep=10**6)
    recorder.record("quiet", count=3)
    for _ in range(100):
        recorder.record("noisy", count=300)
    assert (tmp_path / "journal.db").stat().st_size < 1 << 20
    with Journal.open(str(tmp_path)) as journal:
        assert len(list(journal.history("quiet"))) == 3


def test_the_tables_have_a_column_for_every_field():
    tables = [table for table in vars(rows).values() if isinstance(table, rows.Table)]
    with closing(schema.open_empty()) as db:
        assert [db.execute(table.select).fetchall() for table in tables] == [[]] * 7


@pytest.mark.parametrize("seed", range(40))
def test_the_start_and_the_end_are_stored_however_output_arrives(seed):
    rng = random.Random(seed)
    limit = rng.choice([0, 1, 10, 101])
    capture, written = Capture(1, limit), []
    with closing(schema.open_empty()) as db:
        for index in range(count := rng.randint(1, 30)):
            stream, data = rng.choice([1, 2]), rng.randbytes(rng.choice([1, 3, 20, 150]))
            capture.add(stream, data)
            written += [(stream, byte) for byte in data]
            if rng.random() < 0.4 or index == count - 1:
                (batch := Batch()).add_output(capture.drain())
                batch.write(db)
        stored = [
            (chunk.stream, byte) for chunk in Journal(db, True).output(1) for byte in chunk.data
        ]
    gap = max(0, len(written) - limit)
    assert stored == written[: limit // 2] + written[limit // 2 + gap :]


@given(
    st.lists(
        st.text(
            st.sampled_from('\\n"\t\x1b\x9bé\r')
            | st.characters(codec="utf-8", exclude_characters="\n")
        ),
        min_size=1,
    )
)
def test_json_log_lines_hold_each_line_of_output_exactly(lines):
    data = "".join(f"{line}\n" for line in lines).encode()
    logged = formats.Json(get_zone("UTC")).output(0, data, {"job": 'a "msg": "'})
    assert [json.loads(line)["msg"] for line in logged.split(b"\n")[:-1]] == lines
    assert b"\x1b" not in logged


def test_what_waits_for_the_journal_is_bounded_however_many_shards_a_slot_has():
    held = Batch()
    for first in range(1, 100_000, 500):
        runs = [Run(first + shard, first, "a", first) for shard in range(500)]
        (newer := Batch()).add(Records([Slot(first, "a", first, outcome="succeeded")], runs))
        held.merge(newer)
    assert len(held.runs) <= 21_000
    assert held.dropped_slots + len(held.slots) == 200
    assert (min(held.slots), max(held.slots)) == (1, first)


def test_old_tasks_give_way_to_a_new_failure_and_its_output(tmp_path):
    recorder = Recorder(tmp_path, max_journal_size=1 << 20, keep=10**6)
    spec = json.dumps({"command": "x" * 300})
    for number in range(30):
        recorder.record(f"task-{number}", count=100, task=spec)
    recorder.record("backup", "failed", output=os.urandom(400_000))
    for number in range(30, 60):
        recorder.record(f"task-{number}", count=100, task=spec)
    assert (tmp_path / "journal.db").stat().st_size < 1 << 20
    with Journal.open(str(tmp_path)) as journal:
        [failure] = journal.history("backup")
        assert len(read_output(journal, failure)[0].data) == 400_000
        assert next(journal.history("")).id == recorder.last_id


def test_a_jobs_latest_success_and_failure_outlast_its_other_history(tmp_path):
    recorder = Recorder(tmp_path, max_journal_size=1 << 20, keep=10**6)
    recorder.record("a")
    recorder.record("a", "failed", output=b"the cause")
    for _ in range(60):
        recorder.record("a", "killed", output=b"x" * 100, count=200)
    with Journal.open(str(tmp_path)) as journal:
        assert [run.id for run in journal.runs_by_id([1, 2, 3])] == [1, 2]
        assert journal.output(2)[0].data == b"the cause"


def test_one_huge_failure_does_not_push_out_another_jobs_history(tmp_path):
    recorder = Recorder(tmp_path, max_journal_size=1 << 20)
    recorder.record("quiet", output=b"precious", count=50)
    recorder.record("noisy", "failed", output=os.urandom(1_000_000))
    with Journal.open(str(tmp_path)) as journal:
        assert len(list(journal.history("quiet"))) == 50
        assert (journal.output(1)[0].data, journal.output(51)) == (b"precious", [])


def test_an_old_sqlite_is_refused_by_its_version(monkeypatch):
    schema.check_sqlite()
    monkeypatch.setattr(schema.sqlite3, "sqlite_version_info", (3, 25, 9))
    with pytest.raises(PycronError, match=r"needs 3\.26"):
        schema.check_sqlite()


def test_an_open_run_whose_slot_is_missing_still_has_one(tmp_path):
    store, batch = Store(str(tmp_path / "journal.db"), Settings()), Batch()
    batch.add(Records(runs=[Run(7, 5, "a", 1)]))
    store.write(batch)
    assert recover(Journal(store.db, True), Bookmark()).records.slots == [Slot(5, "a", 1)]


def test_a_start_that_must_last_is_forced_to_disk_at_once_or_soon_after(tmp_path, monkeypatch):
    store, statements = Store(str(tmp_path / "journal.db"), Settings()), []
    store.db.set_trace_callback(statements.append)

    def is_forced(at, must_last):
        monkeypatch.setattr("time.monotonic", lambda: at)
        statements.clear()
        (batch := Batch()).must_last = must_last
        store.write(batch)
        return "PRAGMA synchronous = FULL" in statements

    writes = [(1, False), (2, True), (2.01, True), (2.1, False), (3, False)]
    assert [is_forced(*write) for write in writes] == [False, True, False, True, False]


@pytest.mark.parametrize(("room", "kept", "warnings"), [(256, 60, 0), (1, 34, 1)])
def test_a_busy_journal_takes_all_the_output_that_it_has_room_for(tmp_path, room, kept, warnings):
    told, settings = [], Settings(max_journal_size=room << 20)
    writer = Writer(str(tmp_path / "journal.db"), settings, lambda *note: told.append(note[1]))
    for run in range(1, 61):
        writer.batch.add(Records(runs=[Run(run, run, "a", 1)]))
        writer.batch.add_output([Chunk(run, 0, 1, bytes(1_000_000))])
        writer.flush()
    stored = []
    writer._store.tidy = lambda batch: stored.append(len(batch.output))
    writer.recover()
    until(lambda: stored)
    assert writer.close(time.monotonic() + 20)
    assert (stored, sum("were not stored" in text for text in told)) == ([kept], warnings)


def test_a_slots_run_is_found_though_the_clock_was_put_back_while_it_ran(tmp_path):
    store, batch = Store(str(tmp_path / "journal.db"), Settings()), Batch()
    times = {1: (100, 40), 2: (200, 201), 3: (300, 301)}
    runs = [
        Run(id, id, "a", at, state="succeeded", started_at=at, ended_at=end)
        for id, (at, end) in times.items()
    ]
    batch.add(Records(runs=runs))
    store.write(batch)
    with Journal(store.db, is_live=False) as journal:
        for id, (at, _) in times.items():
            assert [run.id for run in journal.around("a", at, at + 1)] == [id]


def test_a_calendar_that_many_jobs_share_is_stored_once(tmp_path):
    calendars = ["[]", *(json.dumps([[n, n, "skip-on", "x" * 5000, ""]]) for n in (1, 2))]
    plain = Listing("", "@daily", "UTC", "pycron", "true", "crontab", 1, "{}")
    with closing(Store(str(tmp_path / "journal.db"), Settings())) as store:
        for shift in (0, 1):
            jobs = [
                plain._replace(name=str(n), left_out=calendars[(n + shift) % 3]) for n in range(900)
            ]
            batch = Batch()
            batch.jobs = {job.name: job for job in jobs}
            store.write(batch)
            journal = Journal(store.db, is_live=True)
            assert (journal.jobs.find(), journal.jobs.get("500")) == (jobs, jobs[500])
    assert (tmp_path / "journal.db").stat().st_size < 500_000


def test_renames_move_stored_pruned_and_held_history(tmp_path):
    recorder = Recorder(tmp_path, keep=2)
    recorder.record("a", count=5)
    recorder.record("a", "skipped")
    held, later = Batch(), Batch()
    held.add(Records(slots=[Slot(7, "a", 1)], runs=[Run(7, 7, "a", 1)]))
    later.add(Records(renames=[Rename("a", "b")]))
    later.add(Records(renames=[Rename("b", "c")]))
    held.merge(later)
    recorder.store.write(held)
    for table in ("runs", "slots", "pruned"):
        assert recorder.store.db.execute(f"SELECT DISTINCT job FROM {table}").fetchall() == [("c",)]
    recorder.store.close()


@pytest.mark.parametrize("table", ["runs", "slots", "job_states"])
def test_no_index_makes_a_write_build_a_temporary_table(tmp_path, table):
    db = Store(str(tmp_path / "journal.db"), Settings()).db
    marks = ", ".join("1" for _ in db.execute(f"PRAGMA table_info({table})"))
    steps = [row[1] for row in db.execute(f"EXPLAIN REPLACE INTO {table} VALUES ({marks})")]
    assert "IdxInsert" in steps
    assert "OpenEphemeral" not in steps


def test_a_success_that_ends_after_a_later_slots_is_not_the_last_good_run(tmp_path):
    store = Store(str(tmp_path / "journal.db"), Settings())
    for number in (1, 3, 2):
        write_slots(store, [number], SUCCEEDED)
    write_slots(store, [4], "failed")
    assert Journal(store.db, is_live=True).breakage("a").good.run == 3


def test_upkeep_waits_until_a_process_has_been_started(tmp_path):
    store, statements = Store(str(tmp_path / "journal.db"), Settings()), []
    store.db.set_trace_callback(statements.append)
    batch, run = Batch(), Run(1, 1, "a", 0).become(RUNNING)
    batch.add(Records(runs=[run]))
    store.tidy(batch)
    assert not statements
    batch.add(Records(runs=[run._replace(pid=5)]))
    store.tidy(batch)
    assert statements
