"""The code of earlier releases, and what it stored."""

import subprocess

from tests.harness import PYCRON, ROOT, lacking

COMMITS = {"0.1.0": "7e9a446", "0.2.0": "a07be9a"}


def unpack(version, folder, *others):
    """Put a release's code and any other paths in `folder`. Return the command that runs it."""
    commit = COMMITS[version]
    archive = subprocess.run(
        ["git", "archive", commit, "pycron", *others], cwd=ROOT, stdout=subprocess.PIPE
    )
    if archive.returncode:
        lacking(f"commit {commit} in the git history")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return ["env", "PYTHONWARNINGS=", f"PYTHONPATH={folder}", *PYCRON]


def stored(name, box, version="0.1.0"):
    """Return the text of a file that a release left, moved to this box's folder."""
    path = ROOT / "tests/data/released" / version / name
    return path.read_text().replace("/tmp/shop", str(box.folder))


def as_released(runs):
    """Without the keys that have been added since. Only a task had its command."""
    added = {"reason_code", "warning", "overlapped", "log"}
    return [
        {key: run[key] for key in run.keys() - added if key != "command" or run["cause"] == "task"}
        for run in runs
    ]


def without_additions(printed):
    """Without the keys that have been added since 0.2.0, at any depth."""
    if isinstance(printed, dict):
        if "versions" in printed:  # of `status`, whose "node" is new, as a run's is not
            printed = {key: value for key, value in printed.items() if key != "node"}
        kept = printed.keys() - {
            "settle",
            "standing",
            "held_up",
            "owed",
            "repeats",
            "log",
            "normal",
            "stopping",
            "versions",
        }
        return {key: without_additions(printed[key]) for key in kept}
    return list(map(without_additions, printed)) if isinstance(printed, list) else printed


def with_todays_description(printed):
    """Put today's words for a schedule where 0.2.0's were wrong or vague."""
    descriptions = {
        "rescue": "After broken fails",
        "comma": "After a,b ends, whatever the outcome",
        "publish": "After clean and index succeed",
    }
    if printed.get("name") in descriptions and "description" in printed:
        return printed | {"description": descriptions[printed["name"]]}
    return printed


def timeless(jobs):
    """Also without what the released code did not give."""
    blank = dict.fromkeys(["next", "states", "concerns"])
    return [job | blank | {"last": job["last"] and as_released([job["last"]])} for job in jobs]


def ended(runs):
    return [run for run in runs if run["ended_at"]]
