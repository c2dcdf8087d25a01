"""A real scheduler says what is wrong, by `status` and by its alerts."""

import json

import pytest

from tests.harness import EVERY_SECOND, entry, tick, until

HOOK = ("--notify-command", "cat >> alerts")


def concerns(box):
    return {(each["job"], each["kind"]) for each in box.concerns()}


def alerts(box):
    return [(each["job"], each["event"]) for each in map(json.loads, box.lines("alerts"))]


def test_a_hang_a_wait_and_a_false_success_are_each_told_once(box):
    box.start(
        entry("hang", "@reboot", "sleep 99", "slow-after=1s lock=db priority=1")
        + entry("waits", EVERY_SECOND, "true", "late-after=1s lock=db overlap=skip")
        + entry("backup", EVERY_SECOND, "no_such_dump | gzip > backup.gz")
        + entry("fine", EVERY_SECOND, "no_such_pigz x || true"),
        *HOOK,
    )
    expected = {("hang", "slow"), ("waits", "late"), ("backup", "suspect")}
    until(lambda: concerns(box) == expected == set(alerts(box)))
    box.run("status", expect=1)
    box.run("health")
    box.run("kill", "hang")
    box.run("ack", "backup", "--normal")
    until(lambda: ("waits", "recovery") in alerts(box) and not concerns(box))
    box.run("status")
    assert sorted(alerts(box)) == sorted([*expected, ("waits", "recovery")])
    until(lambda: box.run("events", "--json").stdout.count("alert-sent") == 4)


@pytest.mark.short_waits
def test_a_broken_or_emptied_file_is_a_concern_until_it_is_mended(box):
    box.env["OUT"] = str(box.folder)
    box.start(tick(), *HOOK)
    for count, text in enumerate(["61 * * * * true\n", "# nothing\n"], 1):
        box.write("crontab", text)
        until(lambda: concerns(box) == {(None, "scheduler")})
        box.write("crontab", tick())
        mended = [(None, "scheduler"), (None, "recovery")] * count
        until(lambda: alerts(box) == mended)  # noqa: B023
        box.wait_for_journal()
        assert not concerns(box)
    box.run("status")


def test_three_nodes_alert_once(make_box, redis):
    boxes, flags = [make_box() for _ in range(3)], ("--redis", redis.url, "--cluster", "c")
    hook = ("--notify-command", f"cat >> {boxes[0].folder}/alerts")
    text = entry("a", EVERY_SECOND, "exit 3")
    for box in boxes:
        box.start(text, *flags, *hook)
    for box in boxes:
        box.write("crontab", text + "61 * * * * true\n")
    until(lambda: all(concerns(box) == {("a", "failing"), (None, "scheduler")} for box in boxes))
    boxes[1].wait_for("a", "failed", 5)
    assert sorted(alerts(boxes[0]), key=str) == [("a", "failure"), (None, "scheduler")]
    boxes[2].run("ack", "a")
    until(lambda: any(each["quiet"] for each in boxes[0].json("status", expect=1)["concerns"]))


def test_what_keeps_a_job_from_starting_does_not_keep_its_alert(box):
    box.write("settings", "A=1\n")
    jobs = entry("a", "@manual", "true", "cwd=/nope") + entry(
        "b", "@manual", "true", "env-file=settings"
    )
    box.start(jobs, "--notify-command", f"cat >> {box.folder}/alerts")
    (box.folder / "settings").unlink()
    for name in "ab":
        box.run("trigger", name)
    until(lambda: sorted(alerts(box)) == [("a", "failure"), ("b", "failure")])


def test_a_broken_line_is_logged_without_its_password(box):
    box.start(tick())
    box.write("crontab", "61 * * * * ./dump --password=hunter2222\n")
    said = box.run("reload", expect=1).stderr
    until(lambda: "--password=***" in box.log)
    assert "hunter2222" not in box.log + said
