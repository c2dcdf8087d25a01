"""One crontab for each user, in a spool that every user can write to."""

import os

import pytest

from tests.harness import entry, until

NOBODY, OTHER = 65534, 54321
SPOOL = "root/var/spool/cron/crontabs"


@pytest.fixture
def host(box, public_pycron):
    box.python = public_pycron
    (box.folder / SPOOL).mkdir(parents=True)
    (box.folder / SPOOL).chmod(0o1733)
    (box.folder / "root/etc").mkdir()
    box.state.mkdir()
    os.chown(box.state, NOBODY, NOBODY)
    return box


def crontab(box, *words, **keywords):
    return box.run("compat", "crontab", *words, **keywords)


def start_cron(box, **keywords):
    box.spawn([*box.python, "compat", "cron", "-f"], **keywords)
    until(box.is_up)


def commands(box):
    return [job["command"] for job in box.json("ls")]


@pytest.mark.short_waits
def test_roots_cron_runs_a_users_own_crontab_while_the_user_is_allowed(host):
    start_cron(host)
    crontab(host, "-", input="@daily mine\n", user=NOBODY)
    until(lambda: commands(host) == ["mine"])
    assert crontab(host, "-u", "nobody", "-l").stdout == "@daily mine\n"
    host.write("root/etc/cron.deny", "nobody\n")
    until(lambda: "nobody is in /etc/cron.deny" in host.log and not commands(host))
    assert "not allowed" in crontab(host, "-", input="", user=NOBODY, expect=1).stderr
    host.write("root/etc/cron.allow", "daemon\nnobody\n")
    assert crontab(host, "-l", user=NOBODY).stdout == "@daily mine\n"
    assert "not in /etc/cron.allow" in crontab(host, "-u", "bin", "-", input="", expect=1).stderr


@pytest.mark.parametrize("mode", [0o1733, 0o711])
def test_a_user_sees_and_changes_what_root_installed(host, mode):
    (host.folder / SPOOL).chmod(mode)
    crontab(host, "-u", "nobody", "-", input="@daily from-root\n")
    assert crontab(host, "-l", user=NOBODY).stdout == "@daily from-root\n"
    crontab(host, "-", input="@daily own\n", user=NOBODY)
    assert host.read(f"{SPOOL}/nobody") == "@daily own\n"


def test_a_crontab_in_the_state_directory_is_found_until_the_spool_has_one(host):
    old = host.write("state/crontabs/nobody", "@daily old\n", 0o600)
    for path in (old, old.parent):
        os.chown(path, NOBODY, NOBODY)
    os.chown(host.write(f"{SPOOL}/nobody", "@daily planted\n"), OTHER, OTHER)
    start_cron(host, user=NOBODY)
    until(lambda: commands(host) == ["old"])
    assert crontab(host, "-l", user=NOBODY).stdout == "@daily old\n"
    assert "crontab -u" in crontab(host, "-", input="", user=NOBODY, expect=1).stderr
    crontab(host, "-u", "nobody", "-", input="@daily new\n")
    until(lambda: commands(host) == ["new"])
    crontab(host, "-r", user=NOBODY)
    assert "no crontab" in crontab(host, "-l", user=NOBODY, expect=1).stderr


def test_squatters_count_for_nothing_and_root_replaces_them(host):
    spool, planted = host.folder / SPOOL, entry("planted", "@daily", "planted")
    os.link(host.write("roots", planted), spool / "root")
    (spool / "daemon").symlink_to(host.write("linked", planted))
    os.chown(host.write(f"{SPOOL}/bin/inside", planted).parent, OTHER, OTHER)
    os.mkfifo(spool / "sys")
    host.write(f"{SPOOL}/nobody", "@daily honest\n")
    start_cron(host)
    assert until(lambda: commands(host)) == ["honest"]
    for user in ("root", "daemon", "bin", "sys"):
        assert crontab(host, "-u", user, "-l", expect=1).stdout == ""
        crontab(host, "-u", user, "-", input=f"@daily for-{user}\n")
        assert (spool / user).owner() == user
    assert host.read("roots") == host.read("linked") == planted
    until(lambda: len(commands(host)) == 5)


def test_the_flags_of_every_crontab(host):
    assert crontab(host, "-V").stdout.startswith("pycron ")
    assert crontab(host, "-h").stdout.startswith("usage:")
    crontab(host, "-s", "-x", "misc", "-", input="@daily a\n")
    crontab(host, "-d")
    crontab(host, "-l", expect=1)
    host.run("compat", "crontab:cronie", "-n", "web1")
    assert host.run("compat", "crontab:cronie", "-c").stdout == "web1\n"


def test_cronies_crontab_checks_what_is_piped_to_its_dry_run(host):
    done = host.run("compat", "crontab:cronie", "-n", input="99 * * * * true\n", expect=1)
    assert "minute 99" in done.stderr
    host.run("compat", "crontab:cronie", "-c", expect=1)
    host.run("compat", "crontab:cronie", "-n")
    assert host.run("compat", "crontab:cronie", "-c").stdout == f"{os.uname().nodename}\n"
