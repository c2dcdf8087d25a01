"""What alerts and mail say, and the process that carries each."""

import json
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from pycron.config.accounts import current_user
from pycron.core.actions import Alert
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.model.history import describe_outcome
from pycron.model.job import Job
from pycron.model.options import AlertEvent
from pycron.model.run import FAILURES, INTERRUPTED, TIMED_OUT, Run
from pycron.notify.outbox import Delivery
from pycron.notify.targets import DELIVERY_PROGRAM, resolve
from pycron.text import decode, one_line, plural, printable
from pycron.units import rough_duration

_HEADLINES = {TIMED_OUT: "timed out", INTERRUPTED: "was interrupted"}
_ADDRESSES = re.compile(r"\w[\w%+=!'-]*(\.[\w%+=!'-]+)*(@\w[\w-]*(\.[\w-]+)*)?", re.ASCII)


def alert_body(alert: Alert, node: str) -> dict[str, Any]:
    run, output = alert.entry.run, printable(decode(alert.tail))
    node, scheduled_at = run.node or node, alert.job.zone.iso(run.scheduled_at)
    headline = {
        AlertEvent.FAILURE: _HEADLINES.get(run.state, "failed"),
        AlertEvent.RECOVERY: "recovered",
        AlertEvent.SUCCESS: "succeeded",
        AlertEvent.MISSED: f"missed {plural(alert.entry.size, 'run')}",
        None: "sent a test alert",
    }[alert.event]
    lines = [f"Job: {run.job}", f"Node: {node}", *_facts(alert, scheduled_at)]
    if output.strip():
        lines += ["", "End of the output:", output.rstrip()]
    return {
        "event": alert.event or "test",
        "job": run.job,
        "node": node,
        "run": run.id,
        "state": run.state,
        "reason": run.reason and str(run.reason),
        "exit_code": run.exit.code,
        "attempt": run.attempt,
        "scheduled_at": scheduled_at,
        "duration": run.duration,
        "failures": alert.failures,
        "output": output,
        "title": f"{run.job} {headline} on {node}",
        "message": "\n".join(lines),
    }


def _facts(alert: Alert, scheduled_at: str) -> Iterator[str]:
    run, outcome = alert.entry.run, describe_outcome(alert.entry.run)
    yield f"Status: {run.state} ({outcome})" if outcome else f"Status: {run.state}"
    if run.duration is not None:
        yield f"Duration: {rough_duration(run.duration)}"
    yield f"Scheduled: {scheduled_at}"
    if alert.failures > 1 or alert.event is AlertEvent.RECOVERY:
        yield f"Failures in a row: {alert.failures}"
    if alert.event is AlertEvent.FAILURE and run.state not in FAILURES:
        yield f"That was a retry. What failed: pycron logs --run {run.slot + (run.shard or 0)}"
    elif run.id:
        yield f"More: pycron logs --run {run.id}"


def alert_channels(job: Job) -> list[int]:
    """An index into the job's URLs, or -1 for its hook. The journal holds these, not the URLs."""
    return [*range(len(job.options.notify)), *[-1] * bool(job.options.notify_command)]


def alert(environments: Environments, job: Job, channel: int, body: dict[str, Any]) -> Delivery:
    if channel not in alert_channels(job):
        raise PycronError("the job no longer has that alert")
    if channel >= 0:
        target = resolve(job.options.notify[channel], job)
        return _request(environments, job, "notify", target=target, alert=body)
    hook = partial(environments.beside, job, job.options.notify_command or "")
    return Delivery(json.dumps(body).encode() + b"\n", hook)


def ping(environments: Environments, job: Job, url: str, signal: str, tail: bytes) -> Delivery:
    target = resolve(url, job)
    return _request(environments, job, "ping", target=target, signal=signal, body=decode(tail))


def sentry(environments: Environments, job: Job, target: dict[str, str], text: str) -> Delivery:
    fields = {"job.command": job.command, "job.schedule": job.trigger}
    return _request(environments, job, "sentry", target=target, message=text, fields=fields)


def _request(environments: Environments, job: Job, kind: str, **request: Any) -> Delivery:
    helper = partial(environments.for_helper, [*DELIVERY_PROGRAM, kind], job.origin.private_to)
    return Delivery(json.dumps(request).encode(), helper)


def find_sendmail(job: Job) -> str | None:
    folders = [
        *os.get_exec_path(),
        *job.variables.get("PATH", "").split(":"),
        "/usr/sbin",
        "/usr/lib",
    ]
    paths = (os.path.join(folder, "sendmail") for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def mail(
    environments: Environments, job: Job, run: Run, output: bytes, mailer: str | None
) -> Delivery:
    from email.message import EmailMessage
    from email.utils import formatdate

    user = job.options.user or current_user()
    recipients = job.variables["MAILTO"].replace(",", " ").split()
    sender = job.variables.get("MAILFROM")
    if not all(map(_ADDRESSES.fullmatch, [*recipients, *filter(None, [sender])])):
        raise PycronError("MAILTO and MAILFROM take plain addresses, such as ops@example.org")
    message = EmailMessage()
    sender_shown = sender or (user if _ADDRESSES.fullmatch(user) else "cron")
    message["From"] = f"Cron Daemon <{sender_shown}>"
    message["To"] = ", ".join(recipients)
    # "=?" starts an encoded word, which could decode to a line break.
    command = one_line(" ".join(job.command[:400].splitlines())).replace("=?", "= ?")
    message["Subject"] = f"Cron <{user}@{run.node}> {command}"
    message["Date"] = formatdate(localtime=True)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(decode(output) or f"{run.state}: {describe_outcome(run)}")
    program = (find_sendmail(job) or "sendmail", "-i", "-t", *(("-f", sender) if sender else ()))
    return Delivery(bytes(message), partial(environments.beside, job, mailer or program))
