"""Deciding what to send when runs start and end."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from pycron.config.sender import address_variable
from pycron.core.actions import Ping
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.model.history import describe_failure
from pycron.model.job import Job
from pycron.model.options import MailOn
from pycron.model.run import SUCCEEDED, Run
from pycron.model.settings import Settings
from pycron.notify import mail, messages
from pycron.notify.outbox import Outbox
from pycron.notify.queue import Delivery, Message

_MAIL_TRIES = 8
_PING_TRIES = _SENTRY_TRIES = 3


class Notifier:
    def __init__(self, outbox: Outbox, environments: Environments, settings: Settings) -> None:
        self._outbox, self._environments = outbox, environments
        self._settings, self._warn = settings, outbox.warn
        self.mailer = mail.Mailer(environments, settings.mailer, outbox.warn)

    def _send(
        self, kind: str, job: Job, target: Hashable, build: Callable[[], Delivery], tries: int
    ) -> None:
        try:
            self._outbox.send(Message(kind, job.name, target, build(), tries))
        except (PycronError, ValueError) as error:
            self._warn(f"{kind} {job.name} unsent", f"no {kind} is sent for {job.name}: {error}")

    def wants_mail(self, job: Job) -> bool:
        return self.mailer.serves(job)

    def ended(self, run: Run, job: Job, output: bytes | None) -> None:
        """Mail and Sentry hear of every attempt, as under cron and supercronic."""
        is_success = run.state is SUCCEEDED
        is_news = not is_success if job.options.mail_on is MailOn.FAILURE else bool(output)
        if output is not None and is_news:
            self._mail(run, job, output)
        if self._settings.sentry and not is_success:
            sentry = dict(self._settings.sentry)
            build = partial(messages.sentry, self._environments, job, sentry, describe_failure(run))
            self._send("Sentry event", job, job.name, build, _SENTRY_TRIES)

    def _mail(self, run: Run, job: Job, output: bytes) -> None:
        recipients, mistyped = mail.read_recipients(address_variable(job, "MAILTO"))
        if mistyped or not recipients:
            left_out = " ".join(mistyped) or job.variables["MAILTO"]
            hint = "pycron can only take plain addresses, such as ops@example.org"
            self._warn(f"mail to {left_out}", f"no mail for {job.name} goes to {left_out}: {hint}")
        if recipients:
            mailer = self._settings.mailer
            build = partial(mail.delivery, self._environments, job, run, output, recipients, mailer)
            self._send("mail", job, messages.queue_of(job, messages.MAIL), build, _MAIL_TRIES)

    def ping(self, ping: Ping) -> None:
        job, signal, slot, tail = ping
        options = job.options
        for index, url in enumerate(options.ping):
            build = partial(messages.ping, self._environments, job, url, signal, slot, tail)
            self._send("ping", job, (job.name, "signals", index), build, _PING_TRIES)
        exact = {"start": options.ping_start, "0": options.ping_success}
        self._request("ping", job, exact.get(signal, options.ping_failure))

    def heartbeat(self, url: str) -> None:
        job = messages.heartbeat_job(url)
        self._request("heartbeat", job, job.options.ping_success)

    def _request(self, kind: str, job: Job, urls: Sequence[str]) -> None:
        """The three exact pings share their queues, so that no end overtakes its start."""
        for index, url in enumerate(urls):
            build = partial(messages.exact_ping, self._environments, job, url)
            self._send(kind, job, (job.name, "exact", index), build, _PING_TRIES)
