"""Who can reach a real scheduler. tests/unit has the guard's and the trust checks' rules."""

import os
import stat
import urllib.request

from tests.harness import entry, free_port, need_root, until

NOBODY = 65534


def test_the_control_socket_is_its_users_alone_whatever_the_umask(box):
    box.start(entry("a", "@manual", "true"), umask=0)
    path = box.state / "control.sock"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.unlink()
    until(path.exists)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_the_dashboard_cannot_be_framed(box):
    port = free_port()
    box.start(entry("a", "@manual", "true"), "--web", port)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/static/style.css", timeout=20) as reply:
        assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]


def test_a_users_link_to_roots_file_is_neither_run_nor_quoted(box):
    need_root()
    private = box.write("private", "@daily echo for-root-only\nfor-root-only\n", 0o600)
    spool = box.write("root/var/spool/cron/crontabs/root", "@daily echo own\n", 0o600).parent
    (spool / "nobody").symlink_to(private)
    os.lchown(spool / "nobody", NOBODY, NOBODY)
    box.spawn([*box.python, "compat", "cron", "-f"])
    until(box.is_up)
    assert [job["command"] for job in until(box.jobs)] == ["echo own"]
    until(lambda: "it is a link to a file that is not the user's own" in box.log)
    assert "for-root-only" not in box.log
