"""Generated expressions, put to Debian's cron and BusyBox's crond as well as to our dialects."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from pycron.config.dialects import DIALECTS
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import get_zone
from tests.expressions import generate
from tests.harness import need_namespaces, need_program, unpacked, until

# The real program sees none of this machine's crontabs, spools, pid files or system log.
PRIVATELY = """
mount --bind "$0/etc" /etc && mount -t tmpfs none /var && mount -t tmpfs none /run &&
touch "$0/dev/null" && mount --bind /dev/null "$0/dev/null" && mount --rbind "$0/dev" /dev &&
mkdir -p /var/run /var/spool/cron/crontabs /dev/shm && "$@"
"""


@contextmanager
def running(folder, *command):
    need_namespaces()
    for name in ("etc/pam.d", "etc/cron.d", "dev"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    permits = (f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session"))
    (folder / "etc/pam.d/cron").write_text("".join(permits))
    shutil.copy("/etc/ld.so.cache", folder / "etc")
    unshare = ["unshare", "-mnpf", "--mount-proc", "--kill-child", "sh", "-c", PRIVATELY, folder]
    with open(folder / "log", "w") as log:
        process = subprocess.Popen([*unshare, *command], stderr=log, env={"PATH": "/usr/bin:/bin"})
    try:
        yield
    finally:
        process.kill()
        process.wait()


def ours(dialect, expression):
    return parse_schedule(expression, get_zone("UTC"), "", DIALECTS[dialect].syntax).schedule


def fires(schedule, instant):
    return schedule.next_after(instant - 1) == instant


def test_busybox_fills_in_the_same_fields(tmp_path):
    expressions = [each for each in generate(1500, 1, odd=0.08) if "#" not in each]
    expressions += ["0/5 * * * *", "0 0 1-31 * 1", "0 0 25-5/2 * *", "0 0 */10 * *"]
    (tmp_path / "root").write_text("".join(f"{each} :\n" for each in expressions) + "END=\n")
    with running(
        tmp_path,
        unpacked("busybox"),
        "crond",
        "-f",
        "-l",
        "0",
        "-L",
        tmp_path / "log",
        "-c",
        tmp_path,
    ):
        until(lambda: (tmp_path / "log").read_text().count("entry:") > len(expressions))
    compared = 0
    entries = re.split(r".*entry:.*\n", (tmp_path / "log").read_text())[1:]
    for expression, printed in zip(expressions, entries, strict=False):
        if "parse error" in printed:
            continue  # it does not print what it made of that field
        minutes, hours, days, months, weekdays = (int(bits[::-1], 2) for bits in printed.split())
        if re.search(r"(^|[,-])0+\b", expression.split()[3]):
            continue  # for month 0 it writes outside its table
        has_days, has_weekdays = days != 2**32 - 1, weekdays != 2**7 - 1
        schedule = ours("busybox", expression)
        clock = ((hours & -hours).bit_length() - 1, (minutes & -minutes).bit_length() - 1)
        for day in range(20820, 21185, 5):
            at = datetime.fromtimestamp(day * 86400 + clock[0] * 3600 + clock[1] * 60, UTC)
            by_day, by_weekday = days >> at.day & 1, weekdays >> at.isoweekday() % 7 & 1
            is_day = by_day or by_weekday if has_days and has_weekdays else by_day and by_weekday
            is_due = bool(months >> at.month - 1 & 1 and is_day)
            assert fires(schedule, int(at.timestamp())) == is_due, (expression, at)
        if days > 1 or has_weekdays:
            assert (schedule.minutes, schedule.hours) == (minutes, hours), expression
        compared += 1
    assert compared > 500


@pytest.mark.parametrize("moment", ["2027-08-01 23:00", "2027-02-13 01:30"])
def test_debians_cron_starts_the_same_jobs(tmp_path, moment):
    instant = int(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp())
    expressions = ["* 22-2 * * *", "* * * * fri-sun", "* * * * 6#5", "* * 1-31 * 1"]
    for number, expression in enumerate(generate(300, instant, odd=0)):
        kept = [(0,), (1,), (3,), (2, 4), (2, 4)][number % 5]  # or hardly any would be due
        words = (word if at in kept else "*" for at, word in enumerate(expression.split()))
        expressions.append(" ".join(words))
    ran = tmp_path / "ran"
    lines = (f"{each} root echo {n} >> {ran}\n" for n, each in enumerate(expressions))
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/crontab").write_text("".join(lines))
    (tmp_path / "etc/crontab").chmod(0o644)
    ran.touch()
    due = {n for n, each in enumerate(expressions) if fires(ours("debian", each), instant)}
    before = datetime.fromtimestamp(instant - 1, UTC).strftime("@%F %T")
    cron = (need_program("faketime"), "-f", before, unpacked("cron"), "-f", "-L", "0")
    with running(tmp_path, *cron):
        until(lambda: len(ran.read_text().split()) >= len(due))
    started = set(map(int, ran.read_text().split()))
    assert [expressions[n] for n in started ^ due] == []
    assert 50 < len(due) < 250
