import pytest

from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.notify.targets import UrlChecker
from pycron.schedule.zones import get_zone
from tests.harness import entry

TOML = '[jobs.a]\nschedule = "@daily"\n'


def problems(text, path="crontab", **source):
    context = Context(get_zone("UTC"), 0, check_alerts=UrlChecker(running=False))
    loaded = parse_texts({Source(path, **source): text}, context)
    assert not loaded.errors
    return loaded.problems


def following(word, user=""):
    jobs = [entry(name, "@daily", f"{user} true") for name in ("a", "bee", "sh", "cd", "root")]
    return "".join(jobs) + entry("me", "@after a", f"{word} ./cmd")


def test_a_second_job_after_after_is_offered_a_comma():
    [warning] = problems(following("bee"))
    assert "@after a,bee" in warning.hint


@pytest.mark.parametrize("word", ["me", "sh", "cd", "unknown", "./bee"])
def test_a_command_that_may_be_meant_is_not_taken_for_a_second_job(word):
    assert not problems(following(word))


def test_a_user_column_is_not_taken_for_a_second_job():
    assert not problems(following("root", user="root"), system=True)


@pytest.mark.parametrize(
    "command",
    [
        "rm ^\u00a0-r x",
        "echo 'a^\u202fb'",
        "./backup^\u200b",
        "echo ^\u201chello there\u201d",
        "ls ^\u2013l",
        "date +\\%F^\u00a0-u \\%",
    ],
)
def test_a_pasted_character_is_pointed_at(command):
    line = f"0\u00a00 * * * {command}"
    [warning] = problems(line.replace("^", ""))
    assert (warning.column, warning.width) == (line.index("^"), 1)


@pytest.mark.parametrize(
    "command", ["echo 'a \u201cb\u201d'", "echo it\u2019s \u2013 fine", "cat%\u00e9", ": # \u201ca"]
)
def test_typography_that_is_only_text_passes(command):
    assert not [each for each in problems(f"@daily {command}") if "U+" in each.message]


def test_toml_gets_the_same_warnings():
    text = TOML + 'command = "ls\u00a0-l"\nenv = { MAILFROM = "-f" }'
    assert len(problems(text, "jobs.toml")) == 2


@pytest.mark.parametrize("option", ["ping=env:NOT_SET", "env-file=/no/such", "user=no-such"])
def test_a_default_that_jobs_share_earns_one_warning(option):
    jobs = [entry(f"j{n}", "@daily", "true", f"retries={n}") for n in range(3)]
    assert len(problems(f"# pycron-defaults: {option}\n" + "".join(jobs))) == 1


@pytest.mark.parametrize(
    ("sender", "count"),
    [("", 0), ("ops", 0), ("Ops <ops@example.org>", 0), ("-oQ", 1), ("ops@", 1), ("two words", 1)],
)
def test_a_mailfrom_that_cannot_be_a_sender_earns_a_warning(sender, count):
    assert len(problems(f"MAILFROM={sender}\n@daily true")) == count
