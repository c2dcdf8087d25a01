import re
import shutil
import sys

import pytest

from tests.harness import entry, until


def warnings(box):
    health = box.json("health")
    assert health["healthy"], health
    return health["warnings"]


def names(box):
    return [job["name"] for job in box.jobs()]


@pytest.mark.short_waits
def test_a_folder_that_is_moved_away_keeps_its_jobs_and_is_reported(box):
    box.write("jobs/a", entry("a", "@manual", "true"))
    box.start(file="jobs")
    (box.folder / "jobs").rename(box.folder / "old")
    assert "cannot read the folder" in until(lambda: warnings(box))[0]
    assert names(box) == ["a"]
    box.write("jobs/b", entry("b", "@manual", "true"))
    until(lambda: names(box) == ["b"])
    assert not warnings(box)


def test_a_deleted_working_directory_is_ridden_out(box):
    path = box.write("app/crontab", entry("a", "@manual", "true"))
    box.start(cwd=path.parent)
    shutil.rmtree(path.parent)
    assert box.json("reload", expect=1)["jobs"] == 1
    assert "working directory" in box.run("health", expect=1).stdout
    assert box.stop() == 0


def test_edits_load_after_a_key_nested_too_deeply(box):
    box.write("jobs/a", entry("a", "@manual", "true"))
    box.start(file="jobs")
    table = "params" if sys.version_info < (3, 12) else "timeout"  # later, JSON can hold them
    deep = f'[jobs.deep]\nschedule = "@daily"\ncall = "a:b"\n{table}{".k" * 1500} = 1\n'
    path = box.write("jobs/deep.toml", deep)
    assert re.search("deep.toml(:1)?: error", box.run("reload", expect=1).stderr)
    path.unlink()
    box.write("jobs/a", entry("b", "@manual", "true"))
    until(lambda: names(box) == ["b"])
