"""The default crontab, `edit`, `stop` and `service install`, in a scratch home and root."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import entry, need_program, need_root, until

DEFAULT = ".config/pycron/crontab"


def editor(box, *texts):
    """Each time that it is opened, it saves the next text."""
    for index, text in enumerate(texts):
        box.write(f"drafts/{index}", text)
    script = '#!/bin/sh\nset -- "$1" drafts/*\ncp "$1" seen && mv "$2" "$1"\n'
    box.env["EDITOR"] = str(box.write("editor", script, 0o755))


def test_with_no_file_named_the_default_crontab_is_used(box):
    assert "pycron edit" in box.run("run", expect=2).stderr
    editor(box, entry("hello", "@reboot", "no-such-program"))
    assert "no running scheduler" in box.run("edit").stderr
    assert (box.folder / DEFAULT).stat().st_mode & 0o777 == 0o600
    assert "no-such-program" in box.run("doctor", expect=1).stdout
    box.spawn([*box.python, "run"])
    box.wait_for("hello", "failed")
    box.env["PYCRON_CRONTAB"] = str(box.write("other", entry("other", "@daily", "true")))
    assert [job["name"] for job in box.json("check")["jobs"]] == ["other"]


def test_edit_offers_a_broken_draft_again_and_says_what_changed(box):
    same = entry("same", "@daily", "s")
    real = box.write("real", entry("a", "@daily", "a") + same + entry("b", "@daily", "b"), 0o640)
    (box.folder / "link").symlink_to(real)
    fixed = same + entry("a", "@hourly", "a") + entry("c", "@daily", "c")
    editor(box, "61 * * * * a\n", fixed)
    said = box.run("edit", "link", input="y\n").stderr
    assert ("minute 61" in said, box.read("seen")) == (True, "61 * * * * a\n")
    changes = re.findall(r"(added|changed|removed) (\w+)", said)
    assert changes == [("removed", "b"), ("changed", "a"), ("added", "c")]
    assert (real.read_text(), real.stat().st_mode & 0o777) == (fixed, 0o640)
    assert not list(box.folder.glob("crontab.*"))


@pytest.mark.parametrize(
    ("line", "then"),
    [("@dayly new", "true"), ("@daily new", "false"), ("@daily new", "echo '#' >> jobs; true")],
)
def test_an_edit_that_is_not_saved_is_kept(box, line, then):
    box.write("jobs", "@daily old\n")
    box.env["VISUAL"] = f'echo {line} > "$1"; {then}'
    said = box.run("edit", "jobs", expect=1).stderr
    assert box.lines(re.search(r"kept in (\S+)", said)[1]) == [line]
    assert box.lines("jobs")[0] == "@daily old"


def test_edit_checks_a_file_among_the_schedulers_others(box):
    box.write("more", entry("second", "@after first", "true"))
    box.start(entry("first", "@daily", "true"), "more")
    editor(box, "", entry("third", "@after first", "true"))
    assert "unknown job 'first'" in box.run("edit", "crontab", expect=1).stderr
    assert "no running scheduler" not in box.run("edit", "more").stderr


def test_stop_waits_for_the_jobs_however_often_it_is_asked(box):
    job = entry("slow", "@reboot", "until [ -e go ]; do sleep 0.05; done; echo done > end")
    box.start(job, "--grace", "forever")
    box.wait_for("slow", "running")
    assert "still stopping" in box.run("stop", "--max-wait", "1s", expect=1).stderr
    box.run("stop", "--max-wait", "1s", expect=1)
    box.write("go", "")
    assert box.scheduler.wait(10) == 0
    assert box.lines("end") == ["done"]
    assert "no scheduler is running" in box.run("stop", expect=1).stderr


def test_stop_now_returns_with_the_runs_recorded(box):
    box.start(entry("slow", "@reboot", "sleep 99"), "--grace", "forever")
    box.wait_for("slow", "running")
    assert box.run("stop", "--now").stdout == "Stopped\n"
    assert "stopped" in box.log
    assert [run["state"] for run in box.runs("slow")] == ["interrupted"]


@pytest.mark.parametrize("scope", ["--system", "--user"])
def test_the_unit_is_valid_enabled_and_starts_the_real_program(box, scope):
    need_root()
    program = Path(sys.executable).with_name("pycron")
    (box.folder / "pycron").symlink_to(program)  # the unit keeps it: a deploy may move it
    box.python = [str(box.folder / "pycron")]
    box.write('50% of "$HOME"', "@daily true\n")
    words = ["service", "install", '50% of "$HOME"', *["--user"] * (scope == "--user")]
    folder = ".config/systemd/user" if scope == "--user" else "root/etc/systemd/system"
    unit = box.folder / folder / "pycron.service"
    shown = box.run(*words, "--print").stdout
    assert not unit.parent.exists()
    assert f'ExecStart={box.folder}/pycron run "{box.folder}/50%% of \\"$$HOME\\""' in shown
    said = box.run(*words).stdout
    assert ("enable-linger" in said, "Not started" in said) == (scope == "--user", True)
    assert [link.read_text() for link in unit.parent.glob("*.wants/*")] == [shown]
    argv = [need_program("systemd-analyze"), scope, "verify", "--man=no", unit]
    env = box.env | {"XDG_RUNTIME_DIR": str(box.folder)}
    done = subprocess.run(argv, capture_output=True, text=True, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    unit.write_text("mine")
    assert "--force" in box.run(*words, expect=1).stderr


def test_the_service_is_started_only_with_a_valid_crontab(box):
    os.makedirs(box.folder / "root/run/systemd/system")
    start = "$(sed -n s/^ExecStart=//p .config/systemd/user/pycron.service)"
    script = f'#!/bin/sh\n[ "$2" = restart ] || exit 0\n{start} > log 2>&1 &\necho $! > pid\n'
    box.write("bin/systemctl", script, 0o755)
    box.env["PATH"] = f"{box.folder}/bin:{box.env['PATH']}"
    box.write(DEFAULT, "61 * * * * x\n")
    assert "minute 61" in box.run("service", "install", "--user", expect=1).stderr
    box.write(DEFAULT, "@reboot touch $HOME/proof\n")
    said = box.run("service", "install", "--user").stdout
    box.adopt(int(box.read("pid")))
    assert said.endswith("Started\n")
    until((box.folder / "proof").exists)


@pytest.mark.parametrize(
    ("variable", "flags"),
    [
        ("Mars/Olympus", []),
        ("Mars/Olympus", ["--tz", "UTC"]),
        ("Mars/Olympus", ["--print"]),
        ("UTC", ["--print", "--tz", "Mars/Olympus"]),
    ],
)
def test_no_unit_is_made_with_a_zone_that_does_not_exist(box, variable, flags):
    box.env["TZ"] = variable
    refusal = box.run("service", "install", "--user", *flags, expect=1)
    assert ("Mars/Olympus" in refusal.stderr, refusal.stdout) == (True, "")
    assert not (box.folder / ".config").exists()
