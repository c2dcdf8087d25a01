"""The default rule for error lines, the scanner that applies it, and the shapes of lines."""

from pathlib import Path

import pytest

from benchmarks.error_lines import errors_in, read_runs, score
from pycron.model.error_lines import ErrorScanner
from pycron.model.error_rules import reads_as_error
from pycron.model.line_shapes import shape_of

OUTPUT = Path(__file__).parents[1] / "data/output"
RUNS = read_runs(OUTPUT / "tuning.jsonl") + read_runs(OUTPUT / "second.jsonl")
# These runs did their work, but printed a real error on the way. They are rightly doubted.
HEALTHY_WITH_A_REAL_ERROR = {
    ("bash", "mkdir exists, work continues"),
    ("curl", "retry succeeds"),
    ("dash", "optional tool probe"),
    ("grep", "log digest"),
    ("make", "ignored error in clean"),
    ("openssl", "remote expiry of a self-signed certificate"),
    ("wget", "mirror with no robots.txt"),
}
TRACEBACK = """\
Traceback (most recent call last):
  File "job.py", line 3, in <module>
    log.error("error: upload failed")
jobs.Stop: after 12 rows
"""


def scan(*pieces: bytes) -> list[str]:
    scanner = ErrorScanner()
    for piece in pieces:
        scanner.add(piece)
    return scanner.lines()


def letters(number: int) -> bytes:
    return bytes(ord("g") + int(digit) for digit in str(number))


@pytest.mark.parametrize("with_stdout", [False, True])
def test_rates_on_real_programs(with_stdout: bool) -> None:
    result = score(RUNS, with_stdout)
    assert len(result.missed) <= result.broken / 10
    assert {(run.program, run.case) for run in result.doubted} <= HEALTHY_WITH_A_REAL_ERROR


def test_the_cue_words_hide_no_error_from_the_rules() -> None:
    lines = {line for run in RUNS for line in run.text(with_stdout=True).splitlines()}
    assert [line for line in lines if reads_as_error(line) and not errors_in(line)] == []


@pytest.mark.parametrize(
    "line",
    [
        "/bin/sh: 1: backup: not found",
        "./backup.sh: 4: TARGET: set it first",
        "Killed",
        "curl: (52) Empty reply from server",
        '{"level":"error","msg":"upload rejected"}',
        "[2027-01-04 03:00:00] production.ERROR: upload rejected",
        "ERROR upload rejected, see the warning: above",
        "0 errors in the first step, but the upload failed",
        "sudo: a terminal is needed to read the password",
        "bzip2: Input file a has 1 other link.",
        "no rates for today at /srv/app/rates.pl line 12, <$fh> line 3.",
        "PHP Warning:  mkdir(): Permission denied in /srv/app/job.php on line 3",
        "HTTP/1.1 502 Bad Gateway",
        "dial tcp 127.0.0.1:80: i/o timeout",
        "ORA-01017: logon refused",
        "CONFLICT (content): Merge conflict in a.txt",
        "rake aborted!",
        "(node:7) UnhandledPromiseRejectionWarning: Error: gone",
        "Backup Failed",
    ],
)
def test_errors(line: str) -> None:
    assert errors_in(line) == [line]


@pytest.mark.parametrize(
    "line",
    [
        "Done: 0 errors",
        " create mode 100644 error.log",
        'pg_dump: dumping contents of table "public.error_log"',
        "WARNING: upload failed: Connection refused",
        "Could not connect, retrying in 5 s",
        "./backup.sh: line 3: warning: here-document delimited by end-of-file",
        "sudo: unable to resolve host web1: Name or service not known",
        "gzip: a.gz: decompression OK, trailing garbage ignored",
        "find: warning: you have specified the global option -maxdepth after the argument -name",
        'Argument "x" isn\'t numeric in addition (+) at job.pl line 3.',
        "Smartmatch is experimental at job.pl line 3.",
        "HTTP/1.1 401 Unauthorized",
        "Connecting to localhost (localhost)|::1|:80... failed: Connection refused.",
        "Cannot read local.ini, using defaults",
        "Tests Passed: 12 Failed: 0 Skipped: 1",
        "debconf: unable to initialize frontend: Dialog",
        "HEAD is now at 0ba9b7f Fix error: cannot open the log",
    ],
)
def test_lines_that_only_look_like_errors(line: str) -> None:
    assert errors_in(line) == []


