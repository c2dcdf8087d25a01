"""What `show`, `why`, `ps`, `logs` and `trigger` say of a pipeline."""

from tests.harness import entry, until

WAIT = "until test -e go; do sleep 0.05; done"


def test_show_and_why_name_the_step_that_holds_a_pipeline_up(box):
    box.start(
        entry("orders", "@manual", "true")
        + entry("clean", "@after orders", f"{WAIT}; exit 4")
        + entry("index", "@after orders", "true")
        + entry("report", "@after clean,index", "true")
        + entry("send", "@after report", "true")
    )
    box.run("trigger", "orders")
    box.wait_for("index", "succeeded")
    for job in ("report", "send"):
        answer = box.run("why", job).stdout
        assert "has not yet run" in answer and "it waits for clean: run" in answer
    box.write("go", "")
    box.wait_for("send", "skipped")
    answer = box.json("why", "send")
    assert "clean failed" in answer["reason"] and "exit 4" in answer["details"][0]
    drawn = box.run("show", "index").stdout.split("Pipeline\n")[1].split("\n\n")[0]
    assert [" ".join(line.split(" 20")[0].split()) for line in drawn.splitlines()] == [
        "orders succeeded",
        "├ clean failed",
        "└ index succeeded",
        "└ report (after clean,index) skipped",
        "└ send skipped",
    ]
    assert box.json("show", "send")["pipeline"][3]["after"] == ["clean", "index"]


def test_a_wait_for_a_need_names_the_job_and_no_time(box):
    box.start(entry("prices", "@manual", WAIT) + entry("a", "@manual", "echo hi", "needs=prices"))
    box.run("trigger", "prices")
    waiter = box.spawn([*box.python, "trigger", "a", "--wait"])
    until(lambda: "pycron: a is waiting for prices" in box.log)
    assert "for prices, which it needs" in box.run("ps", env=box.env | {"COLUMNS": "200"}).stdout
    answer = box.json("why", "a")
    assert answer["reason"].endswith("which it needs") and "still running" in answer["details"][0]
    alone = box.run("trigger", "a", "--file", "crontab")
    assert alone.stdout == "hi\n" and "does not wait for prices" in alone.stderr
    box.write("go", "")
    assert waiter.wait(15) == 0


def test_nothing_to_do_is_no_failure_and_keeps_its_output(box):
    box.start(entry("a", "@manual", "echo empty; exit 3", "skip-codes=3"))
    for flags in (["--wait"], ["--file", "crontab"]):
        done = box.run("trigger", "a", *flags)
        assert done.stdout == "empty\n" and "nothing to do (exit 3)" in done.stderr
    assert "| empty" in box.run("logs", "a").stdout
    answer = box.json("why", "a")
    assert answer["ran"] and "skip-codes" in answer["reason"]
    assert box.json("status")["recent"] == []
