"""How a command's words and variables become its arguments."""

import os

import pytest

from pycron.cli.commands import COMMANDS, load
from pycron.cli.parsing import parameters, parse
from pycron.errors import UsageError


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PYCRON_")]:
        monkeypatch.delenv(name)


def given(line):
    """What differs from the defaults."""
    name, *words = line.split()
    declared = parameters(load(name))
    values = parse(declared, words)
    return values and {key: each for key, each in values.items() if each != declared[key].default}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("logs a --failed -n 3", {"job": "a", "failed": True, "count": 3}),
        ("logs -fn3 --since=a=b", {"follow": True, "count": 3, "since": "a=b"}),
        ("logs -n 1 --count 0", {"count": 0}),
        ("logs --grep --help", {"grep": "--help"}),
        ("logs --grep -- a --raw", {"grep": "--", "job": "a", "raw": True}),
        ("logs -- --raw", {"job": "--raw"}),
        ("logs a -h", None),
        ("why --help", None),
        ("run a -q - -- -b", {"paths": ["a", "-", "-b"], "quiet": True}),
        ("run -o a=1 --option b=2 --keep 5", {"options": ["a=1", "b=2"], "keep": 5}),
        ("submit --priority -5 ls -h --wait", {"priority": "-5", "words": ["ls", "-h", "--wait"]}),
        ("submit -- rm -- a", {"words": ["rm", "--", "a"]}),
        ("compat crontab -- -h", {"name": "crontab", "words": ["--", "-h"]}),
    ],
)
def test_words(line, expected, monkeypatch):
    monkeypatch.setenv("POSIXLY_CORRECT", "1")
    assert given(line) == expected


@pytest.mark.parametrize(
    ("line", "message", "hint"),
    [
        ("logs --foll", "there is no flag --foll", "did you mean --follow?"),
        ("run --redi=redis://:secret@", "there is no flag --redi", "did you mean --redis?"),
        ("logs -X", "there is no flag -X", None),
        ("logs --json=1", "--json takes no value", None),
        ("logs -n", "-n needs a value", None),
        ("logs -n -1", "--count: '-1' is not a whole number from 0 to 1,000,000,000", None),
        ("logs a b", "'b' is one argument too many", None),
        ("why", "JOB is missing", None),
        ("backfill a", "--from TIME is missing", None),
    ],
)
def test_mistakes(line, message, hint):
    with pytest.raises(UsageError) as caught:
        given(line)
    assert (caught.value.message, caught.value.hint) == (message, hint)


def test_a_variable_stands_in_for_a_flag(monkeypatch):
    variables = {"QUIET": "Yes", "DEBUG": "0", "GRACE": "", "OPTION": "a=1 b=2", "KEEP": "7"}
    for name, value in variables.items():
        monkeypatch.setenv(f"PYCRON_{name}", value)
    assert given("run") == {"quiet": True, "options": ["a=1", "b=2"], "keep": 7}
    assert given("run -o c=3 --keep 1") == {"quiet": True, "options": ["c=3"], "keep": 1}
    monkeypatch.setenv("PYCRON_DEBUG", "maybe")
    with pytest.raises(UsageError, match="PYCRON_DEBUG: 'maybe' is not true or false"):
        given("run")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_flag_takes_a_value_unless_it_is_a_switch(name):
    for each in parameters(load(name)).values():
        assert bool(each.metavar) == (each.kind is not bool)


@pytest.mark.parametrize("flag", ["--timeout", "--grace", "--log-format", "--shard", "--option"])
def test_a_bad_value_is_blamed_on_where_it_came_from(box, flag):
    box.write("crontab", "")
    variable = "PYCRON_" + flag[2:].upper().replace("-", "_")
    box.env[variable] = "timeout=soon"
    for command in (["run"], ["compat", "supercronic"]):
        assert box.run(*command, "crontab", expect=2).stderr.startswith(f"error: {variable}: ")
    typed = box.run("run", "crontab", flag, "timeout=soon", expect=2)
    assert typed.stderr.startswith(f"error: {flag}: ")
