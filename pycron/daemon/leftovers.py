"""The runs that the last scheduler left: watched if their processes live on, and else ended.

Each scheduler has a token, which it keeps through `pycron restart`. A run's owner is the token of
the scheduler that started it. To evict an owner is to tell the core that it is gone.
"""

import time
from collections.abc import Iterator

from pycron.core import events
from pycron.core.core import Node
from pycron.daemon.decisions import Decisions
from pycron.daemon.job_table import JobTable
from pycron.daemon.live_runs import LiveRuns
from pycron.daemon.survivors import Survivors
from pycron.journal.restart import Recovered
from pycron.journal.writer import Writer
from pycron.model.job import Job
from pycron.model.options import Options
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED, RUNNING, Run


class Leftovers:
    """Decides what becomes of the runs that had not ended when the last scheduler did."""

    def __init__(
        self, recovered: Recovered, jobs: JobTable, decisions: Decisions, *, is_clustered: bool
    ) -> None:
        self._recovered = recovered
        self._jobs = jobs
        self._decisions = decisions
        self._is_clustered = is_clustered

    def take_over(self, node: Node, live: LiveRuns, survivors: Survivors, journal: Writer) -> None:
        """Settle each run that the journal still shows as open when this scheduler starts.

        A run whose ending was stored is reported as ended, and a run whose process lives on is
        watched. The rest are interrupted, by telling the core that their schedulers are gone.
        """
        recovered = self._recovered
        seen_at = recovered.bookmark.seen_at  # when the last scheduler was last known to be alive
        owners = self._former_owners(node)
        # Endings go first, or the eviction would take their runs for interrupted, and retry them.
        ended_ids = self._report_endings(journal)
        running = self._running(owners, ended_ids)
        # Those that a restart has handed over are being watched already.
        not_handed_over = [(run, job) for run, job in running if not live.is_watching(run.id)]
        survivors.adopt(not_handed_over, seen_at)
        # After a restart we have the old token, and cannot evict ourselves. So each run of ours
        # whose process has gone is ended here, one by one.
        for run, job in not_handed_over:
            was_adopted = live.is_watching(run.id)
            if run.owner == node.token and not was_adopted:
                self._report_gone(run, job)
        reason = Why.STOPPED() if recovered.scheduler.stopped_at else Why.DIED()
        for owner in sorted(owners - {node.token}):
            self._decisions.send(events.Evict(owner, reason, seen_at))

    def _report_gone(self, run: Run, job: Job) -> None:
        """End a run as interrupted, since its process has gone and its exit status is lost."""
        [slot] = [slot for slot in self._recovered.records.slots if slot.id == run.slot]
        ended = events.Ended(run.id, job, time.time(), verdict=INTERRUPTED, reason=Why.SURVIVED())
        self._decisions.send(events.Reclaim(run, slot, ended=ended))

    def _former_owners(self, node: Node) -> set[str]:
        """Return the tokens of the earlier schedulers here that have open runs."""
        owners = {run.owner for run in self._recovered.records.runs if run.owner}
        if not self._is_clustered:
            return owners
        # In a cluster, the journal also mirrors other nodes' runs. So the only owner that counts is
        # the last scheduler that used this journal. If that scheduler had another node's name, the
        # journal was copied from that node, and none of its runs are ours.
        previous = self._recovered.scheduler
        return owners & {previous.token} if previous.node == node.name else set()

    def _running(self, owners: set[str], ended_ids: set[int]) -> Iterator[tuple[Run, Job]]:
        """Yield `(run, job)` for each run that `owners` left running, except for `ended_ids`."""
        records = self._recovered.records
        # A one-off task is in no crontab, so its job is rebuilt from what its slot holds.
        task_by_slot = {slot.id: slot.task for slot in records.slots}
        for run in records.runs:
            if run.state is RUNNING and run.owner in owners and run.id not in ended_ids:
                job = self._jobs.named(run.job, task_by_slot.get(run.slot))
                yield run, _with_its_timeout(job, self._recovered.options.get(job.name))

    def _report_endings(self, journal: Writer) -> set[int]:
        """Send the core the stored endings that were never confirmed. Return their runs' ids.

        A cluster's node keeps each run's ending in its own journal until Redis has confirmed it, in
        case the node dies or is cut off first.
        """
        for run, slot, stored, output in self._recovered.unreported:
            printed = stored.printed_tail
            ended = events.Ended(
                run=run.id,
                job=self._jobs.named(run.job, slot.task),
                at=stored.at,
                exit=stored.exit,
                tail=stored.tail.encode("latin-1"),
                verdict=stored.state,
                reason=stored.reason,
                evidence=stored.evidence,
                printed_tail=None if printed is None else printed.encode("latin-1"),
                outputs=stored.outputs,
            )
            self._decisions.backend.share(output)
            self._decisions.send(events.Reclaim(run, slot, ended=ended))
            if not self._is_clustered:  # no confirmation will come, so delete the stored ending now
                journal.batch.endings[run.id] = None
        return {each.run.id for each in self._recovered.unreported}


def _with_its_timeout(job: Job, started_with: Options | None) -> Job:
    """Return the job with the timeout that its run began with, whatever was edited since."""
    if started_with is None:
        return job
    options = job.options._replace(timeout=started_with.timeout, kill_after=started_with.kill_after)
    return job._replace(options=options)
