"""The stand-ins, with every system path under a scratch root."""

import json
import os
import re
import subprocess
import sys

import psutil
import pytest

from tests.harness import need_namespaces, need_root, until

JOB = "@reboot echo proof > /proc/1/fd/1; (sleep 0.1 &)\n"
SYSTEM_JOB = JOB.replace("@reboot", "@reboot root")


@pytest.fixture
def shims(box):
    box.run("install-shims", "bin")
    box.env["PATH"] = f"{box.folder}/bin:{box.env['PATH']}"
    return box


def shell(box, script, expect=0, **keywords):
    done = subprocess.run(
        ["sh", "-c", script],
        cwd=box.folder,
        env=box.env,
        capture_output=True,
        text=True,
        timeout=60,
        **keywords,
    )
    assert done.returncode == expect, done.stderr
    return done


@pytest.mark.parametrize(
    ("line", "path", "text"),
    [
        (
            "exec cron -f",
            "root/etc/crontab",
            "@reboot root run-parts $PYCRON_ROOT/hourly > /proc/1/fd/1\n",
        ),
        ("exec cron -fL15", "root/etc/cron.d/app", SYSTEM_JOB),
        ("cron && exec tail -f jobs", "root/etc/cron.d/app", SYSTEM_JOB),
        (
            "A=proof printenv > root/etc/environment && exec cron -f",
            "root/etc/cron.d/app",
            SYSTEM_JOB.replace("proof", "$A"),
        ),
        ("crontab root/etc/cron.d/app && exec cron -f", "root/etc/cron.d/app", SYSTEM_JOB),
        ("crontab root/etc/cron.d/app && exec cron -f", "root/etc/cron.d/app", JOB),
        ("exec crond -f -l 2", "root/etc/crontabs/root", JOB),
        ("exec crond -f -d 8 -c spool", "spool/root", JOB),
        ("exec crond -f -l 0 -L /dev/stdout", "root/var/spool/cron/crontabs/root", JOB),
        ("exec crond -n", "root/var/spool/cron/root", JOB),
        ("exec supercronic -passthrough-logs jobs", "jobs", JOB),
        ("exec supercronic -json -inotify jobs", "jobs", JOB),
    ],
)
def test_start_up_lines_as_pid_1(shims, line, path, text):
    need_namespaces()
    shims.write("jobs", "")
    shims.write("root/hourly/task", "#!/bin/sh\necho proof\n", 0o755)
    shims.write(path, text)
    # Through a pipe, as under Docker: a file would be truncated by each `>`.
    relay = shims.spawn(["cat"], stdin=subprocess.PIPE)
    with relay.stdin:
        argv = ["unshare", "-pf", "--mount-proc", "sh", "-c", line]
        outer = shims.spawn(argv, stdout=relay.stdin, stderr=relay.stdin)
    shims.wait_for(None, "succeeded")
    [first] = psutil.Process(outer.pid).children()
    until(lambda: len(first.children(recursive=True)) == ("tail" in line))
    assert (len(shims.json("ls")), shims.lines("log").count("proof")) == (1, 1)
    assert "error" not in shims.log
    if "tail" not in line:
        first.terminate()
        assert outer.wait(10) == 0


def test_shims_replace_nothing_unasked_and_refuse_unknown_flags(shims):
    assert "--force" in shims.run("install-shims", "bin", expect=1).stderr
    target = shims.write("busybox", "the real one")
    (shims.folder / "bin/crond").unlink()
    (shims.folder / "bin/crond").symlink_to(target)
    shims.run("install-shims", "bin", "--force", "--crond", "busybox")
    assert target.read_text() == "the real one"
    for line in ("cron -z", "crond -n", "crontab -q", "supercronic -nope x"):
        assert "usage:" in shell(shims, line, expect=2).stderr


def test_discovery_is_live_and_says_what_it_skips(shims):
    need_root()
    shims.write("root/etc/cron.d/good", "61 * * * * root bad\n@daily root good\n")
    shims.write("root/etc/cron.d/has.dot", "@daily root dotted\n")
    shims.write("root/etc/cron.d/loose", "@daily root loose\n", 0o666)
    os.chown(shims.write("root/var/spool/cron/crontabs/daemon", "@daily planted\n"), 65534, 65534)
    shims.spawn(["cron", "-f", "-l", "2"])
    until(shims.is_up)
    shims.write("root/etc/cron.d/later", "@daily root later\n")
    until(lambda: [job["command"] for job in shims.jobs()] == ["good", "later"])
    assert all(
        word in shims.log
        for word in ("minute 61", "has.dot", "others can write", "belong to daemon")
    )


