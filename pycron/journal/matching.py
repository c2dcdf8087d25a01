"""Finding jobs by name or command, whatever the case."""

import sqlite3


def teach_folding(db: sqlite3.Connection) -> None:
    db.create_function("fold", 1, _fold, deterministic=True)


def _fold(text: bytes) -> str:
    return text.decode(errors="replace").casefold()


def matches(search: str) -> str:
    """A test of `jobs`, with the search as ?1. SQLite's own `lower` is faster, but only ASCII."""
    if not search:
        return "?1 = ''"
    if search.isascii():
        return "instr(lower(name || ' ' || command), lower(?1))"
    return "instr(fold(CAST(name || ' ' || command AS BLOB)), fold(CAST(?1 AS BLOB)))"
