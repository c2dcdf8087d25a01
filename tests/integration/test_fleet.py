"""Real schedulers report to a real Redis, and one of them alerts when another goes quiet."""

import json
import signal

import pytest
import yaml

from pycron.errors import PycronError
from pycron.fleet.view import find_job, forget_machine, read_fleet
from pycron.schedule.zones import get_zone
from tests.harness import EVERY_SECOND, ROOT, entry, free_port, until

UTC = get_zone("UTC")
NIGHTLY = entry("backup", "@yearly", "true")


class Machines:
    def __init__(self, make_box, redis):
        self._make_box, self.redis = make_box, redis
        self._inbox = make_box()

    def add(self, name, *flags, crontab=NIGHTLY, hook="cat >> $INBOX", url=None, period="2s"):
        box = self._make_box()
        box.env |= {"PYCRON_FLEET": url or self.redis.url, "INBOX": f"{self._inbox.folder}/alerts"}
        flags += ("--notify-command", hook) if hook else ()
        box.start(crontab, "--node", name, "--silent-after", period, *flags)
        if not url:
            until(lambda: name in self.states())
        return box

    def view(self):
        return read_fleet(self.redis.url, UTC)

    def states(self):
        try:
            return {machine.name: machine.state for machine in self.view().machines}
        except PycronError:
            return {}

    def alerts(self):
        return [json.loads(line) for line in self._inbox.lines("alerts")]

    def news(self):
        return [(alert["event"], alert["node"]) for alert in self.alerts()]

    def wait_a_period(self):
        """Wait until Redis's clock has moved on by more than any machine's period."""
        until_then = self.view().now + 3
        until(lambda: self.view().now > until_then)


@pytest.fixture
def fleet(make_box, redis):
    return Machines(make_box, redis)


def test_a_machine_that_is_killed_gets_one_alert_and_one_recovery(fleet):
    speaker, _, _ = (fleet.add(name) for name in "abc")
    speaker.stop(signal.SIGKILL)
    until(fleet.alerts)
    [alert] = fleet.alerts()
    assert alert["title"] == "machine a is silent"
    assert "a was last heard at" in alert["message"] and "next job is backup" in alert["message"]
    assert fleet.states() == {"a": "silent", "b": "ok", "c": "ok"}
    fleet.add("a")
    until(lambda: len(fleet.alerts()) > 1)
    fleet.wait_a_period()
    assert fleet.news() == [("silent", "a"), ("recovery", "a")]
    assert len(fleet.view().machines) == 3


def test_a_clean_stop_is_silent_only_once_a_slot_is_overdue(fleet):
    fleet.add("watcher", crontab="")
    fleet.add("idle").stop()
    fleet.add("busy", crontab=entry("tick", EVERY_SECOND, "true")).stop()
    until(fleet.alerts)
    fleet.wait_a_period()
    assert fleet.states() == {"busy": "silent", "idle": "stopped", "watcher": "ok"}
    assert fleet.news() == [("silent", "busy")]
    assert "due since then: tick" in fleet.alerts()[0]["message"]

    with pytest.raises(PycronError, match="still reporting"):
        forget_machine(fleet.redis.url, "watcher")
    forget_machine(fleet.redis.url, "busy")
    fleet.wait_a_period()
    assert "busy" not in fleet.states() and len(fleet.alerts()) == 1


def test_a_concern_is_reported_within_seconds_and_without_the_command(fleet):
    box = fleet.add("a", crontab=entry("dump", "@daily", "env; false words"), period="1h", hook="")
    box.run("trigger", "dump", "--wait", expect=1)
    until(lambda: fleet.states() == {"a": "concerns"}, timeout=10)
    [row] = find_job(fleet.redis.url, "dump", UTC).places
    assert [each.kind for each in row.machine.concerns] == [
        "failing"
    ] and row.job.result == "failed"
    assert "nobody is told" in fleet.view().warning
    assert "PYCRON_FLEET" not in box.runs()[0]["stdout"]
    for key in ("reports", "jobs"):
        assert "words" not in str(fleet.redis.call("HGETALL", f"pycron-fleet:{{v1}}:{key}"))
    box.run("ack", "dump")
    until(lambda: fleet.states() == {"a": "ok"}, timeout=10)