def test_a_users_spool_runs_as_that_user_and_reads_nothing_of_roots(shims):
    need_root()
    secret = shims.write("secret", "KEY=roots\n", 0o600)
    text = "# pycron: name=id\n@reboot id -un\n"
    text += f"# pycron: name=steal env-file={secret}\n@reboot echo $KEY\n"
    shell(shims, "crontab -u nobody -", input=text)
    shims.spawn(["cron", "-f"])
    assert shims.wait_for("nobody:id", "succeeded")[0]["stdout"] == "nobody\n"
    assert "not a file of yours" in shims.wait_for("nobody:steal", "failed")[0]["reason"]


def test_crontab_in_full(shims):
    assert re.fullmatch(r"no crontab for \w+\n", shell(shims, "crontab -l", expect=1).stderr)
    shell(shims, "for c in a b; do (crontab -l; echo @daily $c) | crontab -; done")
    assert "minute 61" in shell(shims, "echo '61 * * * * x' | crontab -", expect=1).stderr
    shell(shims, "EDITOR='sed -i s/a$/c/' crontab -e")
    said = shell(shims, "EDITOR='sed -i s/@daily/@dayly/' crontab -e", expect=1, input="n\n").stderr
    assert "@dayly c" in shims.read(re.search(r"kept in (\S+)", said)[1])
    shell(shims, "echo '@daily z' > z; crontab -n z && crontab -T z && echo n | crontab -ir")
    assert shell(shims, "crontab -l").stdout == "@daily c\n@daily b\n"
    shell(shims, "crontab -r && ! crontab -r")


def test_python_crontab_can_drive_it(shims):
    script = (
        f"import crontab; crontab.CRON_COMMAND = '{shims.folder}/bin/crontab'\n"
        "for name in 'ab':\n"
        "    with crontab.CronTab(user=True) as tab: tab.new(name, comment='c').minute.every(5)\n"
    )
    subprocess.run([sys.executable, "-c", script], env=shims.env, check=True)
    assert shell(shims, "crontab -l | grep .").stdout == "*/5 * * * * a # c\n*/5 * * * * b # c\n"


def test_crontab_without_root(box, public_pycron):
    box.python = public_pycron
    box.state.mkdir()
    os.chown(box.state, 65534, 65534)
    assert (
        "crontab -u nobody"
        in box.run("compat", "crontab", "-", input="@reboot id -un\n", user=65534).stderr
    )
    assert (
        "only root" in box.run("compat", "crontab", "-u", "root", "-l", user=65534, expect=1).stderr
    )
    box.spawn([*box.python, "compat", "cron", "-f"], user=65534)
    assert box.wait_for(None, "succeeded")[0]["stdout"] == "nobody\n"


def test_detaching_reports_failure_and_keeps_a_log(shims):
    shell(shims, "echo '@reboot echo proof' | crontab - && cron")
    shims.adopt(int(shims.read("state/scheduler.lock")))
    until(lambda: "proof" in shims.read("state/pycron.log"))
    assert "another scheduler" in shell(shims, "cron", expect=1).stderr


def test_supercronics_log(shims):
    shims.write(
        "jobs",
        "* * * * * * * echo 50%; exit 3\n* * * * * * * until [ -e go ]; do sleep 0.1; done\n",
    )
    assert 'msg="crontab is valid"' in shell(shims, "supercronic --test jobs").stderr
    scheduler = shims.spawn(["supercronic", "-json", "jobs"], stdout=subprocess.DEVNULL)
    until(lambda: "not starting: job is still running since" in shims.log)
    scheduler.terminate()
    until(lambda: "stopping" in shims.log)
    shims.write("go", "")
    assert scheduler.wait(10) == 0
    lines = [json.loads(line) for line in shims.lines("log")]
    first = [line for line in lines if (line.get("job.position"), line.get("iteration")) == (0, 0)]
    assert [(line["msg"], line.get("channel")) for line in first] == [
        ("starting", None),
        ("50%", "stdout"),
        ("error running command: exit status 3", None),
    ]
    assert "job succeeded" in [line["msg"] for line in lines]
