"""What a real job sees of its env files."""

import pytest

JOB = '@manual echo "$A $B $C"\n'
TOML = """[jobs.a]
schedule = "@manual"
command = 'echo "$A $B $C"'
env = {W = "w"}
env-file = ["env", "my, env"]
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tab", "W=w\n# pycron: name=a env-file=env env-file='my, env'\n" + JOB),
        ("tab", "W=w\n# pycron: name=a env-file=env\n# pycron: env-file='my, env'\n" + JOB),
        (
            "tab",
            "W=w\n# pycron-defaults: env-file=env env-file='my, env'\n# pycron: name=a\n" + JOB,
        ),
        ("JOBS.TOML", TOML),
    ],
)
def test_every_file_is_read_and_the_later_wins(box, name, text):
    box.write("env", "A=1 # one\nB=first\n")
    box.write("my, env", 'B=second\nC="$A$W"\n')
    box.write(name, text)
    assert box.run("trigger", "a", "--file", name).stdout == "1 second 1w\n"


def test_a_bad_line_fails_the_run_and_check_warns_of_it(box):
    box.write("env", "A=1\nB=$(cat pw)\n")
    box.write("tab", "# pycron: name=a env-file=env\n" + JOB)
    assert "line 2 of env-file" in box.run("trigger", "a", "--file", "tab", expect=1).stderr
    checked = box.run("check", "--strict", "tab", expect=1)
    assert "secrets-dir" in checked.stdout + checked.stderr


def test_pwd_is_the_jobs_own_directory(box):
    box.write("app/keep", "")
    box.write("env", "A=$PWD/data\n")
    box.write("tab", "# pycron: name=a cwd=app env-file=env\n" + JOB)
    assert box.run("trigger", "a", "--file", "tab").stdout.strip().endswith("/app/data")
