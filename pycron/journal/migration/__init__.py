"""Bringing an older journal up to today's schema.

A module for each old version has views that show its tables in today's shape. Readers query through
them and change nothing. Whoever holds the folder's lock rewrites the tables, in one transaction.
"""

import contextlib
import errno
import os
import sqlite3

from pycron.journal import rows, schema
from pycron.journal.migration import common, v1, v2
from pycron.model.job import looks_generated
from pycron.model.options import restore_options
from pycron.model.pairing import traits_of
from pycron.model.secrets import masked_command

_VERSIONS = {1: v1, 2: v2}


def show_as_current(db: sqlite3.Connection, version: int) -> None:
    """Make an old journal look like today's to this connection, by temporary views.

    A temporary view hides the stored table of the same name.
    """
    db.execute("PRAGMA temp_store = MEMORY")
    common.add_functions(db)
    old = _VERSIONS[version]
    old.create_views(db)
    common.create_job_states_view(db, old.JOB_STATES, old.OPEN_JOURNEYS)
    db.execute(f"CREATE TEMP VIEW pruned AS {common.PRUNED}")


def migrate(db: sqlite3.Connection, path: str, version: int) -> str | None:
    """Back up a journal of an older `version`, and rewrite it in today's schema.

    The rewrite is one transaction, so a crash leaves the journal as it was. Return the backup's
    path, or None if the disk had room only for the rewrite. Raise OSError if the disk has no room
    even for the rewrite.
    """
    old = _VERSIONS[version]
    backup = f"{path}.v{version}"
    for suffix in ("", ".part", ".part-journal", ".part-wal", ".part-shm"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(backup + suffix)  # left by a try that was cut short
    disk = os.statvfs(path)
    free_bytes = disk.f_bavail * disk.f_frsize
    [(run_count,)] = db.execute("SELECT count(*) FROM runs")
    spare = free_bytes - run_count * old.ROOM_FOR_A_RUN
    if spare < 0:  # each retry would only fill the disk, at other programs' expense
        raise OSError(errno.ENOSPC, "the disk is too full to upgrade it")
    is_kept = _back_up(db, backup, spare)
    common.add_functions(db)
    with db:
        db.execute("BEGIN IMMEDIATE")
        job_states = old.rewrite(db)
        rows.JOB_STATES.put(db, job_states)
        db.execute(f"INSERT INTO pruned {common.PRUNED}")
        _mask_commands(db)
        _add_traits(db)
        db.execute(f"PRAGMA user_version = {schema.VERSION}")
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return backup if is_kept else None


def _mask_commands(db: sqlite3.Connection) -> None:
    """Mask the secrets in stored commands again, since older releases recognised fewer kinds."""
    db.create_function(
        "masked", 2, lambda text, options: masked_command(text, restore_options(options))
    )
    for table in ("definitions", "jobs"):
        db.execute(f"UPDATE {table} SET command = masked(command, options)")


def _add_traits(db: sqlite3.Connection) -> None:
    """Store the traits of the jobs that were last loaded.

    Traits are hashes by which the next load recognises a job, even if an edit has changed its name.
    """
    listed = db.execute("SELECT name, trigger, command, file, options FROM jobs").fetchall()
    for name, trigger, command, file, options in listed:
        traits = traits_of(
            user=restore_options(options).user,
            file=file,
            trigger=trigger,
            command=command,
            is_named=not looks_generated(name),
        )
        db.execute("UPDATE job_states SET traits = ? WHERE job = ?", (traits, name))


def _back_up(db: sqlite3.Connection, backup: str, spare: int) -> bool:
    """Copy the journal to the path `backup` if it fits in `spare` bytes. Return whether it did."""
    unfinished = backup + ".part"  # renamed last, so that a partial copy is never trusted
    [(size,)] = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    if size > spare:
        return False
    # Create the file first, since SQLite would not make it private.
    os.close(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    with contextlib.closing(sqlite3.connect(unfinished)) as copy:
        db.backup(copy)
    os.replace(unfinished, backup)
    return True
