"""Log files and products, while they are rotated, swapped and left alone."""

import bz2
import gzip
import lzma
import os
import shutil
import threading

import pytest

from pycron.clock import read_clocks
from pycron.errors import PycronError
from pycron.inspection import logs
from pycron.inspection.findings import Inspection, WatchedLog, inspect, mark
from pycron.model.options import read_option
from pycron.output.shared_files import SharedFiles, Writer
from pycron.runtime.file_timeout import BackgroundCalls
from pycron.runtime.poller import Poller
from pycron.shell.redirects import LogFile
from tests.harness import until
from tests.simulation.world import load

OLD = "error: last night's\nolder text\n"


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "job.log"
    path.write_text(OLD)
    return path


def watch(path, **how):
    """Mark a log, and return the function that inspects it."""
    wanted = Inspection(logs=(WatchedLog(LogFile(str(path), **how)),), most_kept=4000)
    marked = mark(wanted, may_read=True)
    return lambda: inspect(marked).logs[0]


def rename(log):
    log.rename(f"{log}.1")


def copy_and_truncate(log):
    shutil.copy(log, log.with_name("job-20270104.log"))
    os.truncate(log, 0)


@pytest.mark.parametrize("rotate", [lambda log: None, rename, copy_and_truncate])
def test_only_what_was_added_is_read_wherever_it_was_rotated_to(log, rotate):
    found = watch(log)
    append(log, "first\n")
    rotate(log)
    append(log, later := "error: tonight's, which is longer than all that the log held before\n")
    assert found()[1:] == ("first\n" + later, [later.strip()], False, None, [])


def test_a_log_that_the_job_trims_may_hold_old_errors(log):
    found = watch(log)
    log.with_name("t").write_text(OLD[3:] + "new\n")
    log.with_name("t").rename(log)
    assert found().may_be_old


def test_a_log_that_was_to_be_truncated_but_never_opened_holds_nothing_new(log):
    found = watch(log, is_truncated=True)
    assert found().kept == ""
    log.write_text("error: new\n")
    assert found().kept == "error: new\n"


def test_of_what_may_be_data_only_errors_are_kept(log):
    found = watch(log, is_truncated=True, may_be_data=True)
    log.write_text("INSERT INTO error_log VALUES (1);\npg_dump: error: lost\n")
    assert (found().kept, found().errors) == ("", ["pg_dump: error: lost"])


@pytest.mark.parametrize("swap", [os.mkfifo, lambda path: path.symlink_to("/etc/passwd")])
def test_a_log_that_is_swapped_for_a_pipe_or_a_link_is_not_opened(log, swap):
    found = watch(log)
    log.unlink()
    swap(log)
    assert (found().kept, found().fault) == ("", "it is not a regular file")


def test_a_link_is_followed_but_never_to_a_descriptor(log, tmp_path):
    with open(log, "a") as file:
        (tmp_path / "plain").symlink_to(log)
        (tmp_path / "own").symlink_to(f"/dev/fd/{file.fileno()}")
        plain, own = watch(tmp_path / "plain"), watch(tmp_path / "own")
        append(log, "new\n")
        assert (plain().kept, own().kept) == ("new\n", "")
        assert own().fault == "it is a link into /dev or /proc"


def test_a_flood_is_cut_at_whole_lines_and_searched_beyond_what_is_kept(log, monkeypatch):
    monkeypatch.setattr(logs, "MOST_READ", 100_000)
    found = watch(log)
    append(log, "a secret\n" * 2000 + "error: early\n" + "a secret\n" * 50_000)
    assert found().errors == ["error: early"]
    assert len(found().kept) < 4100
    assert {line for line in found().kept.splitlines() if line[0] != "["} == {"a secret"}


def produced(folder, pattern, act):
    marked = mark(Inspection(produces=f"{folder}/{pattern}"), may_read=True)
    act()
    found = inspect(marked)
    return found.produced or found.not_produced.why.code


