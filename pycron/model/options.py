"""Declares a job's options, and reads, writes and stores them.

Each is declared once, as a field of `Options`. The readers, `convert` and the manuals follow from
that. An option's key is what users write (`kill-after`), and its field is the name in Python
(`kill_after`). A slot is one time at which a job is due.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import lru_cache
from itertools import compress
from operator import ne
from typing import Annotated, Any, NamedTuple

from pycron.clock import NEVER
from pycron.errors import PycronError, suggest
from pycron.masking import MASK
from pycron.masking.spans import without_secrets
from pycron.model.option_kinds import (
    DEFAULT_PATTERN,
    DURATION,
    FACTOR,
    FLAG,
    HOOK,
    MOMENT,
    NAME,
    PATH,
    PATHS,
    PATTERN,
    PHRASES,
    PRODUCT,
    SIZE,
    SIZE_LIMIT,
    TEXT,
    TIME_LIMIT,
    URLS,
    VARIABLES,
    ZONE,
    Kind,
    integer,
    list_of,
    member_of,
    time_limit_or,
)
from pycron.text import mask


class Overlap(StrEnum):
    """What a job does when it is due while its last run is still going."""

    ALLOW = "allow"
    SKIP = "skip"
    QUEUE = "queue"
    REPLACE = "replace"


class CatchUp(StrEnum):
    """Which of the slots that were missed a job runs late."""

    NONE = "none"
    LATEST = "latest"
    ALL = "all"


class IfLeftOut(StrEnum):
    """The day to which a slot moves if a calendar leaves it out."""

    SKIP = "skip"
    NEXT = "next"
    PREVIOUS = "previous"


class AlertEvent(StrEnum):
    """What an alert can be about, as `notify-on` names it."""

    FAILURE = "failure"
    RECOVERY = "recovery"
    SUCCESS = "success"
    MISSED = "missed"
    LATE = "late"
    SLOW = "slow"
    SUSPECT = "suspect"
    STALE = "stale"
    SCHEDULER = "scheduler"
    SILENT = "silent"


class AfterOn(StrEnum):
    """Which endings of the jobs that it follows make an `@after` job run."""

    SUCCESS = "success"
    FAILURE = "failure"
    ANY = "any"


class MailOn(StrEnum):
    """When a run's output is mailed to `MAILTO`."""

    OUTPUT = "output"
    FAILURE = "failure"


class Nodes(StrEnum):
    """Whether a slot runs on one node of a cluster or on each."""

    ONE = "one"
    ALL = "all"


class OnCutOff(StrEnum):
    """What becomes of a run when its node loses touch with the cluster."""

    CONTINUE = "continue"
    STOP = "stop"


OVERLAP = member_of(Overlap)
CATCH_UP = member_of(CatchUp)
MAIL_ON = member_of(MailOn)
NODES = member_of(Nodes)
CUT_OFF = member_of(OnCutOff)
MOVE = member_of(IfLeftOut)
EVENTS = list_of(member_of(AlertEvent))
AFTER_ON = member_of(AfterOn)
_USUAL_EVENTS = tuple(event for event in AlertEvent if event not in ("success", "missed"))
LEARNED = 0.0  # a limit written as `auto`, which is worked out from the job's past runs
_NO_MINIMUM = -1.0  # every run takes longer than this
NO_JOB = "none"  # `was=none` keeps a job from being taken for an edit of a removed job
LATE_LIMIT = time_limit_or(none=NEVER)
SLOW_LIMIT = time_limit_or(auto=LEARNED, none=NEVER)
LEAST_TIME = time_limit_or(auto=LEARNED, none=_NO_MINIMUM)
CODES = list_of(integer(0, 255))
PRIORITY = integer(-1_000_000, 1_000_000)
COUNT = integer(1, 1000)


