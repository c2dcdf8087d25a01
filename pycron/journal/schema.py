"""The journal's tables, and opening it."""

import os
import sqlite3

from pycron.errors import PycronError

IS_FAILURE = "state IN ('failed', 'timed_out', 'interrupted')"

# Each entry takes the schema one version on. Never edit one that has been released.
MIGRATIONS = [
    f"""
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, job TEXT NOT NULL, state TEXT NOT NULL, scheduled_at REAL NOT NULL,
        cause TEXT, attempt INTEGER, priority INTEGER, lock TEXT, shard INTEGER, task TEXT,
        digest INTEGER, pinned INTEGER, owner TEXT, node TEXT, not_before REAL, waited TEXT,
        stop_requested TEXT, pid INTEGER, started_at REAL, ended_at REAL, exit_code INTEGER,
        signal INTEGER, cpu_seconds REAL, max_rss INTEGER, output_bytes INTEGER, result TEXT,
        reason TEXT, retry_at REAL, first_attempt INTEGER, slots INTEGER, last_slot REAL,
        spoiled INTEGER
    );
    CREATE INDEX runs_by_job ON runs (job, id);
    CREATE INDEX runs_by_end ON runs (ended_at);
    CREATE INDEX failures ON runs (id) WHERE {IS_FAILURE};
    CREATE INDEX failures_by_job ON runs (job, id) WHERE {IS_FAILURE};
    CREATE INDEX retries ON runs (first_attempt) WHERE first_attempt IS NOT NULL;
    CREATE INDEX task_runs ON runs (id) WHERE task IS NOT NULL;
    CREATE TABLE output (
        run INTEGER NOT NULL, offset INTEGER NOT NULL, stream INTEGER NOT NULL, data BLOB NOT NULL,
        UNIQUE (run, offset)
    );
    CREATE TABLE standings (
        job TEXT PRIMARY KEY, signature INTEGER, since INTEGER, mark INTEGER, due NUMERIC,
        hold INTEGER, paused_until REAL, succeeded INTEGER, failed INTEGER, timed_out INTEGER,
        killed INTEGER, interrupted INTEGER, skipped INTEGER, missed INTEGER, streak INTEGER,
        alerted_at REAL, last_run INTEGER, last_success REAL, recent TEXT
    ) WITHOUT ROWID;
    CREATE INDEX failing ON standings (job) WHERE streak > 0;
    CREATE TABLE jobs (
        position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, trigger TEXT, zone TEXT,
        dialect TEXT, command TEXT, file TEXT, line INTEGER, options TEXT
    );
    CREATE TABLE inbox (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, priority INTEGER, lock TEXT, due REAL,
        spec TEXT, delayed INTEGER
    );
    CREATE INDEX inbox_order ON inbox (lock, priority DESC, due, id) WHERE NOT delayed;
    CREATE INDEX inbox_delays ON inbox (due) WHERE delayed;
    CREATE TABLE outbox (id TEXT PRIMARY KEY, body TEXT);
    CREATE TABLE notes (id INTEGER PRIMARY KEY, at REAL, level TEXT, text TEXT);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
    """
]


class NewerJournalError(PycronError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} was written by a newer pycron, and is left untouched",
            "upgrade pycron, or use another --state-dir",
        )


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def open_for_writing(path: str, timeout: float) -> sqlite3.Connection:
    if not os.path.exists(path):
        # Only while it is missing: closing any descriptor of a file drops SQLite's locks on it.
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    db = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
    try:
        if _version(db, path) < len(MIGRATIONS):
            _migrate(db, path)
        # NORMAL survives a killed process; only a power cut can lose the last commits.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA cache_size = -512")
        db.execute("PRAGMA temp_store = MEMORY")  # the rest of the disk may be read-only
    except BaseException:
        db.close()
        raise
    return db


def open_for_reading(path: str, *, frozen: bool = False) -> sqlite3.Connection:
    """`frozen` takes no locks and needs no room on the disk, but misses what is only in the WAL."""
    escaped = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    uri = f"file:{escaped}?mode=ro{'&immutable=1' * frozen}"
    db = sqlite3.connect(uri, timeout=3, uri=True, isolation_level=None, check_same_thread=False)
    try:
        if _version(db, path) == 0:  # created this instant, so as good as empty
            db.close()
            return open_empty()
    except BaseException:
        db.close()
        raise
    return db


def open_empty() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    db.executescript("".join(MIGRATIONS))
    return db


def _version(db: sqlite3.Connection, path: str) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise NewerJournalError(path)
    return version


def _migrate(db: sqlite3.Connection, path: str) -> None:
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    db.execute("PRAGMA journal_mode = WAL")
    with db:
        db.execute("BEGIN IMMEDIATE")
        for script in MIGRATIONS[_version(db, path) :]:
            for statement in script.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
