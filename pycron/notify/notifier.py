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
_PING_TRIES = 3
_SENTRY_TRIES = 3


class Notifier:
    """Sends mail, pings and Sentry events. Unlike alerts, they are not kept across a restart."""

    def __init__(self, outbox: Outbox, environments: Environments, settings: Settings) -> None:
        self._outbox = outbox
        self._environments = environments
        self._settings = settings
        self.mailer = mail.Mailer(environments, settings.mailer, outbox.warn)

    def wants_mail(self, job: Job) -> bool:
        return self.mailer.serves(job)

    def ended(self, run: Run, job: Job, output: bytes | None) -> None:
        """Tell mail and Sentry of an attempt, as cron and supercronic do of every one.

        `output` is None if the job is not mailed.
        """
        if run.is_trial:
            return
        has_failed = run.state is not SUCCEEDED
        is_news = has_failed if job.options.mail_on is MailOn.FAILURE else bool(output)
        if output is not None and is_news:
            self._mail(run, job, output)
        if self._settings.sentry and has_failed:
            sentry = dict(self._settings.sentry)
            build = partial(messages.sentry, self._environments, job, sentry, describe_failure(run))
            self._send("Sentry event", job, job.name, build, _SENTRY_TRIES)

    def ping(self, ping: Ping) -> None:
        job, signal, slot, tail = ping
        options = job.options
        for index, url in enumerate(options.ping):
            build = partial(messages.ping, self._environments, job, url, signal, slot, tail)
            self._send("ping", job, (job.name, "signals", index), build, _PING_TRIES)
        urls_by_signal = {"start": options.ping_start, "0": options.ping_success}
        self._ping_exactly("ping", job, urls_by_signal.get(signal, options.ping_failure))

    def heartbeat(self, url: str) -> None:
        job = messages.heartbeat_job(url)
        self._ping_exactly("heartbeat", job, job.options.ping_success)

    def _mail(self, run: Run, job: Job, output: bytes) -> None:
        recipients, mistyped = mail.read_recipients(address_variable(job, "MAILTO"))
        if mistyped or not recipients:
            left_out = " ".join(mistyped) or job.variables["MAILTO"]
            hint = "pycron can only take plain addresses, such as ops@example.org"
            text = f"no mail for {job.name} goes to {left_out}: {hint}"
            self._outbox.warn(f"mail to {left_out}", text)
        if recipients:
            mailer = self._settings.mailer
            build = partial(mail.delivery, self._environments, job, run, output, recipients, mailer)
            self._send("mail", job, messages.queue_of(job, messages.MAIL), build, _MAIL_TRIES)

    def _ping_exactly(self, kind: str, job: Job, urls: Sequence[str]) -> None:
        # The URLs for a start, a success and a failure share a queue, which keeps their order.
        for index, url in enumerate(urls):
            build = partial(messages.exact_ping, self._environments, job, url)
            self._send(kind, job, (job.name, "exact", index), build, _PING_TRIES)

    def _send(
        self, kind: str, job: Job, target: Hashable, build: Callable[[], Delivery], max_tries: int
    ) -> None:
        try:
            self._outbox.send(Message(kind, job.name, target, build(), max_tries))
        except (PycronError, ValueError) as error:
            text = f"no {kind} is sent for {job.name}: {error}"
            self._outbox.warn(f"{kind} {job.name} unsent", text)