@pytest.mark.parametrize("margin", ["", "web-1  | "])
def test_a_traceback_is_reported_by_its_exception(margin: str) -> None:
    text = "".join(margin + line for line in f"{TRACEBACK}done\n".splitlines(keepends=True))
    assert f"{margin}jobs.Stop: after 12 rows" in errors_in(text)
    assert len(errors_in(text)) == 1


def test_a_traceback_that_is_cut_short_still_counts() -> None:
    assert errors_in(TRACEBACK[:60]) == ["Traceback (most recent call last):"]


def test_a_split_at_any_byte_gives_the_same_lines() -> None:
    data = (
        b"\r  0     0    0 --:--:-- --:--:--     0curl: (7) Failed to connect\r\n"
        b"\x1b[1;31merror\x1b[0m: caf\xc3\xa9 \xff\n" + TRACEBACK.encode() + b"Killed"
    )
    expected = [
        "curl: (7) Failed to connect",
        "error: café \\xff",
        "jobs.Stop: after 12 rows",
        "Killed",
    ]
    for cut in range(len(data)):
        assert scan(data[:cut], data[cut:]) == expected
    assert scan(*(bytes([byte]) for byte in data)) == expected


def test_one_line_is_kept_for_each_shape() -> None:
    lines = ["error: lost 3 rows", "Got error: 2002", "error: lost 14 rows", "Got error: 1045"]
    assert errors_in("\n".join(lines)) == [lines[0], lines[1], lines[3]]


def test_lines_are_bounded_in_number_and_length() -> None:
    assert len(scan(b"".join(b"error: %s\n" % letters(n) for n in range(5000)))) == 128
    endless, after = scan(b"error: ", *[b"x" * 50_000] * 20, b"\nKilled")
    assert (len(endless), after) == (2000, "Killed")


@pytest.mark.parametrize(
    "template", [b"copied %d", b"batch %d: 0 errors", b"item %d error=nil", b"error: lost row %d"]
)
def test_an_error_in_the_middle_of_a_flood_is_found(template: bytes) -> None:
    flood = b"".join(template % number + b"\n" for number in range(10_000))
    assert "pg_dump: error: gone" in scan(flood + b"pg_dump: error: gone\n" + flood)


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("{} ERROR lost", "2027-01-04T03:00:00.123Z", "2028-11-30T23:59:01.9Z"),
        ("{} error: lost", "Mon Jan  4 03:00:00 2027", "Tue Feb 16 13:10:00 2027"),
        ("ERROR {} lost", "2027-01-04", "2028-02-05"),
        ("error: {} rows rejected", "3", "1200"),
        ("error: {} lost", "1 file", "2 files"),
        ("failed to copy {}", "1 entry, 1 batch", "2 entries, 3 batches"),
        ("error: only {} free", "900 KiB", "1.5 GiB"),
        ("failed after {}", "250ms", "1m30.5s"),
        ("job[{}]: failed", "71", "1234567"),
        ("KeyError: {}", "17", "2041"),
        ("fatal: bad object {}", "0ba9b7f", "1234567"),
        (
            "{} failed",
            "123e4567-e89b-12d3-a456-426614174000",
            "deadbeef-abcd-4bcd-abcd-0123456789ab",
        ),
        ("cannot open /tmp/{}/a", "tmp.XkQzPwLmNa", "tmpab_c1xyz"),
    ],
)
def test_a_shape_ignores_what_varies(template: str, one: str, other: str) -> None:
    assert shape_of(template.format(one)) == shape_of(template.format(other))


@pytest.mark.parametrize(
    "template",
    [
        "mysqldump: Got error: {}: when trying to connect",
        "curl: ({}) Failed",
        "OSError: [Errno {}] x",
        "ERROR {} (28000): x",
        "ERROR 1045 (28{}): x",
        "SQLSTATE[HY000] [{}] x",
        "HTTP {}",
        "HTTP/1.1 {}",
        "HTTPError: {} Server Error",
        "rsync error: x (code {}) at main.c(1338)",
        "exit status {}",
    ],
)
def test_a_shape_keeps_the_error_code(template: str) -> None:
    assert shape_of(template.format(404)) != shape_of(template.format(503))


def test_a_shape_is_readable_and_short() -> None:
    assert shape_of("03:00:01 curl: (7) Failed after 12 ms") == "# curl: (7) Failed after #"
    assert len(shape_of("error: " + "word " * 1000)) == 300
