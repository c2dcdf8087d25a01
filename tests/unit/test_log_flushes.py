import os
import time

from pycron.clock import read_clocks
from pycron.core.actions import Start
from pycron.log.log import Log
from pycron.log.logfile import LogFile
from pycron.model.job import Job
from pycron.model.run import Run
from pycron.model.settings import Settings
from pycron.recording.recorder import Recorder
from pycron.runtime.poller import Poller
from pycron.schedule.zones import get_zone


def test_a_start_waits_a_moment_for_company_but_later_starts_do_not_prolong_that(tmp_path):
    zone, descriptor = get_zone("UTC"), os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT)
    log = Log(Settings(), zone, LogFile(descriptor), None)
    start = Start(Run(1, 1, "a", 0), Job("a", "", None, zone, "true"))
    before = read_clocks()
    log.started(start, 5)
    due = log.deadline(before)
    assert before.monotonic < due < time.monotonic() + 0.1
    log.started(start, 6)
    assert log.deadline(before) == due
    log.close(time.monotonic() + 5)
    os.close(descriptor)
    assert (tmp_path / "log").read_text().count("started") == 2


def test_once_nothing_is_held_back_the_journal_and_the_log_are_due_at_once(tmp_path):
    zone, descriptor = get_zone("UTC"), os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT)
    log = Log(Settings(), zone, LogFile(descriptor), None)
    recorder, before = Recorder(Settings(), Poller(), log, None), read_clocks()
    log.started(Start(Run(1, 1, "a", 0), Job("a", "", None, zone, "true")), 5)
    recorder.note("info", "news")
    assert recorder.deadline(before) > before.monotonic < log.deadline(before)
    recorder.flush_soon()
    now = read_clocks()
    assert max(recorder.deadline(now), log.deadline(now)) <= now.monotonic
    log.close(time.monotonic() + 5)
    os.close(descriptor)
