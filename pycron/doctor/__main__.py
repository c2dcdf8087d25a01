"""The scheduler's short-lived child: jobs on stdin, findings on stdout."""

import json
import sys

from pycron.doctor.finding import unpack_jobs
from pycron.doctor.jobs import examine


def main() -> None:
    orders = json.load(sys.stdin)
    jobs = unpack_jobs(orders["jobs"])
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
    if orders["state_dir"]:
        from pycron.doctor.state import check_state  # psutil is slow to load

        findings += check_state(orders["state_dir"])
    sys.stdout.write(json.dumps(findings))


if __name__ == "__main__":
    main()
