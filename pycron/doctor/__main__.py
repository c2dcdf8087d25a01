"""The scheduler's short-lived child: jobs on stdin, findings on stdout."""

import json
import sys

from pycron.doctor.finding import job_from_essentials
from pycron.doctor.jobs import examine
from pycron.doctor.state import check_state


def main() -> None:
    orders = json.load(sys.stdin)
    jobs = (job_from_essentials(*each) for each in orders["jobs"])
    findings = list(
        examine(
            jobs,
            keep_env=orders["keep_env"],
            has_mailer=orders["has_mailer"],
            resolves_calls=orders["resolves_calls"],
        )
    )
    if orders["redis"]:
        from pycron.doctor.shared_store import check_redis

        findings += check_redis(*orders["redis"])
    json.dump(findings + check_state(orders["state_dir"]), sys.stdout)


if __name__ == "__main__":
    main()
