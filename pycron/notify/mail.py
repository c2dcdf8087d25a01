"""Mailing a run's output, as cron does."""

import os
import re

from pycron.config.accounts import current_user
from pycron.config.sender import ADDRESS, read_sender
from pycron.environment import Environments
from pycron.model.history import describe_outcome
from pycron.model.job import Job
from pycron.model.process import Process
from pycron.model.run import Run
from pycron.notify.backlog import Delivery
from pycron.text import decode, one_line

_NAME_OR_COMMENT = re.compile(r'"[^"]*"\s*(?=<)|\([^()]*\)')
_DEFAULT_NAME = "Cron Daemon"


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


def delivery(
    environments: Environments,
    job: Job,
    run: Run,
    output: bytes,
    recipients: list[str],
    mailer: str | None,
) -> Delivery:
    def describe() -> Process:
        """The email package is imported in here, so that a try which cannot do so is retried."""
        name, sender = read_sender(job.variables.get("MAILFROM", ""))
        program = (find_sendmail(job) or "sendmail", "-i", "-t", *["-f", sender] * bool(sender))
        letter = _compose(job, run, output, recipients, name or _DEFAULT_NAME, sender)
        return environments.beside(job, mailer or program)._replace(stdin=letter)

    return Delivery(describe, route=(job.options.user, *recipients), size=len(output))


def _compose(
    job: Job, run: Run, output: bytes, recipients: list[str], name: str, sender: str
) -> bytes:
    from email.message import EmailMessage
    from email.utils import formataddr, formatdate

    user = job.options.user or current_user()
    sender = sender or (user if ADDRESS.fullmatch(user) else "cron")
    message = EmailMessage()
    message["From"] = formataddr((_for_header(name), sender))
    message["To"] = ", ".join(recipients)
    message["Subject"] = f"Cron <{user}@{run.node}> {_for_header(job.shown_command)}"
    message["Date"] = formatdate(localtime=True)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(decode(output) or f"{run.state}: {describe_outcome(run)}")
    return bytes(message)


def _for_header(text: str) -> str:
    # "=?" starts an encoded word, which could decode to a line break.
    return one_line(" ".join(text[:400].splitlines())).replace("=?", "= ?")
