"""Where errors go: what the reader says, beside what real shells do."""

import os
import subprocess

import pytest

from pycron.shell.expansion import Scope
from pycron.shell.redirects import find_routes
from tests.harness import need_program

SAY = "#!/bin/sh\necho out; echo err >&2\n"


def routes(command, folder="/app", shell="bash"):
    scope = Scope(str(folder), {"HOME": str(folder), "SUB": "sub", "TWO": "two words"})
    return find_routes(command, shell, scope, lambda name: name == "dash")


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.parametrize(
    "command",
    [
        *("say >> log 2>&1", "say 2>> log", "say 2> log", "say > log 2>&1", "say > log"),
        *("say 2>&1 > log", "say 2>&1", "say &> log; wait", "say &>> log; wait", "say 2>log >&2"),
        *("say >> a 2>> b", "say 2>/dev/null", "say 2>/dev/stdout", "say >>log 2>/dev/stdout"),
        *("cd sub && say 2>> log", "(cd sub && say) 2>> log", "(cd sub); say 2>> log"),
        *("{ say; say; } >> ~/log 2>&1", "(say 2>&1) >> log", "(say 2>a; say) 2>b"),
        *("if true; then say; fi 2>> log", "for i in 1; do say; done >> log 2>&1"),
        *("say 2>> $SUB/log", 'say 2>> "$TWO"', "say 2>> '$SUB'", "L=x; say 2>> ${L}.log"),
        *("exec >> log; say 2>&1", "exec 2>> log; say", "say 3>> log 2>&3", "say 2>&1 | tee x >&1"),
        *("bash -c 'say 2>> log'", "flock -n l -c 'cd sub; say 2>&1' >> log", "say 2>a | cat"),
        *("say 2>&1 | tee -a log > /dev/null", "say 2>&1 | sed 's/^//' >> log"),
        'say 2>&1 | while read l; do echo "$l"; done >> log',
    ],
)
def test_the_logs_are_the_files_that_errors_really_reach(tmp_path, shell, command):
    (tmp_path / "sub").mkdir()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/say").write_text(SAY)
    (tmp_path / "bin/say").chmod(0o755)
    variables = {"HOME": str(tmp_path), "SUB": "sub", "TWO": "two words"}
    variables["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    argv = [need_program(shell), "-c", command]
    done = subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True, check=True)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    reached = {str(path) for path in files if "err" in path.read_text().split("\n")}
    found = routes(command, tmp_path, shell)
    assert {log.path for log in found.logs} == reached - {str(tmp_path / "x")}
    assert found.has_errors_on_stdout == (b"err" in done.stdout)


@pytest.mark.parametrize(
    ("command", "is_truncated", "may_be_data"),
    [
        ("a >> f 2>&1", False, False),
        ("a 2> f", True, False),
        ("a > f 2>&1", True, True),
        ("a &> f", True, True),
        ("a > f; b 2>> f", True, True),
        ("test -x a && a 2> f", True, False),
        ("[ -s f ] && : > f; a >> f 2>&1", False, False),
        ("a >> f 2>&1; tail f > t; cat t > f", False, False),
    ],
)
def test_a_file_that_stdout_overwrites_may_be_data(command, is_truncated, may_be_data):
    assert routes(command).logs == (("/app/f", is_truncated, may_be_data),)


@pytest.mark.parametrize(
    ("command", "places"),
    [
        ("a > /dev/null 2>&1", ["/dev/null"]),
        ("a >> /proc/1/fd/1 2>&1", ["/proc/1/fd/1"]),
        ("a >> $UNSET/log 2>&1", ["$UNSET/log"]),
        ("a 2>> log-$(date +%F)", ["log-$(date +%F)"]),
        ("cd $(x) && a 2>> log", ["log"]),
        ("a 2>&1 | /usr/bin/logger -t a", ["a pipe to logger"]),
        ("a |& gzip >> log.gz", ["a pipe to gzip"]),
        ("a 2>&-", ["a closed descriptor"]),
        ("case x in x) a 2>f;; esac", ["wherever its command sends them"]),
        ("command -v a > /dev/null 2>&1 && a", []),
        ("a 2>/dev/null || true; b", []),
        ("a > /dev/null", []),
    ],
)
def test_errors_that_are_out_of_reach_are_placed_in_words(command, places):
    assert (routes(command).logs, list(routes(command).out_of_reach)) == ((), places)
