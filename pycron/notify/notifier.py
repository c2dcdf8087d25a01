"""Deciding what to send when runs start and end."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial

from pycron.core.actions import Alert, Ping
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.journal.writer import Writer
from pycron.model.history import describe_failure
from pycron.model.job import Job
from pycron.model.options import MailOn
from pycron.model.run import SUCCEEDED, Run
from pycron.model.settings import Settings
from pycron.notify import messages
from pycron.notify.outbox import Address, Delivery, Message, Outbox

_ALERT_TRIES = 440  # about three days
_MAIL_TRIES = 8
_PING_TRIES = 3


class Notifier:
    def __init__(
        self,
        outbox: Outbox,
        environments: Environments,
        journal: Writer,
        settings: Settings,
        node: str,
    ) -> None:
        self._outbox, self._environments, self._journal = outbox, environments, journal
        self._settings, self._node, self._warn = settings, node, outbox.warn

    def alert(self, alert: Alert) -> None:
        body = messages.alert_body(alert, self._node)
        for channel in messages.alert_channels(alert.job):
            key = os.urandom(8).hex()
            stored = {"channel": channel, "task": alert.entry.task, "alert": body}
            self._journal.batch.outbox[key] = json.dumps(stored)
            self._send_alert(key, alert.job, channel, body)

    def resume(
        self, outbox: Sequence[tuple[str, str]], job_named: Callable[[str, str | None], Job]
    ) -> None:
        """Alerts that the last scheduler could not deliver, sent by today's settings."""
        for key, text in outbox:
            stored = json.loads(text)
            job = job_named(stored["alert"]["job"], stored["task"])
            self._send_alert(key, job, stored["channel"], stored["alert"])

    def _send_alert(self, key: str, job: Job, channel: int, body: dict[str, object]) -> None:
        def forget(failure: str | None) -> None:
            self._journal.batch.outbox[key] = None

        build = partial(messages.alert, self._environments, job, channel, body)
        self._send(Address("alert", job.name, channel), build, _ALERT_TRIES, forget)

    def _send(
        self,
        address: Address,
        build: Callable[[], Delivery],
        tries: int,
        when_done: Callable[[str | None], None] = lambda failure: None,
    ) -> None:
        try:
            self._outbox.send(Message(address, build(), tries, when_done))
        except (PycronError, ValueError) as error:
            kind, job, _ = address
            self._warn(f"{kind} unsent", f"no {kind} is sent for {job}: {error}")
            when_done(str(error))

    def wants_mail(self, job: Job) -> bool:
        has_recipient = "MAILTO" in job.variables and job.variables["MAILTO"]
        if not has_recipient or self._settings.mailer == "off":
            return False
        if self._settings.mailer or messages.find_sendmail(job):
            return job.origin.dialect != "supercronic"
        hint = "output is in the log and the journal, and the notify option can send alerts"
        self._warn("once: sendmail", f"MAILTO is set, but there is no sendmail program; {hint}")
        return False

    def ended(self, run: Run, job: Job, mail: bytes | None) -> None:
        """Mail and Sentry hear of every attempt, as under cron and supercronic."""
        is_success = run.state is SUCCEEDED
        if mail is not None and (not is_success if job.options.mail_on is MailOn.FAILURE else mail):
            build = partial(
                messages.mail, self._environments, job, run, mail, self._settings.mailer
            )
            self._send(Address("mail", job.name), build, _MAIL_TRIES)
        if self._settings.sentry and not is_success:
            sentry = dict(self._settings.sentry)
            build = partial(messages.sentry, self._environments, job, sentry, describe_failure(run))
            self._send(Address("Sentry event", job.name), build, 1)

    def ping(self, ping: Ping) -> None:
        job, signal, tail = ping
        for index, url in enumerate(job.options.ping):
            build = partial(messages.ping, self._environments, job, url, signal, tail)
            self._send(Address("ping", job.name, index), build, _PING_TRIES)