class Options(NamedTuple):
    """A job's options. Each field has its type, its kind of value, its help and its default."""

    name: Annotated[str | None, NAME, "The job's identity; its history follows it"] = None
    was: Annotated[str | None, NAME, "The removed job that this one continues, or none"] = None
    description: Annotated[str | None, TEXT, "Shown in listings"] = None
    enabled: Annotated[bool, FLAG, "A disabled job runs only when triggered"] = True
    timeout: Annotated[float | None, TIME_LIMIT, "End the whole process tree after this"] = None
    kill_after: Annotated[float, DURATION, "Time between TERM and KILL"] = 5.0
    overlap: Annotated[Overlap, OVERLAP, "What to do when the last run is still going"] = (
        Overlap.ALLOW
    )
    tz: Annotated[str | None, ZONE, "The schedule's time zone"] = None
    cwd: Annotated[str | None, PATH, "The working directory"] = None
    user: Annotated[str | None, NAME, "Run as this user; needs root"] = None
    env_file: Annotated[tuple[str, ...], PATHS, "NAME=value lines; repeat it for more files"] = ()
    secrets: Annotated[tuple[str, ...], VARIABLES, "More variables to mask; -NAME exempts"] = ()
    secrets_dir: Annotated[str | None, PATH, "Each file there is a secret variable"] = None
    mask: Annotated[bool, FLAG, "Hide secrets in the output and the command"] = True
    pipefail: Annotated[bool, FLAG, "A pipeline fails if any part of it does"] = False
    max_output: Annotated[int, SIZE, "Output stored for a run: its start and its end"] = 1 << 20
    retries: Annotated[int, integer(0, 10_000), "Further attempts after a failure"] = 0
    retry_delay: Annotated[float, DURATION, "The wait before the first retry"] = 10.0
    retry_backoff: Annotated[float, FACTOR, "Each later wait is this many times longer"] = 2.0
    retry_max_delay: Annotated[float, DURATION, "The longest wait between attempts"] = 3600.0
    success_codes: Annotated[tuple[int, ...], CODES, "Exit codes that count as success"] = (0,)
    catch_up: Annotated[CatchUp, CATCH_UP, "Which missed slots to run late"] = CatchUp.NONE
    catch_up_within: Annotated[float | None, TIME_LIMIT, "Older slots stay missed"] = None
    run_at_start: Annotated[bool, FLAG, "Also run when the scheduler starts"] = False
    starts: Annotated[str | None, MOMENT, "Leave out the slots before this"] = None
    ends: Annotated[str | None, MOMENT, "Leave out the slots after this"] = None
    skip_on: Annotated[str | None, PATH, "A calendar of the days to leave out"] = None
    only_on: Annotated[str | None, PATH, "A calendar of the only days to run on"] = None
    skip_on_events: Annotated[tuple[str, ...], PHRASES, "Which events of skip-on count"] = ()
    only_on_events: Annotated[tuple[str, ...], PHRASES, "Which events of only-on count"] = ()
    if_left_out: Annotated[IfLeftOut, MOVE, "The day that a left-out slot moves to"] = (
        IfLeftOut.SKIP
    )
    jitter: Annotated[float | None, DURATION, "Start up to this long after the slot"] = None
    initial_delay: Annotated[float | None, DURATION, "Wait this long after start-up"] = None
    after_on: Annotated[AfterOn, AFTER_ON, "Which endings an @after job follows"] = AfterOn.SUCCESS
    needs: Annotated[tuple[str, ...], list_of(NAME), "Wait for these jobs' latest slots"] = ()
    skip_codes: Annotated[tuple[int, ...], CODES, "Exit codes that mean: nothing to do"] = ()
    priority: Annotated[int, PRIORITY, "When runs must wait, higher goes first"] = 0
    lock: Annotated[str | None, NAME, "Jobs that name the same lock take turns"] = None
    nice: Annotated[int | None, integer(-20, 19), "Added to the niceness"] = None
    max_memory: Annotated[int | None, SIZE_LIMIT, "Memory that each process may allocate"] = None
    max_cpu_time: Annotated[float | None, TIME_LIMIT, "CPU time for each process"] = None
    python: Annotated[str | None, PATH, "The interpreter for a call job"] = None
    late_after: Annotated[float, LATE_LIMIT, "A slot with no start for this long is late"] = 900.0
    slow_after: Annotated[float, SLOW_LIMIT, "A run that lasts this long is slow"] = LEARNED
    stale_after: Annotated[float | None, TIME_LIMIT, "No success for this long is stale"] = None
    read_logs: Annotated[bool, FLAG, "What a run writes to its log file counts as output"] = True
    error_pattern: Annotated[str, PATTERN, "A line that makes a success suspect"] = DEFAULT_PATTERN
    min_duration: Annotated[float, LEAST_TIME, "A success that is quicker is suspect"] = LEARNED
    produces: Annotated[str | None, PRODUCT, "The file that a run must write; may have *"] = None
    notify: Annotated[tuple[str, ...], URLS, "Apprise URLs to alert, env:NAME or file:PATH"] = ()
    notify_command: Annotated[str | None, HOOK, "A shell hook; gets the alert as JSON"] = None
    notify_on: Annotated[tuple[AlertEvent, ...], EVENTS, "What to alert about"] = _USUAL_EVENTS
    notify_after: Annotated[int, COUNT, "Failures in a row before the first alert"] = 1
    ping: Annotated[tuple[str, ...], URLS, "Like healthchecks.io; or env:NAME, file:PATH"] = ()
    ping_start: Annotated[tuple[str, ...], URLS, "Requested when a slot starts"] = ()
    ping_success: Annotated[tuple[str, ...], URLS, "Requested when it succeeds"] = ()
    ping_failure: Annotated[tuple[str, ...], URLS, "Requested when it fails"] = ()
    mail_on: Annotated[MailOn, MAIL_ON, "When MAILTO gets mail"] = MailOn.OUTPUT
    nodes: Annotated[Nodes, NODES, "In a cluster, run on one node or all"] = Nodes.ONE
    shards: Annotated[int, COUNT, "Split each slot into this many runs"] = 1
    tags: Annotated[tuple[str, ...], list_of(NAME), "In a cluster, only nodes with these"] = ()
    on_cut_off: Annotated[OnCutOff, CUT_OFF, "In a cluster, when its node loses Redis"] = (
        OnCutOff.CONTINUE
    )

    @property
    def has_ping(self) -> bool:
        return bool(self.ping or self.ping_start or self.ping_success or self.ping_failure)

    @property
    def urls(self) -> tuple[str, ...]:
        """Return the URLs of all its alerts and pings, as they were written."""
        return self.notify + self.ping + self.ping_start + self.ping_success + self.ping_failure

    def without_alerts(self) -> "Options":
        """Return the options with no URL to alert or ping, and no `notify-command`."""
        urls: dict[str, Any] = {each.field: () for each in URL_OPTIONS}
        return self._replace(notify_command=None, **urls)