def test_only_files_that_the_run_wrote_are_its_products(tmp_path):
    old, new = tmp_path / "db[1].1", tmp_path / "db[1].0"
    old.write_text("old")
    assert produced(tmp_path, "db[1].*", lambda: None) == "not_produced"
    assert produced(tmp_path, "db[1].*", lambda: old.chmod(0o600)) == "not_produced"
    assert produced(tmp_path, "db[1].*", lambda: old.rename(tmp_path / "db[1].2")) == "not_produced"
    assert produced(tmp_path, "db[1].*", lambda: new.write_text("fresh")) == 5
    assert produced(tmp_path, "db[1].0", lambda: new.write_text("")) == "produced_empty"
    assert produced(tmp_path, ".", lambda: None) == "produces_a_folder"


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_nothing_is_empty_even_when_it_is_compressed(tmp_path, compress):
    write = (tmp_path / "db").write_bytes
    assert produced(tmp_path, "db", lambda: write(compress(b""))) == "produced_empty"
    assert produced(tmp_path, "db", lambda: write(compress(b"a"))) == len(compress(b"a"))


def test_only_another_job_of_the_same_owner_makes_a_log_shared():
    files = SharedFiles()
    first, again, users, other = (
        Writer("/log", job, owner)
        for job, owner in [("a", None), ("a", None), ("b", "ann"), ("c", None)]
    )
    for writer in (first, again, users):
        files.enter(writer, [f"secret of {writer.job}"])
    files.leave(again)
    assert (first.was_alone, files.may_read(first), files.may_read(users)) == (True, True, False)
    files.enter(other, [])
    assert (first.was_alone, again.was_alone, other.was_alone) == (False, True, False)
    assert files.secrets_of_all_writers(other) == {"secret of a", "secret of b"}


def test_a_call_that_hangs_holds_up_no_other_and_costs_one_thread():
    poller, released, heard = Poller(), threading.Event(), []
    calls = BackgroundCalls(poller)

    def start(path, call):
        calls.start(path, call, on_result=heard.append, on_failure=heard.append, timeout=0.3)

    def hear(count):
        poller.poll(0.01)
        calls.work(read_clocks())
        return len(heard) == count

    start("hung", released.wait)
    start("sound", lambda: "fine")
    until(lambda: hear(2))
    start("hung", lambda: pytest.fail("a second thread was sent after the first"))
    until(lambda: hear(3))
    released.set()
    assert heard == ["fine", *["its file system does not answer"] * 2]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("error-pattern", "a(", "missing )"),
        ("error-pattern", "ERROR|", "empty text"),
        ("error-pattern", "(|)" * 60 + "x?", "empty text"),
        ("error-pattern", "[[:digit:]]", "sets within sets"),
        ("error-pattern", "a" * 1001, "at most 1,000"),
        ("min-duration", "quick", "not a duration"),
        ("produces", "/b/db-$(date +%F).gz", "no command or date"),
        ("produces", "/b/db-%Y.gz", "no command or date"),
        ("produces", "${B:-/b}/db.gz", "only $NAME"),
        ("produces", "/b/db-????", "the only pattern"),
        ("error-pattern", "off", "none"),
        ("produces", "/b/", "a folder"),
        ("read-logs", "maybe", "true"),
    ],
)
def test_a_bad_option_names_its_cause(key, value, cause):
    with pytest.raises(PycronError) as error:
        read_option(key, value)
    assert error.value.message.startswith(key)
    assert cause in error.value.message


@pytest.mark.parametrize(
    ("options", "cause"),
    [(r"error-pattern=E\d+", "backslashes"), ("min-duration=1h timeout=1m", "not below timeout")],
)
def test_options_that_cannot_mean_what_they_say_are_refused(options, cause):
    with pytest.raises(AssertionError, match=cause):
        load(f"# pycron: {options}\n@daily x\n")
