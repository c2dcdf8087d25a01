"""What each dialect makes of text that the crons disagree about."""

from email import message_from_bytes
from types import SimpleNamespace

import pytest

from pycron.config.compare import compare
from pycron.config.dialects import DIALECTS
from pycron.config.sender import address_variable
from pycron.config.source import Source
from pycron.environment import Environments
from pycron.notify import mail
from pycron.schedule.describe import describe
from tests.expressions import generate
from tests.unit.test_crontab import CONTEXT, jobs, read, said


@pytest.mark.parametrize(
    ("dialect", "written", "means", "warning"),
    [
        ("busybox", "0/5 * * * *", "0 * * * *", "'0/5' as 0"),
        ("busybox", "0 0 1-31 * 1", "0 0 * * *", "on every day"),
        ("busybox", "0 0 * * 7", "0 0 * * *", "'7' as every value"),
        ("busybox", "0 0 * * monday-friday", "0 0 * * 1", "if you meant 1-5"),
        ("busybox", "0 22-2 * * *", "0 22-2 * * *", ""),
        ("supercronic", "0 0 * * 1/2", "0 0 * * 1,3,5", "as 1,3,5"),
        ("supercronic", "0 0 * * 0-7", "0 0 * * 0", "'0-7' as 0"),
        ("supercronic", "0 0 * * 05", "0 0 * * 0", "'05' as 0"),
        ("supercronic", "0 ? * * *", "0 * * * *", ""),
        ("supercronic", "0 0 12 * * ?", "0 0 12 * *", "for seconds first"),
        ("cronie", "0 22-2,5 * * *", "0 5 * * *", "if you meant 0-2,5,22-23"),
        ("cronie", "0 0 * * fri-sun", "0 0 * * 0,5,6", ""),
        ("debian", "0 0 3 * fri-sun", "0 0 3 * *", "matches nothing"),
        ("debian", "0 0 * * 5#2", "0 0 * * 5", "'5#2' as 5"),
        ("debian", "*/5 9-17 * jan mon-fri", "*/5 9-17 * 1 1-5", ""),
    ],
)
def test_the_real_reading_is_followed_with_a_warning(dialect, written, means, warning):
    [theirs], [plain] = jobs(f"{written} a", dialect), jobs(f"{means} a")
    assert describe(theirs.schedule, theirs.zone) == describe(plain.schedule, plain.zone)
    warned = said(read(f"{written} a", dialect), "warning")
    assert warning in warned if warning else not warned


@pytest.mark.parametrize("dialect", ["debian", "cronie"])
def test_a_range_that_wraps_never_fires_and_says_so(dialect):
    [job] = jobs("0 22-2 * * * a", dialect)
    assert job.schedule.next_after(0) is None
    assert "matches nothing" in said(read("0 22-2 * * * a", dialect), "warning")


@pytest.mark.parametrize("dialect", ["debian", "cronie", "busybox", "supercronic"])
def test_the_rewrite_that_compare_offers_keeps_the_times(dialect):
    for expression in generate(150, 2):
        line = f"{expression} a"
        for problem in compare(Source("c"), line, CONTEXT, DIALECTS[dialect]):
            if problem.severity == "warning":
                [theirs], [ours] = jobs(line, dialect), jobs(problem.hint.split("\n", 1)[1])
                for after in range(1_800_000_000, 1_830_000_000, 1_000_003):
                    assert ours.schedule.next_after(after) == theirs.schedule.next_after(after), (
                        line
                    )


def test_compare_offers_a_line_in_which_both_crons_keep_a_percent_sign():
    [problem] = compare(Source("c"), "0 2 * * * date +%F", CONTEXT, DIALECTS["debian"])
    assert problem.message == "the command differs: debian runs `date +`, pycron `date +%F`"
    rewritten = problem.hint.split("\n", 1)[1]
    assert [jobs(rewritten, each)[0].command for each in ("debian", "pycron")] == ["date +%F"] * 2


@pytest.mark.parametrize("dialect", ["pycron", "debian"])
@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ("0 12 * * ? *", "0 12 * * *"),
        ("cron(0 12 * * ? *)", "0 12 * * *"),
        ("0 18 ? * 2-6 *", "0 18 * * MON-FRI"),
        ("15 10 ? * 6L 2031", "0 15 10 * * FRIL 2031"),
    ],
)
def test_the_hint_for_eventbridge_keeps_the_time(dialect, written, hint):
    assert said(read(f"{written} a", dialect), "error").endswith(f"reading, write {hint}")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("start", ["TZ=Europe/Paris", 'CRON_TZ="Europe/Paris"'])
@pytest.mark.parametrize("job", ["0 9 * * * ./report", "@daily ./report"])
def test_a_job_behind_a_zone_is_an_error_that_shows_the_two_lines(dialect, start, job):
    [error] = read(f"{start} {job}", dialect).errors
    [fixed] = jobs(error.hint.split("\n", 1)[1], dialect)
    assert (fixed.zone.name, fixed.command) == ("Europe/Paris", "./report")


def test_a_job_behind_another_variable_is_a_warning():
    assert "never run" in said(read("LANG=C 0 9 * * * a"), "warning")
    assert not read('A=0 0 9 * * *\nB=-p 1 2 3 4 5 x\nC="x 0 9 * * * a"\nD=a @b c').problems


@pytest.mark.parametrize("dialect", ["pycron", "debian"])
def test_an_account_in_a_users_crontab_is_the_command(dialect):
    loaded = read("@daily daemon --all\n@daily daemon x", dialect, owner="root")
    seen = [(job.options.user, job.command) for job in loaded.jobs.values()]
    assert seen == [("root", "daemon --all"), ("root", "daemon x")]


def test_only_cronie_and_pycron_delay():
    delaying = [
        name for name in DIALECTS if jobs("RANDOM_DELAY=9\n@daily a", name)[0].options.jitter
    ]
    assert delaying == ["pycron", "cronie"]
    assert jobs("RANDOM_DELAY=soon\n@daily a", "debian")[0].variables["RANDOM_DELAY"] == "soon"


@pytest.mark.parametrize("dialect", ["debian", "cronie", "supercronic"])
@pytest.mark.parametrize("name", ["Logging:Level", "app.name", "2FA", "a[0]"])
def test_any_word_names_a_variable(dialect, name):
    assert dict(jobs(f"{name} = x\n@daily a=b c", dialect)[0].variables) == {name: "x"}


def letter(text, dialect, output=b"hello\n"):
    [job] = jobs(f"{text}\n@daily a", dialect)
    sent = mail.delivery(Environments(), job, SimpleNamespace(node="n"), output, ["ops"], "cat")
    return message_from_bytes(sent[0]().stdin)


def test_cronie_expands_addresses(monkeypatch):
    monkeypatch.setenv("USER", "ann")
    text = "MAILFROM=jobs-$USER@example.test\nMAILTO=${USER}@example.test"
    assert not read(text, "cronie").problems
    assert "<jobs-ann@example.test>" in letter(text, "cronie")["From"]
    assert "ann" not in letter(text, "debian")["From"]
    [job] = jobs(f"{text}\n@daily a", "cronie", owner="nobody")
    assert address_variable(job, "MAILTO") == "nobody@example.test"


def test_labelled_output_is_mailed_as_it_is():
    sent = letter('CONTENT_TYPE="text/html; charset=latin-1"', "cronie", b"<p>\xe9\n")
    assert (sent.get_content_type(), sent.get_payload(decode=True)) == ("text/html", b"<p>\xe9\n")
    assert letter("CONTENT_TYPE=a/b\x0bBcc: x", "debian")["Bcc"] is None
