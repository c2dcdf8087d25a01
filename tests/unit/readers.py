"""For `test_fuzz`: each reader of text that comes from outside, with good input and its pieces."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tzdata

from pycron.client.times import read_period, seconds_meant
from pycron.cluster.address import open_pool
from pycron.config.date_lists import read_dates
from pycron.config.dates import decode
from pycron.config.dialects import DIALECTS
from pycron.config.env_files import read_env_files
from pycron.config.ical import read_ical
from pycron.config.load import parse_texts
from pycron.config.periodic import from_anacrontab, is_already_run
from pycron.config.secret_files import read_secrets_dir
from pycron.config.sender import read_sender
from pycron.config.source import Context, Source
from pycron.errors import PycronError
from pycron.journal.bookmark import Backlog, Bookmark
from pycron.masking.masker import Secrets
from pycron.model.job import listing_of
from pycron.model.options import DEFAULTS, Options
from pycron.model.run import Run
from pycron.output.values import parse_values
from pycron.schedule import zones
from pycron.schedule.parse import parse_schedule
from pycron.schedule.posix import read_rule
from pycron.shell.expansion import Scope
from pycron.shell.guards import starts_with_lock, with_refusal_reported
from pycron.shell.redirects import find_routes
from pycron.shell.script import commands_in, read_script

NOW = 1_800_000_000
ZONE = zones.get_zone("Australia/Lord_Howe")
CONTEXT = Context(ZONE, NOW)


class Reader(NamedTuple):
    read: Callable[[str], object]  # files go in the working directory
    samples: list[str]
    pieces: list[str]
    longest: int = 60_000


READERS: dict[str, Reader] = {}


def reader(samples, pieces, **more):
    """The pieces are separated by blanks."""

    def register(read):
        READERS[read.__name__] = Reader(read, samples, [*pieces.split(" "), " ", "\n"], **more)
        return read

    return register


def as_bytes(text):
    return text.encode(errors="surrogateescape")


def as_text(data):
    return data.decode("ascii", "surrogateescape")


def load(source, text, context=CONTEXT):
    loaded = parse_texts({source: text}, context)
    for problem in loaded.problems:
        assert "cannot load the file" not in problem.message  # that is any other exception
        assert str(problem).encode()
    for job in loaded.jobs.values():
        assert "".join(map(str, listing_of(job))).encode()
        slot = job.run_times().next_after(NOW)
        assert slot is None or slot > NOW


def use(zone):
    slot = parse_schedule("30 2 * * *", zone).schedule.next_after(NOW)
    assert NOW < slot < NOW + 4 * zones.DAY
    assert zone.iso(slot)


@reader(
    ['cd /a && { b "$(c | d)" || e; } > f 2>&1', "A=1 b `c` ${d:-e} {1..3} <(f) # g"],
    r"""a A= ; | & && ( ) { } $( ${ ${a/ ` ' " \ < > << 2>&1 , .. ~ # * [[ if {a,""",
    longest=8000,
)
def shell_commands(text):
    commands = tuple(commands_in(text))
    if script := read_script(text):
        assert script.commands == commands
        assert with_refusal_reported(text) is None or script.is_one_chain
        assert starts_with_lock(text) in (True, False)
        routes = find_routes(text, "sh", Scope("/", {"HOME": "/home"}), lambda _: False)
        assert {log.path for log in routes.logs} <= set(routes.files)
        assert script.has_fallback(0) in (True, False)


@reader(
    [
        "# days\n2027-12-25 # a\n2027-12-24..2027-12-26\n",
        '"1900-01-01..2199-12-31",\r\n',
        "date,name\n2027/1/2,a\n",
    ],
    '2027-02-29 0001-01-01 9999-12-31 .. - 0 9 # " , ; \r \ufeff \udcff\udcfe \udc80',
)
def date_lists(text):
    for event in read_dates(decode(as_bytes(text)), ZONE).events:
        assert event.first < event.last
        assert event.title.encode()


def _calendar(*events):
    lines = (f"BEGIN:VEVENT UID:a {each} END:VEVENT" for each in events)
    return f"BEGIN:VCALENDAR {' '.join(lines)} END:VCALENDAR".replace(" ", "\n")


ICALENDARS = [
    _calendar("SUMMARY:a DTSTART;VALUE=DATE:20271225 DTEND;VALUE=DATE:20271227"),
    _calendar("DTSTART;TZID=Europe/Berlin:20270101T090000 DURATION:PT1H RRULE:FREQ=YEARLY"),
    _calendar(
        "DTSTART:20270101T090000Z RRULE:FREQ=YEARLY;UNTIL=20300101T000000Z EXDATE:20280101T090000Z",
        "RECURRENCE-ID:20290101T090000Z STATUS:CANCELLED",
    ),
]


@reader(
    ICALENDARS,
    "\nBEGIN:VEVENT \nEND:VEVENT \nBEGIN:VTIMEZONE\nTZID:a\nEND:VTIMEZONE \nDTSTART:20270101 "
    "\nDTEND:00010101 \nRRULE: \nRRULE:FREQ=YEARLY \nRDATE:20270101T090000Z/PT1H \nDURATION:-P1D "
    ';TZID= ;VALUE=PERIOD ;VALUE=TEXT ;COUNT=0 ;UNTIL=1 : ; , = " / 0 9 T Z P',
)
def icalendars(text):
    for event in read_ical(decode(as_bytes(text)), ZONE, 1_799_000_000).events:
        assert event.first <= event.last
        assert event.title.encode()


@reader(
    ["CET-1CEST,M3.5.0,M10.5.0/3", "<+0330>-3:30<+0430>,J79/24,263/-1:30", "AAA-22BBB,0,365"],
    "AAA <+03> , . / : + - M J 0 00 1 5 23 59 167 365",
)
def posix_rules(text):
    if rules := read_rule(text):
        use(zones.Zone(text, rules))


_ZONEINFO = Path(tzdata.__file__).parent / "zoneinfo"


@reader(
    [as_text((_ZONEINFO / name).read_bytes()) for name in ("Asia/Tokyo", "Australia/Perth")],
    "TZif 2 \0 \1 \2 \x7f \udc80 \udcff \0\0\0\1 JST-9 ,M3.2.0 ,J1 99",
)
def zone_files(text):
    Path("zone").write_bytes(as_bytes(text))
    use(zones.default_zone(os.path.abspath("zone")))


@reader(
    ["*/5 1-3,7 L * fri-sun a", "1~5 22-2/2 15W jan-mar 5#2 a%b", "@every 5m a"],
    "* ? , - / # ~ L W H ( ) 0 1 7 31 60 99999999999 mon feb */ % \\ ' =",
)
def dialects(text):
    for dialect in DIALECTS.values():
        load(Source("crontab"), text, CONTEXT._replace(dialect=dialect))


@reader(
    ["START_HOURS_RANGE=3-22\n1 5 daily run-parts /etc/cron.daily\n@monthly 45 m a \\\n b\n"],
    "START_HOURS_RANGE = - 0 7 999999 @weekly @a \\ % # \t \r run-parts ; /etc/cron.daily",
)
def anacrontabs(text):
    source = Source("anacrontab", system=True)
    load(source, crontab := from_anacrontab(text))
    assert is_already_run(Source("/etc/cron.daily"), {source: crontab}) in (True, False)


_LINES = (
    "A = export ' \" # \r \t \0 \ufeff \udc80 TOKEN :// : @ ?password= %41 $A ${ :- } $( ) ` \\"
)


@reader(["A=1\nexport B='c d'\n# e\n"], _LINES)
def env_files(text):
    Path("env").write_bytes(as_bytes(text))
    for name, value in read_env_files(Options(env_file=("env",))).items():
        assert b"\0" not in os.fsencode(name + value)
        assert "=" not in name


@reader(["a value\n"], _LINES)
def secrets_dirs(text):
    folder = Path("secrets")
    folder.mkdir(exist_ok=True)
    file = folder / f"{text[:20].replace('/', '').replace(chr(0), '')}a"
    file.write_bytes(as_bytes(text))
    try:
        secrets = read_secrets_dir("secrets")
    finally:
        file.unlink()
    assert not any("=" in name or "\0" in value for name, value in secrets.items())
    Secrets(frozenset(secrets.values()))


@reader(["A=1\nPATH_OUT=/a/b\r\nURL=https://a/b\n"], _LINES)
def output_files(text):
    values = parse_values(as_bytes(text), frozenset(["hunter22"]), DEFAULTS)
    assert b"\0" not in "".join(values.values()).encode()


@reader(
    [
        "redis://a:b@127.0.0.1:1/0?socket_timeout=5",
        "rediss+sentinel://:b@127.0.0.1:1,[::1]:2/main/1?sentinel_password=c",
        "unix:///no/socket?db=1",
        "rediss://127.0.0.1?ssl_cert_reqs=none&ssl_ca_certs=/",
    ],
    ": / @ , ? & = # % %00 %ff [ ] 0 99999 nan inf - s &db= &protocol= &ssl_min_version= "
    "&ssl_include_verify_flags= &socket_read_size= &ssl_keyfile= &max_connections=",
    longest=5000,  # each host gets a client
)
def redis_urls(text):
    open_pool(text)  # which connects to nothing


_BOOKMARK = Bookmark(1.0, 2.0, 9, 3, [4], Backlog(1.0, [5], [Run(6, 6, "a", 1.0)]))


@reader([as_text(_BOOKMARK.encode())], '\0 \1 \x7f \udcff { } [ ] " : , null 1')
def bookmarks(text):
    """A torn one is the same as the original or as none."""
    assert Bookmark.decode(as_bytes(text)).encode() in (_BOOKMARK.encode(), Bookmark().encode())


@reader(
    ["2027-06-01T09:00:00+02:00", "1970-01-01", "2199-12-31 23:59", "9:30", "1h30m", "now"],
    "0 1 9 - : . + T W Z w h ms 99999 yesterday today",
)
def times(text):
    assert seconds_meant(text) in (1, 60)
    with contextlib.suppress(PycronError):
        read_period(text, "1s", ZONE)
    with contextlib.suppress(PycronError):
        read_period("1970-01-02", text, ZONE)
    assert ZONE.iso(zones.parse_moment(text, ZONE, NOW, future=True))


@reader(
    [
        "starts=2027-06-01 ends=2199-12-31T09:00 tz=EST5EDT\n@daily a",
        "secrets=A,-B skip-codes=1,2 late-after=none slow-after=auto stale-after=1d\n@hourly a",
        "name=a needs=b\n@daily a\n# pycron: name=b after-on=any\n@after a,b b",
        "ping-start=env:A,https://a/b notify-on=late,slow pipefail=no\n@daily TOKEN='a b' c",
    ],
    "0 9 - , : . = a ' \" \\ :// env: notify ping TOKEN= bearer W T none 1970-01-01 20270101 1w",
)
def options(text):
    load(Source("crontab"), f"# pycron: {text}")


@reader(["Ops <ops@example.org>", '"a, b" <c@d> (e)'], '< > @ . , : ; ( ) [ " \\ a')
def senders(text):
    assert "\n" not in read_sender(text)[1]
