"""A job: what to run, when, and how."""

import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pycron.errors import PycronError
from pycron.model.options import DEFAULTS, Options, read_options, write_options
from pycron.schedule.triggers import Manual, Schedule, anchored
from pycron.schedule.zones import Zone, get_zone
from pycron.text import valid


class Origin(NamedTuple):
    """What the jobs of one file have in common."""

    path: str
    dialect: str = "pycron"
    starts_in: Literal["named-home", "home", "scheduler"] = "named-home"
    # A user's own crontab, read by root: it may grant nothing that the user lacks.
    private_to: str | None = None


class Call(NamedTuple):
    target: str
    params: str  # JSON


class Job(NamedTuple):
    name: str
    trigger: str
    schedule: Schedule
    zone: Zone
    command: str
    options: Options = DEFAULTS
    variables: Mapping[str, str] = {}
    origin: Origin = Origin("")
    line: int = 0
    stdin: str | None = None
    # Without one, `command` goes to the shell; with one, `command` is only for show.
    program: tuple[str, ...] | None = None
    call: Call | None = None

    def as_if_started(self, now: int) -> tuple[Schedule, int]:
        """Its schedule for a scheduler that starts now, and the instant that its slots follow."""
        hold = hold_until(self.options.initial_delay, now)
        return anchored(self.schedule, hold), max(now, hold - 1)

    def digest(self) -> int:
        """Equal on two machines if the job means the same on both."""
        meaning = (self.name, self.trigger, self.zone.name, self.command, self.options)
        extras = (sorted(self.variables.items()), self.stdin, self.call)
        return zlib.crc32(ascii((meaning, extras)).encode())


def hold_until(initial_delay: float | None, now: float) -> int:
    return 0 if initial_delay is None else math.ceil(now + initial_delay)


class Listing(NamedTuple):
    """What readers may know of a job: no variables, no input, and no alert secrets."""

    name: str
    trigger: str
    zone: str
    dialect: str
    command: str
    file: str
    line: int
    options: str  # JSON


def listing_of(job: Job) -> Listing:
    origin = job.origin
    place = valid(job.command), valid(origin.path), job.line, _shown_options(job.options)
    return Listing(job.name, valid(job.trigger), job.zone.name, origin.dialect, *place)


@lru_cache(maxsize=64)
def _shown_options(options: Options) -> str:
    return json.dumps(write_options(options, masked=True))


class Task(NamedTuple):
    """A one-off command from `pycron submit`. `spec` is JSON: command, program and options."""

    name: str
    priority: int
    lock: str
    due: float
    spec: str


def batch_of(name: str) -> str:
    """The tasks of one `submit --batch` are named BATCH.LINE."""
    return name.partition(".")[0]


def is_batch_name(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch("task-[0-9a-f]{10}", text) is not None


def task_spec(
    command: str, program: Sequence[str] | None = None, options: Mapping[str, Any] = {}
) -> str:
    return json.dumps({"command": command, "program": program, "options": options})


def task_command(spec: str | None) -> str:
    return valid(json.loads(spec)["command"]) if spec else ""


def task_job(name: str, spec: str | None, defaults: Options) -> Job:
    """Without a spec, a stand-in for a job that is no longer loaded."""
    parsed = json.loads(spec or task_spec(""))
    program = tuple(parsed["program"]) if parsed["program"] else None
    try:
        options = read_options(parsed["options"], defaults)
    except PycronError as error:  # submitted by a newer release: this task fails, and no other
        options, program = defaults, ("/bin/sh", "-c", 'echo "$0" >&2; exit 1', error.message)
    return Job(
        name, "@task", Manual(), get_zone("UTC"), parsed["command"], options, program=program
    )
