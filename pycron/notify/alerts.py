"""Sending each alert to its targets, and keeping track of the targets that fail.

A target is a place that alerts go to: a URL, a hook (a user's command) or a MAILTO. A channel is
the number that picks one of a job's targets. A storm is a burst of alerts to one URL, which is sent
as a summary. A fault is a problem of the scheduler's own. If it lasts, it becomes a concern: an
open problem that `pycron status` shows.
"""

import json
import os
import time
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import islice

from pycron.clock import Now
from pycron.core.actions import Alert
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.journal.writer import Writer
from pycron.model.concern import MAILED, Concern, Fault
from pycron.model.history import Note, Topic
from pycron.model.job import Job
from pycron.model.options import AlertEvent, Options
from pycron.model.task import masked_spec
from pycron.notify import mail, messages, wording
from pycron.notify.outbox import Outbox
from pycron.notify.queue import Delivery, Message
from pycron.notify.storms import PendingAlert, Storms
from pycron.runtime.part import Part
from pycron.units import HOUR

_MAX_TRIES = 440  # about three days
_FAILURE_IS_A_CONCERN_AFTER = HOUR
_MAX_FAULTS = 20
# Defaults for alerts that an older pycron left in the journal. Version 0.1 stored none of these
# keys, and 0.2 did not store "url".
_KEYS_MISSING_FROM_OLD_ALERTS: wording.Body = {"concern": None, "changes": [], "url": None}


