"""Two machines with unrelated crontabs join one cluster, so the older one's jobs stop."""

import json

from tests.harness import entry, tick, until

SAID = "no job of node old runs"


def nightly(name, options=""):
    return entry(name, "@daily", "true", f"notify-command='cat >> alerts' {options}")


def events(node):
    return [json.loads(line)["event"] for line in node.lines("alerts")]


def test_the_older_node_says_so_at_once_and_a_deploy_raises_nothing(cluster):
    old = cluster.add("old", nightly("backup"))
    new = cluster.add("new", nightly("renamed") + tick())
    until(lambda: SAID in old.log)
    old.wait_for_journal()
    assert SAID in old.run("status").stdout
    cluster.more(3)
    assert old.log.count(SAID) == 1
    assert not old.concerns()
    assert old.stop() == 0
    assert SAID not in new.run("status").stdout + new.log
    assert not events(old) + events(new)


def test_it_alerts_its_own_targets_after_late_after_and_recovers(cluster):
    old = cluster.add("old", nightly("backup", "late-after=2s") + nightly("other"))
    new = cluster.add("new", nightly("report"))
    until(lambda: events(old) == ["scheduler"])
    old.wait_for_journal()
    [concern] = old.json("status", expect=1)["concerns"]
    assert SAID in concern["reason"]
    assert "crontab of new" in concern["reason"]
    new.stop()
    until(lambda: events(old) == ["scheduler", "recovery"])
    assert not events(new)
    old.wait_for_journal()
    assert not old.json("status")["warnings"]


def test_a_node_that_shares_a_job_with_the_newer_crontab_is_quiet(cluster):
    old = cluster.add("old", nightly("dropped", "late-after=1s") + tick(word="old"))
    cluster.add("new", tick(word="new"))
    until(lambda: not all(node["current"] for node in old.nodes()))
    cluster.more(4)
    assert SAID not in old.log + old.run("status").stdout
    assert not events(old)
