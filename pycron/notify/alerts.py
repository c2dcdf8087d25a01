"""Taking each alert to its targets, and knowing which targets refuse."""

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
from pycron.model.concern import MAILED, Fault
from pycron.model.history import Note, Topic
from pycron.model.job import Job
from pycron.model.options import AlertEvent, Options
from pycron.model.task import masked_spec
from pycron.notify import mail, messages, wording
from pycron.notify.outbox import Outbox
from pycron.notify.queue import Delivery, Message
from pycron.notify.storms import Letter, Storms
from pycron.runtime.part import EverySecond
from pycron.units import HOUR

_TRIES = 440  # about three days
_PATIENCE = HOUR
_MOST_FAULTS = 20


class Alerts(EverySecond):
    def __init__(
        self,
        outbox: Outbox,
        environments: Environments,
        journal: Writer,
        mailer: mail.Mailer,
        node: str,
        defaults: Options,
    ) -> None:
        super().__init__(lambda: self._storms.release(time.monotonic()))
        self._outbox, self._environments, self._journal = outbox, environments, journal
        self._mailer, self._node = mailer, node
        self._own = messages.own_job(defaults)
        self._jobs: Mapping[str, Job] = {}
        self._storms = Storms(self._send)
        self._is_stopping = False
        # By subject, the letters that have failed and still wait, each with what to say of it.
        self._refused: dict[str, dict[str, str]] = {}

    def load(self, jobs: Mapping[str, Job]) -> None:
        """When no job is left, it is the targets of the last ones that must hear of it."""
        if not self._jobs or any(not job.origin.private_to for job in jobs.values()):
            self._jobs = jobs

    def alert(self, alert: Alert) -> None:
        body = wording.alert_body(alert, self._node)
        if alert.job:
            targets = [(alert.job, each) for each in self._channels(alert.job, alert.event)]
        else:
            targets = self._schedulers_targets(alert.event)
        for job, channel in targets:
            letter = Letter(os.urandom(8).hex(), job, channel, body)
            task = masked_spec(alert.entry.task) if alert.entry else None
            stored = {"channel": channel, "task": task, "alert": body}
            self._journal.batch.outbox[letter.key] = json.dumps(stored | {"via": job.name})
            self._post(letter)

    def resume(
        self, outbox: Sequence[tuple[str, str]], job_named: Callable[[str, str | None], Job]
    ) -> None:
        """Alerts that the last scheduler could not deliver, sent by today's settings."""
        for key, text in outbox:
            stored = json.loads(text)
            body = {"concern": None, "changes": []} | stored["alert"]
            name = stored.get("via", body["job"])
            is_own = body["job"] is None and name == self._own.name
            job = self._own if is_own else job_named(name, stored["task"])
            self._post(Letter(key, job, stored["channel"], body), is_resumed=True)

    def faults(self, here: str = "") -> dict[str, Fault]:
        return {
            f"{subject}{here}": Fault(next(iter(texts.values())), _PATIENCE)
            for subject, texts in islice(self._refused.items(), _MOST_FAULTS)
        }

    def stop(self, now: Now) -> None:
        """There may be no next scheduler to send what is held."""
        self._is_stopping = True
        self._storms.release(now.monotonic, everything=True)

    def _channels(self, job: Job, event: AlertEvent | None) -> list[int]:
        if channels := messages.alert_channels(job):
            return channels
        return [messages.MAIL] if event in MAILED and self._mailer.serves(job) else []

    def _schedulers_targets(self, event: AlertEvent | None) -> list[tuple[Job, int]]:
        jobs = [self._own] if messages.alert_channels(self._own) else self._jobs.values()
        wanted, found = {AlertEvent.SCHEDULER, event}, dict[Hashable, tuple[Job, int]]()
        for job in jobs:
            if not job.origin.private_to and wanted.issubset(job.options.notify_on):
                for channel in self._channels(job, event):
                    found.setdefault(messages.target_of(job, channel), (job, channel))
        return list(found.values())

    def _post(self, letter: Letter, *, is_resumed: bool = False) -> None:
        _, job, channel, _ = letter
        if is_resumed:
            self._note_refusal(letter, "some were waiting when pycron started")
        queue = messages.queue_of(job, channel)
        if channel >= 0 and not self._is_stopping:
            self._storms.add(queue, letter, time.monotonic())
        else:
            self._send(queue, [letter])

    def _send(self, queue: Hashable, letters: list[Letter]) -> None:
        _, job, channel, first = letters[0]
        name = "several jobs" if letters[1:] else first["job"] or "the scheduler"

        def failed(failure: str) -> None:
            for letter in letters:
                self._note_refusal(letter, _safe(failure, channel))

        def forget(failure: str | None) -> None:
            for letter in letters:
                self._forget(letter)
                self._note_end(letter, failure)

        try:
            delivery = self._delivery(job, channel, wording.summary([x.body for x in letters]))
        except (PycronError, ValueError) as error:
            self._outbox.warn(f"alert {name} unsent", f"no alert is sent for {name}: {error}")
            forget(str(error))
            return
        self._outbox.send(Message("alert", name, queue, delivery, _TRIES, forget, failed))

    def _delivery(self, job: Job, channel: int, body: wording.Body) -> Delivery:
        if channel == messages.MAIL:
            return self._mailer.alert(job, body["title"], body["message"])
        return messages.alert(self._environments, job, channel, body)

    def _note_refusal(self, letter: Letter, why: str) -> None:
        _, job, channel, _ = letter
        text = f"alerts to {messages.label(job, channel)} of {job.name} are not delivered: {why}"
        self._refused.setdefault(_subject(letter), {})[letter.key] = text

    def _note_end(self, letter: Letter, failure: str | None) -> None:
        _, job, channel, body = letter
        what = f"the {body['event']} alert to {messages.label(job, channel)}"
        note = Note(time.time(), "info", f"{what} was sent", Topic.ALERT_SENT, body["job"] or "")
        if failure:
            text = f"{what} was not sent: {_safe(failure, channel)}"
            note = note._replace(level="warning", text=text, topic=Topic.ALERT_FAILED)
        self._journal.batch.notes.append(note)

    def _forget(self, letter: Letter) -> None:
        self._journal.batch.outbox[letter.key] = None
        for subject, texts in list(self._refused.items()):
            if texts.pop(letter.key, None) and not texts:
                del self._refused[subject]


def _safe(failure: str, channel: int) -> str:
    """A hook or a mailer may have printed its own secrets."""
    return failure if channel >= 0 else "the log says why"


def _subject(letter: Letter) -> str:
    """The same after a restart, and too short to give a URL away."""
    target = messages.target_of(letter.job, letter.channel)
    return f"alert target {zlib.crc32(ascii(target).encode()) & 0xFFFF:04x}"
