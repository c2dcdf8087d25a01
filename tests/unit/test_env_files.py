"""Env files give the values that their authors meant, or an error that names the line."""

import json
import os
import pwd
import subprocess
import time

import pytest

from pycron.cli.flags import job_options
from pycron.config.env_files import env_file_paths, read_env_files
from pycron.config.variables import read_system_environment
from pycron.errors import PycronError
from pycron.model.options import DEFAULTS, Options, read_options, restore_options, store_options
from pycron.model.task import task_job, task_spec

INHERITED = {b"PATH": b"/bin", b"W": b"/srv", b"HOME": b"/home/me", b"EMPTY": b""}


@pytest.fixture
def read(tmp_path):
    def read(text, **more):
        path = tmp_path / "env"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_env_files(Options(env_file=(str(path),)), None, INHERITED, **more)

    return read


AS_IN_A_SHELL = {
    "V=5432 # the port": "5432",
    'V="x" # note': "x",
    'V="prod" # or "test"': "prod",
    "V= # none yet": "",
    "V=#fff": "#fff",
    "V='one # two'": "one # two",
    'V="--BEGIN--\n  a=b\n\n# c\n--END--"': "--BEGIN--\n  a=b\n\n# c\n--END--",
    "V='one\ntwo'": "one\ntwo",
    r'V="{\"a\": \"b\"}"': '{"a": "b"}',
    r"V='it'\''s'": "it's",
    r'V="C:\temp\new"': r"C:\temp\new",
    r'V="\\ \$W \`x\`"': r"\ $W `x`",
    'V="one \\\ntwo"': "one two",
    "export V=$PATH:/opt/bin": "/bin:/opt/bin",
    "export\t V=1": "1",
    'V="${W}/repo"': "/srv/repo",
    'V="$W"/repo': "/srv/repo",
    "V='$W ${W} $(x)'": "$W ${W} $(x)",
    "A='$W'\nV=$A": "$W",
    "V=${UNSET:-$W/a}${EMPTY:-b}${W:-c}": "/srv/ab/srv",
    "V=/opt/lib:$V": "/opt/lib:",
    "V=${V}": "",
    "V=~/data": "/home/me/data",
    'V="~/data"': "~/data",
}
OTHERS = {
    "export PATH=$PATH:/opt/bin": "/bin:/opt/bin",
    "PASSWORD=pa$$w0rd$W": "pa$$w0rd$W",
    'PASSWORD="pa$$w0rd$W"': "pa$$w0rd$W",
    "PASSWORD=pa${W}": "pa/srv",
    "PASSWORD='$W'": "$W",
    "V=pa${x}ss$x": "pa${x}ss$x",
    "RESTIC_PASSWORD_FILE=$HOME/.password": "/home/me/.password",
    "SSH_KEY=$HOME/.ssh/id_ed25519": "/home/me/.ssh/id_ed25519",
    "SSH_KEY=~/.ssh/id_ed25519_deploy": "/home/me/.ssh/id_ed25519_deploy",
    "DATABASE_URL=db://me:$W@host": "db://me:/srv@host",
    "V=pa$$W": "pa$$W",
    "V=ab$(x9": "ab$(x9",
    "V=two words": "two words",
    "V=host=db user=me": "host=db user=me",
    "V=it's": "it's",
    "V=C:\\temp\\\\new\\": "C:\\temp\\\\new\\",
    "  V = 1  ": "1",
}


@pytest.mark.parametrize(("text", "value"), (AS_IN_A_SHELL | OTHERS).items())
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_values(read, text, value, ending):
    found = read(f'\ufeff# "first\n{text}\n\ufeffLAST="1"'.replace("\n", ending))
    assert list(found.values())[-2:] == [value, "1"]


