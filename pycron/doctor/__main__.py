"""The scheduler's short-lived child: jobs on stdin, findings on stdout."""

import json
import sys
from typing import Any

from pycron.doctor.finding import OPTIONS_TOLD
from pycron.doctor.jobs import examine
from pycron.doctor.state import check_state
from pycron.model.job import Call, Job, Origin
from pycron.model.options import Options
from pycron.schedule.triggers import Reboot
from pycron.schedule.zones import get_zone


def _job(name: str, line: int, told: list[Any]) -> Job:
    """The inverse of `essentials`. When it runs does not matter here."""
    command, program, call, origin, options, variables = told
    return Job(
        name=name,
        trigger="@reboot",
        schedule=Reboot(),
        zone=get_zone("UTC"),
        command=command,
        options=Options(**dict(zip(OPTIONS_TOLD, options, strict=True))),
        variables=variables,
        origin=Origin(*origin),
        line=line,
        program=program and tuple(program),
        call=call and Call(*call),
    )


def main() -> None:
    orders = json.load(sys.stdin)
    jobs = (_job(*each) for each in orders["jobs"])
    findings = list(examine(jobs, keep_env=orders["keep_env"], has_mailer=orders["has_mailer"]))
    if orders["redis"]:
        from pycron.doctor.shared_store import check_redis

        findings += check_redis(*orders["redis"])
    json.dump(findings + check_state(orders["state_dir"]), sys.stdout)


if __name__ == "__main__":
    main()
