"""Layout 2, of pycron 0.2. Its records are written as today's are; its requests were not."""

from collections.abc import Mapping, Sequence

from pycron.cluster import records
from pycron.cluster.connection import LogEntry
from pycron.cluster.members import Member
from pycron.model import named
from pycron.model.job import Listing
from pycron.model.task import Task

PREFIX = "v2:"


def read_state(fields: Mapping[str, str]) -> records.Change:
    return records.decode_state(fields)


def read_member(report: str) -> Member | None:
    return named.loads(Member, report)


def read_task(text: str) -> Task:
    return records.decode_task(text)


def read_history(entry: LogEntry) -> LogEntry | None:
    return entry if entry.kind in ("change", "output", "restored") else None


def read_jobs(text: str) -> Sequence[Listing]:
    return records.decode_jobs(text)
