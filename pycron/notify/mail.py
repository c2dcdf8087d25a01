"""Mailing a run's output as cron does, and mailing alerts. Both go through sendmail."""

import os
import re
from collections.abc import Callable

from pycron.config.accounts import current_user
from pycron.config.sender import ADDRESS, address_variable, read_sender
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.model.history import describe_outcome
from pycron.model.job import Job
from pycron.model.process import Process
from pycron.model.run import Run
from pycron.notify.queue import Delivery
from pycron.text import decode, one_line

# As in `"Ann Lee" <ann@example.org>` and `ann@example.org (Ann Lee)`.
_NAME_OR_COMMENT = re.compile(r'"[^"]*"\s*(?=<)|\([^()]*\)')
_ADDRESS_OR_BRACKETED = re.compile(r"[^\s<>]+@[^\s<>]+|(?<=<)[^<>]*(?=>)")
_DEFAULT_NAME = "Cron Daemon"
_MAX_HEADER = 500
# For each variable that a crontab may set: its header, and that header's default.
_CONTENT_HEADERS = {
    "CONTENT_TYPE": ("Content-Type", "text/plain; charset=utf-8"),
    "CONTENT_TRANSFER_ENCODING": ("Content-Transfer-Encoding", "8bit"),
}


def find_sendmail(job: Job) -> str | None:
    """Look for sendmail on our PATH, the job's PATH and the usual places, and return its path."""
    folders = [
        *os.get_exec_path(),
        *job.variables.get("PATH", "").split(":"),
        "/usr/sbin",
        "/usr/lib",
    ]
    paths = (os.path.join(folder, "sendmail") for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def read_recipients(mailto: str) -> tuple[list[str], list[str]]:
    """Return the addresses in a MAILTO, and the words in it that are not addresses.

    Addresses are separated by commas, semicolons or spaces. Python's email package is not used,
    since it does not split at spaces.
    """
    words: list[str] = []
    for part in re.split("[,;]", _NAME_OR_COMMENT.sub(" ", mailto)):
        # In `Ann Lee <ann@example.org>` the first words are a name, and not mistyped addresses.
        without_names = _ADDRESS_OR_BRACKETED.findall(part) if "<" in part else []
        words += [word.strip("\"' ") for word in without_names or part.split()]
    addresses = [word for word in words if ADDRESS.fullmatch(word)]
    mistyped = [word for word in words if word not in addresses]
    return addresses, mistyped


class Mailer:
    """Decides which jobs get mail, and builds the mail for an alert.

    `command` replaces sendmail, or is "off" for no mail at all. `warn(key, text)` logs a warning.
    If the key starts with "once", that warning is never repeated.
    """

    def __init__(
        self, environments: Environments, command: str | None, warn: Callable[[str, str], None]
    ) -> None:
        self._environments = environments
        self._command = command
        self._warn = warn

    def should_mail(self, job: Job) -> bool:
        """Return whether the job has a MAILTO and mail can be sent. Warn if sendmail is missing."""
        if not job.variables.get("MAILTO") or self._command == "off":
            return False
        if self._command or find_sendmail(job):
            return job.origin.dialect != "supercronic"  # that cron ignores MAILTO, so we do too
        hint = "output is in the log and the journal, and the notify option can send alerts"
        self._warn("once: sendmail", f"MAILTO is set, but there is no sendmail program; {hint}")
        return False

    def alert(self, job: Job, subject: str, text: str) -> Delivery:
        """Return the delivery of an alert to the job's MAILTO, or raise an error."""
        recipients, _ = read_recipients(address_variable(job, "MAILTO"))
        if not (recipients and self.should_mail(job)):
            raise PycronError("MAILTO has no address that can be mailed")
        return _delivery_of_text(self._environments, job, subject, text, recipients, self._command)


def delivery(
    environments: Environments,
    job: Job,
    run: Run,
    output: bytes,
    recipients: list[str],
    mailer: str | None,
) -> Delivery:
    """Return the delivery of a run's output by mail, or of its outcome if it printed nothing."""
    user = job.options.user or current_user()
    subject = f"Cron <{user}@{run.node}> {job.shown_command[:400]}"
    has_own_headers = any(job.variables.get(name) for name in _CONTENT_HEADERS)
    # If the crontab declares the content's type or encoding, the bytes are passed on untouched.
    text = output if has_own_headers else decode(output)
    text = text or f"{run.state}: {describe_outcome(run)}"
    return _delivery_of_text(environments, job, subject, text, recipients, mailer)


def _delivery_of_text(
    environments: Environments,
    job: Job,
    subject: str,
    text: str | bytes,
    recipients: list[str],
    mailer: str | None,
) -> Delivery:
    """Return a delivery that pipes this mail into the `mailer` command, or else into sendmail."""

    def describe_process() -> Process:
        # The mail is composed here, at each try. Composing imports the `email` package, which can
        # fail while Python is being upgraded. A failure here only fails this try, and the mail is
        # tried again.
        name, sender = read_sender(address_variable(job, "MAILFROM"))
        # With -i a lone dot does not end the mail, and with -t the headers name the recipients.
        program = [find_sendmail(job) or "sendmail", "-i", "-t"]
        if sender:
            program += ["-f", sender]
        letter = _compose(job, subject, text, recipients, name or _DEFAULT_NAME, sender)
        return environments.for_alert(job, mailer or program)._replace(stdin=letter)

    return Delivery(describe_process, size=len(text))


def _compose(
    job: Job, subject: str, text: str | bytes, recipients: list[str], name: str, sender: str
) -> bytes:
    """Return the whole mail, from `name <sender>`. If `text` is bytes, it is sent unchanged."""
    # Imported here, so that a scheduler that sends no mail does not carry the package.
    from email.message import EmailMessage
    from email.utils import formataddr, formatdate

    user = job.options.user or current_user()
    sender = sender or (user if ADDRESS.fullmatch(user) else "cron")
    message = EmailMessage()
    message["From"] = formataddr((_safe_for_header(name), sender))
    message["To"] = ", ".join(recipients)
    message["Subject"] = _safe_for_header(subject)
    message["Date"] = formatdate(localtime=True)
    message["Auto-Submitted"] = "auto-generated"
    if isinstance(text, bytes):
        # Take off the blank line that ends the headers, to add more of them.
        headers = bytes(message).removesuffix(b"\n") + _content_headers(job)
        return headers + b"\n" + text
    message.set_content(text)
    return bytes(message)


def _content_headers(job: Job) -> bytes:
    """Return the headers for output whose type or encoding the crontab sets."""
    lines = ["MIME-Version: 1.0\n"]
    for name, (header, default) in _CONTENT_HEADERS.items():
        value = one_line(job.variables.get(name, "")[:_MAX_HEADER])
        lines.append(f"{header}: {value or default}\n")
    return "".join(lines).encode("ascii", "replace")


def _safe_for_header(text: str) -> str:
    """Return the text as one bounded line, which cannot start another header."""
    # "=?" starts an encoded word, which could decode to a line break.
    return one_line(" ".join(text[:_MAX_HEADER].splitlines())).replace("=?", "= ?")
