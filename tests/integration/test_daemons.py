"""The stand-ins as a container's scripts and health checks meet them."""

import json
import os
import shutil
import stat
from datetime import datetime
from pathlib import Path

import psutil
import pytest
import tzdata

from pycron.compat.shims import translate
from pycron.errors import PycronError
from tests.harness import free_port, is_gone, need_namespaces, need_program, need_root, until
from tests.integration.test_shims import shell, shims  # noqa: F401

pytestmark = pytest.mark.usefixtures("shims")
WAIT = 'wait_for() { until "$@" >/dev/null 2>&1; do sleep 0.05; done; }\n'


def container(box, script):
    """The script is PID 1, and nothing outlives it."""
    need_namespaces()
    box.write("script", f"set -ex\n{WAIT}{script}")
    return shell(
        box, "exec timeout -s KILL 40 unshare -pf --kill-child --mount-proc sh script >out"
    )


def test_service_starts_reloads_in_place_and_stops(box):
    box.env["SERVICE"] = need_program("service")
    for name in ("passwd", "group", "ld.so.cache"):
        shutil.copy(f"/etc/{name}", box.folder / "root/etc")
    for city in ("Tokyo", "Kolkata"):
        shutil.copy(Path(tzdata.__file__).parent / "zoneinfo/Asia" / city, box.folder)
    shutil.copy(box.folder / "Tokyo", box.folder / "root/etc/localtime")
    del box.env["TZ"]
    jobs = "@reboot root echo $$ >> OUT/boots; exec sleep 60\n"
    jobs += "# pycron: name=noon\n0 12 * * * root echo $WORD > OUT/word\n"
    box.write("root/etc/cron.d/app", jobs.replace("OUT", str(box.folder)))
    box.env["PYCRON_GRACE"] = "0"
    container(
        box,
        """
        mount --bind root/etc /etc
        says() { $SERVICE cron status && status=0 || status=$?; [ $status = $1 ]; }
        says 3
        $SERVICE cron stop
        $SERVICE cron start
        pid=$(cat root/var/run/crond.pid)
        wait_for test -s boots
        $SERVICE cron start
        cp Kolkata /etc/localtime
        echo WORD=new > /etc/environment
        $SERVICE cron restart
        pycron ls --json > jobs.json
        pycron trigger noon
        wait_for test -s word
        $SERVICE cron reload
        says 0
        [ "$(pidof cron)" = $pid ]
        kill -0 $(cat boots)
        cp boots boots-before-stop
        $SERVICE cron stop
        [ ! -e root/var/run/crond.pid ]
        says 3
        $SERVICE cron restart
        kill -9 $(cat root/var/run/crond.pid)
        wait_for says 1
        $SERVICE cron start
        says 0
        """,
    )
    assert (box.lines("word"), len(box.lines("boots-before-stop"))) == (["new"], 1)
    [noon] = [job for job in json.loads(box.read("jobs.json")) if job["name"] == "noon"]
    assert datetime.fromisoformat(noon["next"]).timestamp() % 86400 == 6.5 * 3600


@pytest.mark.parametrize("line", ["cron -f", "crond -f -l 2", "crond -n", "supercronic jobs"])
def test_health_checks_find_the_daemon_and_nothing_else(box, line):
    name = line.split()[0]
    box.write("jobs", "@daily true\n")
    checks = [f"pidof {name}", f"{need_program('busybox')} pidof {name}", f"pgrep {name}"]
    checks += f"pgrep -x {name}", f"pgrep -f '{line}'", f"pgrep -f '^{line}'"
    checks += ["cat root/var/run/crond.pid"] * (name != "supercronic")
    box.env["PYCRON_WEB"] = address = f"127.0.0.1:{free_port()}"  # for a helper process
    wake = f"busybox wget -qO /dev/null http://{address}/static/icon.svg"
    start = f"{line} >log 2>&1 &\necho $!\nwait_for {wake}\n"
    container(box, start + "\n".join(checks))
    pid, *found = box.lines("out")
    assert found == [pid] * len(checks)


@pytest.mark.parametrize("sh", ["sh", "busybox sh"])
def test_pid_1_shows_only_what_the_container_was_given(box, sh):
    need_namespaces()
    need_program(sh.split()[0])
    box.write(
        "root/etc/cron.d/app", f"@reboot root cp /proc/1/environ /proc/1/cmdline {box.folder}\n"
    )
    box.spawn(["unshare", "-pf", "--mount-proc", *sh.split(), "bin/cron", "-f"])
    box.wait_for(None, "succeeded")
    assert dict(each.split("=", 1) for each in box.read("environ").split("\0")[:-1]) == box.env
    assert box.read("cmdline").rstrip("\0") == "cron\0-f"


