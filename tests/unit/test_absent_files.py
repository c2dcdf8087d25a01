import errno
import os
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from pycron.config import files
from pycron.config.accounts import current_user
from pycron.config.env_files import read_env_text
from pycron.config.load import Loader
from pycron.daemon import reload
from pycron.errors import PycronError
from pycron.model.settings import Settings
from pycron.runtime import file_timeout
from tests.harness import entry, lacking, need_root, until


def job(name, user=""):
    return entry(name, "@daily", f"{user} true")


def started(*paths, **settings):
    loader = Loader(Settings(list(map(str, paths)), tz="UTC", **settings))
    assert not loader.load(0).errors
    return loader


def reloaded(loader):
    jobs, loaded = loader.reload(0)
    return sorted(jobs), [error.message for error in loaded.errors]


@pytest.fixture
def folder(box):
    box.write("jobs/a", job("a"))
    box.write("jobs/b", job("b"))
    return box.folder / "jobs"


@pytest.mark.parametrize("dialect", ["pycron", "debian"])
@pytest.mark.parametrize("slash", ["", "/"])
def test_a_folder_swapped_by_two_renames_keeps_its_jobs_meanwhile(box, folder, dialect, slash):
    loader = started(f"{folder}{slash}", dialect=dialect)
    folder.rename(box.folder / "old")
    for _ in range(2):
        assert reloaded(loader) == (["a", "b"], ["cannot read the folder: " + os.strerror(2)])
    box.write("new/c", job("c")).parent.rename(folder)
    assert reloaded(loader) == (["c"], [])


def test_deleting_files_from_a_folder_removes_their_jobs(folder):
    loader = started(folder)
    (folder / "a").unlink()
    assert reloaded(loader) == (["b"], [])
    (folder / "b").unlink()
    assert reloaded(loader) == ([], [])


def test_a_follower_of_an_absent_files_job_can_be_edited(box, folder):
    loader = started(folder, box.write("other", ""))
    shutil.rmtree(folder)
    box.write("other", entry("c", "@after a", "true"))
    names, errors = reloaded(loader)
    assert (names, len(errors)) == (["a", "b", "c"], 1)


def test_a_file_that_moves_to_another_watched_place_runs_once(box, folder):
    loader = started(path := box.write("named", "@daily true\n"), folder)
    path.rename(folder / "moved")
    assert len(reloaded(loader)[0]) == 3


def test_a_dangling_link_keeps_its_jobs_until_it_is_deleted(box, folder):
    (folder / "c").symlink_to(target := box.write("jobs/..data/c", job("c")))
    (folder / "never").symlink_to("nowhere")
    loader = started(folder)
    target.unlink()
    assert reloaded(loader) == (["a", "b", "c"], ["cannot read the file: " + os.strerror(2)])
    (folder / "c").unlink()
    assert reloaded(loader) == (["a", "b"], [])


def test_a_folder_that_cannot_be_listed_holds_up_no_other_file(box, folder, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "refused")

    loader = started(folder, box.write("other", ""))
    monkeypatch.setattr(os, "listdir", refuse)
    box.write("other", job("c"))
    assert reloaded(loader) == (["a", "b", "c"], ["cannot read the folder: refused"])


@pytest.mark.parametrize("path", [".", "a", "../jobs"])
def test_a_deleted_working_directory_drops_no_job(folder, monkeypatch, path):
    monkeypatch.chdir(folder)
    loader = started(path)
    names, shown = reloaded(loader)[0], dict(loader.files.named)
    shutil.rmtree(folder)
    kept, errors = reloaded(loader)
    assert (kept, len(errors), loader.files.named) == (names, 1, shown)


def test_the_folder_beneath_a_lost_mount_is_not_taken_for_an_empty_crontab(box, folder):
    need_root()
    point = box.write("point/.gitkeep", "").parent
    if subprocess.run(["mount", "--bind", folder, point]).returncode:
        lacking("the right to mount")
    try:
        loader = started(point)
    finally:
        subprocess.run(["umount", point], check=True)
    assert reloaded(loader) == (["a", "b"], ["the folder is empty, and its mount is gone"])
    box.write("point/nothing", "")
    assert reloaded(loader) == ([], [])


@pytest.fixture
def system(box, monkeypatch):
    monkeypatch.setenv("PYCRON_ROOT", str(box.folder / "root"))
    box.write("root/etc/environment", "A=1\n")
    box.write("root/etc/crontab", job("main", current_user()))
    box.write("root/etc/cron.d/x", job("x", current_user()))
    box.write(f"root/var/spool/cron/crontabs/{current_user()}", "# pycron: name=own\n@daily :\n")
    return started(dialect="debian", discover=True)


