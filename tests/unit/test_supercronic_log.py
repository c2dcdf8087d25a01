import time

from pycron.core.actions import Start
from pycron.log.logfile import LogFile
from pycron.log.supercronic import SupercronicLog
from pycron.model.job import Job
from pycron.model.run import Run
from pycron.model.settings import Settings
from pycron.schedule.triggers import Manual
from pycron.schedule.zones import get_zone


def test_a_change_of_zone_does_not_restart_the_count_of_iterations(capfd):
    job = Job("a", "@manual", Manual(), get_zone("UTC"), "true")
    log = SupercronicLog(Settings(log_style="supercronic"), job.zone, LogFile(1), None)
    log.started(Start(Run(1, 1, "a", 0), job), 5)
    log.use_zone(get_zone("Asia/Tokyo"))
    log.started(Start(Run(2, 2, "a", 0), job), 6)
    log.close(time.monotonic() + 5)
    assert "iteration=1" in capfd.readouterr().err
