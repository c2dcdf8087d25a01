"""After an upgrade, today's commands meet a released scheduler that is still running."""

from pycron import __version__
from tests.harness import PYCRON, entry
from tests.releases import unpack


def test_it_can_be_checked_reloaded_paused_and_stopped(box, tmp_path):
    box.python = unpack("0.2.0", tmp_path)
    scheduler = box.start(entry("a", "@daily", "true"))
    box.python = PYCRON
    assert box.run("health").stdout == "healthy\n"
    status = " ".join(box.run("status").stdout.split())
    assert f"pycron 0.2.0 is running, but {__version__} is installed; to switch, stop" in status
    box.write("crontab", entry("a", "@daily", "true") + entry("b", "@daily", "true"))
    assert box.json("reload") == {"jobs": 2, "errors": 0, "problems": []}
    assert box.run("pause", "a").stdout.startswith("Paused a ")
    box.run("stop")
    assert scheduler.wait(15) == 0
