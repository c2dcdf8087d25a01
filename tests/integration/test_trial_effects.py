"""What a trial's process is given, and what the scheduler leaves undone for it."""

import urllib.request

from pycron.control.client import ask
from pycron.journal.reader import Journal
from pycron.model.orders import Trial
from tests.harness import entry, free_port, until


def try_out(box, job, **variables):
    ask(str(box.state), Trial(job, variables or None))


def test_its_variables_win_over_the_jobs_and_do_not_last(box):
    box.write("env", "FILED=file\n")
    command = "echo $PLAIN $FILED"
    box.start("PLAIN=crontab\n" + entry("a", "@manual", command, "env-file=env"))
    try_out(box, "a", PLAIN="one", FILED="two")
    box.wait_for("a", "succeeded")
    box.run("trigger", "a")
    outputs = [run["stdout"] for run in box.wait_for("a", "succeeded", 2)]
    assert outputs == ["one two\n", "crontab file\n"]


def test_it_can_hand_values_on_as_a_real_run_does_although_nothing_follows(box):
    head = entry("a", "@manual", 'echo N=1 >> "$PYCRON_OUTPUT"')
    box.start(head + entry("b", "@after a", "true"))
    try_out(box, "a")
    box.wait_for("a", "succeeded")
    box.wait_until_idle()
    assert not box.runs("b")


def test_its_failure_reaches_no_mail_ping_alert_histogram_or_record_of_changes(box, hook):
    box.write("bin/sendmail", "#!/bin/sh\ncat >> letters\n", 0o755)
    options = f"ping=http://{hook.address}/ping notify-command='cat >> alerts'"
    job = entry("a", "@yearly", 'echo "said $WORD"; exit ${CODE:-0}', options)
    port = free_port()
    box.start(f"PATH={box.folder}/bin:/bin\nMAILTO=ops\nWORD=real\n{job}", "--metrics", port)
    box.run("trigger", "a", "--wait")
    try_out(box, "a", WORD="trial", CODE="1")
    box.wait_for("a", "failed")
    with Journal.open(str(box.state), is_live=True) as journal:
        assert journal.breakage("a") is None
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        assert 'pycron_run_duration_seconds_count{job="a"} 1.0\n' in response.read().decode()
    box.stop()  # which first sends all that is waiting
    assert "said real" in box.read("letters")
    assert "said trial" not in box.read("letters")
    assert [path.partition("?")[0] for path, *_ in hook.requests] == ["/ping/start", "/ping/0"]
    assert not box.read("alerts")
    assert "trial failed" in box.log


def test_sentry_hears_of_a_real_failure_but_not_of_a_trials(box, hook):
    box.write("crontab", entry("a", "@yearly", "exit ${CODE:-3}"))
    flags = "-sentry-dsn", f"http://key@{hook.address}/1"
    box.scheduler = box.spawn([*box.python, "compat", "supercronic", *flags, "crontab"])
    until(box.is_up)
    try_out(box, "a", CODE="4")
    box.wait_for("a", "failed")
    box.run("trigger", "a")
    box.wait_for("a", "failed", 2)
    box.stop()
    assert len(hook.requests) == 1
