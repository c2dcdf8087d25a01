"""What pycron makes of a word, a `cd` and a wrapper, beside what real shells do."""

import os
import subprocess

import pytest

from pycron.shell.expansion import Scope, UnknownValueError, expand_path, walk
from pycron.shell.programs import needed_programs, possible_programs
from pycron.shell.script import read_script
from pycron.shell.wrappers import layers
from tests.harness import need_program

KNOWN_WORDS = [
    *("plain", "$A", "${A}x", "$A/$A", '"$SPACED"', "'$A'", r"\$A", r'"\$A \x"', "$Aé", '""'),
    *("~", "~/x", "x~", "'~'/x", '"~/x"', '"$EMPTY"', "a$EMPTY", r"a\ b", '"it\'s"', "$PWD"),
]
UNKNOWN_WORDS = [
    *("$UNSET", "$SPACED", "$STAR", "$EMPTY", "*", "~root", "$(true)", "`true`", "${A:-x}", "$1"),
    *("$$", "{a,b}", "$'a'", '"$(true)"'),
]
KNOWN_LINES = [
    *("cd a && @", "cd a; cd b; @", "cd $A || exit; @", "(cd a); @", "(cd a && @)", "cd; @"),
    *("A=1; @", "A=1 true; @", "export A=~/x; @", "A=/bin:~/x; @", "B=1 A=$B; @"),
    *(
        "B=1; export B=2 A=$B; @",
        "cd a && A=$PWD && @",
        "cd a && true & wait; @",
        "true && cd a && @",
    ),
    *("cd a && true; @", "A=1 & wait; @"),
]
UNKNOWN_LINES = [
    *("false && cd a; @", "true || cd a; @", "true | cd a; @", "cd a | true; @", "false && A=1; @"),
    *("if false; then cd a; else @; fi", "if false; then A=1; fi; @", "eval A=1; @", "unset A; @"),
    *("A=$(echo 1); @", "cd $UNSET; @", "cd a; cd - >/dev/null; @", "false && { cd a; }; @"),
]


@pytest.fixture
def scope(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    variables = {"A": "a", "SPACED": "x y", "STAR": "*", "EMPTY": "", "PATH": os.defpath}
    return Scope(None, variables | {"HOME": f"{tmp_path}/a/b"}).entering(str(tmp_path))


@pytest.fixture(params=["dash", "bash"])
def shell(request, scope):
    def run(line):
        argv = [need_program(request.param), "-c", line]
        done = subprocess.run(
            argv, cwd=scope.directory, env=scope.variables, capture_output=True, check=False
        )
        return os.fsdecode(done.stdout).splitlines()

    return run


def at_printf(line, scope):
    return next(each for each in walk(read_script(line), scope) if each[0].name == "printf")


def test_a_word_is_what_the_shell_makes_of_it(scope, shell):
    line = r"printf '%s\n' " + " ".join(KNOWN_WORDS)
    command, here = at_printf(line, scope)
    assert here.values(command)[2:] == shell(line)


@pytest.mark.parametrize("word", UNKNOWN_WORDS)
def test_a_word_that_only_the_shell_can_tell_has_no_value(scope, word):
    command, here = at_printf(f"printf {word}", scope)
    assert here.values(command)[1:] == [None]


@pytest.mark.parametrize("line", KNOWN_LINES + UNKNOWN_LINES)
def test_a_scope_is_the_shells_or_is_unknown(scope, shell, line):
    text = line.replace("@", r"""printf '%s\n' "$PWD" "$A" """)
    _, here = at_printf(text, scope)
    ours = [here.directory, here.variables.get("A")]
    assert (None not in ours) == (line in KNOWN_LINES)
    for our, their in zip(ours, shell(text), strict=True):
        assert our in (None, their)


@pytest.mark.parametrize(
    "wrapper",
    [
        *("exec", "nohup", "env A=1 B=", "nice -n 5", "nice -5", "timeout 5s", "flock -n lock"),
        "flock -w 5 'a lock' nice /usr/bin/env",
    ],
)
def test_a_wrapper_runs_the_words_that_are_left(scope, shell, wrapper):
    for word in wrapper.split():
        if word in ("flock", "timeout"):
            need_program(word)
    line = f"{wrapper} /bin/echo one two"
    [(command, here)] = walk(read_script(line), scope)
    *_, innermost = layers(here.values(command))
    assert innermost[0] == "/bin/echo"
    assert shell(line) == [" ".join(innermost[1:])]


def test_an_options_path_has_no_quotes():
    assert expand_path("~/'$A' ${A}~", {"HOME": "/h", "A": "a b"}) == "/h/'a b' a b~"
    with pytest.raises(UnknownValueError, match="B"):
        expand_path("$B/x", {})


SCOPE = Scope("/w", {"APP": "/app", "PATH": "/bin", "HOME": "/h"})


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("$APP/run.sh; echo ok", ["/app/run.sh"]),
        ("cd $APP && ./run.sh | gzip", ["/app/run.sh", "/bin/gzip"]),
        ("flock -n l python3 -u ~/x.py y.py", ["/bin/flock", "/bin/python3", "/h/x.py"]),
        (
            "sh -e x; sh -c y; python -m z; perl -e z",
            ["/bin/sh", "/w/x", "/bin/sh", "/bin/python", "/bin/perl"],
        ),
        (". ./env && /a && b", ["/w/env", "/a"]),
        ("PATH=/x a; env PATH=/x b; PATH=/y; c", ["/bin/env", "/y/c"]),
        (("nice", "$APP/x"), ["/bin/nice", "/w/$APP/x"]),
        ("$UNSET/a", []),
        ("/a; test -x /b && /b", ["/a"]),
        ("[ -x /b ] || exit; /b", []),
        ("if /a; then /b; fi", []),
        ("/a && /b | /c || /d; /e", ["/e"]),
        ("/a | /b || { /c; /d; }", []),
    ],
)
def test_the_programs_that_a_command_needs(command, paths):
    needed = needed_programs(command, SCOPE).values()
    assert [path for each in needed for path in each.paths()] == paths


def test_the_programs_that_a_command_may_run():
    programs = possible_programs("test -x a && cd $APP && ./a $(./b) || /c <<END", SCOPE)
    assert {path for each in programs for path in each.paths()} == {"/app/a", "/app/b", "/c"}
