"""The runs that the last scheduler left: watched if their processes live on, and else ended."""

import json

from pycron.core import events
from pycron.daemon.service import Service
from pycron.journal.restart import Recovered
from pycron.model.history import Topic
from pycron.model.job import Job
from pycron.model.options import read_options
from pycron.model.reason import Why
from pycron.model.run import RUNNING


def note_crash(service: Service, recovered: Recovered) -> None:
    previous = recovered.scheduler
    if previous.started_at and not previous.stopped_at:
        text = f"the last scheduler (pid {previous.pid}) died without recording a stop"
        service.recorder.note("warning", text, Topic.CRASHED)


def take_over(service: Service, recovered: Recovered) -> None:
    previous, runs = recovered.scheduler, recovered.records.runs
    owners = {run.owner for run in runs if run.owner}
    if service.settings.redis:
        # The journal also mirrors other nodes' runs, and may have been copied from one.
        owners &= {previous.token} if previous.node == service.node.name else set()
    ended = _report_endings(service, recovered)
    specs = {slot.id: slot.task for slot in recovered.records.slots}
    running = [run for run in runs if run.state is RUNNING and run.owner in owners]
    running = [run for run in running if run.id not in ended]
    jobs = [service.job_named(run.job, specs.get(run.slot)) for run in running]
    jobs = [_with_its_timeout(job, recovered.options.get(job.name)) for job in jobs]
    service.runner.adopt_survivors(zip(running, jobs, strict=True), recovered.bookmark.seen_at)
    reason = Why.STOPPED() if previous.stopped_at else Why.DIED()
    for owner in sorted(owners):
        service.decisions.send(events.Evict(owner, reason, recovered.bookmark.seen_at))


def _report_endings(service: Service, recovered: Recovered) -> set[int]:
    """Before any eviction, which would take these runs for interrupted, and retry them."""
    for run, slot, held, output in recovered.unreported:
        ended = events.Ended(
            run=run.id,
            job=service.job_named(run.job, slot.task),
            at=held.at,
            exit=held.exit,
            tail=held.tail.encode("latin-1"),
            verdict=held.state,
            reason=held.reason,
            stderr=held.stderr,
            outputs=held.outputs,
        )
        service.decisions.backend.share(output)
        service.decisions.send(events.Reclaim(run, slot, ended=ended))
        if not service.settings.redis:
            service.journal.batch.endings[run.id] = None
    return {each.run.id for each in recovered.unreported}


def _with_its_timeout(job: Job, started_with: str | None) -> Job:
    """A job may have been edited or removed since its run began."""
    if started_with is None:
        return job
    written = json.loads(started_with)
    limits = read_options({key: written[key] for key in written.keys() & {"timeout", "kill-after"}})
    options = job.options._replace(timeout=limits.timeout, kill_after=limits.kill_after)
    return job._replace(options=options)
