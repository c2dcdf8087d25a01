"""False successes, judged on what real shells print."""

import subprocess
from types import SimpleNamespace

import pytest

from pycron.core.suspicion import doubtful_lines, is_guards_refusal
from pycron.model.job import Job
from pycron.model.process import Exit
from pycron.model.run import FAILED, Run
from pycron.model.state import JobState
from pycron.output.stderr import StderrSample
from tests.harness import need_program


@pytest.fixture(params=["dash", "bash", "busybox"])
def doubts(request, tmp_path):
    shell = tmp_path / "sh"
    shell.symlink_to(need_program(request.param))
    (tmp_path / "plain").write_text("true\n")
    (tmp_path / "orphan").write_text("#!/no/such\n")
    (tmp_path / "orphan").chmod(0o755)

    def run(command, silent=0):
        done = subprocess.run([shell, "-c", command], cwd=tmp_path, capture_output=True, check=True)
        job = Job("a", "", None, None, command, variables={"SHELL": str(shell)})
        sample = StderrSample(job)
        for start in range(0, len(done.stderr), 4099):
            sample.add(done.stderr[start : start + 4099])
        return doubtful_lines(job, JobState("a")._replace(silent_successes=silent), sample.lines())

    return run


@pytest.mark.parametrize(
    "command",
    [
        *("nope | cat", "./plain; true", "./orphan; true", "cd nope; true", "/tmp; true"),
        *("echo > no/x; true", "cat < nope | cat", "echo > /tmp; true", "echo $(nope)"),
        *("nope | cat || true", "nope || nope2; true", "seq 99999 >&2; nope | cat"),
    ],
)
def test_the_shells_complaint_is_heard(doubts, command):
    assert len(doubts(command)) == 1


@pytest.mark.parametrize(
    "command",
    [
        *("nope f || true", "nope || true; true", "nope && cat | cat || true"),
        *("{ nope; } || true", "P=nope; $P || true", "cd nope || true; true"),
        *("echo 'a|b;c' >&2", r"echo a \; >&2", "echo a >&2 || true", "echo a >&2;"),
    ],
)
def test_a_fallback_or_a_mere_character_is_quiet_under_both_rules(doubts, command):
    assert doubts(command, silent=5) == []


@pytest.mark.parametrize("command", ["echo a >&2 | cat", "echo $(echo a >&2 | cat)"])
def test_new_stderr_counts_where_a_real_operator_hides_a_failure(doubts, command):
    assert (doubts(command, silent=5), doubts(command, silent=4)) == (["a"], [])


def test_another_shells_complaint_is_not_the_jobs(doubts, tmp_path):
    assert doubts("/bin/sh -c nope | cat") == []
    assert doubts(f"{tmp_path}/sh -c 'nope; true'") == []


def test_curls_meter_is_quiet_but_its_error_is_not(doubts, hook):
    curl = f"{need_program('curl')} --noproxy '*' http://{hook.address}"
    assert doubts(f"{curl} -d x | cat", silent=5) == []
    assert doubts(f"{curl} -# -d x | cat", silent=5) == []
    [line] = doubts(f"{curl} -f | cat", silent=5)
    assert line.startswith("curl: (22)")


@pytest.mark.parametrize(
    ("command", "is_guard"),
    [
        ("test -f a && b", True),
        ("[ -f a ] 2>&1 || exit 1; b", True),
        ("command -v a", True),
        ("/usr/bin/flock -x -n a b", True),
        ('test -n "$(a | b)" && c', True),
        ("test -f a && cat <<END", True),
        ("test -f a; b", False),
        ("test -f a\nb", False),
        ("test -f a || b", False),
        ("test -f a | b", False),
        ("! test -f a && b", False),
        ("a && test -f b", False),
        ("flock a b -n c", False),
        ("command a && b", False),
    ],
)
def test_only_a_leading_guard_may_say_no(command, is_guard):
    run = Run(1, 1, "a", 0, state=FAILED, exit=Exit(code=1))
    assert is_guards_refusal(SimpleNamespace(command=command), run) == is_guard
