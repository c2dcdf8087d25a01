"""The folders of scripts that a cron package's own table runs."""

import subprocess

import pytest

from pycron.config import periodic
from pycron.config.load import Loader
from pycron.model.settings import Settings
from tests.harness import need_program, need_root

SCRIPT = "#!/bin/sh\necho ${0##*/}\n"


@pytest.fixture
def load(box, monkeypatch):
    need_root()
    monkeypatch.setenv("PYCRON_ROOT", box.env["PYCRON_ROOT"])
    for folder in ("cron.hourly", "cron.daily", "periodic/daily"):
        box.write(f"root/etc/{folder}/task", SCRIPT, 0o755)
    box.write("root/etc/cron.weekly/not-executable", SCRIPT)

    def jobs(dialect, **more):
        settings = Settings(discover=True, dialect=dialect, tz="UTC", **more)
        loaded = Loader(settings, running=True).load(0)
        assert (loaded.problems, loaded.skipped) == ([], [])
        return loaded.jobs

    return jobs


@pytest.mark.parametrize(
    ("dialect", "present", "triggers"),
    [
        ("debian", "other", ["17 * * * *", "25 6 * * *"]),
        ("debian", "etc/crontab", []),
        ("debian", "usr/sbin/anacron", ["17 * * * *"]),
        ("cronie", "etc/crontab", ["1 * * * *", "5 3 * * *"]),
        ("cronie", "etc/anacrontab", ["1 * * * *"]),
        ("cronie", "etc/cron.d/0hourly", ["5 3 * * *"]),
        ("busybox", "other", ["0 2 * * *"]),
        ("busybox", "etc/crontabs/root", []),
    ],
)
def test_lines_are_supplied_only_where_the_table_is_absent(box, load, dialect, present, triggers):
    box.write(f"root/{present}", "")
    assert [job.trigger for job in load(dialect).values()] == triggers


def test_a_line_added_to_the_table_that_install_shims_writes_stops_no_folder(box, load):
    box.run("install-shims", "bin")
    box.write("root/etc/crontab", box.read("root/etc/crontab") + "0 0 * * * root true\n")
    assert len(load("debian")) == 3


def test_a_named_spool_gets_no_lines(box, load):
    assert not load("busybox", spool=str(box.write("spool/.keep", "").parent))


def test_an_anacrontab_is_read_unless_anacron_is_there(box, load):
    box.write("root/etc/cron.d/0hourly", "")
    text = "# mine\nSTART_HOURS_RANGE=4-22\n1 65 a date +%F\n@monthly 0 b two\n3\t5\tc three\n"
    box.write("root/etc/anacrontab", text)
    assert [(job.line, job.trigger, job.command) for job in load("cronie").values()] == [
        (3, "5 5 * * *", "date +%F"),
        (4, "0 4 1 * *", "two"),
        (5, "@every 3d", "three"),
    ]
    box.write("root/usr/sbin/anacron", "")
    assert not load("cronie")


@pytest.mark.parametrize("run_parts", ["run-parts", "busybox", None])
def test_every_script_runs_and_a_failure_shows_with_any_run_parts(
    box, load, monkeypatch, run_parts
):
    programs = box.write("bin/.keep", "").parent
    if run_parts:
        (programs / "run-parts").symlink_to(need_program(run_parts))
    monkeypatch.setattr(periodic, "_PATH", str(programs))
    box.write("root/etc/cron.daily/fails", SCRIPT + "exit 3\n", 0o755)
    box.write("root/etc/cron.daily/task~", SCRIPT, 0o755)
    argv = ["/bin/sh", "-c", load("debian")["cron.daily"].command]
    done = subprocess.run(argv, env={"PATH": str(programs)}, capture_output=True, text=True)
    assert (done.stdout, bool(done.returncode)) == ("fails\ntask\n", True)


@pytest.mark.parametrize(
    ("lists", "ran"),
    [
        ({"jobs.deny": "task\n"}, "task2\n"),
        ({"jobs.allow": "task"}, "task\n"),
        ({"jobs.allow": "task\ntask2\n", "jobs.deny": "task2\n"}, "task\n"),
        ({"jobs.allow": ""}, None),
    ],
)
def test_without_run_parts_the_folders_lists_still_hold(box, load, monkeypatch, lists, ran):
    monkeypatch.setattr(periodic, "_PATH", str(box.folder / "no-programs"))
    box.write("root/etc/cron.daily/task2", SCRIPT, 0o755)
    for name, text in lists.items():
        box.write(f"root/etc/cron.daily/{name}", text)
    job = load("cronie").get("cron.daily")
    assert (job and subprocess.check_output(["/bin/sh", "-c", job.command], text=True)) == ran