class Option(NamedTuple):
    """Describes one field of `Options`."""

    key: str
    field: str
    kind: Kind
    meaning: str
    default: Any

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, tuple)


def _declared_options() -> Iterator[Option]:
    """Yield a description of each field of `Options`, taken from its annotation."""
    for field, hint in Options.__annotations__.items():
        kind, meaning = hint.__metadata__
        yield Option(field.replace("_", "-"), field, kind, meaning, getattr(DEFAULTS, field))


DEFAULTS = Options()
OPTIONS = {option.key: option for option in _declared_options()}
URL_OPTIONS = [option for option in OPTIONS.values() if option.kind is URLS]


def read_option(key: str, text: str) -> tuple[str, Any]:
    """Read one option from text, and return its field's name and its value.

    For an option that is unset by default, `none` or no text unsets it again, so that one job can
    opt out of what is set for all. An unknown key or a bad value raises `PycronError`.
    """
    option = OPTIONS.get(key.replace("_", "-"))
    if option is None:
        hint = suggest(key, OPTIONS) or "`man 5 pycron` lists the options"
        raise PycronError(f"unknown option '{key}'", hint, key)
    # A job may be named `none`, and `was=none` has a meaning of its own.
    can_be_unset = option.default in (None, ()) and option.field not in ("name", "was")
    if text in ("", "none") and can_be_unset:
        return option.field, option.default
    try:
        if "\0" in text or not text:
            raise PycronError("the value is empty or holds a NUL byte")
        return option.field, option.kind.read(text)
    except PycronError as error:
        raise PycronError(f"{key}: {error.message}", error.hint, text) from None


