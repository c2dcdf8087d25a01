"""Which files may be obeyed as a user's crontab, and who may have one."""

import os
import pwd
from types import SimpleNamespace

import pytest

from pycron.config import trust
from pycron.config.source import Source
from pycron.config.trust import (
    WRITABLE_BY_OTHERS,
    could_be_planted,
    is_shared,
    reason_for_ban,
    reason_to_distrust,
)
from tests.harness import need_root

ROOT, USER, STRANGER = 0, pwd.getpwnam("nobody").pw_uid, 54321
PRIVATE, DROP_BOX = 0o755, 0o1733
NOT_THE_USERS = "it does not belong to nobody (fix: chown)"
FOREIGN_LINK = "it is a link to a file that is not the user's own"
EXPOSED_LINK = "it is a link, in a folder that others can write to"


@pytest.fixture
def spool(tmp_path):
    need_root()
    folder = tmp_path / "spool"
    folder.mkdir()
    folder.chmod(PRIVATE)
    return folder


@pytest.fixture
def run_as(monkeypatch):
    return lambda uid: monkeypatch.setattr(os, "geteuid", lambda: uid)


def file(path, uid, mode=0o600):
    path.touch()
    path.chmod(mode)
    os.chown(path, uid, -1)
    return path


def symlink(path, uid, target):
    path.symlink_to(target)
    os.lchown(path, uid, -1)
    return path


def verdict(path, owner="nobody"):
    return reason_to_distrust(Source(str(path), owner=owner, discovered=True), os.stat(path))


@pytest.mark.parametrize("folder_mode", [PRIVATE, DROP_BOX])
@pytest.mark.parametrize(
    ("uid", "mode", "reason"),
    [
        (USER, 0o600, None),
        (USER, 0o755, None),
        (ROOT, 0o644, None),
        (STRANGER, 0o600, NOT_THE_USERS),
        (USER, 0o620, WRITABLE_BY_OTHERS),
        (USER, 0o602, WRITABLE_BY_OTHERS),
    ],
)
def test_only_its_user_and_root_may_be_able_to_write_a_crontab(
    spool, folder_mode, uid, mode, reason
):
    spool.chmod(folder_mode)
    assert verdict(file(spool / "nobody", uid, mode)) == reason


def test_a_system_crontab_must_be_roots(spool):
    assert verdict(file(spool / "roots", ROOT), None) is None
    assert verdict(file(spool / "users", USER), None) == "it does not belong to root (fix: chown)"


def test_a_pipe_is_no_crontab(spool):
    os.mkfifo(spool / "nobody", 0o600)
    assert verdict(spool / "nobody") == "it is not a regular file"


@pytest.mark.parametrize(
    ("link_uid", "target_uid", "reason"),
    [
        (USER, USER, None),
        (USER, ROOT, FOREIGN_LINK),
        (ROOT, USER, FOREIGN_LINK),
        (USER, STRANGER, NOT_THE_USERS),
        (STRANGER, USER, NOT_THE_USERS),
    ],
)
def test_a_symlink_to_someone_elses_file_is_refused(spool, link_uid, target_uid, reason):
    target = file(spool.parent / "target", target_uid)
    assert verdict(symlink(spool / "nobody", link_uid, target)) == reason


def test_a_hard_link_is_refused_unless_the_crontab_is_roots(spool):
    (spool / "crontab").hardlink_to(file(spool.parent / "target", ROOT))
    assert verdict(spool / "crontab") == FOREIGN_LINK
    assert verdict(spool / "crontab", "root") is None


@pytest.mark.parametrize("link_to", [os.symlink, os.link])
def test_in_a_shared_spool_not_even_roots_crontab_may_be_a_link(spool, monkeypatch, link_to):
    spool.chmod(DROP_BOX)
    link_to(file(spool.parent / "target", ROOT), spool / "root")
    assert verdict(spool / "root", "root") == EXPOSED_LINK
    monkeypatch.chdir(spool)
    assert verdict("root", "root") == EXPOSED_LINK


def test_an_ordinary_users_scheduler_checks_only_a_shared_spool(spool, run_as):
    path = file(spool / "nobody", STRANGER)
    run_as(USER)
    assert verdict(path) is None
    spool.chmod(DROP_BOX)
    assert verdict(path) == NOT_THE_USERS
    assert verdict(path, owner=None) is None


def test_a_uid_with_no_account_may_own_its_crontab(spool, run_as):
    spool.chmod(DROP_BOX)
    path = file(spool / str(STRANGER), STRANGER)
    assert verdict(path, str(STRANGER)) == f"it does not belong to {STRANGER} (fix: chown)"
    run_as(STRANGER)
    assert verdict(path, str(STRANGER)) is None


@pytest.mark.parametrize(
    ("mode", "expected"), [(0o755, False), (0o775, False), (0o757, True), (0o1730, True)]
)
def test_a_folder_is_shared_if_others_can_add_to_it(tmp_path, mode, expected):
    tmp_path.chmod(mode)
    assert is_shared(str(tmp_path)) is expected


def test_a_read_only_volume_is_not_shared_whatever_its_mode(tmp_path, monkeypatch):
    tmp_path.chmod(0o1777)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_RDONLY))
    assert not is_shared(str(tmp_path))


def test_a_name_in_a_shared_folder_is_safe_only_once_we_or_root_hold_it(spool, run_as):
    file(spool / "roots", ROOT)
    file(spool / "ours", USER)
    symlink(spool / "theirs", STRANGER, spool / "roots")
    run_as(USER)

    def unsafe_names():
        names = ("roots", "ours", "theirs", "free", "missing/free")
        return [name for name in names if could_be_planted(str(spool / name))]

    assert unsafe_names() == []
    spool.chmod(DROP_BOX)
    assert unsafe_names() == ["theirs", "free"]


@pytest.fixture
def etc(tmp_path, monkeypatch):
    monkeypatch.setenv("PYCRON_ROOT", str(tmp_path))
    (tmp_path / "etc").mkdir()
    return tmp_path / "etc"


@pytest.mark.parametrize(
    ("lists", "reason"),
    [
        ({}, None),
        ({"cron.deny": b"anna\n"}, None),
        ({"cron.deny": b"caf\xe9\n ann \n"}, "ann is in /etc/cron.deny"),
        ({"cron.allow": b"ann\n", "cron.deny": b"ann\n"}, None),
        ({"cron.allow": b"anna\n", "cron.deny": b"root\n"}, "ann is not in /etc/cron.allow"),
    ],
)
def test_cron_allow_decides_before_cron_deny_and_neither_binds_root(etc, lists, reason):
    for name, content in lists.items():
        (etc / name).write_bytes(content)
    assert reason_for_ban("ann") == reason
    assert reason_for_ban("root") is None


def test_an_unreadable_list_is_left_to_root_who_may_not_pass_over_it(etc, monkeypatch, run_as):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(trust, "open", refuse, raising=False)
    run_as(USER)
    assert reason_for_ban("ann") is None
    run_as(ROOT)
    with pytest.raises(PermissionError):
        reason_for_ban("ann")
