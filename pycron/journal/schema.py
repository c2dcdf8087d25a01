"""The journal's tables and indexes, the SQL tests that queries share, and opening the file.

A slot is one time at which a job was due, and a run is one attempt at it. A slot that was skipped
or missed has no run, and is called passed over. A replay is a rerun or a backfill. A trial is a run
that only tries a job out.
"""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pycron.errors import JournalError, PycronError

VERSION = 3
_OLDEST_SQLITE = (3, 26)
# Three indexes use this test. It is spelt with OR, because with IN each index would build a
# temporary table at every write of a run.
IS_FAILURE = "(state = 'failed' OR state = 'timed_out' OR state = 'interrupted')"
IS_REPLAY = "cause IN ('rerun', 'backfill')"
IS_NO_TRIAL = "cause IS NOT 'trial'"
IS_LATE_ON_PURPOSE = f"attempt > 1 OR {IS_REPLAY}"  # a retry or a replay
# The inner WHERE changes no result. It makes SQLite look up the one name, instead of building a
# list of all names.
IS_OF_LOADED_JOB = "job IN (SELECT name FROM jobs WHERE name = job)"
IS_PASSED_OVER = "reason IS NOT NULL"  # of a slot
IS_FOR_EVERY_JOB = "job = '' AND topic IN ('pause', 'resume')"  # of a note


Fetch = Callable[..., list[Any]]  # takes SQL and its values, and gives the rows

# A migration drops the tables and indexes that it must change, and then runs these two scripts to
# create them anew.
HISTORY_TABLES = """
    CREATE TABLE IF NOT EXISTS slots (
        id INTEGER PRIMARY KEY, job TEXT NOT NULL, scheduled_at REAL NOT NULL, cause TEXT,
        task TEXT, digest INTEGER, is_pinged INTEGER, shortfalls TEXT, outcome TEXT, ended_at REAL,
        reason TEXT, node TEXT, size INTEGER, until REAL, inputs TEXT, outputs TEXT,
        successes INTEGER, owed_shares INTEGER, excused_shares INTEGER, has_started INTEGER,
        variables TEXT
    );
    CREATE TABLE IF NOT EXISTS runs (
        id INTEGER PRIMARY KEY, slot INTEGER NOT NULL, job TEXT NOT NULL,
        scheduled_at REAL NOT NULL, cause TEXT, state TEXT NOT NULL, attempt INTEGER, shard INTEGER,
        pin TEXT, priority INTEGER, lock TEXT, not_before REAL, waited TEXT, owner TEXT, node TEXT,
        definition INTEGER, pid INTEGER, started_at REAL, stop_requested TEXT, ended_at REAL,
        reason TEXT, retry_at REAL, warning TEXT, slow_after REAL, clock_steps NUMERIC,
        overlapped INTEGER, exit_code INTEGER, exit_signal INTEGER, exit_cpu_seconds REAL,
        exit_max_rss INTEGER, exit_output_bytes INTEGER, exit_result TEXT
    );
    CREATE TABLE IF NOT EXISTS definitions (
        job TEXT, digest INTEGER, trigger TEXT, zone TEXT, command TEXT, options TEXT,
        PRIMARY KEY (job, digest)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS job_states (
        job TEXT PRIMARY KEY, signature INTEGER, since INTEGER, mark INTEGER, due NUMERIC,
        hold INTEGER, paused_until REAL, succeeded INTEGER, failed INTEGER, timed_out INTEGER,
        killed INTEGER, interrupted INTEGER, skipped INTEGER, missed INTEGER, streak INTEGER,
        alerted_at REAL, last_run INTEGER, last_success REAL, recent TEXT, done_through NUMERIC,
        succeeded_through NUMERIC, done_at REAL, waiting_since REAL, successes INTEGER,
        pause_set_at NUMERIC, ended_through NUMERIC, watch TEXT,
        replays TEXT, left_out TEXT, created INTEGER, ledger TEXT, moved_slot INTEGER,
        early_slot INTEGER, traits TEXT, renamed_to TEXT
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS landmarks (
        job TEXT, is_good INTEGER, run INTEGER, slot INTEGER, started_at REAL, owner TEXT,
        node TEXT, definition INTEGER, version TEXT, variables INTEGER, files TEXT,
        PRIMARY KEY (job, is_good)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS variable_sets (digest INTEGER PRIMARY KEY, hashes TEXT);
    CREATE TABLE IF NOT EXISTS pruned (
        job TEXT, state TEXT, runs INTEGER, through REAL, ended_through REAL, through_id INTEGER,
        PRIMARY KEY (job, state)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS removals (job TEXT PRIMARY KEY, at REAL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS shared_tasks (
        name TEXT PRIMARY KEY, spec TEXT, due REAL, priority INTEGER, lock TEXT
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS notes (
        id INTEGER PRIMARY KEY, at REAL, level TEXT, text TEXT, topic TEXT, job TEXT, run INTEGER
    );
"""
HISTORY_INDEXES = f"""
    CREATE INDEX IF NOT EXISTS runs_by_job ON runs (job, id);
    CREATE INDEX IF NOT EXISTS runs_by_end ON runs (ended_at);
    CREATE INDEX IF NOT EXISTS failures ON runs (id) WHERE {IS_FAILURE};
    CREATE INDEX IF NOT EXISTS failures_by_job ON runs (job, id) WHERE {IS_FAILURE};
    CREATE INDEX IF NOT EXISTS failures_by_end ON runs (ended_at, job, state, started_at, cause)
        WHERE {IS_FAILURE};
    CREATE INDEX IF NOT EXISTS later_runs ON runs (slot) WHERE slot != id;
    CREATE INDEX IF NOT EXISTS task_runs ON runs (id) WHERE cause = 'task';
    CREATE INDEX IF NOT EXISTS passed ON slots (id, ended_at) WHERE {IS_PASSED_OVER};
    CREATE INDEX IF NOT EXISTS passed_by_job ON slots (job, id) WHERE {IS_PASSED_OVER};
    CREATE INDEX IF NOT EXISTS replays ON slots (ended_at) WHERE {IS_REPLAY};
    CREATE INDEX IF NOT EXISTS failing ON job_states (job) WHERE streak > 0;
    CREATE INDEX IF NOT EXISTS watched ON job_states (job) WHERE watch NOT NULL;
    CREATE INDEX IF NOT EXISTS replayed ON job_states (job) WHERE replays NOT NULL;
    CREATE INDEX IF NOT EXISTS notes_by_topic ON notes (topic);
    CREATE UNIQUE INDEX IF NOT EXISTS notes_once ON notes (at, topic, job, text);
"""
# The inbox, where tasks wait, is as it was in version 1, so any version's journal can take a task.
_OTHER_TABLES = """
    CREATE TABLE output (
        run INTEGER NOT NULL, offset INTEGER NOT NULL, stream INTEGER NOT NULL, data BLOB NOT NULL,
        UNIQUE (run, offset)
    );
    CREATE TABLE jobs (
        position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, trigger TEXT, zone TEXT,
        dialect TEXT, command TEXT, file TEXT, line INTEGER, options TEXT, sources TEXT,
        left_out TEXT
    );
    CREATE TABLE inbox (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, priority INTEGER, lock TEXT, due REAL,
        spec TEXT, delayed INTEGER
    );
    CREATE INDEX inbox_order ON inbox (lock, priority DESC, due, id) WHERE NOT delayed;
    CREATE INDEX inbox_delays ON inbox (due) WHERE delayed;
    CREATE TABLE outbox (id TEXT PRIMARY KEY, body TEXT);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
"""
_SCHEMA = f"{HISTORY_TABLES}{HISTORY_INDEXES}{_OTHER_TABLES} PRAGMA user_version = {VERSION}"


