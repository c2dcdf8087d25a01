"""Whatever the text, a parser gives a result or our own error."""

import contextlib
import json
import os

from hypothesis import example, given, settings
from hypothesis import strategies as st

from pycron.clock import Now
from pycron.config.builder import Context, Source
from pycron.config.compare import compare
from pycron.config.dialects import DIALECTS
from pycron.config.load import parse_texts
from pycron.control import protocol
from pycron.core.actions import Reply
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.errors import PycronError
from pycron.model.job import listing_of
from pycron.model.options import OPTIONS, read_options, write_options
from pycron.schedule.cron import Cron
from pycron.schedule.describe import describe, mismatches
from pycron.schedule.parse import NICKNAMES, TAKES_ARGUMENT, parse_schedule
from pycron.schedule.zones import get_zone, parse_moment

NOW = 1_800_000_000
ZONE = get_zone("Australia/Lord_Howe")
CONTEXT = Context(ZONE, NOW)
fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "300")))


def made_of(*pieces, size=6):
    odd = st.characters() | st.sampled_from(["\udc80", "²", "٣", "9" * 5000])
    return st.lists(st.one_of(*[st.sampled_from(pieces)] * 6, odd), max_size=size).map("".join)


FIELD = made_of(
    *[
        "*",
        "?",
        ",",
        "-",
        "/",
        "#",
        "~",
        "L",
        "W",
        "H",
        "(",
        ")",
        "0",
        "1",
        "7",
        "31",
        "60",
        "2030",
        "mon",
        "feb",
        "H(1-5)",
        "*/",
    ],
    size=4,
)
GOOD_FIELD = st.sampled_from(["*", "*", "1", "2-5", "*/2", "H"])
VALUE = made_of(
    *[
        "0",
        "1",
        ".",
        "-",
        ":",
        "99999999999",
        "h",
        "ms",
        "G",
        "none",
        "true",
        ",",
        "env:",
        "x://y",
        "UTC",
        "/",
        "2027-01-01T",
        "23:59",
        "+",
    ]
)
SCHEDULE = st.one_of(
    st.lists(st.one_of(GOOD_FIELD, GOOD_FIELD, FIELD), min_size=5, max_size=7).map(" ".join),
    st.builds("{} {}".format, st.sampled_from([*NICKNAMES, *TAKES_ARGUMENT]), VALUE),
)
KEY = st.sampled_from(list(OPTIONS))
COMMAND = made_of(
    *["x", "root", "%", "\\", "'", '"', "$(", ")", "`", "+", "://", "-n", "#", "="], " ", "\t"
)
LINE = st.one_of(
    st.builds("{} {}".format, SCHEDULE, COMMAND),
    st.builds("# pycron{}: {}={}".format, st.sampled_from(["", "-defaults"]), KEY, VALUE | COMMAND),
    st.builds("{}={}".format, st.sampled_from(["A", "TZ", "CRON_TZ", "RANDOM_DELAY"]), VALUE),
    COMMAND,
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=6,
)


@fuzz
@given(SCHEDULE, st.sampled_from(list(DIALECTS.values())))
def test_schedules(text, dialect):
    with contextlib.suppress(PycronError):
        schedule = parse_schedule(text, ZONE, "job", dialect.syntax).schedule
        assert describe(schedule, ZONE)
        slot = schedule.next_after(NOW)
        assert slot is None or (slot > NOW and schedule.count(NOW, slot) == 1)
        if isinstance(schedule, Cron) and schedule.next_after(NOW - 1) != NOW:
            assert mismatches(schedule, NOW)


@fuzz
@given(
    st.lists(LINE, max_size=4).map("\n".join),
    st.sampled_from(list(DIALECTS.values())),
    st.booleans(),
)
def test_crontabs(text, dialect, system):
    source = Source("crontab", system)
    loaded = parse_texts({source: text}, CONTEXT._replace(dialect=dialect))
    for problem in loaded.problems + compare(source, text, CONTEXT, dialect):
        assert str(problem).encode().startswith(b"crontab:")
    for job in loaded.jobs.values():
        assert "".join(map(str, listing_of(job))).encode()


@fuzz
@given(st.sampled_from([*OPTIONS, "schedule", "command", "call", "params", "env", "stdin"]), JSON)
def test_toml(key, value):
    fields = {
        "schedule": '"@daily"',
        "command": '"x"',
        key: json.dumps(value).replace('": ', '" = '),
    }
    text = "[jobs.a]\n" + "".join(f"{name} = {written}\n" for name, written in fields.items())
    loaded = parse_texts({Source("jobs.toml"): text}, CONTEXT)
    assert bool(loaded.jobs) != bool(loaded.errors)


@fuzz
@given(KEY, VALUE)
def test_options_read_back_as_they_are_written(key, value):
    with contextlib.suppress(PycronError):
        options = read_options({key: value})
        try:
            assert read_options(write_options(options)) == options
        except PycronError as error:
            raise AssertionError(error.message) from None


@fuzz
@given(VALUE, st.booleans())
@example("99999w", True)
def test_moments(text, future):
    with contextlib.suppress(PycronError):
        assert ZONE.iso(parse_moment(text, ZONE, NOW, future=future))


@fuzz
@given(
    st.sampled_from(["trigger", "kill", "pause", "status"]) | JSON,
    st.dictionaries(st.sampled_from(["job", "target", "task", "until"]), JSON),
)
@example("kill", {"target": "t", "task": "\udc80"})
@example("kill", {"target": "\ud800", "task": "x"})
@example("kill", {"target": 1 << 70, "task": "x"})
def test_control_messages(command, arguments):
    with contextlib.suppress(PycronError):
        request = protocol.decode_request(protocol.encode({"command": command, **arguments}))
        actions = Scheduler(Node("t", "n")).handle([protocol.to_event(1, request)], Now(NOW, 0))
        assert protocol.encode(next(action for action in actions if isinstance(action, Reply)).body)
