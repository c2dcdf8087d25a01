"""Job options. Each is declared here once; the readers, `convert` and the manuals follow."""

import contextlib
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from functools import lru_cache
from itertools import chain, compress
from operator import ne
from typing import Annotated, Any, NamedTuple

from pycron.clock import NEVER
from pycron.errors import PycronError, suggest
from pycron.masking.spans import without_secrets
from pycron.schedule.zones import get_zone, parse_instant
from pycron.text import listing, mask
from pycron.units import format_duration, format_size, parse_duration, parse_size


class Overlap(StrEnum):
    ALLOW = "allow"
    SKIP = "skip"
    QUEUE = "queue"
    REPLACE = "replace"


class CatchUp(StrEnum):
    NONE = "none"
    LATEST = "latest"
    ALL = "all"


class IfLeftOut(StrEnum):
    SKIP = "skip"
    NEXT = "next"
    PREVIOUS = "previous"


class AlertEvent(StrEnum):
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
    SUCCESS = "success"
    FAILURE = "failure"
    ANY = "any"


class MailOn(StrEnum):
    OUTPUT = "output"
    FAILURE = "failure"


class Nodes(StrEnum):
    ONE = "one"
    ALL = "all"


class OnCutOff(StrEnum):
    CONTINUE = "continue"
    STOP = "stop"


class Kind(NamedTuple):
    """How a value is read from text, written as a TOML or JSON value, and restored from that."""

    label: str
    read: Callable[[str], Any]
    write: Callable[[Any], Any] = lambda value: value
    restore: Callable[[Any], Any] = lambda value: value  # undoes `write`, and checks nothing
    separator: str = " "  # joins the items of a TOML or JSON list into text


def _integer(low: int, high: int) -> Kind:
    def read(text: str) -> int:
        if not re.fullmatch("[-+]?[0-9]{1,12}", text) or not low <= int(text) <= high:
            raise PycronError(f"'{text}' is not a whole number from {low} to {high}")
        return int(text)

    return Kind("N", read)


def _choice(*words: str) -> Kind:
    def read(text: str) -> str:
        if text.lower() not in words:
            raise PycronError(f"'{text}' is not {listing(words, 'or')}", suggest(text, words))
        return text.lower()

    return Kind("|".join(words), read)


def _member_of(words: type[StrEnum]) -> Kind:
    choice = _choice(*words)
    return Kind(choice.label, lambda text: words(choice.read(text)), str, words)


def _list_of(item: Kind) -> Kind:
    def read(text: str) -> tuple[Any, ...]:
        return tuple(map(item.read, text.replace(",", " ").split() or [""]))

    return Kind(
        label=f"{item.label},...",
        read=read,
        write=lambda values: list(map(item.write, values)),
        restore=lambda values: tuple(map(item.restore, values)),
    )


def _write_paths(paths: tuple[str, ...]) -> str | list[str]:
    """Write a lone path as a string, on which the digests of existing jobs rest."""
    return paths[0] if len(paths) == 1 else list(paths)


def _restore_paths(written: str | list[str]) -> tuple[str, ...]:
    return (written,) if isinstance(written, str) else tuple(written)


def _read_flag(text: str) -> bool:
    return _choice("true", "false", "yes", "no").read(text) in ("true", "yes")


def _read_factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,9})?", text) or float(text) < 1:
        raise PycronError(f"'{text}' is not a number from 1 to 999")
    return float(text)


def _read_name(text: str) -> str:
    if not text.isprintable() or not 0 < len(text) <= 100 or text != text.strip():
        raise PycronError("a name is 1 to 100 printable characters, with no blank at either end")
    return text


def _read_secret_name(text: str) -> str:
    if not re.fullmatch(r"-?[A-Za-z_][\w.-]*", text):
        raise PycronError("this is not a variable's name", "write NAME, or -NAME to exempt one")
    return text


def _read_phrases(text: str) -> tuple[str, ...]:
    phrases = tuple(phrase.strip() for phrase in text.split(","))
    if not all(phrase.removeprefix("-") for phrase in phrases):
        raise PycronError("a phrase is empty", "write TEXT to pick events, or -TEXT to drop them")
    return phrases


def _read_moment(text: str) -> str:
    """It stays as written, since only the job knows its zone."""
    parse_instant(text, get_zone("UTC"))
    return text


def _positive(read: Callable[[str], float]) -> Callable[[str], float]:
    def read_positive(text: str) -> float:
        if not (value := read(text)):
            raise PycronError("a limit must be more than 0", "for no limit, write none")
        return value

    return read_positive


def _time_limit_or(**words: float) -> Kind:
    def read(text: str) -> float:
        return words[text] if text in words else _positive(parse_duration)(text)

    def write(value: float) -> str:
        return {value: word for word, value in words.items()}.get(value) or format_duration(value)

    return Kind("|".join(["DURATION", *words]), read, write, restore=read)