@pytest.mark.parametrize("place", ["root", "root/etc", "root/etc/cron.d", "root/var/spool"])
def test_system_folders_that_go_missing_keep_their_jobs_and_variables(box, system, place):
    (box.folder / place).rename(box.folder / "away")
    jobs, loaded = system.reload(0)
    assert {name: jobs[name].variables["A"] for name in jobs} == dict.fromkeys(
        ["main", "x", "own"], "1"
    )
    assert loaded.errors


def test_deleted_system_crontabs_and_spools_lose_their_jobs(box, system):
    (box.folder / "root/etc/crontab").unlink()
    (box.folder / "root/var/spool/cron/crontabs" / current_user()).unlink()
    assert reloaded(system) == (["x"], [])


# From 3.12, JSON can hold params that deep.
@pytest.mark.parametrize("table", ["env", "timeout", *["params"] * (sys.version_info < (3, 12))])
def test_a_key_nested_too_deeply_is_an_error_for_its_file(box, folder, table):
    loader = started(folder)
    head = '[jobs.deep]\nschedule = "@daily"\ncall = "a:b"\n'
    box.write("jobs/deep.toml", f"{head}{table}{'.k' * 1500} = 1\n")
    box.write("jobs/c", job("c"))
    jobs, loaded = loader.reload(0)
    assert sorted(jobs) == ["a", "b", "c"]
    assert [error.file for error in loaded.errors] == [str(folder / "deep.toml")]


def test_a_pipe_in_place_of_a_file_is_not_waited_for(folder):
    loader = started(folder / "a")
    (folder / "a").unlink()
    os.mkfifo(folder / "a")
    assert reloaded(loader) == (["a"], ["it is not a regular file"])


@pytest.fixture
def hang(monkeypatch):
    """Makes one call on one path block, as it would on a hung mount."""
    released, calls = threading.Event(), []
    monkeypatch.setattr(files, "FILE_TIMEOUT", 0.3)

    def hang(name, hung):
        real = getattr(os, name)

        def call(path, *rest, **keywords):
            if path == str(hung) and not released.is_set():
                calls.append(path)
                released.wait()
            return real(path, *rest, **keywords)

        monkeypatch.setattr(os, name, call)
        return SimpleNamespace(release=released.set, calls=calls)

    yield hang
    released.set()
    file_timeout._stuck.clear()


@pytest.mark.parametrize("call", ["stat", "open"])
def test_a_hung_file_holds_up_no_other_and_loads_when_it_answers(box, folder, hang, call):
    loader = started(folder)
    hung = hang(call, folder / "a")
    box.write("jobs/a", job("a2"))
    box.write("jobs/b", job("b2"))
    for _ in range(5):
        names, [error] = reloaded(loader)
        assert (names, "does not answer" in error) == (["a", "b2"], True)
    assert len(hung.calls) <= 2
    hung.release()
    until(lambda: reloaded(loader) == (["a2", "b2"], []))


def test_a_hung_env_file_is_waited_for_once(box, hang):
    hung = hang("stat", path := box.write("env", "A=1"))
    for _ in range(3):
        with pytest.raises(PycronError, match="does not answer"):
            read_env_text(str(path))
    assert len(hung.calls) == 1


@pytest.fixture
def watched(folder):
    """A reloader whose turns the test takes for it."""
    reloader, loads = reload.Reloader(Settings([str(folder)], tz="UTC")), []
    reloader.first_load()

    def turns(count):
        for _ in range(count):
            if news := reloader.reload(is_asked=False):
                loads.append(news.jobs and sorted(news.jobs))
        return loads

    return turns


@pytest.mark.parametrize(
    ("owner", "name", "error", "meanwhile"),
    [
        (files, "_read_text", OSError(errno.EMFILE, "zu viele Dateien"), ["a", "b"]),
        (Loader, "read", ZeroDivisionError(), None),
    ],
)
def test_a_reload_that_fails_is_reported_once_and_tried_again(
    box, watched, monkeypatch, owner, name, error, meanwhile
):
    def fail(*_, **__):
        raise error

    box.write("jobs/a", job("a2"))
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        assert watched(5) == [meanwhile]
    assert watched(5) == [meanwhile, ["a2", "b"]]
