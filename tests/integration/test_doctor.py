"""`pycron doctor`, on files and through a live scheduler."""

import json
import time

from pycron.journal.reader import Journal
from tests.harness import entry, need_program, need_root, until

YEARLY = "0 0 1 1 *"
BROKEN = {
    "nope | gzip": "nope is not on the job's PATH",
    "nice -n 5 tool": "it is at",
    "export A=1; nope": "nope is not on",
    "./plain": "is not executable",
    "./crlf": "CRLF",
    "./orphan": "/no/such does not exist",
    "./lost": "nope is not on",
    "cd absent && ./x": "the directory for cd",
    "cd bin && ./plain": "bin/plain does not exist",
    "touch ran > absent/log": "the directory for a redirect",
    "true &> /dev/null": "&> is bash syntax",
    "source ./plain": "source is bash syntax",
}
SOUND = [
    *(
        "touch ran",
        "export PATH=bin; tool",
        "nope || true",
        "true || nope",
        "test -x nope && nope",
        "$X/nope",
    ),
    *("command -v nope && nope", "mkdir new && cd new", "echo '&> | nope' 2>&1"),
    *("PATH=bin tool", ". ./plain; nope", "cd bin && ./tool", "echo a # | nope"),
]


def test_it_finds_what_is_sure_to_fail_and_runs_nothing(box):
    box.env["PATH"] = "/usr/bin:/bin"
    box.write("plain", "true\n")
    box.write("bin/tool", "#!/bin/sh\n", 0o755)
    box.write("crlf", "#!/bin/sh\r\n", 0o755)
    box.write("orphan", "#!/no/such\n", 0o755)
    box.write("lost", "#!/usr/bin/env nope\n", 0o755)
    commands = [*BROKEN, *SOUND]
    text = "".join(entry(f"j{n}", YEARLY, each) for n, each in enumerate(commands))
    text += entry("env", YEARLY, "true", "env-file=gone") + entry("cwd", YEARLY, "true", "cwd=gone")
    box.write("crontab", f"SHELL={need_program('dash')}\n{text}")
    problems = box.json("doctor", "crontab", expect=1)["problems"]
    found = {each["job"]: each["message"] for each in problems if each["severity"] == "error"}
    assert "env-file" in found.pop("env")
    assert "does not exist" in found.pop("cwd")
    assert [commands[int(name[1:])] for name in found] == list(BROKEN)
    for expected, message in zip(BROKEN.values(), found.values(), strict=True):
        assert expected in message
    assert any("no alert target" in each["message"] for each in problems)
    assert not (box.folder / "ran").exists()


def test_it_looks_with_the_rights_of_the_jobs_user(box):
    need_root()
    tool = box.write("tool", "#!/bin/sh\n", 0o700)
    box.write("crontab", entry("a", YEARLY, tool, "user=nobody") + entry("b", YEARLY, tool))
    problems = box.json("doctor", "crontab", expect=1)["problems"]
    assert [each["job"] for each in problems if each["severity"] == "error"] == ["a"]


def test_the_scheduler_answers_with_its_own_path_and_warns_once_of_each_job(box):
    assert "a file is needed" in box.run("doctor", expect=2).stderr
    box.write("own/tool", "#!/bin/sh\n", 0o755)
    text = entry("a", YEARLY, "tool") + entry("b", YEARLY, "nope")
    box.start(text, env=box.env | {"PATH": f"{box.folder}/own:{box.env['PATH']}"})
    problems = box.json("doctor", expect=1)["problems"]
    assert [each["job"] for each in problems if each["job"]] == ["b"]
    until(lambda: "nope is not on" in box.log)
    box.write("crontab", entry("c", YEARLY, "other") + text)
    box.run("reload")
    until(lambda: "other is not on" in box.log)
    assert box.log.count("nope is not on") == 1


def test_the_scheduler_counts_the_findings_that_it_does_not_show(box):
    box.start("".join(f"{YEARLY} ./absent {number}\n" for number in range(250)))
    until(lambda: "50 more findings are not shown" in box.log)
    assert box.log.count("absent does not exist") == 200


