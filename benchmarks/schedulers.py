"""Starting each scheduler on the same jobs: pairs of a six-field schedule and a command."""

import json
import sys
from functools import partial
from pathlib import Path

RIVALS = Path(__file__).parent / "rivals"


def crontab(jobs, year=""):
    lines = (f"{schedule} {year}{command}\n" for schedule, command in jobs)
    return "".join(lines)


def pycron(box, jobs, *flags):
    return box.start(crontab(jobs), *flags, wait=False)


def cronstable(box, jobs):
    """It loads a crontab much faster than YAML, but needs YAML for seconds and to tag output."""
    if all(schedule.startswith("0 ") for schedule, _ in jobs):
        text = crontab((schedule[2:], command) for schedule, command in jobs)
        return box.spawn(["cronstable", "-c", box.write("jobs.crontab", text)])
    entries = (
        f"  - name: job{number}\n    command: {json.dumps(command)}\n"
        f'    schedule: "{schedule} *"\n    captureStdout: true\n'
        for number, (schedule, command) in enumerate(jobs)
    )
    return box.spawn(["cronstable", "-c", box.write("jobs.yaml", "jobs:\n" + "".join(entries))])


def supercronic(path, box, jobs):
    return box.spawn([Path(path).resolve(), box.write("crontab", crontab(jobs, year="* "))])


def script(name, box, jobs):
    return box.spawn([sys.executable, RIVALS / name, box.write("jobs.json", json.dumps(jobs))])


def schedulers(options):
    given = options.supercronic
    return {
        "pycron": pycron,
        "cronstable": cronstable,
        "APScheduler": partial(script, "with_apscheduler.py"),
        "bare loop": partial(script, "bare_loop.py"),
        **({"supercronic": partial(supercronic, given)} if given else {}),
    }
