import json

from tests.harness import entry


def after_edit(box, old, new, expect=0):
    """Return the events of a reload from one crontab to another, as (kind, job, message)."""
    box.start(old)
    box.write("crontab", new)
    box.run("reload", expect=expect)
    box.stop()
    events = map(json.loads, box.run("events", "--json").stdout.splitlines())
    found = [(each["kind"], each["job"], each["message"]) for each in events]
    kinds = [kind for kind, _, _ in found]
    return found[
        kinds.index("loaded") + 1 : kinds.index("stopping" if "stopping" in kinds else "stopped")
    ]


def test_an_event_says_what_changed_in_a_job(box):
    old = entry("a", "0 3 1 1 *", "echo one") + entry("b", "@manual", "true")
    new = entry("a", "0 4 1 1 *", "echo two", "timeout=5m") + entry("b", "@manual", "true")
    [(job, message)] = [each[1:] for each in after_edit(box, old, new) if each[0] == "changed"]
    assert job == "a"
    assert message == (
        "changed by a reload: the command changed from `echo one` to `echo two`; "
        "the schedule changed from `0 3 1 1 *` to `0 4 1 1 *`; "
        "the option timeout changed from its default to `5m`"
    )


def test_a_variable_is_one_event_and_no_secret_is_told(box):
    def crontab(word):
        hook = f"notify-command='true {word}'"
        jobs = entry("a", "@manual", f"true --password={word}%{word}", hook)
        return f"COLOUR={word}-red\n{jobs}{entry('b', '@manual', 'true')}"

    events = after_edit(box, crontab("hunter2old"), "NEW=1\n" + crontab("hunter2new"))
    assert "hunter2" not in str(events)
    assert [each[1:] for each in events if each[0] == "changed"] == [
        (
            "a",
            "changed by a reload: the option notify-command changed; "
            "a secret in its command changed; its input changed",
        ),
        (
            None,
            "changed by a reload, for 2 jobs: "
            "variables with a new value: COLOUR; variables newly set: NEW",
        ),
    ]


def test_a_refused_reload_is_not_recorded_as_a_reload(box):
    events = after_edit(box, entry("a", "@manual", "true"), "61 * * * * true\n", expect=1)
    assert "reloaded" not in [kind for kind, _, _ in events]
    message = next(message for kind, _, message in events if kind == "refused")
    assert "the last good version stays: crontab:1: error: " in message


def test_an_unnamed_job_that_never_ran_is_removed_with_its_command(box):
    kept = entry("a", "@manual", "true")
    events = after_edit(box, kept + "@manual echo gone --password=hunter2x\n", kept)
    [message] = [message for kind, _, message in events if kind == "removed"]
    assert message == "removed by a reload: its command was `echo gone --password=***`"


def test_the_event_of_a_paired_job_says_what_changed(box):
    old = "0 3 1 1 * echo daily one\n0 5 1 1 * true\n"
    new = "0 3 1 1 * echo daily two\n" + entry("named", "0 5 1 1 *", "true")
    events = after_edit(box, old, new)
    said = "changed by a reload: the command changed from `echo daily one` to `echo daily two`"
    assert said in [message for kind, _, message in events if kind == "changed"]
    [renamed] = [message for kind, job, message in events if (kind, job) == ("changed", "named")]
    assert renamed.startswith("changed by a reload: the name changed from `true-")
    assert not {"added", "removed"} & {kind for kind, _, _ in events}
