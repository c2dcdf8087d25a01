"""`python -m benchmarks [NAME...]` runs suites or single workloads, and prints Markdown."""

import argparse
import os
import platform
import resource
import subprocess
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks import compare, measure, schedulers

SUITES = {
    "speed": ["days", "peers", "alone", "output", "fire_times", "pipelines"],
    "wide": ["scale", "fleet", "members"],
    "faults": ["crashes", "restarts", "pairs", "soak", "limits", "cluster", "chaos", "silences"],
}


def existing(text):
    if not (path := Path(text).absolute()).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return path


def read_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    add = parser.add_argument
    add("names", nargs="*", default=["speed", "wide"], help="suites, modules or workloads")
    add("--supercronic", type=existing, metavar="PATH", help="also measure this binary")
    add("--program", type=existing, metavar="PATH", help="the pycron of a wheel or a bundle")
    add("--rounds", type=int, default=3, metavar="N", help="each figure is the median of N")
    add("--scale", type=float, default=1, help="shorten faults, tasks and output: 0.1")
    add("--patience", type=int, default=1, metavar="N", help="on a slow machine, wait N times over")
    add("--size", action="append", metavar="JOBS[:RUNS]", help="only this column of `wide`")
    add("--pair", action="append", default=[], metavar="FIRST+SECOND", help="only these faults")
    add("--seed", type=int, default=1, help="draws the faults and their order")
    add("--seconds", type=int, metavar="N", help="the length of days, redis or restarts")
    add("--no-sentinel", action="store_true", help="fail over by a moved address")
    add("--at-once", type=int, default=6, metavar="N", help="pairs run together")
    options = parser.parse_args()
    options.chosen, known = {}, set()
    for suite, modules in SUITES.items():
        for name in modules:
            module = import_module(f"benchmarks.{name}")
            for workload in module.WORKLOADS:
                known |= (names := {suite, name, workload.__name__})
                if names & set(options.names):
                    options.chosen.setdefault(module, []).append(workload)
    if set(options.names) - known:
        parser.error(f"choose from: {' '.join(sorted(known))}")
    return options


def run(module, workloads, options):
    """The names of those that failed. A module with a TITLE has one table for all its rows."""
    title, rows, failed = getattr(module, "TITLE", None), [], []
    for workload in workloads:
        began = time.monotonic()
        if not title:
            print(f"\n### {workload.__doc__}\n")
        try:
            rows += workload(options) or []
        except (Exception, SystemExit):  # the others are still worth running
            traceback.print_exc()
            failed.append(workload.__name__)
        print(f"[{workload.__name__} took {time.monotonic() - began:.0f} s]", file=sys.stderr)
    if rows:
        print(f"\n### {title}\n")
        compare.show(rows)
    return failed


def main():
    options = read_options()
    measure.program = options.program or measure.program
    # A burst's pipes must fit for the peers too.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(16384, most), most))
    sys.stdout.reconfigure(line_buffering=True)
    ours = subprocess.check_output([measure.program, "--version"], text=True).strip()
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"{', '.join([ours, *schedulers.versions(options)])}; {machine}.")
    failed = [name for each in options.chosen.items() for name in run(*each, options)]
    if failed:
        sys.exit(f"\nFailed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
