"""Looks for signs that a run which exited with success did not work.

The three signs are an error in its output, a file that shrank, and a run that was too quick. A
doubt's lesson is what `pycron ack --normal` would teach the job to accept. A job's `Watch` holds
what it was taught, and the durations and file size of its normal runs. A line's shape is its text
without the parts that vary.
"""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from pycron.config.shells import shell_of
from pycron.core import concerns
from pycron.core.core import Core
from pycron.model.concern import Trouble, Watch
from pycron.model.evidence import NO_LESSON, ErrorLine, Evidence, Lesson, Product
from pycron.model.job import Job
from pycron.model.line_shapes import shape_of
from pycron.model.options import LEARNED, Nodes
from pycron.model.reason import Reason, Why
from pycron.model.run import Run
from pycron.shell.fallbacks import has_fallback
from pycron.units import format_duration, rough_duration, rough_size

SHORTEST_TO_LEARN_FROM = 10  # seconds
_RUNS_TO_LEARN_FROM = 5
_STEADY = 3  # the longest run is under this many times the shortest
_TOO_QUICK = 10  # times quicker than the shortest
_SHRUNK = 2  # times smaller than the last
_MOST_LINES_IN_A_LESSON = 20
_MOST_LINES_TAUGHT = 100
_MOST_FIGURES_TAUGHT = 10


class Doubt(NamedTuple):
    """A sign that a run which exited with success did not work."""

    warning: str  # the line that it wrote, or else the reason's words
    reason: Reason | None
    lesson: Lesson = NO_LESSON


def find_doubt(core: Core, job: Job, run: Run, evidence: Evidence) -> Doubt | None:
    """Return the most telling sign that a run's success was false, or None if there is none.

    It carries the lessons of all the signs found, so that one `ack --normal` accepts them all.
    """
    watch = core.state.of(run.job).watch_or_empty
    signs = [  # each is a `Doubt` or something false, and the most telling comes first
        evidence.errors and _error_printed(core, job, evidence),
        evidence.produced is not None and _file_shrank(job, watch, evidence.produced),
        _too_quick(job, watch, run.duration),
        evidence.unread_log and _still_in_doubt(core, job, evidence.unread_log),
        evidence.unchecked and _doubt(Why.UNCHECKED(cause=evidence.unchecked)),
    ]
    doubts = [sign for sign in signs if sign]
    if not doubts:
        return None
    return doubts[0]._replace(lesson=_combined(*(each.lesson for each in doubts)))


def _doubt(reason: Reason, lesson: Lesson = NO_LESSON) -> Doubt:
    return Doubt(str(reason), reason, lesson)


def _error_printed(core: Core, job: Job, evidence: Evidence) -> Doubt | None:
    """Return a doubt about the first error line that nothing explains, or None."""
    by_shape = dict(_unexplained(core, job, evidence))
    if not by_shape:
        return None
    first = next(iter(by_shape.values()))
    lesson = Lesson(lines=tuple(by_shape)[:_MOST_LINES_IN_A_LESSON])
    return Doubt(first.text, Why.ERROR_IN_LOG(file=first.log) if first.log else None, lesson)


def _still_in_doubt(core: Core, job: Job, cause: str) -> Doubt | None:
    """Return a doubt if the job is suspect for an error in a log that now cannot be read.

    Otherwise a run whose log could not be checked would clear the suspicion.
    """
    suspect = concerns.current(core, job.name, Trouble.SUSPECT)
    reason = suspect and suspect.entry and suspect.entry.run.reason
    if suspect and reason and reason.why in (Why.ERROR_IN_LOG, Why.LOG_UNREAD):
        return _doubt(Why.LOG_UNREAD(cause=cause), suspect.lesson)
    return None


def _unexplained(core: Core, job: Job, evidence: Evidence) -> Iterator[tuple[str, ErrorLine]]:
    """Yield the shape and the line of each error that was not taught as normal.

    One that the command has a fallback for, as with `|| true`, is left out too.
    """
    watch = core.state.of(job.name).watch_or_empty
    suspect = concerns.current(core, job.name, Trouble.SUSPECT)
    known_errors = suspect.lesson.lines if suspect else ()
    for error in evidence.errors:
        shape = shape_of(error.text)
        # A line in a shared log may have come from another run. So it counts only if the job is
        # already suspect for the same error.
        counts = error.is_own or shape in known_errors
        is_normal = shape in watch.taught.lines or _checksum(error.text) in watch.accepted
        if counts and not is_normal and not has_fallback(error.text, *shell_of(job)):
            yield shape, error


