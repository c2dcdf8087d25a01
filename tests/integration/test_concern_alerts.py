"""The scheduler's own alerts, storms, exact pings and the heartbeat."""

import json
import signal

import pytest

from tests.harness import entry, until


def answer_gets(hook, text=b"OK"):
    def get(self):
        hook.requests.append((self.path, None, 200))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text)

    hook.RequestHandlerClass.do_GET = get


@pytest.mark.short_waits
def test_a_broken_file_alerts_each_distinct_target_once_even_across_a_crash(box, hook):
    hook.status, url = 500, f"notify=json://{hook.address}"
    text = entry("a", "@daily", "true", url) + entry("b", "@daily", "true", url)
    text += entry("c", "@daily", "true", f"{url}/deaf notify-on=failure")
    box.start(text)
    box.write("crontab", text + "61 * * * * true\n")
    until(lambda: "answered 500" in box.log)
    box.wait_for_journal()
    box.stop(signal.SIGKILL)
    hook.status = 200
    box.start(text)
    until(lambda: len(hook.alerts) == 2)
    assert [each["title"].split(" on ")[0] for each in hook.alerts] == [
        "pycron has a fault",
        "pycron recovered",
    ]
    assert {path for path, *_ in hook.requests} == {"/"}


def test_mailto_hears_that_a_reload_left_no_job(box):
    box.write("bin/sendmail", "#!/bin/sh\ncat > letter\n", 0o755)
    box.start(f"PATH={box.folder}/bin:/bin\nMAILTO=ops\n" + entry("a", "@daily", "true"))
    box.write("crontab", "")
    box.run("reload")
    until(lambda: "no job at all" in box.read("letter"))


def test_a_storm_is_two_messages_and_a_hook_gets_every_event(box, hook):
    text = "".join(entry(f"a{n}", "@reboot", "false") for n in range(6))
    box.start(text, "--notify", f"json://{hook.address}", "--notify-command", "cat >> events")
    until(lambda: len(box.lines("events")) == 6 and hook.alerts)
    assert len(hook.alerts) == 1
    box.stop()
    assert hook.alerts[1]["message"].count("exit 1") == 5
    concern = json.loads(box.lines("events")[0])["concern"]
    assert set(concern) == {"kind", "job", "reason", "since", "run", "quiet"}


def test_exact_pings_and_an_unknown_check(box, hook):
    answer_gets(hook, b"OK (not found)")
    box.start(entry("a", "@reboot", "false", f"ping-failure=http://{hook.address}/p/?s=down"))
    until(lambda: "does not know that check" in box.log)
    assert hook.requests[0][0] == "/p/?s=down"


def test_the_heartbeat_is_sent_and_hidden_from_jobs(box, hook):
    answer_gets(hook)
    box.env["BEAT"] = f"http://{hook.address}/s3cret"
    box.start(entry("a", "@reboot", "echo x${BEAT+set}"), "--heartbeat", "env:BEAT")
    assert until(lambda: hook.requests)[0][0] == "/s3cret"
    assert box.wait_for("a", "succeeded")[0]["stdout"] == "x\n"
    said = box.run("run", "crontab", "--heartbeat", "ftp://s3cret", expect=2).stderr
    assert "--heartbeat: ftp://*** is not" in said