def test_a_second_daemon_is_refused_whatever_its_state_directory(box):
    shell(box, "cron start")
    box.adopt(pid := int(box.read("root/var/run/crond.pid")))
    said = shell(box, "PYCRON_STATE_DIR=other timeout 10 cron -f", expect=1).stderr
    assert f"already running: pid {pid}" in said
    shell(box, f"{need_program('busybox')} sh root/etc/init.d/cron stop")
    assert is_gone(pid)


def test_a_users_daemon_is_refused_while_roots_runs(box, public_pycron):
    shell(box, "cron start")
    box.adopt(int(box.read("root/var/run/crond.pid")))
    (box.folder / "theirs").mkdir(0o777)
    (box.folder / "theirs").chmod(0o777)
    box.python, box.env["PYCRON_STATE_DIR"] = public_pycron, str(box.folder / "theirs/state")
    said = box.run("compat", "cron", "-f", user=54321, expect=1, timeout=10).stderr
    assert "already running" in said


def test_service_works_where_no_pid_file_can_be_written(box):
    box.write("root/var/run", "not a folder")
    shell(box, "root/etc/init.d/cron start")
    box.adopt(pid := int(box.read("state/scheduler.lock")))
    assert f"pid {pid}" in shell(box, "root/etc/init.d/cron start").stdout
    shell(box, "root/etc/init.d/cron stop")
    assert is_gone(pid)


def test_root_finds_another_users_stand_in(box, public_pycron):
    box.state.mkdir()
    os.chown(box.state, 65534, 65534)
    box.write("jobs", "@daily findable\n")
    as_nobody = f"{need_program('setpriv')} --reuid 65534 {' '.join(public_pycron)} compat"
    container(
        box,
        f"""
        {as_nobody} supercronic jobs >log 2>&1 &
        wait_for grep started log
        unset PYCRON_STATE_DIR
        wait_for pycron ls
        pycron ls --json
        """,
    )
    assert "findable" in box.read("out")


def test_a_fifo_as_the_log_waits_for_its_reader(box):
    box.write("root/var/spool/cron/crontabs/" + psutil.Process().username(), "@reboot echo proof\n")
    shell(box, "mkfifo pipe && timeout 10 crond -L pipe")
    box.adopt(int(box.read("root/var/run/crond.pid")))
    box.spawn(["cat", "pipe"])
    until(lambda: "started" in box.log and "proof" in box.log)


def test_install_shims_adds_what_the_package_would_and_loosens_nothing(box):
    need_root()
    root = box.folder / "root"
    spool = root / "var/spool/cron/crontabs"
    assert stat.S_IMODE(spool.stat().st_mode) == 0o1733
    shell(box, f"echo '@daily x' >> {spool}/root")
    assert shell(box, "root/usr/bin/crontab -l").stdout == "@daily x\n"
    spool.chmod(0o700)
    theirs = box.write("root/etc/init.d/cron", "theirs")
    shutil.rmtree(root / "usr/sbin")
    box.write("root/usr/sbin", "not a folder")
    said = box.run("install-shims", "other").stdout
    assert f"Kept {theirs}" in said
    assert f"Skipped {root}/usr/sbin/cron: Not a directory" in said
    assert theirs.read_text() == "theirs"
    box.run("install-shims", "other", "--force")
    assert "pycron" in theirs.read_text()
    assert stat.S_IMODE(spool.stat().st_mode) == 0o700


def test_flags_are_read_as_the_real_programs_read_them(box, monkeypatch):
    monkeypatch.setenv("PYCRON_ROOT", box.env["PYCRON_ROOT"])
    readings = {
        "cron start": ("debian", True),
        "cron start -f": ("debian", False),
        "cron -f -L /dev/stdout -P -l 2 -n": ("debian", False),
        "crond -fn": ("cronie", False),
        "crond -c -ipPs -m off": ("cronie", True),
        "crond -x sch": ("cronie", False),
        "crond -f -c /": ("busybox", False),
        "crond start -f -b -S -l8": ("busybox", True),
    }
    for line, expected in readings.items():
        settings = translate(line.split()[0], line.split()[1:])
        assert (settings["dialect"], settings["detach"]) == expected, line
    assert "cronie" in shell(box, "crond -V").stdout
    box.write("root/var/spool/cron/.cron.hostname", "elsewhere\n")
    with pytest.raises(PycronError, match="elsewhere"):
        translate("crond", ["-n", "-c"])
