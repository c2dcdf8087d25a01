"""How a command's words and variables become its arguments."""

import functools
import gc
import inspect
import os

import pytest
from typer.testing import CliRunner

from pycron.cli.app import app, build_command
from pycron.cli.commands import COMMANDS, load


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PYCRON_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def calls(monkeypatch):
    """Each command only notes here the arguments that differ from its defaults."""
    noted = []

    def load_spy(name):
        declared = inspect.signature(load(name)).parameters

        @functools.wraps(load(name))
        def spy(ctx=None, **values):
            noted.append({key: it for key, it in values.items() if it != declared[key].default})

        return spy

    monkeypatch.setattr("pycron.cli.app.load", load_spy)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    return noted


@pytest.fixture
def given(calls):
    def given(line):
        """Return the arguments that the command is called with, or None if its help is shown."""
        done = CliRunner().invoke(app, line.split(), prog_name="pycron")
        assert done.exit_code == 0, done.output
        assert calls or done.stdout.startswith(f"Usage: pycron {line.split()[0]} ")
        return calls.pop() if calls else None

    return given


@pytest.fixture
def refusal(calls):
    def refusal(line):
        done = CliRunner().invoke(app, line.split(), prog_name="pycron")
        assert (done.exit_code, done.stdout, calls) == (2, "", [])
        return done.stderr

    return refusal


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
def test_words(line, expected, given, monkeypatch):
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
        ("logs a b redis://:secret@", "'b' is one argument too many", None),
        (
            "--redis=redis://:secret@ ls",
            "there is no command '--redis'",
            "flags come after the command",
        ),
        ("why", "JOB is missing", None),
        ("backfill a", "--from TIME is missing", None),
    ],
)
def test_mistakes(line, message, hint, refusal):
    hint = hint or f"see `pycron {line.split()[0]} --help`"
    assert refusal(line) == f"error: {message}\n    hint: {hint}\n"


@pytest.mark.parametrize("flag", ["--version", "--help", "-h"])
def test_what_follows_a_first_flag_is_passed_over(flag):
    alone, followed = (CliRunner().invoke(app, words) for words in ([flag], [flag, "--json"]))
    assert (followed.exit_code, followed.stdout) == (0, alone.stdout)


def test_a_variable_stands_in_for_a_flag(given, refusal, monkeypatch):
    variables = {"QUIET": "Yes", "DEBUG": "0", "GRACE": "", "OPTION": "a=1 b=2", "KEEP": "7"}
    for name, value in variables.items():
        monkeypatch.setenv(f"PYCRON_{name}", value)
    assert given("run") == {"quiet": True, "options": ["a=1", "b=2"], "keep": 7}
    assert given("run -o c=3 --keep 1") == {"quiet": True, "options": ["c=3"], "keep": 1}
    monkeypatch.setenv("PYCRON_DEBUG", "maybe")
    assert refusal("run").startswith("error: PYCRON_DEBUG: 'maybe' is not true or false\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_flag_takes_a_value_unless_it_is_a_switch(name):
    for flag in build_command(name).flags:
        assert bool(flag.metavar) != flag.is_flag


@pytest.mark.parametrize("name", COMMANDS)
def test_a_variable_is_named_after_its_flag(name):
    for flag in build_command(name).flags:
        if flag.envvar or name == "run":
            assert flag.envvar == "PYCRON_" + flag.opts[-1][2:].upper().replace("-", "_")


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["next", "@daily"]])
def test_a_reader_that_has_gone_is_no_failure(box, words):
    reading, writing = os.pipe()
    os.close(reading)
    process = box.spawn([*box.python, *words], stdout=writing)
    os.close(writing)
    assert (process.wait(20), box.log) == (0, "")


@pytest.mark.parametrize(
    "flag", ["--timeout", "--grace", "--log-format", "--shard", "--option", "--keep"]
)
def test_a_bad_value_is_blamed_on_where_it_came_from(box, flag):
    box.write("crontab", "")
    variable = "PYCRON_" + flag[2:].upper().replace("-", "_")
    box.env[variable] = "timeout=soon"
    for command in (["run"], ["compat", "supercronic"]):
        assert box.run(*command, "crontab", expect=2).stderr.startswith(f"error: {variable}: ")
    typed = box.run("run", "crontab", flag, "timeout=soon", expect=2)
    assert typed.stderr.startswith(f"error: {flag}: ")
