"""Builds the PYCRON_ variables that tell a job's process which run it is, and what came before.

A run is one attempt at a slot, which is a time at which the job was due. A task is a one-off
command. A shard is one part of a job that is split into several runs.
"""

import math
from functools import lru_cache

from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.ledger import Values
from pycron.model.run import Run
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone
from pycron.units import DAY

_LOOK_BACK_SECONDS = (1, 60, 3600, DAY, 32 * DAY, 366 * DAY, 50 * 366 * DAY)
_iso = lru_cache(maxsize=16)(Zone.iso)


def run_variables(run: Run, job: Job, in_cluster: bool) -> dict[bytes, bytes]:
    """Return the PYCRON_ variables that tell a run which job, slot and attempt it is."""
    variables = {
        b"PYCRON_JOB": run.job.encode(),
        b"PYCRON_RUN_ID": b"%d" % run.id,
        b"PYCRON_SCHEDULED_AT": _iso(job.zone, run.scheduled_at).encode(),
        b"PYCRON_ATTEMPT": b"%d" % run.attempt,
        b"PYCRON_NODE": (run.node or "").encode(),
    }
    is_cluster_job = in_cluster and not run.is_task
    if run.shard is not None or is_cluster_job:  # a job that is not split is shard 0 of 1
        variables[b"PYCRON_SHARD"] = b"%d" % (run.shard or 0)
        variables[b"PYCRON_SHARDS"] = b"%d" % job.options.shards
    return variables


def slot_variables(
    at: float, zone: Zone, schedule: Schedule | None, last_success: float | None, inputs: Values
) -> dict[bytes, bytes]:
    """Return the variables that tell a run what came before its slot, which is at the time `at`.

    They give the previous slot, the last success, and the `inputs` that earlier jobs in its
    pipeline passed on. An input is None if two of those jobs disagreed on it.
    """
    variables = {}
    previous = _slot_before(schedule, math.ceil(at)) if schedule else None
    if previous is not None:
        variables[b"PYCRON_PREVIOUS_AT"] = _iso(zone, previous).encode()
    if last_success:
        variables[b"PYCRON_LAST_SUCCESS_AT"] = _iso(zone, last_success).encode()
    for name, value in inputs.items():
        if value is None:
            raise PycronError(
                f"two of the steps or shards that it follows hand on different values for {name}"
            )
        variables[b"PYCRON_IN_" + name.encode()] = value.encode()
    return variables


@lru_cache(maxsize=256)
def _slot_before(schedule: Schedule, at: int) -> int | None:
    """Return the schedule's last slot before `at`, or None if it has none.

    It tries the last second, then the last minute, hour and so on. The shortest span that holds a
    slot usually holds only one, which saves the search that `latest` makes.
    """
    for span in _LOOK_BACK_SECONDS:
        first_in_span = schedule.next_after(max(0, at - span - 1))
        if first_in_span is None or first_in_span >= at:
            continue
        following = schedule.next_after(first_in_span)
        is_only_one = not following or following >= at
        return first_in_span if is_only_one else schedule.latest(first_in_span, at - 1)
    return None
