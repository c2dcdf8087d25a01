"""Checks jobs for a running scheduler, as a short-lived child process of it.

Standard input has a line of JSON with the settings, and then the jobs. The findings (errors,
warnings and notes) go to standard output as JSON.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

from pycron.doctor.finding import MOST_FINDINGS, Finding, unpack_jobs
from pycron.doctor.jobs import examine


def _findings(settings: dict[str, Any]) -> Iterator[Finding]:
    """Yield the findings for the jobs on stdin, then for Redis and the state directory if set."""
    yield from examine(
        unpack_jobs(sys.stdin),
        keep_env=settings["keep_env"],
        has_mailer=settings["has_mailer"],
        resolves_calls=settings["resolves_calls"],
    )
    # These two checks are imported late: they are slow to load, and only `pycron doctor` asks for
    # them. The scheduler's routine checks leave both settings empty.
    if settings["redis"]:
        from pycron.doctor.shared_store import check_redis

        url, cluster = settings["redis"]
        yield from check_redis(url, cluster)
    if settings["state_dir"]:
        from pycron.doctor.state import check_state

        yield from check_state(settings["state_dir"])


def main() -> None:
    """Print up to `MOST_FINDINGS` findings, errors first, and how many were left out."""
    findings = list(_findings(json.loads(sys.stdin.readline())))
    shown = sorted(findings, key=Finding.rank)[:MOST_FINDINGS]
    print(json.dumps([shown, len(findings) - len(shown)]))


if __name__ == "__main__":
    main()
