"""After an upgrade, today's commands meet a released scheduler that is still running."""

from tests.harness import PYCRON, entry
from tests.releases import unpack


def test_it_can_be_checked_reloaded_paused_and_stopped(box, tmp_path):
    box.python = unpack("0.2.0", tmp_path)
    scheduler = box.start(entry("a", "@daily", "true"))
    box.python = PYCRON
    assert box.run("health").stdout == "healthy\n"
    box.write("crontab", entry("a", "@daily", "true") + entry("b", "@daily", "true"))
    assert box.json("reload") == {"jobs": 2, "errors": 0, "problems": []}
    assert box.run("pause", "a").stdout.startswith("Paused a ")
    box.run("stop")
    assert scheduler.wait(15) == 0