class NewerJournalError(PycronError):
    """Says that the journal's schema is newer than this pycron knows."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} was written by a newer pycron, and is left untouched",
            "upgrade pycron, or use another --state-dir",
        )


def add_to_pruned(source: str) -> str:
    """Return SQL that adds the rows of a query, or of a VALUES clause, to the table `pruned`.

    That table counts each job's deleted runs by state, with the latest slot time (`through`), end
    time and id among them. If the job and state have a row already, the two are combined.
    """
    return f"""
        INSERT INTO pruned {source} ON CONFLICT (job, state) DO UPDATE SET
            runs = runs + excluded.runs,
            through = max(through, excluded.through),
            ended_through = max(ended_through, excluded.ended_through),
            through_id = max(through_id, excluded.through_id)"""


def check_sqlite() -> None:
    """Raise an error if this Python's SQLite is too old."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed = ".".join(map(str, _OLDEST_SQLITE))
        raise PycronError(f"this Python has SQLite {sqlite3.sqlite_version}; pycron needs {needed}")


@contextlib.contextmanager
def translated(action: str, path: str) -> Iterator[None]:
    """Turn an SQLite or OS error into a `JournalError` that says "cannot ACTION PATH".

    The error also says whether the file is corrupt, so that the scheduler can start a new one.
    """
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the low byte is the primary code
        is_damage = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        cause = getattr(error, "strerror", None) or error
        raise JournalError(f"cannot {action} {path}: {cause}", is_damage) from None


