"""Reading and writing the fleet's keys in Redis. Any call may raise `RedisAwayError`.

A beat is one machine's report. One machine, the speaker, alerts about those that go silent. A few,
the keepers, hold a copy of the roster of machines, in case Redis loses it.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from pycron.cluster.connection import Connection
from pycron.fleet import scripts
from pycron.fleet.records import (
    BAD_RECORD_ERRORS,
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
_MOST_KEEPERS = 3
_UNREADABLE = Report(concerns=[ConcernLine("scheduler", "its report cannot be read")])


class SpeakerRank(IntEnum):
    """How well a machine can send alerts. One that outranks the speaker takes over at once."""

    NO_TARGET = 0
    TARGET_FAILING = 1
    TARGET_WORKING = 2


class Beat(NamedTuple):
    """What a machine tells Redis beside its report. Durations are in seconds."""

    id: str
    name: str
    period: float  # its --silent-after
    interval: float  # until its next beat
    uptime: float
    silent_in: float  # how long it may now go unheard before it counts as silent
    rank: SpeakerRank
    is_stopped: bool
    # When Redis took this machine's last beat. If Redis no longer has that beat, it has lost data.
    # Only keepers give the time; 0 skips the check.
    heard_at: float = 0


class Role(NamedTuple):
    """Redis's answer to a beat."""

    epoch: str  # it changes when Redis loses its data
    is_speaker: bool
    is_keeper: bool
    namesakes: int  # how many other live machines have its name
    has_jobs: bool  # whether Redis has its `JobLine`s
    is_roster_complete: bool  # whether the keepers have had time to put back any lost data
    heard_at: float  # when Redis took this beat


class Entry(NamedTuple):
    """One scheduler, as it last reported."""

    id: str
    name: str
    silent_at: float  # when it counts as silent, unless it reports again
    seen_at: float
    period: float  # its --silent-after
    is_stopped: bool
    report: Report


class Roster(NamedTuple):
    """All the machines of the fleet, and the concerns about the silent ones, at one moment."""

    now: float
    epoch: str  # it changes when Redis loses its data
    entries: Sequence[Entry]
    silences: Mapping[str, Silence]  # by name


def id_of(name: str, token: str) -> str:
    return f"{name}\t{token}"


class Store:
    """Reads and writes one fleet, from any thread."""

    def __init__(self, url: str) -> None:
        """Check the URL. Nothing is connected yet."""
        self._connection = Connection(url, cluster="fleet")  # the name is not part of these keys

    def beat(self, beat: Beat, report: Report, jobs: str = "") -> Role:
        """Publish a report, and any `jobs` as JSON. Return the role that Redis gives the sender."""
        given = beat._asdict() | {"most_keepers": _MOST_KEEPERS}
        epoch, is_speaker, is_keeper, namesakes, has_jobs, is_roster_complete, now = self._run(
            scripts.BEAT, given, named.dumps(report), jobs
        )
        return Role(
            epoch=epoch,
            is_speaker=bool(is_speaker),
            is_keeper=bool(is_keeper),
            namesakes=namesakes,
            has_jobs=bool(has_jobs),
            is_roster_complete=bool(is_roster_complete),
            heard_at=float(now),
        )

    def roster(self) -> Roster:
        """Read every machine's last report, and the concerns about the silent ones.

        Other machines wrote them, so their number and size are limited, and a concern that cannot
        be parsed is left out.
        """
        limits = {"most": _MOST_MACHINES, "longest": _LONGEST_REPORT}
        now, epoch, rows, stored_silences = self._run(scripts.READ_ROSTER, limits)
        silences = {
            read_text(name): _record_or_none(Silence, text) for name, text in stored_silences
        }
        return Roster(
            now=float(now),
            epoch=epoch,
            entries=[_read_entry(*row) for row in rows],
            silences={name: silence for name, silence in silences.items() if silence},
        )

    def jobs(self, ids: Sequence[str]) -> dict[str, Mapping[str, Any]]:
        """Return the jobs of the machines with these ids, as {id: {job's name: parsed JSON}}.

        The JSON is unchecked, since most callers need only the names. Read it with `read_record`.
        """
        found: dict[str, Mapping[str, Any]] = {}
        for start in range(0, len(ids), _JOBS_PAGE):
            page = ids[start : start + _JOBS_PAGE]
            texts = self._run(scripts.READ_JOBS, {"ids": page, "longest": _LONGEST_JOBS})
            found |= dict(zip(page, map(_lines_by_name, texts), strict=True))
        return found

    def restore(self, roster: Roster) -> None:
        """Write a keeper's copy of the roster back, after Redis has lost its data.

        Otherwise a machine that is down would drop off the roster, and never be reported as silent.
        Reports that are newer than the copy are left alone.
        """
        rows = []
        for entry in roster.entries:
            row = entry._asdict()
            row["report"] = named.dumps(entry.report)
            # A machine that was silent stays so. The others get a fresh period in which to report.
            row["was_silent"] = entry.silent_at <= roster.now
            rows.append(row)
        silences = {name: named.dumps(silence) for name, silence in roster.silences.items()}
        self._run(scripts.RESTORE, {"rows": rows, "silences": silences})

    def forget(self, entries: Iterable[Entry], retired: str = "") -> None:
        """Remove these machines, except any that has reported since its entry was read.

        If `retired` is a machine's name, the concern about its silence is deleted, with no alert.
        """
        seen = {entry.id: entry.seen_at for entry in entries}
        if seen:
            self._run(scripts.FORGET, {"seen": seen, "retired": retired})

    def put_silence(self, name: str, silence: Silence | None) -> None:
        """Store the concern about a silent machine, or delete it if `silence` is None."""
        if silence:
            self._connection.call("HSET", _KEYS["silences"], name, named.dumps(silence))
        else:
            self._connection.call("HDEL", _KEYS["silences"], name)

    def close(self) -> None:
        self._connection.close()

    def _run(self, script: str, given: object, *texts: str) -> Any:
        """Run a script, with `given` as its JSON argument and `texts` after that."""
        return self._connection.run(script, list(_KEYS.values()), json.dumps(given), *texts)


def _read_entry(
    id: str, silent_at: str, seen_at: str, period: str, is_stopped: int, text: str
) -> Entry:
    """Build an entry from one row of the roster. `text` is the machine's report as JSON."""
    return Entry(
        id=id,
        name=read_text(id.rpartition("\t")[0]),
        silent_at=_read_seconds(silent_at),
        seen_at=_read_seconds(seen_at),
        period=_read_seconds(period),
        is_stopped=bool(is_stopped),
        report=_record_or_none(Report, text) or _UNREADABLE,
    )


def _read_seconds(text: str) -> float:
    """Parse a time or a duration, and clamp it to the range that can be shown."""
    return min(FOREVER, max(0.0, float(text)))


def _record_or_none(kind: Any, text: str) -> Any:
    """Return the record, or None if the text is not one."""
    try:
        return read_record(kind, json.loads(text))
    except BAD_RECORD_ERRORS:
        return None


def _lines_by_name(text: str) -> dict[str, Any]:
    """Parse a machine's list of jobs, and key it by name. A malformed list counts as empty."""
    try:
        return {line["name"]: line for line in json.loads(text)[:MOST_JOBS]}
    except (*BAD_RECORD_ERRORS, KeyError):
        return {}
