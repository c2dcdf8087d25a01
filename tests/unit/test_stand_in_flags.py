"""Each stand-in knows every flag of its original."""

import pytest

from pycron.compat.shims import translate
from pycron.errors import UsageError

# From Debian's cron 3.0pl1-200, cronie of November 2025, BusyBox 1.35 and supercronic of July 2026.
DAEMONS = {
    "cron": "-f -l -L 15 -n fqdn -x 1 -P",
    "crond:cronie": "-n -f -p -s -i -P -c -m off -x sch",
    "crond:busybox": "-f -b -S -l 8 -d 8 -L log -c .",
    "supercronic": "-debug -quiet -json -inotify -no-reap -overlapping -split-logs "
    "-passthrough-logs -prometheus-listen-address 127.0.0.1 -sentry-dsn= -sentryDsn= "
    "-sentry-environment b -sentry-release c crontab",
}


@pytest.fixture(autouse=True)
def scratch_root(box, monkeypatch):
    for name in ("PYCRON_ROOT", "PYCRON_STATE_DIR"):
        monkeypatch.setenv(name, box.env[name])


@pytest.mark.parametrize("name", DAEMONS)
def test_a_daemon_takes_its_originals_flags(name):
    assert translate(name, DAEMONS[name].split())["program"] == name.partition(":")[0]


def test_running_every_job_now_is_refused_by_name():
    with pytest.raises(UsageError, match="runs every job now"):
        translate("cron", ["-N"])


def test_crontab_takes_cronies_flag_for_no_backup(box):
    box.run("compat", "crontab:cronie", "-b", "-", input="@daily true\n")
    assert box.run("compat", "crontab:cronie", "-l").stdout == "@daily true\n"
    box.run("compat", "crontab:cronie", "-br")
    box.run("compat", "crontab:cronie", "-l", expect=1)
