"""The queue, the commands and the cluster, each beside what it would cost at the least."""

import sys
from functools import partial

from benchmarks import cluster, measure
from benchmarks.compare import BARE_LOOP, BARE_PYTHON, OURS, WITHOUT, Row, Target, in_turns
from benchmarks.measure import command, scratch, seconds
from benchmarks.schedulers import CRONSTABLE, RIVALS, crontab
from tests.harness import until

TITLE = "Tasks, commands and Redis"
XARGS = "`xargs -P`"


def drain(count, work):
    """The seconds that each takes for them all, two at a time."""
    with scratch() as box:
        box.write("batch", "".join(f"{work}echo {number} >> done\n" for number in range(count)))
        done, size = box.folder / "done", sum(len(f"{number}\n") for number in range(count))

        def ours():
            box.start("", "--max-tasks", 2, wait=False)
            until(lambda: done.stat().st_size >= size, timeout=600, every=0.02)

        xargs = "xargs", "-a", "batch", "-d", "\n", "-n", "1", "-P", "2", "sh", "-c"
        bare = sys.executable, RIVALS / "bare_queue.py", "batch"
        accepting, found = seconds(partial(box.run, "submit", "--batch", "batch")), {}
        sides = {XARGS: command(box, *xargs), OURS: ours, BARE_LOOP: command(box, *bare)}
        for name, action in sides.items():
            done.write_text("")
            found[name] = seconds(action)
            assert sorted(map(int, box.lines("done"))) == list(range(count)), name
            if name == OURS:
                assert box.stop() == 0
    return found | {OURS: found[OURS] + accepting}


def tasks(options):
    """One round only, as each is long enough to even itself out."""
    note = (
        "Tasks run two at a time, and pycron's time includes `submit` and its own start. "
        "Their ratio is its share of `xargs`' rate."
    )
    shapes = ("`echo`", 100_000, "", 1 / 0.55), ("`sleep 0.01`", 500, "sleep 0.01; ", 1.25)
    for title, full, work, factor in shapes:
        count = max(100, round(full * options.scale))
        yield Row(
            f"{count:,} tasks of {title} (s)", drain(count, work), Target(XARGS, factor), note
        )


def commands(options):
    with scratch() as box:
        jobs = [(schedule[2:], "true") for schedule, _ in measure.quiet_jobs(10)]
        box.start(crontab(jobs), file="jobs.crontab")
        checkers = {"cronstable": [*CRONSTABLE, "-c", "jobs.crontab", "--validate-config"]}
        if options.supercronic:
            checkers["supercronic"] = [options.supercronic, "-test", "jobs.crontab"]
        lines = {"ls": {}, "status": {}, "next @daily": {}, "check jobs.crontab": checkers}

        def take(argv):
            return {"time": measure.median_seconds(command(box, *argv), 0.1) * 1000}

        for words, peers in lines.items():
            sides = {OURS: [*box.python, *words.split()], BARE_PYTHON: measure.bare_python()}
            found = in_turns(options, sides | peers, take)["time"]
            title = f"`pycron {words.split()[0]}`, whole process, 10 jobs (ms)"
            yield Row(title, found, Target("cronstable", 1) if peers else None)


def eight_nodes(options):
    """Redis may add as much as the lateness is without it."""
    found = in_turns(options, {OURS: 8, WITHOUT: 0}, lambda n: {"late": cluster.lateness(n, 4)})
    return [Row("Lateness with Redis, at eight nodes (ms)", found["late"], Target(WITHOUT, 2))]


WORKLOADS = [tasks, commands, eight_nodes]
