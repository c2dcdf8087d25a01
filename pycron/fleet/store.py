"""The fleet's keys in Redis. Any call may raise `RedisAwayError`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from pycron.cluster.connection import Connection
from pycron.fleet import scripts
from pycron.fleet.records import (
    MISSHAPEN,
    MOST_JOBS,
    ConcernLine,
    Report,
    Silence,
    read_record,
    read_text,
)
from pycron.model import named
from pycron.model.run import FOREVER

_KEYS = {name: f"pycron-fleet:{{v1}}:{name}" for name in scripts.KEYS}
_MOST_MACHINES = 10_000
_LONGEST_REPORT = 256 << 10
_LONGEST_JOBS = 4 << 20
_JOBS_PAGE = 100  # machines
_SEATS = 3
_UNREADABLE = Report(concerns=[ConcernLine("scheduler", "its report cannot be read")])


class Voice(IntEnum):
    """How well a member can speak for the fleet. A better one takes over at once."""

    NO_TARGET = 0
    UNDELIVERED = 1
    CLEAR = 2


class Beat(NamedTuple):
    """What a member tells Redis beside its report. Spans are in seconds."""

    id: str
    name: str
    period: float  # its --silent-after
    interval: float  # until its next beat
    uptime: float
    silent_in: float
    voice: Voice
    is_stopped: bool
    heard_at: float = 0  # when Redis took its last beat, if it has a roster to put back


class Role(NamedTuple):
    """Redis's answer to a beat."""

    epoch: str  # it changes when Redis loses its data
    speaks: bool
    has_seat: bool  # and so keeps a copy of the roster
    twins: int  # other live machines with its name
    has_jobs: bool  # whether Redis has its `JobLine`s
    is_whole: bool  # whether the members have had time to put back what Redis may have lost
    heard_at: float


class Entry(NamedTuple):
    """One scheduler, as it last reported."""

    id: str
    name: str
    silent_at: float
    seen_at: float
    period: float
    is_stopped: bool
    report: Report


class Roster(NamedTuple):
    now: float
    epoch: str
    entries: Sequence[Entry]
    silences: Mapping[str, Silence]  # by name


def id_of(name: str, token: str) -> str:
    return f"{name}\t{token}"


class Store:
    """Reads and writes one fleet, from any thread."""

    def __init__(self, url: str) -> None:
        """Check the URL. Nothing is connected yet."""
        self._connection = Connection(url, "fleet")

    def beat(self, beat: Beat, report: Report, jobs: str = "") -> Role:
        """Publish a report, and with `jobs` also the job lines."""
        given = beat._asdict() | {"seats": _SEATS}
        epoch, speaks, has_seat, twins, has_jobs, is_whole, now = self._run(
            scripts.BEAT, given, named.dumps(report), jobs
        )
        return Role(
            epoch, bool(speaks), bool(has_seat), twins, bool(has_jobs), bool(is_whole), float(now)
        )

    def roster(self) -> Roster:
        given = {"most": _MOST_MACHINES, "longest": _LONGEST_REPORT}
        now, epoch, rows, stored = self._run(scripts.SURVEY, given)
        silences = {read_text(name): _record(Silence, text) for name, text in stored}
        return Roster(
            now=float(now),
            epoch=epoch,
            entries=[_entry(*row) for row in rows],
            silences={name: silence for name, silence in silences.items() if silence},
        )

    def jobs(self, ids: Sequence[str]) -> dict[str, Mapping[str, Any]]:
        """Return each machine's job lines by name, still to be read with `read_record`."""
        found: dict[str, Mapping[str, Any]] = {}
        for start in range(0, len(ids), _JOBS_PAGE):
            page = ids[start : start + _JOBS_PAGE]
            texts = self._run(scripts.JOBS, {"ids": page, "longest": _LONGEST_JOBS})
            found |= dict(zip(page, map(_lines_by_name, texts), strict=True))
        return found

    def restore(self, roster: Roster) -> None:
        """Put back the machines of a roster that Redis has lost."""
        rows = [
            entry._asdict()
            | {"report": named.dumps(entry.report), "was_silent": entry.silent_at <= roster.now}
            for entry in roster.entries
        ]
        silences = {name: named.dumps(silence) for name, silence in roster.silences.items()}
        self._run(scripts.RESTORE, {"rows": rows, "silences": silences})

    def forget(self, entries: Iterable[Entry], retired: str = "") -> None:
        """Remove machines. For a `retired` name, the concern goes too, and with no recovery."""
        if seen := {entry.id: entry.seen_at for entry in entries}:
            self._run(scripts.FORGET, {"seen": seen, "retired": retired})

    def put_silence(self, name: str, silence: Silence | None) -> None:
        if silence:
            self._connection.call("HSET", _KEYS["silences"], name, named.dumps(silence))
        else:
            self._connection.call("HDEL", _KEYS["silences"], name)

    def close(self) -> None:
        self._connection.close()

    def _run(self, script: str, given: object, *texts: str) -> Any:
        return self._connection.run(script, list(_KEYS.values()), json.dumps(given), *texts)


def _entry(id: str, silent_at: str, seen_at: str, period: str, is_stopped: int, text: str) -> Entry:
    return Entry(
        id=id,
        name=read_text(id.rpartition("\t")[0]),
        silent_at=_seconds(silent_at),
        seen_at=_seconds(seen_at),
        period=_seconds(period),
        is_stopped=bool(is_stopped),
        report=_record(Report, text) or _UNREADABLE,
    )


def _seconds(text: str) -> float:
    return min(FOREVER, max(0.0, float(text)))


def _record(kind: Any, text: str) -> Any:
    """Return the record, or None if the text is not one."""
    try:
        return read_record(kind, json.loads(text))
    except MISSHAPEN:
        return None


def _lines_by_name(text: str) -> dict[str, Any]:
    try:
        return {line["name"]: line for line in json.loads(text)[:MOST_JOBS]}
    except (*MISSHAPEN, KeyError):
        return {}
