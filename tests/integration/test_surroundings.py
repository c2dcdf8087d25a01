"""What jobs inherit from the place where the scheduler was started."""

import os
import shutil
import signal
import sys

import pytest

from pycron.model.process import Exit, rss_below
from pycron.process.host import usable_cpus
from tests.harness import entry, until

SHOW = entry("show", "@manual", "echo $(cat version) $PWD")


def output_of(box, job):
    return box.run("trigger", job, "--wait").stdout.strip()


def release(box, folder, version, more=""):
    box.write(f"{folder}/version", version)
    box.write(f"{folder}/sub/version", f"{version}-sub")
    box.write(f"{folder}/crontab", SHOW + entry("sub", "@manual", "cat version", "cwd=sub") + more)


def start_in(box, name):
    box.start(cwd=box.folder / name, env=box.env | {"PWD": str(box.folder / name)})


def test_jobs_and_reloads_follow_a_link_that_a_deploy_moves(box):
    release(box, "one", "1")
    release(box, "two", "2", entry("new", "* * * * * *", "true"))
    (box.folder / "current").symlink_to("one")
    start_in(box, "current")
    (box.folder / "next").symlink_to("two")
    (box.folder / "next").replace(box.folder / "current")
    assert output_of(box, "show") == f"2 {box.folder}/current"
    assert output_of(box, "sub") == "2-sub"
    box.wait_for("new", "succeeded")


def test_a_directory_that_is_removed_and_made_again_is_ridden_out(box):
    box.write("app/version", "1")
    text = SHOW + entry("elsewhere", "@manual", "pwd", "cwd=/")
    box.start(text, file=str(box.folder / "crontab"), cwd=box.folder / "app")
    shutil.rmtree(box.folder / "app")
    box.run("trigger", "show")
    reason = box.wait_for("show", "failed")[0]["reason"]
    assert f"the working directory {box.folder}/app cannot be entered" in reason
    assert output_of(box, "elsewhere") == "/"
    box.write("app/version", "2")
    assert output_of(box, "show") == f"2 {box.folder}/app"
    until(lambda: "app is back" in box.log)


def test_a_program_without_a_shell_is_told_its_own_directory(box):
    release(box, "app", "1")
    job = '[jobs.a]\nschedule = "@reboot"\ncommand = ["printenv", "PWD"]\ncwd = "app/sub"'
    box.start(job, file="a.toml")
    assert box.wait_for("a", "succeeded")[0]["stdout"] == f"{box.folder}/app/sub\n"


@pytest.mark.parametrize("given", [None, "C", "C.UTF-8"])
def test_a_job_gets_the_locale_that_the_scheduler_was_given(box, given):
    box.env |= {"LC_CTYPE": given} if given else {}
    box.start(entry("a", "@reboot", "echo ${LC_CTYPE-None}"))
    assert box.wait_for("a", "succeeded")[0]["stdout"] == f"{given}\n"
    assert box.run("trigger", "a", "--file", "crontab").stdout == f"{given}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_ignored_real_time_signal_is_not_passed_on(box):
    number = signal.SIGRTMIN + 3
    prefix = ["sh", "-c", f'trap "" {number}; exec "$@"', "-"]
    box.start(entry("a", "@reboot", "grep SigIgn /proc/self/status"), prefix=prefix)
    ignored = int(box.wait_for("a", "succeeded")[0]["stdout"].split()[1], 16)
    assert not ignored & 1 << number - 1


def test_a_peak_below_the_floor_is_told_from_a_measured_one():
    peaks = [rss_below(20 << 20), 20 << 20, None]
    assert [Exit(max_rss=peak).is_rss_a_bound for peak in peaks] == [True, False, False]


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/docker/a", V1 | {"cpu/cpu.cfs_quota_us": "50000\n"}, 1),
        ("2:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        ("", {}, 64),
    ],
)
def test_the_cpu_count_follows_a_containers_limit(box, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    box.write("proc/self/cgroup", membership)
    for name, text in files.items():
        box.write(f"sys/fs/cgroup/{name}", text)
    assert usable_cpus(str(box.folder)) == expected
