"""Whatever the text, a parser gives a result or our own error."""

import contextlib
import json
import os
import signal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pycron.clock import Now
from pycron.config.compare import compare
from pycron.config.dialects import DIALECTS
from pycron.config.load import parse_texts
from pycron.config.source import Source
from pycron.control import protocol
from pycron.core.actions import Reply
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.errors import PycronError
from pycron.model.job import listing_of
from pycron.model.options import OPTIONS, read_options, write_options
from pycron.model.task import task_spec
from pycron.schedule.cron import Cron
from pycron.schedule.describe import describe, mismatches
from pycron.schedule.parse import NICKNAMES, TAKES_ARGUMENT, parse_schedule
from pycron.schedule.zones import parse_moment
from tests.unit.readers import CONTEXT, NOW, READERS, ZONE

ODD = ["\udc80", "²", "٣", "\0"]
fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "300")))


def made_of(*pieces, size=6):
    odd = st.characters() | st.sampled_from([*ODD, "9" * 5000])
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
    st.sampled_from(["trigger", "kill", "pause", "ack"]) | JSON,
    st.dictionaries(st.sampled_from(["job", "target", "task", "until"]), JSON),
)
@example("kill", {"target": "t", "task": task_spec("\udc80")})
@example("kill", {"target": "t", "task": "no spec"})
@example("kill", {"target": "\ud800", "task": task_spec("x")})
@example("kill", {"target": 1 << 70, "task": task_spec("x")})
def test_control_messages(command, arguments):
    with contextlib.suppress(PycronError):
        request = protocol.decode_request(json.dumps({"command": command, **arguments}))
        actions = Scheduler(Node("t", "n")).handle([request], Now(NOW, 0))
        [reply] = [action for action in actions if isinstance(action, Reply)]
        assert protocol.encode_reply(reply.body)


@st.composite
def inputs_of(draw, reader):
    """A good one with some parts changed. Now and then, one change is as long as can be."""
    text = draw(st.sampled_from(reader.samples))
    pieces = st.sampled_from([*reader.pieces, *ODD])
    for _ in range(draw(st.integers(0, 4))):
        new = "".join(draw(st.lists(pieces, max_size=3)))
        if new and len(text) < 1000 and draw(st.integers(0, 30)) == 30:
            new *= reader.longest // len(new)
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, 5, len(new), len(text)]))
        text = text[:start] + new + text[end:]
    return text


@contextlib.contextmanager
def cpu_limit(seconds):
    """Far above what any input needs, and below what a quadratic search of a long one does."""
    signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("it takes too long"))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@pytest.mark.parametrize("name", READERS)
def test_readers(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for sample in READERS[name].samples:
        READERS[name].read(sample)

    @settings(max_examples=fuzz.max_examples // 3)
    @given(inputs_of(READERS[name]))
    def check(text):
        with cpu_limit(3), contextlib.suppress(PycronError):
            READERS[name].read(text)

    check()


TOKYO, DAY_OFF = READERS["zone_files"].samples[0], READERS["icalendars"].samples[0]
CYCLES = "".join(f"name={n} needs={n}\n@daily a\n# pycron: " for n in range(3000))
FOUND = {
    "carriage returns": ("date_lists", "\r" * 200_000),
    "a date that is text": ("icalendars", DAY_OFF.replace("=DATE", "=TEXT")),
    "two kinds of value": ("icalendars", DAY_OFF.replace("=DATE", "=A,B")),
    "a folder for a zone": ("icalendars", DAY_OFF.replace("VALUE=DATE:", "TZID=Asia:")),
    "leading zeros": ("posix_rules", f"AAA1BBB,{'0' * 5000}1,J{'0' * 5000}9"),
    "a day ahead in summer": ("posix_rules", "AAA-23BBB,0,365"),
    "no last rule": ("zone_files", TOKYO.replace("\nJST", "JJST") + "\n"),
    "a count past the end": ("zone_files", TOKYO[:94] + "\x7f" + TOKYO[95:]),
    "an offset of days": ("zone_files", TOKYO[:-6] + "JST-24\n"),
    "blank lines": ("anacrontabs", "\n" * 100_000),
    "run-parts many times": ("anacrontabs", "run-parts " * 50_000),
    "a long word": ("options", f"description={'notify' * 10_000}\n@daily a"),
    "many errors": ("options", "a bearer " * 7000),
    "many cycles": ("options", CYCLES),
    "nested comments": ("senders", "(" * 2000),
}


@pytest.mark.parametrize(("name", "text"), FOUND.values(), ids=FOUND)
def test_what_fuzzing_has_found(name, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with cpu_limit(3), contextlib.suppress(PycronError):
        READERS[name].read(text)
