"""`pycron doctor`, on files and through a live scheduler."""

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