def _read_urls(text: str) -> tuple[str, ...]:
    urls = tuple(filter(None, re.split(r",?\s+|,(?=env:|file:|\w+://)", text)))
    if not all(re.match(r"env:\w+$|file:.|[A-Za-z][A-Za-z0-9+]*://", url) for url in urls):
        raise PycronError(
            "this is not a URL",
            "write SERVICE://..., or env:NAME or file:PATH to read it from there",
        )
    return urls


def _read_pattern(text: str) -> str:
    """Check a pattern without trying it, since even one try may never end."""
    if text in (DEFAULT_PATTERN, NO_PATTERN):
        return text
    if text.lower() in ("off", "no", "false", NO_PATTERN):
        raise PycronError("write none to turn the check off", f"to match that word, write ({text})")
    if len(text) > _LONGEST_PATTERN:
        raise PycronError(f"a pattern may have at most {_LONGEST_PATTERN:,} characters")
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(text)
            shortest_match = re._parser.parse(text).getwidth()[0]  # type: ignore[attr-defined]
    except FutureWarning:
        hint = "write \\d for [[:digit:]], and put \\ before a [ that is only text"
        raise PycronError("Python's patterns have no sets within sets", hint) from None
    except (re.error, RecursionError, OverflowError, Warning) as error:
        hint = "put \\ before ( ) [ ] * + ? to match them"
        raise PycronError(f"this is not a regular expression: {error}", hint) from None
    if not shortest_match:
        hint = "make it match at least one character, or write none to turn the check off"
        raise PycronError("this can match an empty text, so every line would be an error", hint)
    return text


def _read_produces(text: str) -> str:
    if re.search(r"\$\(|`|%[A-Za-z]", text):
        raise PycronError(
            "no command or date is filled in here", "write * for the part that varies"
        )
    if re.search(r"\$(?![A-Za-z_]|\{[A-Za-z_]\w*\})|^~[^/]", text):
        raise PycronError("only $NAME, ${NAME} and ~/ are expanded here")
    if "?" in text or "**" in text:
        raise PycronError("a single * is the only pattern here")
    if text.endswith("/"):
        raise PycronError("this is a folder", f"for the files in it, write {text}*")
    return text


DEFAULT_PATTERN, NO_PATTERN = "auto", "none"
_LONGEST_PATTERN = 1000
PATTERN = Kind("REGEX|auto|none", _read_pattern)
PRODUCT = Kind("PATH", _read_produces)
TEXT = Kind("TEXT", str)
PATH = Kind("PATH", str)
# A path may hold blanks and commas, so no text is split.
PATHS = Kind("PATH", lambda text: (text,), _write_paths, _restore_paths)
PHRASES = Kind("TEXT,...", _read_phrases, list, tuple, separator=",")
NAME = Kind("NAME", _read_name)
FLAG = Kind("true|false", _read_flag)
ZONE = Kind("ZONE", lambda text: get_zone(text).name)
MOMENT = Kind("DATE|TIME", _read_moment)
FACTOR = Kind("N", _read_factor)
DURATION = Kind("DURATION", parse_duration, format_duration, parse_duration)
TIME_LIMIT = Kind("DURATION", _positive(parse_duration), format_duration, parse_duration)
SIZE = Kind("SIZE", parse_size, format_size, parse_size)
SIZE_LIMIT = Kind("SIZE", _positive(parse_size), format_size, parse_size)
URLS = Kind("URL", _read_urls, list, tuple)
HOOK = Kind("COMMAND", str)
OVERLAP, CATCH_UP, MAIL_ON, NODES = map(_member_of, (Overlap, CatchUp, MailOn, Nodes))
CUT_OFF = _member_of(OnCutOff)
MOVE = _member_of(IfLeftOut)
EVENTS = _list_of(_member_of(AlertEvent))
AFTER_ON = _member_of(AfterOn)
_USUAL_EVENTS = tuple(event for event in AlertEvent if event not in ("success", "missed"))
LEARNED = 0.0
NO_JOB = "none"  # as the value of `was`, which differs from leaving it out
LATE_LIMIT, SLOW_LIMIT = _time_limit_or(none=NEVER), _time_limit_or(auto=LEARNED, none=NEVER)
LEAST_TIME = _time_limit_or(auto=LEARNED, none=-1.0)
CODES = _list_of(_integer(0, 255))
VARIABLES = _list_of(Kind("NAME", _read_secret_name))
PRIORITY = _integer(-1_000_000, 1_000_000)
COUNT = _integer(1, 1000)


