import errno
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from pycron.log.backpressure import Backpressure, Holdup
from pycron.log.logfile import LogFile, open_log
from tests.harness import until


@pytest.fixture
def path(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs" / "log"


@pytest.fixture
def log(path):
    # The descriptor stays open, since the log's thread lasts as long as the process.
    log = LogFile(open_log(str(path)), str(path))
    log.describe_gap = lambda lines: b"%d missing\n" % lines
    yield log
    log.close(time.monotonic())


def send(log, data):
    log.write(data)
    log.flush()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), MemoryError()])
def test_lines_that_could_not_be_written_are_counted_in_their_place(log, path, monkeypatch, error):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fail)
        send(log, b"one\ntwo\n")
        until(log.take_loss)
    send(log, b"three\n")
    until(lambda: path.read_text() == "2 missing\nthree\n", timeout=5)


def test_a_log_whose_folder_was_removed_goes_on_when_it_is_back(log, path):
    shutil.rmtree(path.parent)
    send(log, b"one\n")
    until(log.take_loss)
    path.parent.mkdir()
    send(log, b"two\n")
    until(lambda: path.exists() and path.read_text() == "1 missing\ntwo\n", timeout=5)


class SlowFile:
    is_file, late = False, 0.0

    def lateness(self):
        return self.late

    def is_worth_waiting_for(self):
        return self.is_behind


def test_short_waits_add_up_to_a_second_for_each_run():
    pressure, file, delay, waits = Backpressure(), SlowFile(), Holdup(), 0
    for _ in range(10):
        file.is_behind, pressure.is_letting_go = True, False
        waits += pressure.hold(delay, file)
        file.late, file.is_behind = file.late + 0.25, False
        assert not pressure.is_holding()
    file.is_behind = True
    assert waits == 4
    assert pressure.hold(Holdup(), file)


def test_warnings_loggers_and_tracebacks_are_json_in_the_json_log():
    script = """
import logging, sys, threading, warnings
from pycron.log import log, logfile, strays
from pycron.model.settings import Settings
from pycron.schedule.zones import get_zone
strays.capture(settings := Settings(log_format="json"))
print("early", file=sys.stderr)
log.Log(settings, get_zone("UTC"), logfile.LogFile(1), None)
warnings.simplefilter("default")
warnings.warn("careful")
logging.getLogger("library").error("complaint")
(thread := threading.Thread(target=lambda: 1 / 0)).start()
thread.join()
raise KeyError("fatal")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    said = " ".join(json.loads(line)["msg"] for line in (done.stderr + done.stdout).splitlines())
    for word in ("early", "careful", "complaint", "ZeroDivisionError", "KeyError: 'fatal'"):
        assert word in said
