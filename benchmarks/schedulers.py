"""Starting each scheduler on the same jobs: pairs of a six-field schedule and a command."""

import contextlib
import json
import subprocess
import sys
from functools import partial
from importlib import metadata
from pathlib import Path

from benchmarks.compare import BARE_LOOP, OURS
from benchmarks.measure import TOKEN

RIVALS = Path(__file__).parent / "rivals"
CRONSTABLE = sys.executable, "-m", "cronstable"


def only_at(slots):
    """A schedule whose next slots are these, which must all be within a minute from now."""
    return f"{','.join(map(str, sorted(slot % 60 for slot in slots)))} * * * * *"


def crontab(jobs, year=""):
    lines = (f"{schedule} {year}{command}\n" for schedule, command in jobs)
    return "".join(lines)


def pycron(box, jobs, *, metrics=None, dashboard=None, as_json=False):
    box.env["PYCRON_WEB_TOKEN"] = TOKEN
    flags = ["--log-format", "json"] * as_json
    flags += ["--metrics", f"127.0.0.1:{metrics}"] * bool(metrics)
    flags += ["--web", f"127.0.0.1:{dashboard}"] * bool(dashboard)
    return box.start(crontab(jobs), *flags, wait=False)


def cronstable(box, jobs, *, metrics=None, dashboard=None):
    """It loads a crontab much faster than YAML, but needs YAML for seconds and to tag output."""
    if all(schedule.startswith("0 ") and "*" not in schedule[:4] for schedule, _ in jobs):
        box.write("config/jobs.crontab", crontab((each[2:], command) for each, command in jobs))
    else:
        entries = (
            f"  - name: job{number}\n    command: {json.dumps(command)}\n"
            f'    schedule: "{schedule} *"\n    captureStdout: true\n'
            for number, (schedule, command) in enumerate(jobs)
        )
        box.write("config/jobs.yaml", "jobs:\n" + "".join(entries))
    if port := metrics or dashboard:
        parts = f"  ui: {bool(dashboard)}\n  metrics: {bool(metrics)}\n".lower()
        box.write("config/web.yaml", f"web:\n  listen:\n    - http://127.0.0.1:{port}\n{parts}")
    return box.spawn([*CRONSTABLE, "-c", box.folder / "config"])


def supercronic(path, box, jobs, *, metrics=None, as_json=False):
    flags = ["-json"] * as_json
    flags += ["-prometheus-listen-address", f"127.0.0.1:{metrics}"] * bool(metrics)
    return box.spawn([path, *flags, box.write("crontab", crontab(jobs, year="* "))])


def script(name, box, jobs):
    return box.spawn([sys.executable, RIVALS / name, box.write("jobs.json", json.dumps(jobs))])


def schedulers(options, *names):
    """All that are at hand, or pycron and those of them that are named."""
    given = options.supercronic
    every = {
        OURS: pycron,
        **({"supercronic": partial(supercronic, given)} if given else {}),
        "cronstable": cronstable,
        "APScheduler": partial(script, "with_apscheduler.py"),
        BARE_LOOP: partial(script, "bare_loop.py"),
    }
    return {name: start for name, start in every.items() if not names or name in (OURS, *names)}


def versions(options):
    if options.supercronic:
        printed = subprocess.check_output([options.supercronic, "-version"], text=True)
        yield f"supercronic {printed.strip().removeprefix('v')}"
    for name in ("cronstable", "APScheduler", "croniter", "cronsim"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            yield f"{name} {metadata.version(name)}"
