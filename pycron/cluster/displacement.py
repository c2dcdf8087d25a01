"""Noticing that a node has joined a cluster that runs an unrelated crontab.

A cluster runs only its newest crontab, which is said to be in force. Crontabs are compared by their
digests. A node is displaced if the crontab in force has none of its jobs. Tokens identify nodes.
"""

from collections.abc import Mapping

from pycron.clock import NEVER
from pycron.cluster.members import Members
from pycron.core.state import State
from pycron.model.concern import Fault
from pycron.model.job import Job
from pycron.text import listing

_MOST_NAMED = 3


def displacement(
    token: str, jobs: Mapping[str, Job], members: Members, state: State, in_force: int
) -> Fault | None:
    """Return a fault if the crontab in force has none of this node's jobs.

    That happens when two unrelated crontabs are given the same cluster's name: the jobs of the
    older crontab silently stop. A deploy that renames every job looks the same until the old node
    stops. So the fault has a delay before it is reported, which is the jobs' shortest `late-after`.
    """
    node = members.working.get(token)
    if node is None or not jobs:
        return None
    is_superseded = in_force == members.newest_crontab and in_force != node.crontab
    if not is_superseded:
        return None
    shares_a_job = any(state.of(name).is_loaded for name in jobs)
    if shares_a_job:
        return None
    newer = sorted(each.name for each in members.working.values() if each.crontab == in_force)
    text = (
        f"no job of node {node.name} runs, since the cluster follows the newer crontab of "
        f"{listing(newer[:_MOST_NAMED])}, which has none of them; "
        "unless this is a deploy, give each crontab its own --cluster name"
    )
    late_afters = (job.options.late_after for job in jobs.values() if job.options.enabled)
    return Fault(text, delay=min(late_afters, default=NEVER))
