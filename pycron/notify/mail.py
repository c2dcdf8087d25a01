"""Mailing a run's output, as cron does."""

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

_NAME_OR_COMMENT = re.compile(r'"[^"]*"\s*(?=<)|\([^()]*\)')
_DEFAULT_NAME = "Cron Daemon"
_CONTENT_HEADERS = {
    "CONTENT_TYPE": ("Content-Type", "text/plain; charset=utf-8"),
    "CONTENT_TRANSFER_ENCODING": ("Content-Transfer-Encoding", "8bit"),
}


def find_sendmail(job: Job) -> str | None:
    folders = [
        *os.get_exec_path(),
        *job.variables.get("PATH", "").split(":"),
        "/usr/sbin",
        "/usr/lib",
    ]
    paths = (os.path.join(folder, "sendmail") for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def read_recipients(mailto: str) -> tuple[list[str], list[str]]:
    """The addresses, and the words that are none. Unlike the email package, it parts at spaces."""
    words: list[str] = []
    for part in re.split("[,;]", _NAME_OR_COMMENT.sub(" ", mailto)):
        named = "<" in part
        found = re.findall(r"[^\s<>]+@[^\s<>]+|(?<=<)[^<>]*(?=>)", part) if named else []
        words += [word.strip("\"' ") for word in found or part.split()]
    addresses = [word for word in words if ADDRESS.fullmatch(word)]
    return addresses, [word for word in words if word not in addresses]


class Mailer:
    def __init__(
        self, environments: Environments, command: str | None, warn: Callable[[str, str], None]
    ) -> None:
        self._environments, self._command, self._warn = environments, command, warn

    def serves(self, job: Job) -> bool:
        if not job.variables.get("MAILTO") or self._command == "off":
            return False
        if self._command or find_sendmail(job):
            return job.origin.dialect != "supercronic"
        hint = "output is in the log and the journal, and the notify option can send alerts"
        self._warn("once: sendmail", f"MAILTO is set, but there is no sendmail program; {hint}")
        return False

    def alert(self, job: Job, subject: str, text: str) -> Delivery:
        recipients, _ = read_recipients(address_variable(job, "MAILTO"))
        if not (recipients and self.serves(job)):
            raise PycronError("MAILTO has no address that can be mailed")
        return _delivery(self._environments, job, subject, text, recipients, self._command)


def delivery(
    environments: Environments,
    job: Job,
    run: Run,
    output: bytes,
    recipients: list[str],
    mailer: str | None,
) -> Delivery:
    subject = f"Cron <{job.options.user or current_user()}@{run.node}> {job.shown_command[:400]}"
    is_labelled = any(job.variables.get(name) for name in _CONTENT_HEADERS)
    text = (output if is_labelled else decode(output)) or f"{run.state}: {describe_outcome(run)}"
    return _delivery(environments, job, subject, text, recipients, mailer)


def _delivery(
    environments: Environments,
    job: Job,
    subject: str,
    text: str | bytes,
    recipients: list[str],
    mailer: str | None,
) -> Delivery:
    def describe() -> Process:
        """The email package is imported in here, so that a try which cannot do so is retried."""
        name, sender = read_sender(address_variable(job, "MAILFROM"))
        program = (find_sendmail(job) or "sendmail", "-i", "-t", *["-f", sender] * bool(sender))
        letter = _compose(job, subject, text, recipients, name or _DEFAULT_NAME, sender)
        return environments.for_alert(job, mailer or program)._replace(stdin=letter)

    return Delivery(describe, size=len(text))


def _compose(
    job: Job, subject: str, text: str | bytes, recipients: list[str], name: str, sender: str
) -> bytes:
    from email.message import EmailMessage
    from email.utils import formataddr, formatdate

    user = job.options.user or current_user()
    sender = sender or (user if ADDRESS.fullmatch(user) else "cron")
    message = EmailMessage()
    message["From"] = formataddr((_for_header(name), sender))
    message["To"] = ", ".join(recipients)
    message["Subject"] = _for_header(subject)
    message["Date"] = formatdate(localtime=True)
    message["Auto-Submitted"] = "auto-generated"
    if isinstance(text, bytes):
        return bytes(message).removesuffix(b"\n") + _content_headers(job) + b"\n" + text
    message.set_content(text)
    return bytes(message)


def _content_headers(job: Job) -> bytes:
    """For output that the crontab labels itself, and which is therefore sent as it is."""
    lines = ["MIME-Version: 1.0\n"]
    for name, (header, default) in _CONTENT_HEADERS.items():
        lines.append(f"{header}: {one_line(job.variables.get(name, '')[:500]) or default}\n")
    return "".join(lines).encode("ascii", "replace")


def _for_header(text: str) -> str:
    # "=?" starts an encoded word, which could decode to a line break.
    return one_line(" ".join(text[:500].splitlines())).replace("=?", "= ?")
