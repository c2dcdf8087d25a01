"""Defines one-off tasks, and the queue that they wait in until a scheduler takes them.

A task's spec is its command and options, as JSON. Tasks that name the same lock take turns. When a
scheduler takes a task, it gives it a slot, which is the record that owns its runs. A batch is the
tasks of one `submit --batch`.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from pycron.errors import PycronError, UsageError
from pycron.model.job import TASK_TRIGGER, Job
from pycron.model.options import DEFAULTS, Options, read_options, write_options
from pycron.model.run import Cause, Run
from pycron.model.secrets import masked_command
from pycron.schedule.triggers import Manual
from pycron.schedule.zones import get_zone

MAX_WAITING = 1_000_000
_ABRIDGED_LENGTH = 1000
# Added to a task's priority to put it ahead of paused tasks. It is taken off again for the run.
_HEAD_START = 3_000_000
_ONLY_FOR_JOBS = (
    *("enabled", "overlap", "tz", "catch-up", "jitter", "initial-delay"),
    *("nodes", "shards", "tags"),
)


class Task(NamedTuple):
    """A command from `pycron submit`. `spec` is JSON: command, program and options."""

    name: str
    spec: str
    due: float
    priority: int = 0
    lock: str = ""


class Peek(NamedTuple):
    """Each lock's first tasks, the locks that have more, and when the next delayed task is due."""

    tasks: Sequence[Task]
    more: frozenset[str] = frozenset()
    next_due: float | None = None


class TaskQueue(Protocol):
    """Holds waiting tasks. A task is removed in the same transaction that gives it a slot."""

    def add(self, tasks: Iterable[Task], now: float) -> None:
        """Add all the tasks, or raise `QueueFullError` and add none."""

    def peek(self, limit: int, now: float) -> Peek:
        """Return up to `limit` due tasks of each lock, by priority and then by age."""

    def find(self, name: str) -> Task | None: ...

    def remove(self, name: str) -> int:
        """Remove one task or all of a batch, and return how many there were."""

    def count(self) -> int: ...


class QueueFullError(PycronError):
    def __init__(self) -> None:
        super().__init__(
            f"the queue holds at most {MAX_WAITING:,} waiting tasks, so nothing was added",
            "let it drain, or submit fewer",
        )


def batch_of(name: str) -> str:
    """Return the batch of a task that is named BATCH.LINE, or a lone task's own name."""
    return name.partition(".")[0]


def is_batch_name(text: object) -> bool:
    """Return whether this has the form of a batch's name, which a lone task's name has too."""
    return isinstance(text, str) and re.fullmatch("task-[0-9a-f]{10}", text) is not None


def read_task_options(written: Mapping[str, Any]) -> Options:
    """Read the options of a new task, and refuse those that a task cannot have."""
    options = read_options(written)
    misplaced = [key for key in write_options(options) if key in _ONLY_FOR_JOBS]
    if misplaced:
        raise UsageError(f"the {misplaced[0]} option is for scheduled jobs, not tasks")
    has_url_written_out = any(not url.startswith(("env:", "file:")) for url in options.urls)
    if has_url_written_out:  # such a URL is a secret
        hint = "write env:NAME or file:PATH, for one that the scheduler has"
        raise UsageError("a task is stored in the journal, so it cannot hold an alert's URL", hint)
    return options


def queue_priority(priority: int, *, passes_a_pause: bool) -> int:
    """Return the priority under which to queue a task.

    A task that may run during a pause goes to the front, or it would be stuck behind paused tasks.
    """
    return priority + _HEAD_START if passes_a_pause else priority


def _own_priority(task: Task) -> int:
    """Return the priority that the user gave a task, without what `queue_priority` added."""
    # A user's priority is within a million of 0, so with the head start it is at least 2 million.
    has_head_start = task.priority > _HEAD_START / 2
    return task.priority - _HEAD_START if has_head_start else task.priority


