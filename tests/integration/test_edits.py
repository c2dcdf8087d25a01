"""An edited job, in real schedulers and their journals."""

import json

from tests import releases
from tests.harness import PYCRON, entry, until


def test_history_and_pause_follow_two_edits_and_a_restart(box):
    box.write("work.sh", 'test "$2" != bad', 0o755)
    box.start("@manual sh work.sh x good\n")
    [first] = [job["name"] for job in box.jobs()]
    box.run("trigger", first)
    box.wait_for(first, "succeeded")
    box.run("pause", first)

    box.write("crontab", "@manual sh work.sh x bad\n")
    assert f"has inherited the pause of {first}" in box.run("reload").stderr
    assert f"has inherited the pause of {first}" in until(lambda: "inherit" in box.log and box.log)
    box.wait_for_journal()
    [second] = [job["name"] for job in box.jobs()]
    box.run("trigger", first)
    box.wait_for(second, "failed")
    assert "the command changed from `sh work.sh x good`" in " ".join(
        box.run("why", first).stdout.split()
    )

    box.stop()
    box.start(entry("work", "@yearly", "sh work.sh x bad"))
    assert box.job("work")["state"] == "paused"
    runs = box.runs(first, None, "-n", 5)
    assert [(run["job"], run["state"]) for run in runs] == [
        ("work", "succeeded"),
        ("work", "failed"),
    ]
    events = box.run("events", "work", "--json").stdout.splitlines()
    kinds = [json.loads(event)["kind"] for event in events]
    assert {"pause", "paired", "changed", "concern"} <= set(kinds)
    assert not {"added", "removed", "cleared"} & set(kinds)


def test_an_undelivered_alert_follows_two_edits_and_a_restart(box):
    hook = "notify-command='echo >> tries; test -e go && cat >> alerts'"
    box.start(entry("first", "@reboot", "exit 3", hook))
    until(lambda: box.lines("tries"))
    box.write("crontab", entry("second", "@reboot", "exit 3", hook))
    box.run("reload")
    box.stop()
    box.write("go", "")
    box.start(entry("third", "@manual", "exit 3", hook))
    until(lambda: "first failed" in box.read("alerts"), 5)


def test_a_run_outlives_its_edit_on_every_node(cluster):
    command = "until test -e $OUT/go; do sleep 0.1; done"
    a, b = (cluster.add(name, entry("old", "@manual", command)) for name in "ab")
    until(lambda: len(a.nodes()) == 2)
    a.run("trigger", "old")
    b.wait_for("old", "running")
    for node in (a, b):
        node.write("crontab", entry("new", "@manual", command))
        node.run("reload")
        node.wait_for("new", "running")
    cluster.shared.write("go", "")
    for node in (a, b):
        node.wait_for("new", "succeeded")
    for reader, flags in ((a, ()), (b, ()), (cluster.shared, cluster.flags)):
        assert [run["job"] for run in reader.runs("old", None, *flags)] == ["new"]


def test_a_node_that_restarts_after_the_others_reports_an_edit(cluster):
    a, b = (cluster.add(name, entry("old", "@manual", "true")) for name in "ab")
    until(lambda: len(a.nodes()) == 2)
    a.write("crontab", entry("new", "@manual", "true"))
    a.run("reload")
    until(lambda: "was old" in b.run("events").stdout)
    b.write("crontab", entry("new", "@manual", "true"))
    b.run("restart")
    until(lambda: "loaded 1 job: " in b.log)
    assert "loaded 1 job: 1 changed" in b.log


def test_the_first_start_after_an_upgrade_pairs(box, tmp_path_factory):
    renamed = "@yearly PGPASSWORD='two words' true\n"  # 0.2.0 named it after its password
    box.python = releases.unpack("0.2.0", tmp_path_factory.mktemp("release"))
    box.env["PYTHONSAFEPATH"] = "1"
    box.start(renamed + "@yearly echo a\n", wait=False)
    listed = until(lambda: json.loads(box.run("ls", "--json", expect=None).stdout or "[]"))
    for job in listed:
        until(lambda name=job["name"]: not box.run("pause", name, expect=None).returncode)
    box.stop()

    box.python = PYCRON
    box.start(renamed + "@yearly echo a b\n")
    assert not {job["name"] for job in listed} & {job["name"] for job in box.jobs()}
    assert [job["state"] for job in box.jobs()] == ["paused", "paused"]
