"""The scheduler's short-lived child: jobs on stdin, findings on stdout."""

import json
import sys
from typing import Any

from pycron.doctor.jobs import examine
from pycron.doctor.state import check_state
from pycron.model.job import Call, Job, Origin
from pycron.model.options import Options
from pycron.schedule.triggers import Reboot
from pycron.schedule.zones import get_zone


def _job(told: dict[str, Any]) -> Job:
    """The inverse of `essentials`. When it runs does not matter here."""
    return Job(
        name=told["name"],
        trigger="@reboot",
        schedule=Reboot(),
        zone=get_zone("UTC"),
        command=told["command"],
        options=Options(**told["options"]),
        variables=told["variables"],
        origin=Origin(*told["origin"]),
        line=told["line"],
        program=told["program"] and tuple(told["program"]),
        call=told["call"] and Call(*told["call"]),
    )


def main() -> None:
    orders = json.load(sys.stdin)
    jobs = map(_job, orders["jobs"])
    findings = list(examine(jobs, keep_env=orders["keep_env"], has_mailer=orders["has_mailer"]))
    if orders["redis"]:
        from pycron.doctor.shared_store import check_redis

        findings += check_redis(*orders["redis"])
    json.dump(findings + check_state(orders["state_dir"]), sys.stdout)


if __name__ == "__main__":
    main()