def task_spec(
    command: str,
    program: Sequence[str] | None = None,
    options: Mapping[str, Any] = {},
    *,
    awaited: bool = False,
) -> str:
    """Return the JSON that describes a task. `awaited` means that a client waits for its end."""
    spec = {"command": command, "program": program, "options": options}
    return json.dumps(spec | {"awaited": True} if awaited else spec)


def is_spec(text: str) -> bool:
    """Return whether a text from outside has the form that `task_spec` writes."""
    try:
        parsed = json.loads(text)
        words = [parsed["command"], *(parsed["program"] or ())]
        return all(isinstance(word, str) for word in words) and isinstance(parsed["options"], dict)
    except (ValueError, KeyError, TypeError, RecursionError):
        return False


def is_awaited(spec: str | None) -> bool:
    """Return whether a task came from `submit --wait`, and so runs even during a pause."""
    return bool(spec and json.loads(spec).get("awaited"))


def task_command(spec: str | None) -> str:
    """Return a task's command with its secrets masked, or "" if there is no spec."""
    return task_job("", spec, DEFAULTS).shown_command if spec else ""


def mentions(name: str, spec: str | None, text: str) -> bool:
    """Return whether the name, or the task's masked command, contains this text, ignoring case."""
    return text.lower() in name.lower() or text.lower() in task_command(spec).lower()


def masked_spec(spec: str | None) -> str | None:
    """Return a task's spec without its secrets, to keep once the task's last attempt has ended.

    If a secret was removed, the spec is marked as masked, so that the altered command is never run.
    """
    if not spec:
        return spec
    job = task_job("", spec, DEFAULTS)
    command = masked_command(job.command, job.options)
    cwd = job.options.cwd and masked_command(job.options.cwd, job.options)
    if command == job.command and cwd == job.options.cwd:
        return spec
    # `program` is the same command as a list of words, secrets included, so it is dropped.
    kept = json.loads(spec) | {"command": command, "program": None, "masked": True}
    if cwd != job.options.cwd:
        kept["options"]["cwd"] = cwd
    return json.dumps(kept)


def abridged_spec(spec: str) -> str:
    """Return a spec with only the start of the command, marked as masked so that it never runs."""
    beginning = task_command(spec)[:_ABRIDGED_LENGTH]
    return json.dumps(json.loads(task_spec(beginning)) | {"masked": True})


def is_masked(spec: str | None) -> bool:
    """Return whether part of a task, such as a secret, was removed, so that it cannot run again."""
    return bool(spec and json.loads(spec).get("masked"))


def _failing_with(message: str) -> tuple[str, ...]:
    """Return a program that only prints this message and fails."""
    return "/bin/sh", "-c", 'echo "$0" >&2; exit 1', message


@lru_cache(maxsize=16)
def _options(defaults: Options, written: str) -> Options:
    """Read the options' JSON once for all the tasks of a batch."""
    return read_options(json.loads(written), defaults)


def task_job(name: str, spec: str | None, defaults: Options) -> Job:
    """Build a `Job` from a task's spec, so that a task can be run as any job is.

    If the task cannot be run, the job only prints why and fails. With no spec, the result has an
    empty command, and serves as a placeholder for a job that is no longer loaded.
    """
    parsed = json.loads(spec or task_spec(""))
    program = tuple(parsed["program"]) if parsed["program"] else None
    try:
        options = _options(defaults, json.dumps(parsed["options"]))
    except PycronError as error:  # submitted by a newer release: this task fails, and no other
        options = defaults
        program = _failing_with(error.message)
    if parsed.get("masked"):
        program = _failing_with("this task's secrets were not kept; submit it again")
    return Job(
        name=name,
        trigger=TASK_TRIGGER,
        schedule=Manual(),
        zone=get_zone("UTC"),
        command=parsed["command"],
        options=options,
        program=program,
    )


def first_run(task: Task, slot: int) -> Run:
    """Return a task's first attempt, queued in the slot with this id."""
    return Run(
        id=slot,  # a slot and its first run have one id
        slot=slot,
        job=task.name,
        scheduled_at=task.due,
        cause=Cause.TASK,
        priority=_own_priority(task),
        lock=task.lock or None,
    )
