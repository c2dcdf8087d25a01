"""The scheduler's short-lived child: a line of orders and then jobs in, and findings out."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from pycron.doctor.finding import MOST_FINDINGS, Finding, unpack_jobs
from pycron.doctor.jobs import examine


def _findings(orders: dict[str, Any]) -> Iterator[Finding]:
    yield from examine(
        unpack_jobs(sys.stdin),
        keep_env=orders["keep_env"],
        has_mailer=orders["has_mailer"],
        resolves_calls=orders["resolves_calls"],
    )
    # The libraries of these two are slow to load, and only `pycron doctor` asks for them.
    if orders["redis"]:
        from pycron.doctor.shared_store import check_redis

        yield from check_redis(*orders["redis"])
    if orders["state_dir"]:
        from pycron.doctor.state import check_state

        yield from check_state(orders["state_dir"])


def main() -> None:
    """Print the gravest findings, and how many others there are."""
    findings = list(_findings(json.loads(sys.stdin.readline())))
    gravest = sorted(findings, key=lambda each: each.severity)[:MOST_FINDINGS]
    print(json.dumps([gravest, len(findings) - len(gravest)]))


if __name__ == "__main__":
    main()
