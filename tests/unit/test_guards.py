"""Guards and fallbacks, against real shells."""

import subprocess

import pytest

from pycron.model.error_lines import ErrorScanner
from pycron.shell.fallbacks import has_fallback
from pycron.shell.guards import REFUSAL, starts_with_lock, with_refusal_reported
from tests.harness import need_program


@pytest.fixture(params=["dash", "bash", "busybox"])
def sh(request, tmp_path):
    shell = tmp_path / "sh"
    shell.symlink_to(need_program(request.param))
    (tmp_path / "plain").write_text("true\n")
    (tmp_path / "orphan").write_text("#!/no/such\n")
    (tmp_path / "orphan").chmod(0o755)

    def run(command):
        return subprocess.run([shell, "-c", command], cwd=tmp_path, capture_output=True)

    run.path = str(shell)
    return run


REFUSED = [
    "test -x nope && ./nope",
    "[ -f plain ] && [ -x plain ] && ./plain >> log 2>&1",
    "command -v nope > /dev/null && nope 1 1",
    "[ $(echo 8) -le 7 ] && { a; b; } | c;",
    "[ -x nope ] && if [ ! -d /run/nope ]; then a; else b || c; fi",
    r"test -x nope -a \! -d /run/nope && for i in 1 2; do a; done # note",
    '/usr/bin/test -n "$(true | cat)"&&a',
]
PASSED = [
    "[ ! -e lock ] && touch lock && rm lock && false",
    "test -f plain && test -x plain",
    'test -f plain && echo "$? $0 $# $- $LINENO" && ls /proc/$$/fd && env && nope',
    "test -f plain && sh -c 'cat /proc/$PPID/comm; exit 1'",
]


@pytest.mark.parametrize("command", REFUSED + PASSED)
def test_a_refusal_is_reported_and_nothing_else_differs(sh, command):
    plain, reporting = sh(command), sh(with_refusal_reported(command))
    assert (reporting.returncode, reporting.stdout) == (plain.returncode, plain.stdout)
    assert reporting.stderr == plain.stderr + REFUSAL * (command in REFUSED)
    assert plain.returncode


def test_a_guard_is_evaluated_once(sh, tmp_path):
    sh(with_refusal_reported('[ "$(echo x >> count)" ] && a'))
    assert (tmp_path / "count").read_text() == "x\n"


@pytest.mark.parametrize(
    "command",
    [
        *("test -f a", "test -f a; b", "test -f a\nb", "test -f a || b", "test -f a | b"),
        *("test -f a && b; c", "test -f a && b || c", "test -f a && (b)\nc", "test -f a && b &"),
        *("test -f a && if b; then c; fi; d", "! test -f a && b", "a && test -f b && c"),
        *("command a && b", "testing && b", "[[ -f a && -f b ]] && c", "test -f a && cat <<END"),
    ],
)
def test_what_is_no_guard_or_has_more_after_it_is_left_alone(command):
    assert with_refusal_reported(command) is None


@pytest.mark.parametrize(
    ("command", "is_locked"),
    [
        ("flock -n l ./b >> log 2>&1", True),
        ("cd /app && nice /usr/bin/flock -xn $LOCK -c 'a; b' && curl x", True),
        ("[ -x b ] && flock -w 5 l ./b", True),
        ("flock l b -n", False),
        ("flock -s -n l b", False),
        ("flock -n -E 75 l b", False),
        ("flock -n l a; b", False),
        ("flock -n l a | b", False),
        ("flock -n l a && b", False),
        ("a && flock -n l b", False),
        ("cd flock", False),
    ],
)
def test_only_a_flock_that_can_refuse_the_whole_command_counts(command, is_locked):
    assert starts_with_lock(command) == is_locked


def unexplained(sh, command):
    done = sh(command)
    assert done.returncode == 0
    scanner = ErrorScanner()
    scanner.add(done.stderr)
    lines = scanner.lines()
    assert lines
    return [line for line in lines if not has_fallback(line, sh.path, command)]


@pytest.mark.parametrize(
    "command",
    [
        *("nope | cat", "./plain; true", "./orphan; true", "cd nope; true", "/tmp; true"),
        *("echo > no/x; true", "cat < nope | cat", "echo > /tmp; true", "echo $(nope)"),
        *("nope | cat || true", "nope || nope2; true", "seq 99999 >&2; nope | cat"),
        *("/bin/sh -c nope | cat", "/bin/cat nope; /bin/ls . || true"),
        "/bin/sh -c '/bin/cat nope; true' || echo it failed",
        "/bin/sh -c '/bin/cat nope; true' || exit 1",
    ],
)
def test_an_error_with_no_fallback_of_its_own_counts(sh, command):
    assert len(unexplained(sh, command)) == 1


@pytest.mark.parametrize(
    "command",
    [
        *("nope f || true", "nope || true; true", "nope && cat | cat || true"),
        *("{ nope; } || true", "P=nope; $P || true", "cd nope || true; true"),
        *("nice /bin/cat nope || echo none; date", "cd . && /bin/sh -c nope || true"),
    ],
)
def test_an_error_that_was_provided_for_does_not(sh, command):
    assert unexplained(sh, command) == []
