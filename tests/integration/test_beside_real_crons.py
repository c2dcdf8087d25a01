"""What a job sees under Debian's cron and BusyBox's crond, and under our stand-in for each.

The real ones are unpacked, never installed, and get an /etc, /run and /var of their own.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.harness import PYCRON, need_namespaces, unpacked, until

PROBE = """\
out=$1/$(id -un)
{
  echo "ids $(id)"
  echo "directory $(pwd)"
  echo "umask $(umask)"
  echo "shell $2"
  echo "input $(cat)"
  grep SigBlk /proc/self/status
  env | grep -E '^(HOME|LOGNAME|SHELL|OWN)=' | sort
} > $out.part
env > $out.env
mv $out.part $out
"""
PRIVATELY = """\
mount --bind root/etc /etc && mount --bind root/var /var && mount -t tmpfs none /run &&
mount -t tmpfs none /dev && mknod -m 666 /dev/null c 1 3 && exec "$@"
"""
USERS = {"root": 0, "app": 4321}


def furnish(box, crontab, is_roots):
    home = box.write("home/.keep", "").parent
    passwd = f"root:x:0:0::{box.folder}:/bin/bash\napp:x:4321:4321::{home}:/sbin/nologin\n"
    box.write("root/etc/passwd", passwd)
    box.write("root/etc/group", "root:x:0:\napp:x:4321:\nextra:x:4322:app\n")
    kinds = ("auth", "account", "session")
    box.write("root/etc/pam.d/cron", "".join(f"{kind} required pam_permit.so\n" for kind in kinds))
    box.write("root/etc/crontab", "")
    box.write("root/etc/cron.d/.keep", "")
    if Path("/etc/ld.so.cache").exists():
        shutil.copy("/etc/ld.so.cache", box.folder / "root/etc")
    box.write("probe", PROBE)
    box.write("out/.keep", "").parent.chmod(0o777)
    for user, uid in USERS.items():
        spool = box.write(f"root/var/spool/cron/crontabs/{user}", crontab, 0o600)
        os.chown(spool, 0 if is_roots else uid, -1)
    (box.folder / "root/var/run").symlink_to("/run")


def start(box, argv, crontab, is_roots=False, **variables):
    """BusyBox wants every spool to be root's, and Debian's cron its user's."""
    need_namespaces()
    furnish(box, crontab.format(probe=f"sh {box.folder}/probe {box.folder}/out $0"), is_roots)
    box.env |= {"GIVEN": "by the container", **variables}
    box.spawn(["unshare", "-pfmn", "--mount-proc", "sh", "-c", PRIVATELY, "sh", *argv])
    return box


def seen_in(box):
    """By user: what the probe wrote, and whether the container's variable reached it."""
    until(lambda: all(box.read(f"out/{user}") for user in USERS), timeout=75)
    return {
        user: (
            box.read(f"out/{user}").replace(str(box.folder), "BOX").splitlines(),
            "GIVEN=" in box.read(f"out/{user}.env"),
        )
        for user in USERS
    }


@pytest.mark.slow
def test_a_job_sees_what_it_does_under_busybox(make_box):
    """Debian's build crashes on @reboot, so all the cases wait for one turn of the minute."""
    busybox = unpacked("busybox")
    real, ours, pairs = [busybox, "crond", "-f"], [*PYCRON, "compat", "crond", "-f"], []
    for head, given in [("", {}), ("", {"SHELL": "/bin/sh"}), ("SHELL=/bin/dash\n", {})]:
        theirs = start(make_box(), real, head + "* * * * * {probe}\n", True, **given)
        pairs.append((theirs, start(make_box(), ours, head + "@reboot {probe}\n", True, **given)))
    for theirs, mine in pairs:
        assert seen_in(mine) == seen_in(theirs)


def test_a_job_sees_what_it_does_under_debians_cron(make_box):
    crontab = "OWN = 'a  b'\n@reboot {probe} %one%two\n"
    expected = seen_in(start(make_box(), [unpacked("cron"), "-f"], crontab))
    # The one difference, which users gain by: root's jobs keep the container's variables.
    expected["root"] = expected["root"][0], True
    assert seen_in(start(make_box(), [*PYCRON, "compat", "cron", "-f"], crontab)) == expected