def _checksum(line: str) -> int:
    """Return the checksum by which version 0.2 stored a line that it was taught."""
    return zlib.crc32(re.sub("[0-9]+", "0", line).encode())


def _too_quick(job: Job, watch: Watch, seconds: float | None) -> Doubt | None:
    """Return a doubt if a run took less than `min-duration`, or far less than its steady usual."""
    if seconds is None:
        return None
    # Once a quick run is taught as normal, so is any that takes at least half as long.
    at_least_a_second = max(seconds, 1)  # differences below that are mostly noise
    was_taught_as_normal = any(at_least_a_second >= each / 2 for each in watch.taught.durations)
    if was_taught_as_normal:
        return None
    least = job.options.min_duration
    if least == LEARNED:
        usual = _shortest_steady_duration(job, watch)
        if usual is None or seconds * _TOO_QUICK >= usual:
            return None
        reason = Why.TOO_QUICK(took=rough_duration(seconds), usual=rough_duration(usual))
    elif seconds < least:
        reason = Why.UNDER_MIN_DURATION(took=rough_duration(seconds), limit=format_duration(least))
    else:
        return None
    return _doubt(reason, Lesson(durations=(round(seconds, 3),)))


def _shortest_steady_duration(job: Job, watch: Watch) -> float | None:
    """Return the duration of a job's shortest normal run, to compare a new run with.

    Return None if the runs are too few, too brief or too uneven for that, or if the job is split
    among shards or nodes.
    """
    if len(watch.durations) < _RUNS_TO_LEARN_FROM or _is_shared_out(job):
        return None
    shortest = min(watch.durations)
    is_steady = shortest > SHORTEST_TO_LEARN_FROM and max(watch.durations) < _STEADY * shortest
    return shortest if is_steady else None


def _file_shrank(job: Job, watch: Watch, size: int) -> Doubt | None:
    """Return a doubt if the job's file is under half its last size, and that was not taught."""
    last = watch.product
    if not last or last.path != job.options.produces or size * _SHRUNK >= last.size:
        return None
    is_near_taught_size = any(
        taught / _SHRUNK <= size <= taught * _SHRUNK for taught in watch.taught.sizes
    )
    if is_near_taught_size:
        return None
    reason = Why.FILE_SHRANK(file=last.path, size=rough_size(size), usual=rough_size(last.size))
    return _doubt(reason, Lesson(sizes=(size,)))


def _is_shared_out(job: Job) -> bool:
    """Tell whether a slot has several runs, which are not to be compared with each other."""
    return job.options.shards > 1 or job.options.nodes is Nodes.ALL


def note_product(core: Core, job: Job, size: int | None) -> None:
    """Remember the size of what a normal run wrote."""
    if size is not None and job.options.produces and not _is_shared_out(job):
        core.state.put_watch(job.name, product=Product(job.options.produces, size))


def teach(core: Core, name: str, lesson: Lesson) -> None:
    """Take what made a run suspect to be normal for its job from now on."""
    watch = core.state.of(name).watch_or_empty
    # When a file size is first taught, save the size that was normal until then, for `forget`.
    is_first_size = lesson.sizes and not watch.taught.sizes
    untaught = watch.product if is_first_size else watch.untaught_product
    core.state.put_watch(name, taught=_combined(watch.taught, lesson), untaught_product=untaught)


def forget(core: Core, name: str) -> None:
    """Undo every `ack --normal` of a job, so that the same signs make it suspect again.

    Runs that were accepted only because of `ack --normal` have since been learned as normal runs.
    So their durations are dropped too, and the remembered size of the job's file goes back to what
    it was before.
    """
    watch = core.state.of(name).watch_or_empty
    durations = watch.durations
    if watch.taught.durations:
        about_as_quick = _STEADY * max(watch.taught.durations)
        durations = tuple(each for each in durations if each > about_as_quick)
    core.state.put_watch(
        name,
        taught=NO_LESSON,
        accepted=(),  # where version 0.2 kept what it was taught
        durations=durations,
        product=watch.untaught_product or watch.product,
        untaught_product=None,
    )


def _combined(*lessons: Lesson) -> Lesson:
    """Merge lessons without repeats, keeping only the latest few of each kind."""
    lines = dict.fromkeys(line for each in lessons for line in each.lines)
    durations = dict.fromkeys(seconds for each in lessons for seconds in each.durations)
    sizes = dict.fromkeys(size for each in lessons for size in each.sizes)
    return Lesson(
        lines=tuple(lines)[-_MOST_LINES_TAUGHT:],
        durations=tuple(durations)[-_MOST_FIGURES_TAUGHT:],
        sizes=tuple(sizes)[-_MOST_FIGURES_TAUGHT:],
    )
