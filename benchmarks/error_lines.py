"""Measures how well the default rule for error lines tells broken runs from healthy ones.

    python -m benchmarks.error_lines [-v] tests/data/output/*.jsonl

Each line of a file is a captured run: `program`, `case`, `is_broken`, `stdout` and `stderr`.
The labels are model-labelled. The rules were tuned on both sets, so only a new one can tell how
they do on output that they have not seen.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from pycron.model.error_lines import ErrorScanner


@dataclass(frozen=True)
class CapturedRun:
    program: str
    case: str
    is_broken: bool
    stdout: str
    stderr: str

    def text(self, with_stdout: bool) -> str:
        return f"{self.stdout}\n{self.stderr}" if with_stdout else self.stderr


@dataclass(frozen=True)
class Score:
    """Counts the broken runs that printed something and the healthy runs, and lists mistakes."""

    broken: int
    healthy: int
    missed: list[CapturedRun]
    doubted: list[CapturedRun]


def read_runs(path: Path) -> list[CapturedRun]:
    names = CapturedRun.__annotations__
    records = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    return [CapturedRun(**{name: record[name] for name in names}) for record in records]


def errors_in(text: str) -> list[str]:
    scanner = ErrorScanner()
    scanner.add(text.encode(errors="backslashreplace"))
    return scanner.lines()


def score(runs: list[CapturedRun], with_stdout: bool) -> Score:
    broken = [run for run in runs if run.is_broken and run.text(with_stdout).strip()]
    healthy = [run for run in runs if not run.is_broken]
    return Score(
        broken=len(broken),
        healthy=len(healthy),
        missed=[run for run in broken if not errors_in(run.text(with_stdout))],
        doubted=[run for run in healthy if errors_in(run.text(with_stdout))],
    )


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.1%})"


def _report(runs: list[CapturedRun], with_stdout: bool, is_verbose: bool) -> None:
    result = score(runs, with_stdout)
    streams = "both streams" if with_stdout else "stderr alone"
    caught = _share(result.broken - len(result.missed), result.broken)
    doubted = _share(len(result.doubted), result.healthy)
    print(f"  {streams}: caught {caught} broken runs, doubted {doubted} healthy runs")
    if not is_verbose:
        return
    for run in result.missed:
        print(f"    missed {run.program}, {run.case}: {run.text(with_stdout).strip()[-300:]!r}")
    for run in result.doubted:
        print(f"    doubted {run.program}, {run.case}: {errors_in(run.text(with_stdout))}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the default rule for error lines.")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the mistakes")
    arguments = parser.parse_args()
    for path in arguments.files:
        print(path)
        runs = read_runs(path)
        for with_stdout in (False, True):
            _report(runs, with_stdout, arguments.verbose)


if __name__ == "__main__":
    main()
