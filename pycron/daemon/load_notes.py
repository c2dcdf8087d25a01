"""What a load added, changed and removed, for `events`."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from operator import attrgetter

from pycron.model.history import Note, Topic
from pycron.model.job import Job, listing_of
from pycron.recording.recorder import Recorder
from pycron.text import plural

_MOST_NAMED = 200
_meaning = attrgetter("trigger", "zone.name", "command", "options", "stdin", "call")


def note(recorder: Recorder, before: Mapping[str, Job] | None, jobs: Mapping[str, Job]) -> None:
    """With nothing `before`, the journal tells what the last scheduler had."""
    changes = []
    if before is not None:
        changes = list(_changes(before, jobs, partial(_is_unchanged, before, {})))
    elif (last := recorder.recovered).scheduler.started_at:
        known = last.fingerprints
        changes = list(
            _changes(known, jobs, lambda job: listing_of(job).fingerprint == known[job.name])
        )
    topic = Topic.LOADED if before is None else Topic.RELOADED
    counts = Counter(change for change, _ in changes)
    summary = ", ".join(f"{count:,} {change}" for change, count in counts.items())
    unnamed = f" (the first {_MOST_NAMED} are named)" * (len(changes) > _MOST_NAMED)
    recorder.note(
        "info", f"{topic} {plural(len(jobs), 'job')}{summary and ': '}{summary}{unnamed}", topic
    )
    now, when = time.time(), "since the last scheduler" if before is None else "by a reload"
    recorder.journal.batch.notes += (
        Note(now, "info", f"{change} {when}", change, name)
        for change, name in changes[:_MOST_NAMED]
    )


def _is_unchanged(before: Mapping[str, Job], compared: dict[object, bool], job: Job) -> bool:
    """Many jobs share their variables, which are `compared` once."""
    old = before[job.name]
    if (pair := (id(old.variables), id(job.variables))) not in compared:
        compared[pair] = old.variables == job.variables
    return compared[pair] and _meaning(old) == _meaning(job)


def _changes(
    before: Collection[str], jobs: Mapping[str, Job], is_same: Callable[[Job], bool]
) -> Iterator[tuple[Topic, str]]:
    yield from ((Topic.REMOVED, name) for name in before if name not in jobs)
    yield from (
        (Topic.CHANGED, name) for name in jobs if name in before and not is_same(jobs[name])
    )
    yield from ((Topic.ADDED, name) for name in jobs if name not in before)
