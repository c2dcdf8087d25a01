"""The built bundle, in roots that hold next to nothing. `make test-bundle` runs these, as root."""

import platform
import shutil
import subprocess
import sys
import urllib.request

import pytest

from tests.harness import ROOT, entry, free_port, is_listening, need_namespaces, need_program, until

ARCHIVE = ROOT / f"dist/pycron-linux-{platform.machine()}.tar.gz"
PYCRON = "/opt/pycron/bin/pycron"
PYTHON = "/opt/pycron/libexec/python"
# Read-only but for /tmp, which is the box.
ENTER = """
root=$1 && mount --bind "$root" "$root" && mount -o remount,bind,ro "$root" &&
mount --bind "$2" "$root/tmp" && mount --rbind /dev "$root/dev" &&
mount -t proc proc "$root/proc" &&
user=$3 && shift 3 && exec /usr/sbin/chroot --userspec="$user" --groups= "$root" "$@"
"""


@pytest.fixture(scope="module", params=["busybox", "musl"])
def root(request, tmp_path_factory):
    need_namespaces()
    root, packages = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("packages")
    names = ["busybox-static", *["musl"] * (request.param == "musl")]
    subprocess.run(["apt-get", "-qq", "download", *names], cwd=packages, check=True)
    for package in packages.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, root], check=True)
    subprocess.run(["tar", "-xzf", ARCHIVE, "-C", root], check=True)
    for name in ("tmp", "proc", "dev", "etc", "bin"):
        (root / name).mkdir(exist_ok=True)
    for name in ("sh", "env"):
        (root / "bin" / name).symlink_to("busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\nweb:x:82:82::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nweb:x:82:\nmedia:x:90:web\n")
    root.chmod(0o755)
    return root


def enter(box, root, user="0:0", **variables):
    """From here on, the box's commands run in that root, with only these variables."""
    box.folder.chmod(0o1777)
    given = {"PATH": "/bin", "PYCRON_STATE_DIR": "/tmp/state", **variables}
    inside = [need_program("unshare"), "-m", "sh", "-c", ENTER, "-", root, box.folder, user]
    inside += ["/bin/env", "-i", *(f"{name}={value}" for name, value in given.items())]
    box.python = [*inside, PYCRON]
    return inside


@pytest.fixture
def unpacked(box):
    """On this machine's glibc, and not in /opt."""
    subprocess.run(["tar", "-xzf", ARCHIVE, "-C", box.folder], check=True)
    box.python = [f"{box.folder}{PYCRON}"]
    return box


@pytest.mark.parametrize("user", ["0:0", "54321:54321"])
def test_jobs_get_the_variables_that_were_given_and_no_others(box, root, user):
    for name in ("logging.py", "getopt.py", "libc.so.6", "libz.so.1"):
        box.write(f"app/{name}", "not for pycron")
    given = {"PYTHONPATH": "/tmp/app", "PYTHONHOME": "/nowhere", "LD_LIBRARY_PATH": "/tmp/app"}
    given["LD_PRELOAD"] = "/tmp/app/libz.so.1"
    enter(box, root, user, **given)
    box.write("crontab", entry("env", "@reboot", "env > /tmp/seen"))
    box.start(file="/tmp/crontab", wait=False)
    box.wait_for("env", "succeeded")
    seen = dict(line.split("=", 1) for line in box.lines("seen"))
    assert given.items() <= seen.items() and seen["PATH"] == "/bin"
    added = {name for name in seen.keys() - given.keys() if not name.startswith("PYCRON_")}
    assert added <= {"PATH", "SHELL", "SHLVL", "PWD", "HOME", "USER", "LOGNAME"}
    assert "BUNDLE" not in box.read("seen") and "/opt/pycron" not in box.read("seen")
    assert "LD_PRELOAD" not in box.log


def test_the_scheduler_checks_its_jobs(box, root):
    enter(box, root)
    box.write("crontab", "@daily /no/such/program\n")
    box.start(file="/tmp/crontab", wait=False)
    until(lambda: "warning" in box.log)
    assert "/no/such/program" in box.log.partition("warning")[2]


def test_every_helper_starts(box, root, hook, redis):
    token = "0123456789abcdef" * 2
    enter(box, root, PYCRON_WEB_TOKEN=token)
    web, metrics = free_port(), free_port()
    box.write("crontab", entry("bad", "@reboot", "exit 1", f"notify=json://{hook.address}/alert"))
    flags = ["--web", f"127.0.0.1:{web}", "--metrics", f"127.0.0.1:{metrics}"]
    flags += ["--redis", redis.url, "--cluster", "bundle"]
    box.start(None, *flags, file="/tmp/crontab", wait=False)
    until(lambda: hook.alerts and is_listening(web) and is_listening(metrics))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.addheaders = [("Authorization", f"Bearer {token}")]
    assert b"bad" in direct.open(f"http://127.0.0.1:{web}/").read()
    assert b"pycron_" in direct.open(f"http://127.0.0.1:{metrics}/metrics").read()
    box.write("lost", "@daily /no/such/program\n")
    assert "/no/such/program" in box.run("doctor", "/tmp/lost", expect=None).stdout


