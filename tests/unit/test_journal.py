import json
import os
import random
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pycron.client.output import read_output
from pycron.daemon import formats
from pycron.journal import inbox, schema
from pycron.journal.batch import Batch
from pycron.journal.reader import Journal
from pycron.journal.store import Store
from pycron.model.job import Task
from pycron.model.output import Chunk
from pycron.model.run import Run, Standing
from pycron.model.settings import Settings
from pycron.process.capture import Capture
from pycron.schedule.zones import get_zone


class Recorder:
    def __init__(self, folder, **settings):
        self.store = Store(str(folder / "journal.db"), Settings(**settings))
        self.last_id = 0

    def record(self, job, state="succeeded", output=b"", count=1, task=None):
        batch = Batch()
        for _ in range(count):
            self.last_id += 1
            times = {"started_at": 1.0, "ended_at": 2.0, "output_bytes": len(output)}
            batch.add([Run(self.last_id, job, state, 1, task=task, **times)])
            batch.add_output([Chunk(self.last_id, 0, 1, output)] if output else [])
        self.store.write(batch)
        self.store.tidy(batch)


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
    assert recorder.store.db.execute("SELECT count(*) FROM output").fetchone() == (10,)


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


def test_migrations_run_in_order_and_keep_the_data(tmp_path, monkeypatch):
    recorder = Recorder(tmp_path)
    recorder.record("a")
    recorder.store.close()
    later = ["ALTER TABLE runs ADD COLUMN extra", "UPDATE runs SET extra = job"]
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, *later])
    with closing(schema.open_for_writing(recorder.store.path, 1)) as db:
        assert db.execute("SELECT extra FROM runs").fetchall() == [("a",)]


def test_the_tables_have_a_column_for_every_field():
    with closing(schema.open_empty()) as db:
        for table, record in (("runs", Run), ("standings", Standing), ("output", Chunk)):
            assert [row[1] for row in db.execute(f"PRAGMA table_info({table})")] == list(
                record._fields
            )


def test_a_full_inbox_refuses_the_whole_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_TASKS", 3)
    inbox.add(str(tmp_path), [Task(name, 0, "", 0, "{}") for name in "ab"], 0)
    with pytest.raises(inbox.QueueFullError):
        inbox.add(str(tmp_path), [Task(name, 0, "", 0, "{}") for name in "cd"], 0)
    with Journal.open(str(tmp_path)) as journal:
        assert journal.waiting_tasks(9)[1] == 2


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