def test_it_sees_through_variables_and_shows_no_secret(box):
    box.write("app/here.sh", "#!/bin/sh\n", 0o755)
    commands = {
        "$APP/run.sh": f"{box.folder}/app/run.sh does not exist",
        "cd $APP && ./run.sh": f"{box.folder}/app/run.sh does not exist",
        "sh $APP/run.sh": f"{box.folder}/app/run.sh does not exist",
        "$APP/here.sh >> $APP/logs/x.log": f"{box.folder}/app/logs, the directory for a redirect",
        "$INSIDE/run.sh": "/no/***/run.sh does not exist",
        "cd $APP && ./here.sh": None,
        "/no/$PIN/run.sh": None,
    }
    text = f"APP={box.folder}/app\nDB_PASSWORD=hunter2two\nINSIDE=/no/hunter2two\nPIN=4711\n"
    text += "".join(entry(f"j{n}", YEARLY, each, "secrets=PIN") for n, each in enumerate(commands))
    box.start(text)
    for words in ([], ["crontab"]):
        problems = box.json("doctor", *words, expect=1)["problems"]
        found = {each["job"]: each["message"] for each in problems if each["job"]}
        for number, expected in enumerate(commands.values()):
            assert expected in found[f"j{number}"] if expected else f"j{number}" not in found


def test_a_program_that_has_gone_is_one_alert_across_restarts(box):
    box.env["PYCRON_TEST_WAIT_SCALE"] = "0.001"
    program = box.write("app/run.sh", "#!/bin/sh\n", 0o755)
    time.sleep(2.1)  # it must be older than the slot
    text = f"APP={program.parent}\n" + entry("monthly", YEARLY, "$APP/run.sh")
    flags = "--notify-command", "cat >> alerts; echo >> alerts"

    def events():
        return [json.loads(line)["event"] for line in box.lines("alerts") if line.endswith("}")]

    def is_noted():
        with Journal.open(str(box.state)) as journal:
            return journal.program_records()

    box.start(text, *flags)
    box.run("trigger", "monthly")
    until(is_noted)
    box.stop()
    program.unlink()
    box.start(text, *flags)
    [concern] = until(box.concerns)
    assert concern["reason"] == f"the program {program} does not exist; it is needed by monthly"
    until(events)
    box.stop()
    box.start(text, *flags)
    box.wait_for_journal()
    assert box.concerns() == [concern]
    box.write("app/run.sh", "#!/bin/sh\n", 0o755)
    until(lambda: "recovery" in events())
    assert events() == ["scheduler", "recovery"]


MODULE = """
import os
open("imported", "a").write(os.environ["WHO"] + "\\n")
def work():
    open("called", "w")
number = 1
"""


def test_only_an_explicit_doctor_imports_a_call_jobs_module(box):
    box.env["PYCRON_TEST_WAIT_SCALE"] = "0.2"
    box.write("app/tasks.py", MODULE)
    box.write("app/leaky.py", "import os; raise SystemExit(os.environ['DB_PASSWORD'])")
    box.write("app/stuck.py", "import time; time.sleep(60)")
    expected = {
        "stuck:work": "took too long",
        "tasks:work": None,
        "tasks:wrok": "has no attribute 'wrok'",
        "tasks:number": "not a function",
        "absent:work": "No module named 'absent'",
        "leaky:work": "SystemExit: ***",
    }
    text = '[jobs.shell]\nschedule = "@manual"\ncommand = "nope"\n'
    for number, target in enumerate(expected):
        text += f'[jobs.j{number}]\nschedule = "@manual"\ncall = "{target}"\ncwd = "app"\n'
        text += 'env = { WHO = "job", DB_PASSWORD = "hunter2two" }\n'
    box.start(text, file="jobs.toml")
    until(lambda: "nope is not on" in box.log)
    assert not (box.folder / "app/imported").exists()
    for words in ([], ["jobs.toml"]):
        problems = box.json("doctor", *words, expect=1)["problems"]
        found = {each["job"]: each["message"] for each in problems if each["job"]}
        for number, part in enumerate(expected.values()):
            assert part in found[f"j{number}"] if part else f"j{number}" not in found
    assert set(box.lines("app/imported")) == {"job"}
    assert not (box.folder / "app/called").exists()


def test_a_module_is_imported_as_the_jobs_user(box):
    need_root()
    # The tests' own Python may be closed to that user. The fifth word is the answer's descriptor.
    python = box.write("app/python", '#!/bin/sh\necho "$(id -un) in $PWD" >&"$5"; exit 1\n', 0o755)
    text = f'[jobs.a]\nschedule = "@manual"\ncall = "tasks:work"\ncwd = "{python.parent}"\n'
    box.write("jobs.toml", f'{text}user = "nobody"\npython = "{python}"\n')
    problems = box.json("doctor", "jobs.toml", expect=1)["problems"]
    assert f"nobody in {python.parent}" in problems[0]["message"]
