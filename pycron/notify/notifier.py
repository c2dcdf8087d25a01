"""Deciding which mail, pings and Sentry events to send when runs start and end.

A ping is a request that tells an outside monitor about a run. Its signal is "start", or the run's
exit status. A `Notice` has the facts from which one message is composed.
"""

from pycron.config.sender import address_variable
from pycron.core.actions import Ping
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.model.history import describe_failure
from pycron.model.job import Job
from pycron.model.notice import Notice, NoticeKind
from pycron.model.options import MailOn
from pycron.model.run import SUCCEEDED, Run
from pycron.model.settings import Settings
from pycron.notify import mail, messages
from pycron.notify.outbox import Outbox
from pycron.notify.queue import Delivery, Message

_MAIL_TRIES = 8
_OTHER_TRIES = 3


class Notifier:
    """Sends mail, pings and Sentry events. Unlike alerts, any that wait at a stop are lost."""

    def __init__(self, outbox: Outbox, environments: Environments, settings: Settings) -> None:
        self._outbox = outbox
        self._environments = environments
        self._settings = settings
        self.mailer = mail.Mailer(environments, settings.mailer, outbox.warn)

    def wants_mail(self, job: Job) -> bool:
        return self.mailer.should_mail(job)

    def ended(self, run: Run, job: Job, output: bytes | None) -> None:
        """Mail a finished run's output if the job wants that, and tell Sentry if the run failed.

        By default, as in cron, a run is mailed if it printed something. With `mail-on=failure`, it
        is mailed if it failed. Every attempt counts, even one that will be retried, but nothing is
        sent for a trial (a test run). `output` is None if the job gets no mail at all.
        """
        if run.is_trial:
            return
        has_failed = run.state is not SUCCEEDED
        mails_only_failures = job.options.mail_on is MailOn.FAILURE
        is_worth_mailing = has_failed if mails_only_failures else bool(output)
        if output is not None and is_worth_mailing and self._has_recipients(job):
            self.send(Notice(NoticeKind.MAIL, run, output), job)
        if self._settings.sentry and has_failed:
            self.send(Notice(NoticeKind.SENTRY, run), job)

    def ping(self, ping: Ping) -> None:
        """Tell the job's monitors that a run has started or ended.

        Each URL of the `ping` option is requested with the signal ("start" or the exit status)
        added to its path. Then the URLs of `ping-start`, `ping-success` or `ping-failure`,
        whichever applies, are requested with nothing added.
        """
        job, signal, slot, tail = ping
        options = job.options
        for position, url in enumerate(options.ping):
            notice = Notice(
                NoticeKind.PING, output=tail, url=url, position=position, signal=signal, slot=slot
            )
            self.send(notice, job)
        if signal == "start":
            exact_urls = options.ping_start
        elif signal == "0":  # the exit status
            exact_urls = options.ping_success
        else:
            exact_urls = options.ping_failure
        for position, url in enumerate(exact_urls):
            self.send(Notice(NoticeKind.PING, url=url, position=position), job)

    def heartbeat(self, url: str) -> None:
        """Ping the scheduler's own `--heartbeat` URL."""
        job = messages.heartbeat_job(url)
        for position, each in enumerate(job.options.ping_success):
            self.send(Notice(NoticeKind.HEARTBEAT, url=each, position=position), job)

    def send(self, notice: Notice, job: Job) -> None:
        """Compose a message, and hand it to the outbox."""
        kind = notice.kind
        try:
            delivery = self._compose(notice, job)
        except (PycronError, ValueError) as error:
            text = f"no {kind} is sent for {job.name}: {error}"
            self._outbox.warn(f"{kind} {job.name} unsent", text)
            return
        tries = _MAIL_TRIES if kind is NoticeKind.MAIL else _OTHER_TRIES
        queue_key = _queue_key(notice, job)
        self._outbox.send(Message(kind, job.name, queue_key, delivery, tries, source=(notice, job)))

    def undelivered(self) -> list[tuple[Notice, Job]]:
        """Return the arguments of `send` for each waiting message, to resend it after a restart."""
        return [message.source for message in self._outbox.waiting() if message.source]

    def _compose(self, notice: Notice, job: Job) -> Delivery:
        """Return the delivery for a notice: a mail, a Sentry event, or one of two kinds of ping."""
        environments = self._environments
        run = notice.run
        if run and notice.kind is NoticeKind.MAIL:
            recipients, _ = mail.read_recipients(address_variable(job, "MAILTO"))
            mailer = self._settings.mailer
            return mail.delivery(environments, job, run, notice.output, recipients, mailer)
        if run:  # the only other notice about a run is for Sentry
            sentry = dict(self._settings.sentry or {})
            return messages.sentry(environments, job, sentry, describe_failure(run))
        if notice.slot:  # only a ping with a signal has a slot (its run's scheduled time)
            return messages.ping(
                environments, job, notice.url, notice.signal, notice.slot, notice.output
            )
        return messages.exact_ping(environments, job, notice.url)

    def _has_recipients(self, job: Job) -> bool:
        """Return whether MAILTO has a usable address, and warn of any part that is not one."""
        recipients, mistyped = mail.read_recipients(address_variable(job, "MAILTO"))
        if mistyped or not recipients:
            left_out = " ".join(mistyped) or job.variables["MAILTO"]
            hint = "pycron can only take plain addresses, such as ops@example.org"
            text = f"no mail for {job.name} goes to {left_out}: {hint}"
            self._outbox.warn(f"mail to {left_out}", text)
        return bool(recipients)


def _queue_key(notice: Notice, job: Job) -> tuple[str, bool, int]:
    """Return a key that is equal for the messages of one kind that must be sent in order.

    A job has a queue for each URL of its `ping` option. The first URLs of `ping-start`,
    `ping-success` and `ping-failure` all share one more queue, as do their second URLs, and so on.
    That way the ping for a run's end cannot overtake the ping for its start.
    """
    is_for_ping_option = bool(notice.signal)  # the other options' pings carry no signal
    return job.name, is_for_ping_option, notice.position