class Options(NamedTuple):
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
    retries: Annotated[int, _integer(0, 10_000), "Further attempts after a failure"] = 0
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
    needs: Annotated[tuple[str, ...], _list_of(NAME), "Wait for these jobs' latest slots"] = ()
    skip_codes: Annotated[tuple[int, ...], CODES, "Exit codes that mean: nothing to do"] = ()
    priority: Annotated[int, PRIORITY, "When runs must wait, higher goes first"] = 0
    lock: Annotated[str | None, NAME, "Jobs that name the same lock take turns"] = None
    nice: Annotated[int | None, _integer(-20, 19), "Added to the niceness"] = None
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
    tags: Annotated[tuple[str, ...], _list_of(NAME), "In a cluster, only nodes with these"] = ()
    on_cut_off: Annotated[OnCutOff, CUT_OFF, "In a cluster, when its node loses Redis"] = (
        OnCutOff.CONTINUE
    )

    @property
    def has_ping(self) -> bool:
        return bool(self.ping or self.ping_start or self.ping_success or self.ping_failure)

    @property
    def urls(self) -> tuple[str, ...]:
        """Of its alerts and pings, as written."""
        return self.notify + self.ping + self.ping_start + self.ping_success + self.ping_failure

    def without_alerts(self) -> "Options":
        urls: dict[str, Any] = {each.field: () for each in URL_OPTIONS}
        return self._replace(notify_command=None, **urls)


class Option(NamedTuple):
    key: str
    field: str
    kind: Kind
    meaning: str
    default: Any

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, tuple)


DEFAULTS = Options()
OPTIONS = {
    field.replace("_", "-"): Option(
        field.replace("_", "-"), field, hint.__metadata__[0], hint.__metadata__[1], default
    )
    for (field, hint), default in zip(Options.__annotations__.items(), DEFAULTS, strict=True)
}
URL_OPTIONS = [option for option in OPTIONS.values() if option.kind is URLS]


def read_option(key: str, text: str) -> tuple[str, Any]:
    """The field and its value. `none` undoes an inherited default."""
    option = OPTIONS.get(key.replace("_", "-"))
    if option is None:
        hint = suggest(key, OPTIONS) or "`man 5 pycron` lists the options"
        raise PycronError(f"unknown option '{key}'", hint, key)
    can_be_undone = option.default in (None, ()) and option.field not in ("name", "was")
    if text in ("", "none") and can_be_undone:
        return option.field, option.default
    try:
        if "\0" in text or not text:
            raise PycronError("the value is empty or holds a NUL byte")
        return option.field, option.kind.read(text)
    except PycronError as error:
        raise PycronError(f"{key}: {error.message}", error.hint, text) from None


def read_options(written: Mapping[str, Any], base: Options = DEFAULTS) -> Options:
    """Options from TOML, JSON or flags."""
    return base._replace(**dict(read_value(key, value) for key, value in written.items()))


def read_value(key: str, value: Any) -> tuple[str, Any]:
    """Do as `read_option` does, for a value that may also be a number or a list."""
    option = OPTIONS.get(key.replace("_", "-"))
    if option and isinstance(value, list | tuple):
        if not option.is_list:
            raise PycronError(f"{key}: this takes one value, not a list", "write it as a string")
        if option.kind is PATHS:
            paths = (read_option(key, as_text(each))[1] for each in value)
            return option.field, tuple(chain.from_iterable(paths))
    return read_option(key, option_as_text(key, value))


def add_option(fields: dict[str, Any], field: str, value: Any) -> None:
    """Put what `read_option` gave among the options written in the same place. Lists add up."""
    if value and isinstance(value, tuple):
        value = (*(each for each in fields.get(field, ()) if each not in value), *value)
    fields[field] = value


def option_as_text(key: str, value: Any) -> str:
    """Return an option's TOML or JSON value as a crontab would have it."""
    option = OPTIONS.get(key.replace("_", "-"))
    return as_text(value, option.kind.separator if option else " ")


def as_text(value: Any, separator: str = " ") -> str:
    if isinstance(value, list | tuple):
        return separator.join(map(as_text, value))
    if isinstance(value, dict):
        raise PycronError("an option's value cannot be a table")
    return str(value).lower() if isinstance(value, bool) else str(value)


def differing(options: Options, others: Options) -> Iterator[Option]:
    return compress(OPTIONS.values(), map(ne, options, others))


def write_options(options: Options, *, masked: bool = False) -> dict[str, Any]:
    """The options that differ from the defaults, as `read_options` takes them."""
    written = {}
    for option in differing(options, DEFAULTS):
        value = getattr(options, option.field)
        if masked and option.kind in (URLS, HOOK):
            value = tuple(map(mask, value)) if option.kind is URLS else "***"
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
        if option := OPTIONS.get(key):
            with contextlib.suppress(ValueError, PycronError):
                fields[option.field] = option.kind.restore(value)
    return Options(**fields)
