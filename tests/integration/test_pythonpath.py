"""The application's PYTHONPATH and PYTHONHOME are for its jobs, and not for pycron."""

import subprocess
import sys
import urllib.request

import pytest

from tests.harness import ROOT, entry, free_port, is_listening, until

SCRIPT = [sys.executable, "-P", "-c", "from pycron.__main__ import script; script()"]


@pytest.fixture
def shadowed(box):
    for name in ("logging", "getopt", "json", "typing"):
        box.write(f"app/{name}.py", "raise SystemExit('the application was imported')")
    box.env["PYTHONPATH"] = str(box.folder / "app")
    box.python = SCRIPT
    return box


def test_only_jobs_hear_pythonpath(shadowed, hook):
    box, port = shadowed, free_port()
    job = entry("env", "@reboot", "env > seen; exit 1", f"notify=json://{hook.address}")
    box.start(job, "--web", f"127.0.0.1:{port}")
    until(lambda: hook.alerts and is_listening(port))
    urllib.request.urlopen(f"http://127.0.0.1:{port}/static/icon.svg").close()
    assert f"PYTHONPATH={box.folder}/app" in box.lines("seen")
    assert "LC_CTYPE" not in box.read("seen")
    assert "the application was imported" not in box.log


def test_stand_ins_ignore_pythonpath_and_pythonhome(shadowed):
    shadowed.run("install-shims", "bin")
    crontab = shadowed.write("crontab", "@daily true\n")
    words = [shadowed.folder / "bin/supercronic", "-test", crontab]
    assert subprocess.run(words, env=shadowed.env | {"PYTHONHOME": "/nowhere"}).returncode == 0


def test_a_pycron_that_lives_on_pythonpath_keeps_it(box):
    box.env["PYTHONPATH"] = str(ROOT)
    box.python = SCRIPT
    box.run("install-shims", "bin")
    assert " -P " in box.read("bin/cron")