def test_another_member_speaks_when_the_first_cannot_deliver(fleet):
    fleet.add("hoarse", hook="exit 1")
    fleet.add("clear")
    fleet.add("lost", hook="").stop(signal.SIGKILL)
    until(lambda: fleet.news() == [("silent", "lost")])


def test_after_an_outage_of_redis_each_machine_gets_a_whole_period(fleet):
    first, second = fleet.add("a"), fleet.add("b", hook="")
    for process in (fleet.redis.process, second.scheduler):
        process.send_signal(signal.SIGSTOP)
    until(lambda: "no report reaches the fleet" in first.log)
    fleet.redis.process.send_signal(signal.SIGCONT)
    until(lambda: "reports reach the fleet again" in first.log)
    second.scheduler.send_signal(signal.SIGCONT)
    fleet.wait_a_period()
    assert "silent" not in [event for event, _ in fleet.news()]


def test_machines_that_redis_has_lost_are_still_watched(fleet):
    fleet.add("a")
    fleet.add("early", hook="").stop(signal.SIGKILL)
    late = fleet.add("late", hook="")
    until(lambda: fleet.redis.call("HLEN", "pycron-fleet:{v1}:silences"))
    fleet.wait_a_period()
    late.stop(signal.SIGKILL)
    fleet.redis.stop()
    fleet.redis.start()
    until(lambda: ("silent", "late") in fleet.news())
    assert fleet.states() == {"early": "silent", "late": "silent", "a": "ok"}
    assert fleet.news() == [("silent", "early"), ("silent", "late")]


def test_an_ephemeral_machine_is_forgotten_only_if_others_have_its_jobs(fleet):
    fleet.add("stays", crontab=NIGHTLY + entry("more", "@yearly", "true"))
    own = entry("own", "@yearly", "true")
    for name, crontab in {"covered": NIGHTLY, "needed": NIGHTLY + own}.items():
        fleet.add(name, "--ephemeral", crontab=crontab, hook="").stop(signal.SIGKILL)
    until(fleet.alerts)
    assert fleet.states() == {"needed": "silent", "stays": "ok"}
    assert fleet.news() == [("silent", "needed")]


def test_twins_both_say_so_but_a_replacement_is_no_twin(fleet):
    old, new = fleet.add("a", hook=""), fleet.add("a", hook="")
    until(lambda: old.concerns() and new.concerns())
    assert [machine.state for machine in fleet.view().machines] == ["concerns"] * 2
    assert "also named a" in new.concerns()[0]["reason"]
    old.stop()
    until(lambda: [machine.state for machine in fleet.view().machines] == ["ok"])


def test_a_clusters_jobs_and_concerns_are_listed_once(fleet):
    flags = "--redis", fleet.redis.url, "--cluster", "shop"
    crontab = entry("dump", "@daily", "false") + entry("tick", EVERY_SECOND, "true")
    first, second = (fleet.add(name, *flags, crontab=crontab, hook="") for name in "ab")
    first.run("trigger", "dump", "--wait", expect=1)
    fleet.wait_a_period()
    assert fleet.states() == {"a": "concerns", "b": "ok"}
    assert len(find_job(fleet.redis.url, "dump", UTC).places) == 1
    second.stop()
    fleet.wait_a_period()
    assert fleet.states() == {"a": "concerns", "b": "stopped"}


def test_jobs_go_on_without_redis_and_only_the_speaker_alerts(fleet):
    ticks = entry("tick", EVERY_SECOND, "true")
    boxes = [fleet.add(name, crontab=ticks) for name in "ab"]
    fleet.redis.stop()
    until(lambda: all(box.concerns() for box in boxes) and fleet.alerts())
    assert fleet.news() == [("scheduler", "a")]
    assert all(box.run("health").returncode == 0 for box in boxes)
    assert {run["state"] for run in boxes[0].runs()} <= {"succeeded", "running"}
    fleet.redis.start()


def test_a_bad_url_is_an_error_but_a_redis_that_is_away_is_not(fleet, box):
    box.write("crontab", NIGHTLY)
    assert "URL is not valid" in box.run("run", "crontab", "--fleet", "http://x", expect=2).stderr
    away = fleet.add("a", url=f"redis://:hunter22@127.0.0.1:{free_port()}")
    until(lambda: "no report reaches the fleet" in away.log)
    assert away.stop() == 0 and "hunter22" not in away.log