def open_for_writing(path: str, timeout: float) -> sqlite3.Connection:
    """Open a journal to write, creating it if it is missing.

    A journal with an older schema is not migrated here, because commands that submit tasks call
    this too, perhaps while an older scheduler is using the journal. Migrating is left to whoever
    holds the state directory's lock.
    """
    if not os.path.exists(path):
        _make_file(path)
    db = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
    try:
        if version_of(db, path) == 0:
            _create(db, path)
        # NORMAL survives a killed process; only a power cut can lose the last commits.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA cache_size = -512")  # a negative size is in KiB
        db.execute("PRAGMA secure_delete = ON")  # a finished task's command may have held a secret
        db.execute("PRAGMA temp_store = MEMORY")  # the rest of the disk may be read-only
    except BaseException:
        db.close()
        raise
    return db


def open_read_only(path: str, *, frozen: bool = False) -> sqlite3.Connection:
    """Open a journal to read, even on a full or read-only disk.

    `frozen` is a last resort for a locked or damaged file. SQLite then treats it as immutable: it
    takes no locks, and misses what is only in the write-ahead log.
    """
    if frozen:
        return _connect_read_only(path, "&immutable=1")
    try:
        return _connect_read_only(path, "")
    except sqlite3.OperationalError:
        # SQLite had no room, or no permission, to write its index of the write-ahead log. Try again
        # in a mode that writes nothing.
        has_log = os.path.exists(path + "-wal") and os.path.getsize(path + "-wal")
        return _connect_read_only(path, "&readonly_shm=1" if has_log else "&immutable=1")


def _connect_read_only(path: str, options: str) -> sqlite3.Connection:
    """Open a database read-only, with extra URI `options` such as "&immutable=1".

    SQLite connects lazily, so this reads once: any error is raised here, and not by a later query.
    """
    escaped = os.path.abspath(path).replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    uri = f"file://{escaped}?mode=ro{options}"
    db = sqlite3.connect(uri, timeout=3, uri=True, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA user_version")
    except BaseException:
        db.close()
        raise
    return db


def fetch(db: sqlite3.Connection, path: str, sql: str, values: Sequence[Any]) -> list[Any]:
    """Return all of a query's rows, or raise a `JournalError`."""
    try:
        return db.execute(sql, values).fetchall()
    except sqlite3.Error:
        with translated("read", path):  # entered only on an error, to keep queries fast
            raise


def open_empty() -> sqlite3.Connection:
    """Return an in-memory database that has all of the journal's tables, and no rows.

    Readers use it when no scheduler has written a journal yet. Their queries then find nothing,
    instead of failing on a missing file or table, and nothing is created on disk.
    """
    db = sqlite3.connect(
        ":memory:",
        isolation_level=None,  # autocommit, like every connection to a journal
        check_same_thread=False,  # any thread may use it
    )
    db.executescript(_SCHEMA)
    return db


def empty_wal(db: sqlite3.Connection) -> bool:
    """Move the write-ahead log into the journal and truncate it. Return whether that worked.

    It fails if a reader is in the middle of a query, since this waits only briefly for readers.
    """
    [usual_timeout] = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute("PRAGMA busy_timeout = 50")
    try:
        was_blocked, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        db.execute(f"PRAGMA busy_timeout = {usual_timeout}")
    return not was_blocked


def version_of(db: sqlite3.Connection, path: str) -> int:
    """Return the schema's version, which is 0 for a new file. Raise an error if it is too new."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise NewerJournalError(path)
    return version


def execute_all(db: sqlite3.Connection, script: str) -> None:
    """Run a script's statements within the open transaction. `executescript` would commit first."""
    for statement in script.split(";"):
        db.execute(statement)


def _make_file(path: str) -> None:
    """Create an empty file for the journal, which only its owner can read.

    If a journal was deleted from this path, its write-ahead log (-wal and -shm) may be left. The
    old log is deleted first, or SQLite would mistake it for the new journal's log.
    """
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # another process may be creating the journal too
        # Look again, now under the lock. An existing file must not be opened here: closing any
        # descriptor of a file drops SQLite's locks on it.
        if not os.path.exists(path):
            for suffix in ("-wal", "-shm"):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path + suffix)
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    finally:
        os.close(folder)


def _create(db: sqlite3.Connection, path: str) -> None:
    """Set up a new journal and create its tables, unless another process has just done so."""
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that the file can shrink after pruning
    db.execute("PRAGMA journal_mode = WAL")  # so that readers do not block the writer
    with db:
        db.execute("BEGIN IMMEDIATE")  # takes the write lock, so only one process finds version 0
        if version_of(db, path) == 0:
            execute_all(db, _SCHEMA)
