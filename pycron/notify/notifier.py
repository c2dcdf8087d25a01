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
from pycron.model.task import masked_spec
from pycron.notify import mail, messages
from pycron.notify.backlog import Address, Delivery, Message
from pycron.notify.outbox import Outbox

_ALERT_TRIES = 440  # about three days
_MAIL_TRIES = 8
_PING_TRIES = _SENTRY_TRIES = 3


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
        if alert.job is None:
            return
        body = messages.alert_body(alert, self._node)
        for channel in messages.alert_channels(alert.job):
            key = os.urandom(8).hex()
            task = masked_spec(alert.entry.task) if alert.entry else None
            stored = {"channel": channel, "task": task, "alert": body}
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
        self._send("alert", job, channel, build, _ALERT_TRIES, forget)

    def _send(
        self,
        kind: str,
        job: Job,
        channel: int,
        build: Callable[[], Delivery],
        tries: int,
        when_done: Callable[[str | None], None] = lambda failure: None,
    ) -> None:
        address, is_task = Address(kind, job.name, channel), job.trigger == "@task"
        try:
            self._outbox.send(Message(address, build(), tries, when_done, is_task))
        except (PycronError, ValueError) as error:
            self._warn(f"{kind} {job.name} unsent", f"no {kind} is sent for {job.name}: {error}")
            when_done(str(error))

    def wants_mail(self, job: Job) -> bool:
        has_recipient = "MAILTO" in job.variables and job.variables["MAILTO"]
        if not has_recipient or self._settings.mailer == "off":
            return False
        if self._settings.mailer or mail.find_sendmail(job):
            return job.origin.dialect != "supercronic"
        hint = "output is in the log and the journal, and the notify option can send alerts"
        self._warn("once: sendmail", f"MAILTO is set, but there is no sendmail program; {hint}")
        return False

    def ended(self, run: Run, job: Job, output: bytes | None) -> None:
        """Mail and Sentry hear of every attempt, as under cron and supercronic."""
        is_success = run.state is SUCCEEDED
        is_news = not is_success if job.options.mail_on is MailOn.FAILURE else bool(output)
        if output is not None and is_news:
            self._mail(run, job, output)
        if self._settings.sentry and not is_success:
            sentry = dict(self._settings.sentry)
            build = partial(messages.sentry, self._environments, job, sentry, describe_failure(run))
            self._send("Sentry event", job, 0, build, _SENTRY_TRIES)

    def _mail(self, run: Run, job: Job, output: bytes) -> None:
        recipients, mistyped = mail.read_recipients(job.variables["MAILTO"])
        if mistyped or not recipients:
            left_out = " ".join(mistyped) or job.variables["MAILTO"]
            hint = "pycron can only take plain addresses, such as ops@example.org"
            self._warn(f"mail to {left_out}", f"no mail for {job.name} goes to {left_out}: {hint}")
        if recipients:
            mailer = self._settings.mailer
            build = partial(mail.delivery, self._environments, job, run, output, recipients, mailer)
            self._send("mail", job, 0, build, _MAIL_TRIES)

    def ping(self, ping: Ping) -> None:
        job, signal, _, tail = ping
        for index, url in enumerate(job.options.ping):
            build = partial(messages.ping, self._environments, job, url, signal, tail)
            self._send("ping", job, index, build, _PING_TRIES)
