"""Where the spool, which anyone may add to, meets what root reads and supplies."""

import os

import pytest

from pycron.compat.install import install
from pycron.compat.spool import Spool
from pycron.config.files import Files
from pycron.model.settings import Settings
from tests.harness import need_root

STRANGER = 54321


@pytest.fixture
def put(tmp_path, monkeypatch):
    need_root()
    monkeypatch.setenv("PYCRON_ROOT", str(tmp_path))

    def put(name, text, mode=0o600, owner=0):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        os.chown(path, owner, owner)
        return path

    return put


def paths_read(dialect):
    reading = Files(Settings(paths=[], discover=True, dialect=dialect)).read()
    return [source.path for source in reading.texts]


@pytest.mark.parametrize(("owner", "counts"), [(0, True), (STRANGER, False)])
def test_a_spool_inside_the_shared_one_counts_only_if_it_is_roots(put, owner, counts):
    table = put("var/spool/cron/crontabs/root", "@daily true\n")
    os.chown(table.parent, owner, owner)
    table.parent.parent.chmod(0o1733)
    assert (str(table) in paths_read("cronie")) == counts
    assert (Spool("root", None, "cronie").read() is not None) == counts


@pytest.mark.parametrize(("owner", "is_supplied"), [(0, False), (STRANGER, True)])
def test_only_roots_own_crontab_turns_the_periodic_folders_off(put, owner, is_supplied):
    folder = put("etc/periodic/daily/task", "#!/bin/sh\n", 0o755).parent
    put("var/spool/cron/crontabs/root", "", owner=owner).parent.chmod(0o1733)
    assert (str(folder) in paths_read("busybox")) == is_supplied


@pytest.mark.parametrize(
    ("dialect", "table", "line", "is_supplied"),
    [
        ("cronie", "etc/crontab", "25 6 * * * root cd / && run-parts --report {}", False),
        ("debian", "etc/cron.d/mine", "@daily root run-parts {}/", False),
        ("debian", "var/spool/cron/crontabs/root", "@daily run-parts {}", False),
        ("debian", "var/spool/cron/crontabs/nobody", "@daily run-parts {}", True),
        ("cronie", "etc/crontab", "# @daily root run-parts {}", True),
        ("cronie", "etc/crontab", "@daily root run-parts {}.local", True),
    ],
)
def test_a_folder_that_a_crontab_runs_is_not_run_twice(put, dialect, table, line, is_supplied):
    folder = put("etc/cron.daily/task", "#!/bin/sh\n", 0o755).parent
    put(table, line.format(folder) + "\n")
    assert (str(folder) in paths_read(dialect)) == is_supplied


@pytest.mark.usefixtures("put")
def test_install_shims_leaves_no_spool_for_a_user_to_make(tmp_path):
    list(install(str(tmp_path / "bin"), "cronie", force=False))
    status = (tmp_path / "var/spool/cron/crontabs").stat()
    assert (status.st_uid, status.st_mode & 0o7777) == (0, 0o755)


@pytest.mark.parametrize(
    ("dialect", "first", "second"),
    [
        ("cronie", "var/spool/cron/root", "var/spool/cron/crontabs/root"),
        ("busybox", "var/spool/cron/crontabs/root", "etc/crontabs/root"),
    ],
)
def test_of_a_users_two_crontabs_only_the_one_that_crontab_shows_runs(put, dialect, first, second):
    shown, hidden = put(first, "@daily new\n"), put(second, "@daily old\n")
    reading = Files(Settings(paths=[], discover=True, dialect=dialect)).read()
    assert Spool("root", None, dialect).read() == "@daily new\n"
    assert [source.path for source in reading.texts] == [str(shown)]
    assert [(each.path, each.is_harmless) for each in reading.skipped] == [(str(hidden), False)]


def test_a_spool_that_is_a_link_to_the_other_is_no_second_crontab(put, tmp_path):
    table = put("etc/crontabs/root", "@daily true\n")
    (tmp_path / "var/spool/cron").mkdir(parents=True)
    (tmp_path / "var/spool/cron/crontabs").symlink_to(table.parent)
    reading = Files(Settings(paths=[], discover=True, dialect="busybox")).read()
    assert len(reading.texts) == 1
    assert all(each.is_harmless for each in reading.skipped)
