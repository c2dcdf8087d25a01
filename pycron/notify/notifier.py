"""Deciding what to send when runs start and end."""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial

from pycron.core.actions import Alert
from pycron.errors import PycronError
from pycron.journal.writer import Writer
from pycron.model.job import Job, task_job
from pycron.model.options import Options
from pycron.model.run import SUCCEEDED, Run, describe_failure
from pycron.model.settings import Settings
from pycron.notify import messages
from pycron.notify.courier import Courier, Parcel

_ALERT_TRIES = 440  # about three days
_MAIL_TRIES = 8
_PING_TRIES = 3


class Notifier:
    def __init__(
        self,
        courier: Courier,
        journal: Writer,
        settings: Settings,
        warn: Callable[[str, str], None],
    ) -> None:
        self.courier, self._journal, self._settings, self._warn = courier, journal, settings, warn

    def alert(self, alert: Alert, node: str) -> None:
        body = messages.alert_body(alert, node)
        for channel in messages.alert_channels(alert.job):
            key = os.urandom(8).hex()
            stored = {"channel": channel, "task": alert.run.task, "alert": body}
            self._journal.batch.outbox[key] = json.dumps(stored)
            self._send_alert(key, alert.job, channel, body)

    def resume(
        self, outbox: list[tuple[str, str]], jobs: Mapping[str, Job], defaults: Options
    ) -> None:
        """Alerts that the last scheduler could not deliver, sent by today's settings."""
        for key, text in outbox:
            stored = json.loads(text)
            name = stored["alert"]["job"]
            job = jobs.get(name) or task_job(name, stored["task"], defaults)
            self._send_alert(key, job, stored["channel"], stored["alert"])

    def _send_alert(self, key: str, job: Job, channel: int, body: dict[str, object]) -> None:
        def forget() -> None:
            self._journal.batch.outbox[key] = None

        build = partial(messages.alert_carrier, job, channel, body)
        self._send(("alert", job.name, channel), build, _ALERT_TRIES, forget)

    def _send(
        self,
        lane: tuple[str, str, int],
        build: Callable[[], Job],
        tries: int,
        when_done: Callable[[], None] = lambda: None,
    ) -> None:
        try:
            self.courier.send(Parcel(lane, build(), tries, when_done))
        except (PycronError, ValueError) as error:
            self._warn(f"{lane[0]} unsent", f"no {lane[0]} is sent for {lane[1]}: {error}")
            when_done()

    def wants_mail(self, job: Job) -> bool:
        if not job.variables.get("MAILTO") or self._settings.mailer == "off":
            return False
        if self._settings.mailer or messages.find_sendmail(job):
            return job.origin.dialect != "supercronic"
        hint = "output is in the log and the journal, and the notify option can send alerts"
        self._warn("once: sendmail", f"MAILTO is set, but there is no sendmail program; {hint}")
        return False

    def started(self, job: Job) -> None:
        self._ping(job, "start", b"")

    def ended(self, run: Run, job: Job, tail: bytes, mail: bytes | None) -> None:
        is_success = run.state == SUCCEEDED
        status = 0 if is_success else run.exit_code or 128 + (run.signal or 0)
        self._ping(job, str(status), tail)
        if mail is not None and (not is_success if job.options.mail_on == "failure" else mail):
            build = partial(messages.mail_carrier, job, run, mail, self._settings.mailer)
            self._send(("mail", job.name, 0), build, _MAIL_TRIES)
        if self._settings.sentry and not is_success:
            sentry = dict(self._settings.sentry)
            build = partial(messages.sentry_carrier, job, sentry, describe_failure(run))
            self._send(("Sentry event", job.name, 0), build, 1)

    def _ping(self, job: Job, signal: str, tail: bytes) -> None:
        for index, url in enumerate(job.options.ping):
            build = partial(messages.ping_carrier, job, url, signal, tail)
            self._send(("ping", job.name, index), build, _PING_TRIES)