@pytest.mark.parametrize(
    "text",
    [b"\xff", b"[]", b'{"concerns": 5}', b'{"job_count": 1e999}', b"[" * 100_000, b" " * 300_000],
    ids=range(6),
)
def test_a_report_that_cannot_be_read_is_a_concern(fleet, text):
    plant(fleet.redis, text)
    [machine] = fleet.view().machines
    assert machine.concerns[0].reason == "its report cannot be read"


def test_a_report_is_only_text_and_may_be_of_a_later_version(fleet):
    concern = {"kind": "new-kind", "reason": "\x1b[2Jwiped", "extra": 1}
    plant(fleet.redis, json.dumps({"url": "javascript:alert(1)", "concerns": [concern], "x": {}}))
    [machine] = fleet.view().machines
    assert machine.url is None and machine.concerns[0][:2] == ("new-kind", "\\x1b[2Jwiped")


def plant(redis, report):
    redis.call("ZADD", "pycron-fleet:{v1}:silent_at", 1e10, "odd\t1")
    redis.call("HSET", "pycron-fleet:{v1}:reports", "odd\t1", report)


def test_the_command_lists_machines_and_one_job_and_forgets(fleet, box):
    box.env["PYCRON_FLEET"] = fleet.redis.url
    assert "no machine has reported" in box.run("fleet", expect=1).stderr
    fleet.add("app", hook="")
    assert "nobody is told" in box.run("fleet").stderr
    failing = fleet.add("db", crontab=NIGHTLY + entry("dump", "@daily", "false"))
    failing.run("trigger", "dump", "--wait", expect=1)
    until(lambda: fleet.states()["db"] == "concerns")
    assert box.run("fleet", "backup").stdout.count(" ok ") == 2  # `dump` is not its concern

    fleet.add("lost", hook="").stop(signal.SIGKILL)
    until(lambda: fleet.states()["lost"] == "silent")
    lines = box.run("fleet", expect=1).stdout.splitlines()
    assert [" ".join(line.split()[:2]) for line in lines[1:6]] == [
        *("lost silent", "silent: lost", "db concerns", "failing dump:", "app ok")
    ]
    assert lines[-1] == "3 machines: 1 silent, 1 with concerns, 1 ok"
    listed = json.loads(box.run("fleet", "--json", expect=1).stdout)
    assert [(each["name"], each["jobs"]) for each in listed] == [("lost", 1), ("db", 2), ("app", 1)]
    [row] = json.loads(box.run("fleet", "dump", "--json", expect=1).stdout)
    assert (row["name"], row["last_result"], row["last_success"]) == ("db", "failed", None)
    assert "lost was last heard" in box.run("fleet", "backup", expect=1).stdout
    assert "did you mean dump?" in box.run("fleet", "dumb", expect=1).stderr
    assert box.run("fleet", "--forget", "lost").stdout == "Forgot lost.\n"
    assert "lost" not in fleet.states()


def test_the_command_names_what_it_lacks(box):
    assert "PYCRON_FLEET" in box.run("fleet", expect=2).stderr
    assert "combined" in box.run("fleet", "a", "--forget", "b", expect=2).stderr
    away = box.run("fleet", "--fleet", f"redis://:hunter22@127.0.0.1:{free_port()}", expect=1)
    assert "Redis is unreachable" in away.stderr and "hunter22" not in away.stderr


def test_the_compose_examples_machines_watch_each_other(fleet, make_box):
    """Each runs here without its container, so only the addresses and the period differ."""
    folder, boxes = ROOT / "examples/fleet", {}
    for service in yaml.safe_load((folder / "compose.yaml").read_text())["services"].values():
        if name := service.get("hostname"):
            box = boxes[name] = make_box()
            for key, value in service["environment"].items():
                box.env[key] = value.replace("/var/lib/pycron", str(box.folder))
            box.env |= {"PYCRON_FLEET": fleet.redis.url, "PYCRON_SILENT_AFTER": "2s"}
            crontabs = folder / service["volumes"][0].partition(":")[0]
            box.start(None, "--node", name, file=str(crontabs))
    until(lambda: fleet.states() == {"app": "ok", "db1": "ok", "db2": "ok"})
    assert len(find_job(fleet.redis.url, "backup", UTC).places) == 2
    boxes["db2"].stop(signal.SIGKILL)
    until(lambda: any("db2 is silent" in box.read("alerts.jsonl") for box in boxes.values()))
    assert any("db2 is silent" in box.log for box in boxes.values())