@pytest.mark.parametrize(("text", "value"), AS_IN_A_SHELL.items())
def test_a_shell_agrees(text, value):
    script = text + '\nprintf %s "$V"'
    assert subprocess.check_output(["/bin/sh", "-c", script], env=INHERITED, text=True) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("V=$(cat hunter2)", "secrets-dir"),
        ('V="a$(cat hunter2)"', "secrets-dir"),
        ("V=`cat hunter2`", "secrets-dir"),
        ("V=${W%hunter2}", "only a shell"),
        ('V="hunter2', "never closed"),
        ('V="hunter2\\"', "never closed"),
        ('V="hunter2\nB="x"', "after its closing quote"),
        ("V='hunter2\n# don't", "after its closing quote"),
        ('V="{"hunter2": 1}"', "after its closing quote"),
        ('V="a" hunter2', "after its closing quote"),
        ("V=\u201chunter2\u201d", "curly"),
        ("export V=hunter2 B=2", "two statements"),
        ("export V=hunter2;", "two statements"),
        ("V=hunter2; export V", "two statements"),
        ("PASSWORD=$hunter2", "text or another variable"),
        ("TOKEN: hunter2", "not NAME=value"),
        ("V=hunter2\0", "NUL"),
    ],
)
def test_an_error_names_the_line_and_the_cause_but_no_value(read, text, cause):
    with pytest.raises(PycronError, match=f"^line 4 of env-file .*{cause}") as caught:
        read(f"hunter2='1\n2'\n\n{text}\n")
    assert "hunter2" not in caught.value.message.split(" ", 5)[5]


def test_utf_16_is_named(read):
    with pytest.raises(PycronError, match="UTF-16"):
        read("V=1\n".encode("utf-16"))


def test_a_value_may_use_a_file_of_secrets_dir(read):
    found = read(
        "DB_PASSWORD=old\nV=db://me:${DB_PASSWORD}@h", from_secrets_dir={"DB_PASSWORD": "x"}
    )
    assert found["V"] == "db://me:x@h"


def test_values_cannot_grow_without_bound(read):
    with pytest.raises(PycronError, match="more than 1 MiB"):
        read("A=x\n" + "A=$A$A\n" * 24)


@pytest.mark.parametrize("unit", [" ", "$(", "${A:-", "${A", "`\\", "; ", " a", "\\", "a"])
def test_a_long_value_takes_little_time(read, unit):
    start = time.process_time()
    try:
        assert read(f"export V=x{unit * 100_000}x")["V"].startswith("x")
    except PycronError as error:
        assert "line 1" in error.message
    assert time.process_time() - start < 2


def test_the_home_is_that_of_the_jobs_user(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    options = Options(env_file=("~/x.env", "~x"))
    assert env_file_paths(options) == ["/home/me/x.env", "~x"]
    theirs = os.path.join(pwd.getpwnam("nobody").pw_dir, "x.env")
    assert env_file_paths(options._replace(user="nobody"))[0] == theirs


def test_flags_and_tasks_keep_every_file():
    written = job_options(["env-file=a b", "env-file=c,d"])
    assert task_job("t", task_spec("true", None, written), DEFAULTS).options.env_file == (
        "a b",
        "c,d",
    )


@pytest.mark.parametrize("nothing", ["none", []])
def test_inherited_files_can_be_taken_away(nothing):
    assert read_options({"env-file": nothing}, Options(env_file=("a",))) == DEFAULTS


@pytest.mark.parametrize(("written", "paths"), [("my env", ("my env",)), (["a", "b"], ("a", "b"))])
def test_one_file_is_stored_as_earlier_releases_stored_it(written, paths):
    stored = json.dumps({"env-file": written})
    assert restore_options(stored).env_file == paths
    assert store_options(read_options({"env-file": written})) == stored


def test_the_systems_file_is_taken_as_printenv_wrote_it(tmp_path):
    (path := tmp_path / "environment").write_text('A=$(x) # $HOME\nrest of a value\nB="b"\n')
    assert read_system_environment(str(path)) == {"A": "$(x) # $HOME", "B": "b"}