class Alerts(Part):
    """Finds each alert's targets, and keeps the alert in the journal until sent or given up."""

    def __init__(
        self,
        outbox: Outbox,
        environments: Environments,
        journal: Writer,
        mailer: mail.Mailer,
        node: str,
        defaults: Options,
        web_url: str | None = None,
    ) -> None:
        self._outbox = outbox
        self._environments = environments
        self._journal = journal
        self._mailer = mailer
        self._node = node
        self._web_url = web_url
        # Targets always belong to a job, so those in the scheduler's flags get a made-up job.
        self._scheduler_job = messages.scheduler_job(defaults)
        self._jobs: Mapping[str, Job] = {}  # whose targets may get alerts about the scheduler
        self._storms = Storms(self._send)
        self._is_stopping = False  # once true, alerts are no longer held back for a summary
        # The alerts that wait for a failing target: {target's name: {alert's key: why it waits}}.
        self._undelivered: dict[str, dict[str, str]] = {}

    def load(self, jobs: Mapping[str, Job]) -> None:
        """Remember the loaded jobs, since their targets may get alerts about the scheduler itself.

        A job in a user's private crontab never gets an alert about the scheduler. So if a reload
        leaves only private jobs, or no jobs, keep the earlier ones: otherwise nobody could be told
        that the reload went wrong.
        """
        has_public_job = any(not job.origin.private_to for job in jobs.values())
        if has_public_job or not self._jobs:
            self._jobs = jobs

    def alert(self, alert: Alert, on_try: Callable[[bool], None] = lambda _: None) -> bool:
        """Send an alert to each of its targets, and return whether it has any.

        Each target's copy is stored in the journal, so that `resume` can send it after a restart.
        `on_try` is told, after each try at any target, whether the alert was delivered.
        """
        body = wording.alert_body(alert, self._node, self._web_url)
        # A one-off task is in no crontab, so `resume` needs its definition to find its targets.
        task = masked_spec(alert.entry.task) if alert.entry else None
        if alert.job:
            targets = [(alert.job, each) for each in self._channels(alert.job, alert.event)]
        else:
            targets = self._targets_for_scheduler(alert.event, alert.concern)
        for job, channel in targets:
            pending = PendingAlert(os.urandom(8).hex(), job, channel, body, on_try)
            stored = {"channel": channel, "task": task, "alert": body, "via": job.name}
            self._journal.batch.outbox[pending.key] = json.dumps(stored)
            self._submit(pending)
        return bool(targets)

    def has_own_target(self, event: AlertEvent) -> bool:
        """Return whether the scheduler's flags name a target that wants this event."""
        job = self._scheduler_job
        return bool(messages.alert_channels(job)) and event in job.options.notify_on

    def resume(
        self, outbox: Sequence[tuple[str, str]], job_named: Callable[[str, str | None], Job]
    ) -> None:
        """Send the alerts that the last scheduler left undelivered, to their jobs' current targets.

        `outbox` has each alert's key and JSON, from the journal. `job_named` takes the name that a
        job had when the alert was stored, and returns the job. For a one-off task, it builds a job
        from the stored definition instead.
        """
        for key, text in outbox:
            stored = json.loads(text)
            body = _KEYS_MISSING_FROM_OLD_ALERTS | stored["alert"]
            # "via" names the job whose target gets the alert. For an alert about the scheduler,
            # that is a real job or the scheduler's made-up one. pycron 0.1 did not store "via".
            via = stored.get("via", body["job"])
            is_about_scheduler = body["job"] is None
            if is_about_scheduler and via == self._scheduler_job.name:
                job = self._scheduler_job
            else:
                job = job_named(via, stored["task"])
            pending = PendingAlert(key, job, stored["channel"], body)
            self._note_undelivered(pending, "some were waiting when pycron started")
            self._submit(pending)

    def faults(self, here: str = "") -> dict[str, Fault]:
        """Return a fault for each target that has undelivered alerts, by the target's name.

        A fault's text says why that target's oldest alert still waits. In a cluster, `here` names
        this node, and is added to each name so that two nodes' faults stay apart.
        """
        faults = {}
        for subject, texts in islice(self._undelivered.items(), _MAX_FAULTS):
            oldest = next(iter(texts.values()))
            faults[subject + here] = Fault(oldest, _FAILURE_IS_A_CONCERN_AFTER)
        return faults

    def deadline(self, now: Now) -> float:
        return self._storms.next_release_at

    def work(self, now: Now) -> None:
        self._storms.release(now.monotonic)

    def stop(self, now: Now) -> None:
        """Send every alert that is held back for a summary: there may be no next scheduler."""
        self._is_stopping = True
        self._storms.release(now.monotonic, everything=True)

    def _channels(self, job: Job, event: AlertEvent | None) -> list[int]:
        """Return the channels through which a job is alerted: those of its URLs and its hook.

        A job with neither falls back on its MAILTO, but only for the events in `MAILED`. Those
        events, such as a late job, would not show in the usual mail of a run's output.
        """
        channels = messages.alert_channels(job)
        if not channels and event in MAILED and self._mailer.should_mail(job):
            return [messages.MAIL]
        return channels

    def _targets_for_scheduler(
        self, event: AlertEvent | None, concern: Concern | None
    ) -> list[tuple[Job, int]]:
        """Return where to send an alert that is about no job, as (job, channel) pairs.

        The alert goes to the targets in the scheduler's flags. If the flags name none, it goes to
        the loaded jobs' targets, and only once to a target that several jobs share. In both cases,
        a target is used only if its `notify-on` option asks for the alert.
        """
        has_own_targets = bool(messages.alert_channels(self._scheduler_job))
        jobs = [self._scheduler_job] if has_own_targets else self._jobs.values()
        found: dict[Hashable, tuple[Job, int]] = {}
        # When a problem is over, `event` is "recovery". That alert must go only to the targets that
        # also asked to hear of the problem, so check the problem's own event as well.
        problem_event = concern.kind.event if concern else AlertEvent.SCHEDULER
        for job in jobs:
            notify_on = job.options.notify_on
            is_wanted = event in notify_on and problem_event in notify_on
            if is_wanted and not job.origin.private_to:
                for channel in self._channels(job, event):
                    found.setdefault(messages.target_key(job, channel), (job, channel))
        return list(found.values())

    def _submit(self, pending: PendingAlert) -> None:
        """Send an alert, unless it is for a URL and a storm holds it back."""
        target = messages.queue_key(pending.job, pending.channel)
        if messages.is_url(pending.channel) and not self._is_stopping:
            self._storms.add(target, pending, time.monotonic())
        else:
            self._send(target, [pending])

    def _send(self, target: Hashable, alerts: list[PendingAlert]) -> None:
        """Send these alerts, which all have the same target, as one message through the outbox.

        Several alerts are merged into a summary. The message's outcome is then recorded for each of
        them.
        """
        first = alerts[0]
        name = "several jobs" if len(alerts) > 1 else (first.body["job"] or "the scheduler")

        def on_failed_try(failure: str) -> None:
            for pending in alerts:
                self._note_undelivered(pending, failure)
                pending.on_try(False)

        def on_done(failure: str | None) -> None:
            for pending in alerts:
                self._forget(pending)
                pending.on_try(failure is None)
                self._journal.batch.notes.append(_outcome_note(pending, failure))

        try:
            body = wording.summary([pending.body for pending in alerts])
            delivery = self._delivery(first.job, first.channel, body)
        except (PycronError, ValueError) as error:
            self._outbox.warn(f"alert {name} unsent", f"no alert is sent for {name}: {error}")
            on_done(str(error))
            return
        message = Message("alert", name, target, delivery, _MAX_TRIES, on_done, on_failed_try)
        self._outbox.send(message)

    def _delivery(self, job: Job, channel: int, body: wording.Body) -> Delivery:
        if channel == messages.MAIL:
            return self._mailer.alert(job, body["title"], body["message"])
        return messages.alert(self._environments, job, channel, body)

    def _note_undelivered(self, pending: PendingAlert, why: str) -> None:
        """Remember why this alert still waits, so that `faults` reports its target as failing."""
        label = messages.label(pending.job, pending.channel)
        text = f"alerts to {label} of {pending.job.name} are not delivered: {why}"
        self._undelivered.setdefault(_fault_subject(pending), {})[pending.key] = text

    def _forget(self, pending: PendingAlert) -> None:
        """Remove an alert that was sent or given up from the journal, and from the faults."""
        self._journal.batch.outbox[pending.key] = None
        # Search every target. A target's name is made from its URL, and a URL that is read from a
        # file may have changed since the alert failed.
        for subject, texts in list(self._undelivered.items()):
            texts.pop(pending.key, None)
            if not texts:
                del self._undelivered[subject]


def _outcome_note(pending: PendingAlert, failure: str | None) -> Note:
    """Return the journal's note that an alert was sent, or why it was given up."""
    what = f"the {pending.body['event']} alert to {messages.label(pending.job, pending.channel)}"
    job = pending.body["job"] or ""
    if not failure:
        return Note(time.time(), "info", f"{what} was sent", Topic.ALERT_SENT, job)
    text = f"{what} was not sent: {failure}"
    return Note(time.time(), "warning", text, Topic.ALERT_FAILED, job)


def _fault_subject(pending: PendingAlert) -> str:
    """Return the name under which this alert's target is reported, such as "alert target 3fa9".

    A URL is secret, so the name holds a short checksum instead, which stays the same after a
    restart.
    """
    target = messages.target_key(pending.job, pending.channel)
    return f"alert target {zlib.crc32(ascii(target).encode()) & 0xFFFF:04x}"
