"""`python -m benchmarks [NAME...]` runs suites or single workloads, and prints Markdown."""

import argparse
import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

SUITES = {
    "speed": ["peers", "scale", "pipelines"],
    "faults": ["crashes", "pairs", "soak", "limits", "cluster", "chaos"],
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", default=["speed"], help="suites, modules or workloads")
    parser.add_argument("--supercronic", metavar="PATH", help="also measure this binary")
    parser.add_argument("--scale", type=float, default=1, help="shorten faults and pipelines: 0.1")
    parser.add_argument(
        "--pair", action="append", default=[], metavar="FIRST+SECOND", help="only these two faults"
    )
    parser.add_argument("--seed", type=int, default=1, help="draws the faults and their order")
    parser.add_argument("--seconds", type=int, metavar="N", help="the length of the redis run")
    parser.add_argument("--no-sentinel", action="store_true", help="fail over by a moved address")
    parser.add_argument("--at-once", type=int, default=6, metavar="N", help="pairs run together")
    options = parser.parse_args()
    chosen, known = [], set(SUITES)
    for suite, modules in SUITES.items():
        for module in modules:
            for workload in import_module(f"benchmarks.{module}").WORKLOADS:
                known |= (names := {suite, module, workload.__name__})
                chosen += [workload] * bool(names & set(options.names))
    if set(options.names) - known:
        parser.error(f"choose from: {' '.join(sorted(known))}")
    sys.stdout.reconfigure(line_buffering=True)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"pycron {version('pycron-cli')} on {machine}")
    for workload in chosen:
        print(f"\n### {workload.__doc__}\n")
        workload(options)


main()
