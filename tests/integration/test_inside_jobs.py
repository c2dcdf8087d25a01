"""What the stand-ins' jobs see, how they are ended, and what supercronic's log says of them."""

import json
import re

import pytest

from tests.harness import entry, is_gone, need_program, need_root, until

DOCKERS_CAPABILITIES = (
    *("chown", "dac_override", "fowner", "fsetid", "kill", "setgid", "setuid", "setpcap"),
    *("net_bind_service", "net_raw", "sys_chroot", "mknod", "audit_write", "setfcap"),
)


def stand_in(box, *words):
    return box.spawn([*box.python, "compat", *words])


@pytest.mark.parametrize("dropped", [None, "chown", "kill"])
def test_another_users_job_ends_whole_with_few_capabilities(box, dropped):
    need_root()
    kept = ",".join(f"+{name}" for name in DOCKERS_CAPABILITIES if name != dropped)
    child = "setsid env -i sh -c 'trap \"\" TERM; echo $$ > /dev/stdout; exec sleep 30'"
    command = f"trap 'echo polite; exit' TERM; ({child} &); sleep 30 & wait"
    job = entry("job", "@reboot", command, "user=nobody timeout=1s kill-after=0.5s")
    box.start(job, prefix=[need_program("setpriv"), f"--bounding-set=-all,{kept}"])
    pid, last_word = box.wait_for("job", "timed_out", timeout=10)[0]["stdout"].split()
    assert (is_gone(int(pid)), last_word) == (True, "polite")


@pytest.mark.parametrize(
    ("words", "seen"), [("crond -f", "/bin/bash given ."), ("cron -f", "/bin/sh .")]
)
def test_only_busybox_hands_on_its_shell_and_variables(box, words, seen):
    need_root()
    box.env |= {"SHELL": "/bin/bash", "APP": "given", "PYCRON_WEB_TOKEN": "the-schedulers-own"}
    job = "@reboot echo $0 $APP $PYCRON_WEB_TOKEN.\n"
    box.write("root/var/spool/cron/crontabs/nobody", job)
    stand_in(box, *words.split())
    assert box.wait_for(None, "succeeded")[0]["stdout"] == f"{seen}\n"


def test_supercronics_warnings_go_on_through_a_stop(box):
    box.write("jobs", "USER=app\n* * * * * * * until [ -e go ]; do sleep 0.1; done\n")
    scheduler = stand_in(box, "supercronic", "-json", "-debug", "jobs")
    until(lambda: '"starting"' in box.log)
    scheduler.terminate()
    until(lambda: "still running" in box.log.partition("waiting for jobs to finish")[2])
    box.write("go", "")
    assert scheduler.wait(10) == 0
    said = [f"{line['level']} {line['msg']}" for line in map(json.loads, box.lines("log"))]
    stamp, left = r"[\d-]{10} [\d:]{8} \+0000 UTC", iter(said)
    for pattern in (
        "warning processes will NOT be spawned as USER=app",
        f"debug job will run next at {stamp}",
        "info received terminated, shutting down",
        rf"warning not starting: job is still running since {stamp} \(\d+s elapsed\)",
        "info job succeeded",
        r"warning job took too long to run: it should have started [\d.]+m?s ago",
        "info exiting",
    ):
        assert any(re.fullmatch(pattern, line) for line in left), (pattern, said)
    still_running = [line for line in said if "still running" in line]
    assert len(still_running) == len(set(still_running))


def test_supercronics_quiet_beats_debug_and_the_old_sentry_flag_counts(box):
    box.write("jobs", "@daily true\n")
    assert not box.run("compat", "supercronic", "-quiet", "-debug", "-test", "jobs").stderr
    refusal = box.run("compat", "supercronic", "-sentryDsn", "nonsense", "jobs", expect=2)
    assert "DSN is not a URL" in refusal.stderr


def test_a_script_that_arrives_later_in_cron_daily_runs(box):
    need_root()
    box.write("root/etc/cron.daily/.placeholder", "")
    stand_in(box, "cron", "-f")
    until(box.is_up)
    assert box.json("ls") == []
    box.write("root/etc/cron.daily/task", "#!/bin/sh\necho proof\n", 0o755)
    until(box.jobs)
    box.run("trigger", "cron.daily")
    assert box.wait_for("cron.daily", "succeeded")[0]["stdout"] == "proof\n"
    assert not re.search("warning|error", box.log)
    box.run("health")
