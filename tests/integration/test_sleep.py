"""An idle scheduler sleeps, and still notices every change once it is asleep."""

import re
import shutil
import sys
import threading
import time
from pathlib import Path

import pytest

from pycron.daemon.reload import Reloader
from pycron.model.settings import Settings
from pycron.runtime import change_monitor
from pycron.runtime.poller import Poller
from pycron.runtime.watched import Watched
from tests.harness import entry, free_port, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems poll")

FIRST, SECOND = (entry(name, "@yearly", "true") for name in ("first", "second"))


def wake_ups(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/status")
    return sum(int(re.search(r"\nvoluntary\w+:\s*(\d+)", each.read_text())[1]) for each in threads)


def wait_until_asleep(box):
    """Wait for a stretch with no wake-up, which is longer than any poll's."""
    since = {}

    def has_slept():
        now = time.monotonic()
        return now - since.setdefault(wake_ups(box.scheduler.pid), now) > 1.5

    until(has_slept, timeout=30)


def wait_for_the_second(box):
    until(lambda: [job["name"] for job in box.jobs()] == ["second"], timeout=10)


def test_with_every_endpoint_and_after_a_failed_run_it_sleeps(box, hook):
    failing = entry("a", "@reboot", "false", f"notify=json://{hook.address}")
    box.start(FIRST + failing, "--metrics", free_port(), "--web", free_port())
    until(lambda: hook.alerts)
    wait_until_asleep(box)


def test_it_wakes_for_an_edit_and_then_for_a_new_calendar(box):
    box.start(FIRST)
    wait_until_asleep(box)
    box.write("days/off", "2020-01-01\n")
    box.write("crontab", entry("second", "@daily", "true", "skip-on=days/off"))
    wait_for_the_second(box)
    wait_until_asleep(box)
    box.write("days/off", "no date\nnor this\n")
    until(box.concerns, timeout=10)


def test_it_wakes_for_a_swapped_link_on_the_way(box):
    box.write("config/v1/crontab", FIRST)
    box.write("config/v2/crontab", SECOND)
    (box.folder / "config/..data").symlink_to("v1")
    (box.folder / "config/crontab").symlink_to("..data/crontab")
    box.start(file="config/crontab")
    wait_until_asleep(box)
    (box.folder / "config/..new").symlink_to("v2")
    (box.folder / "config/..new").rename(box.folder / "config/..data")
    wait_for_the_second(box)


def test_it_wakes_when_a_folder_on_the_way_is_replaced(box):
    box.write("app/live/etc/crontab", FIRST)
    box.write("app/next/etc/crontab", SECOND)
    box.start(file="app/live/etc/crontab")
    wait_until_asleep(box)
    (box.folder / "app/live").rename(box.folder / "app/old")
    (box.folder / "app/next").rename(box.folder / "app/live")
    wait_for_the_second(box)


def test_it_wakes_for_a_new_file_in_a_folder(box):
    (box.folder / "cron.d").mkdir()
    box.start(file="cron.d")
    wait_until_asleep(box)
    box.write("cron.d/new", SECOND)
    wait_for_the_second(box)


def test_it_wakes_for_a_removed_state_directory(box):
    box.start(FIRST)
    wait_until_asleep(box)
    shutil.rmtree(box.state)
    until(box.is_up, timeout=10)


@pytest.fixture
def subscription():
    from pycron.runtime.subscription import Subscription

    subscription = Subscription()
    with open("/dev/ptmx") as never_readable:
        subscription.interrupt = never_readable.fileno()
        yield subscription
    subscription.close()


def test_a_file_system_that_may_change_unannounced_is_not_trusted(subscription):
    with pytest.raises(OSError, match="without the kernel's knowing"):
        subscription.subscribe(
            [Watched("/proc/version", contents_matter=True)], subscription.interrupt
        )


def test_a_change_that_the_kernel_kept_quiet_about_is_found_by_a_look(subscription, box):
    path = box.write("crontab", FIRST)
    subscription.subscribe([Watched(str(path), contents_matter=True)], subscription.interrupt)
    path.unlink()
    assert subscription._inotify.read()
    looks = []
    look = subscription._look
    subscription._look = lambda: (
        looks.append(1) or (look() if len(looks) < 5 else pytest.fail("unseen"))
    )
    subscription.wait(look_every=0.01)
    assert looks


def test_a_loop_that_was_stalled_through_a_change_still_looks(box, monkeypatch):
    monkeypatch.setattr(change_monitor, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(change_monitor, "_OVERLAP_SECONDS", 0.2)
    path, poller, subscriptions = box.write("crontab", FIRST), Poller(), []

    def watched():
        subscriptions.append(time.monotonic())
        if len(subscriptions) > 2:
            raise SystemExit  # ends the thread
        return [Watched(str(path), contents_matter=True)]

    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    watcher = change_monitor.ChangeMonitor(poller, watched)
    watcher.start()
    until(lambda: poller.poll(0) or not watcher.must_poll())
    path.write_text(SECOND)
    until(lambda: len(subscriptions) > 1 and time.monotonic() > subscriptions[1] + 0.4)
    poller.poll(0)
    assert watcher.must_poll()
    watcher.renew()
    until(lambda: "monitor" not in [each.name for each in threading.enumerate()])


def test_what_was_posted_behind_a_failure_does_not_wait_for_the_next_wake_up():
    poller, called = Poller(), []
    poller.post_failure(ValueError())
    poller.post(lambda: called.append(time.monotonic()))
    with pytest.raises(ValueError):
        poller.poll(0)
    began = time.monotonic()
    poller.poll(5)
    assert called[0] - began < 4


def test_it_keeps_looking_for_a_user_whom_a_directory_server_has_yet_to_name(box, monkeypatch):
    accounts = {}
    monkeypatch.setenv("PYCRON_ROOT", str(box.folder))
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr("pycron.config.discover.find_account", accounts.get)
    box.write("spool/remote", "@yearly true\n")
    spool = str(box.folder / "spool")
    reloader = Reloader(Settings(discover=True, dialect="busybox", spool=spool))
    reloader.first_load()
    assert reloader.reload(is_asked=False) is None
    assert reloader.needs_another_look
    accounts["remote"] = object()
    until(lambda: reloader.reload(is_asked=False))
    assert not reloader.needs_another_look