def read_options(written: Mapping[str, Any], base: Options = DEFAULTS) -> Options:
    """Return `base` with these options applied, as they come from TOML, JSON or flags."""
    return base._replace(**dict(read_value(key, value) for key, value in written.items()))


def read_value(key: str, value: Any) -> tuple[str, Any]:
    """Read one option as `read_option` does, from a value that may also be a number or a list."""
    option = OPTIONS.get(key.replace("_", "-"))
    if option and isinstance(value, list | tuple):
        if not option.is_list:
            raise PycronError(f"{key}: this takes one value, not a list", "write it as a string")
        if option.kind is PATHS:  # read one by one, since no separator is safe between paths
            parsed = (read_option(key, as_text(each)) for each in value)
            return option.field, tuple(path for _field, paths in parsed for path in paths)
    return read_option(key, option_as_text(key, value))


def add_option(fields: dict[str, Any], field: str, value: Any) -> None:
    """Set an option in `fields`, where it may have been given already.

    A list option accumulates, so `tags=a tags=b` gives both, each once. An empty list, or a value
    that is no list, replaces the earlier one.
    """
    if value and isinstance(value, tuple):
        earlier = [each for each in fields.get(field, ()) if each not in value]
        value = (*earlier, *value)
    fields[field] = value


def option_as_text(key: str, value: Any) -> str:
    """Return an option's TOML or JSON value as a crontab would have it."""
    option = OPTIONS.get(key.replace("_", "-"))
    return as_text(value, option.kind.separator if option else " ")


def as_text(value: Any, separator: str = " ") -> str:
    """Return a TOML or JSON value as text, joining a list's items. A table is refused."""
    if isinstance(value, list | tuple):
        return separator.join(map(as_text, value))
    if isinstance(value, dict):
        raise PycronError("an option's value cannot be a table")
    return str(value).lower() if isinstance(value, bool) else str(value)


def differing(options: Options, others: Options) -> Iterator[Option]:
    """Yield each option whose value differs between the two."""
    return compress(OPTIONS.values(), map(ne, options, others))


def write_options(options: Options, *, masked: bool = False) -> dict[str, Any]:
    """Return the options that differ from the defaults, as `read_options` takes them.

    With `masked`, the secrets in URLs, hooks and free text are hidden.
    """
    written = {}
    for option in differing(options, DEFAULTS):
        value = getattr(options, option.field)
        if masked and option.kind is URLS:
            value = tuple(map(mask, value))
        elif masked and option.kind is HOOK:
            value = MASK
        elif masked and option.kind is TEXT and value:
            value = without_secrets(value)
        written[option.key] = option.kind.write(value)
    return written


@lru_cache(maxsize=64)
def store_options(options: Options) -> str:
    """Return the JSON that is kept for readers, with URLs and hooks masked."""
    return json.dumps(write_options(options, masked=True))


@lru_cache(maxsize=256)
def restore_options(stored: str) -> Options:
    """Undo `store_options`. An option or a value that only a later release knows is passed over."""
    fields = {}
    for key, value in json.loads(stored).items():
        option = OPTIONS.get(key)
        if option:
            with contextlib.suppress(ValueError, PycronError):
                fields[option.field] = option.kind.restore(value)
    return Options(**fields)