WAITING = entry("long", "@reboot", "echo one; until [ -e go ]; do :; done; echo two; exit 7")


def restart_under_the_job(box):
    box.wait_for("long", "running")
    assert box.json("restart")["runs"] == 1
    box.write("go", "")
    [run] = box.wait_for("long", "failed")
    assert (run["exit_code"], run["stdout"]) == (7, "one\ntwo\n")


def test_a_restart_keeps_a_running_job(box, root):
    enter(box, root, "54321:54321", LD_PRELOAD="/nowhere.so")
    box.write("crontab", WAITING.replace("-e go", "-e /tmp/go"))
    box.start(file="/tmp/crontab", wait=False)
    restart_under_the_job(box)


def test_a_restart_follows_a_link_to_another_bundle(unpacked):
    box = unpacked
    old, new, link = (box.folder / "opt" / name for name in ("pycron", "new", "current"))
    shutil.copytree(old, new)
    link.symlink_to(old)
    box.python = [str(link / "bin/pycron")]
    box.start(WAITING)
    box.wait_for("long", "running")
    link.unlink()
    link.symlink_to(new)
    shutil.rmtree(old)
    restart_under_the_job(box)


def test_stand_ins_and_zones_need_nothing(box, root):
    inside = enter(box, root)
    assert "+05:45" in box.run("next", "@daily", "--tz", "Asia/Kathmandu").stdout
    box.run("install-shims", "/tmp/bin")
    box.write("crontab", "@daily true\n")
    box.python = [*inside, "/tmp/bin/supercronic"]
    box.run("-test", "/tmp/crontab")


def test_users_and_groups_resolve_without_nss_modules(box, root):
    enter(box, root)
    box.write("crontab", entry("who", "@daily", "busybox id", "user=web"))
    printed = box.run("trigger", "who", "--file", "/tmp/crontab").stdout
    assert "uid=82(web)" in printed and "90(media)" in printed


def test_the_interpreter_finds_its_home_under_any_name(root):
    code = f"import os; os.execv({PYTHON!r}, ['cron -f', '-c', 'import ssl; print(ssl.__file__)'])"
    done = subprocess.run(["/usr/sbin/chroot", root, PYTHON, "-c", code], capture_output=True)
    assert done.stdout.startswith(b"/opt/pycron/"), done.stderr


def test_certificates_are_the_systems_or_else_its_own(box, root):
    count = "import ssl; print(len(ssl.create_default_context().get_ca_certs()))"
    box.python = [*enter(box, root), PYTHON]
    assert int(box.run("-c", count).stdout) > 100
    (root / "etc/ssl").mkdir()
    words = ["req", "-x509", "-nodes", "-subj", "/CN=own", "-keyout", box.folder / "key"]
    subprocess.run([need_program("openssl"), *words, "-out", root / "etc/ssl/cert.pem"], check=True)
    try:
        assert int(box.run("-c", count).stdout) == 1
    finally:
        shutil.rmtree(root / "etc/ssl")


def test_a_call_prefers_the_python_on_its_path(unpacked):
    box = unpacked
    box.write("lib/where.py", "import sys\ndef am_i(): print(sys.executable)")
    box.write("jobs.toml", '[jobs.where]\nschedule = "@daily"\ncall = "where:am_i"\n')
    box.env["PYTHONPATH"] = str(box.folder / "lib")
    words = ("trigger", "where", "--file", "jobs.toml")
    assert f"{sys.prefix}/bin/python3" in box.run(*words).stdout
    box.env["PATH"] = "/nowhere"
    assert PYTHON in box.run(*words).stdout


def test_the_tab_key_is_answered_without_the_lexers_that_were_left_out(unpacked):
    unpacked.env |= {
        "_PYCRON_COMPLETE": "complete_fish",
        "_TYPER_COMPLETE_FISH_ACTION": "get-args",
        "_TYPER_COMPLETE_ARGS": "pycron tri",
    }
    assert unpacked.run().stdout.startswith("trigger\tRun a job now")


def test_every_module_and_licence_is_there(unpacked):
    home = unpacked.folder / "opt/pycron"
    code = """
import importlib, pkgutil, apprise, pycron, sentry_sdk, sqlite3, ctypes, lzma, bz2, uuid, yaml
for found in pkgutil.walk_packages(pycron.__path__, "pycron."):
    if not found.name.endswith("__main__"):
        importlib.import_module(found.name)
print(*(line.split()[-1] for line in open("/proc/self/maps") if ".so" in line))
"""
    unpacked.python = [home / "libexec/python"]
    assert all(path.startswith(str(home)) for path in unpacked.run("-c", code).stdout.split())
    assert (home / "share/licenses/libc6").exists()
    for info in home.glob("lib/python3/dist-packages/*.dist-info"):
        notices = [*info.rglob("*LICEN[CS]E*"), *info.rglob("COPYING*")]
        assert notices or info.name.startswith("pycron"), info
