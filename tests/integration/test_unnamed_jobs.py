"""Wherever an unnamed job is listed, its command is too."""

import json

from playwright.sync_api import expect

from tests.harness import entry, until
from tests.integration.test_web import MARKUP, Site, page  # noqa: F401

PREAMBLE = "cd . && env SOMETHING=rather-long-and-of-no-interest-to-anyone ANOTHER=just-the-same"


def test_each_listing_and_the_alert_give_the_command(box):
    hook = "# pycron: notify-command='cat >>alerts'\n#Ansible: Send the digest\n"
    lasting = "@reboot cd . && tail -f /dev/null\n"
    failing_line = f"@reboot {PREAMBLE} false digest --password=hunter2x\n"
    box.start(hook + failing_line + lasting, "--grace", "0s")
    failing = box.jobs()[0]["name"]
    box.wait_for(failing, "failed")
    box.wait_for_journal()
    for command in ("ls", "status", "stats", "logs", "events"):
        shown = box.run(command, expect=int(command == "status")).stdout
        assert "false digest --password=***" in shown, command
    assert "false digest" in box.run("why", failing).stdout
    assert "# Send the digest" in box.run("ls").stdout
    assert "tail -f /dev/null" in box.run("ps").stdout
    alert = json.loads(until(lambda: box.lines("alerts"))[0])
    assert alert["title"].startswith(f"{failing} (false digest --password=***) failed")
    assert f"Command: {PREAMBLE} false digest --password=***\n" in alert["message"]
    assert "About: Send the digest\n" in alert["message"]


def test_ls_keeps_names_and_schedules_whole_at_80_columns(box):
    name = "a-name-that-someone-made-far-too-long-to-fit"
    minutes = ",".join(map(str, range(0, 60, 5)))
    text = (
        entry(name, "@daily", "true") + f"{minutes} 8-18 * * mon-fri {PREAMBLE} ./report weekly\n"
    )
    box.write("jobs", text)
    box.env["COLUMNS"] = "80"
    shown = box.run("ls", "jobs").stdout
    for whole in (
        *box.run("ls", "jobs", "--names").stdout.split(),
        f"{minutes} 8-18 * * mon-fri",
        "./report weekly",
    ):
        assert whole in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_the_names_in_a_file_with_no_jobs_are_not_the_schedulers(box):
    box.start(entry("running", "@daily", "true"))
    box.write("empty", "# nothing yet\n")
    assert box.run("ls", "--names").stdout == "running\n"
    assert box.run("ls", "empty", "--names").stdout == ""


def test_an_ansible_comment_describes_only_the_job_below_it(box):
    box.write(
        "jobs",
        "# pycron: name=a\n#Ansible: first\n@daily a\n"
        "#Ansible: second\n# pycron: description=mine\n@daily b\n"
        "#Ansible: disabled\n#@daily c\n@daily d\n"
        "#Ansible: gone\n\n@daily e\n"
        "#Ansible: None\n@daily f\n",
    )
    assert not box.json("check", "jobs")["problems"]
    jobs = box.json("ls", "jobs")
    assert jobs[0]["name"] == "a"
    assert [job["options"].get("description") for job in jobs] == [
        "first",
        "mine",
        None,
        None,
        None,
    ]


def test_the_dashboard_gives_the_command_as_text(box, page):  # noqa: F811
    command = f"false '{MARKUP}'"
    site = Site(box, "--grace", "0s", crontab=f"@reboot {command}\n@reboot tail -f /dev/null\n")
    box.wait_for(box.jobs()[0]["name"], "failed")
    page.goto(site.link)
    for path in ("/", "/runs", "/events", "/timeline"):
        page.goto(site.url + path)
        shown = page.locator(".job-command", has_text="false").first
        expect(shown).to_have_attribute("title", command)
    page.goto(f"{site.url}/queue")
    expect(page.locator(".job-command")).to_have_text("tail -f /dev/null")
