"""What alerts and mail say, and the process that carries each."""

import json
import os
import re
from typing import Any

from pycron.config.accounts import current_user
from pycron.core.actions import Alert
from pycron.errors import PycronError
from pycron.model.job import Job, Origin
from pycron.model.options import DEFAULTS
from pycron.model.run import FAILURES, Run, describe_outcome
from pycron.notify.targets import DELIVERY_PROGRAM, resolve
from pycron.text import decode, one_line, plural, printable
from pycron.units import rough_duration

_HEADLINES = {"failed": "failed", "timed_out": "timed out", "interrupted": "was interrupted"}
_ADDRESSES = re.compile(r"\w[\w%+=!'-]*(\.[\w%+=!'-]+)*(@\w[\w-]*(\.[\w-]+)*)?", re.ASCII)
_COURIER_OPTIONS = DEFAULTS._replace(nice=10, kill_after=1.0, max_output=0)


def alert_body(alert: Alert, node: str) -> dict[str, Any]:
    run, output = alert.run, printable(decode(alert.tail))
    node = run.node or node
    headline = {
        "failure": _HEADLINES.get(run.state, "failed"),
        "recovery": "recovered",
        "success": "succeeded",
        "missed": f"missed {plural(run.slots, 'run')}",
    }.get(alert.event, "sent a test alert")
    outcome, scheduled_at = describe_outcome(run), alert.job.zone.iso(run.scheduled_at)
    lines = [
        f"Job: {run.job}",
        f"Node: {node}",
        f"Status: {run.state}" + f" ({outcome})" * bool(outcome),
    ]
    if run.duration is not None:
        lines.append(f"Duration: {rough_duration(run.duration)}")
    lines.append(f"Scheduled: {scheduled_at}")
    if alert.failures > 1 or alert.event == "recovery":
        lines.append(f"Failures in a row: {alert.failures}")
    if alert.event == "failure" and run.state not in FAILURES:
        lines.append(f"That was a retry. What failed: pycron logs --run {run.first_attempt}")
    elif run.id:
        lines.append(f"More: pycron logs --run {run.id}")
    if output.strip():
        lines += ["", "End of the output:", output.rstrip()]
    return {
        "event": alert.event,
        "job": run.job,
        "node": node,
        "run": run.id,
        "state": run.state,
        "reason": run.reason,
        "exit_code": run.exit_code,
        "attempt": run.attempt,
        "scheduled_at": scheduled_at,
        "duration": run.duration,
        "failures": alert.failures,
        "output": output,
        "title": f"{run.job} {headline} on {node}",
        "message": "\n".join(lines),
    }


def alert_channels(job: Job) -> list[int]:
    """An index into the job's URLs, or -1 for its hook. The journal holds these, not the URLs."""
    return [*range(len(job.options.notify)), *[-1] * bool(job.options.notify_command)]


def alert_carrier(job: Job, channel: int, body: dict[str, Any]) -> Job:
    if channel not in alert_channels(job):
        raise PycronError("the job no longer has that alert")
    if channel >= 0:
        return _delivery(
            job, "notify", target=resolve(job.options.notify[channel], job), alert=body
        )
    return _as_its_user(job, job.options.notify_command or "", None, json.dumps(body) + "\n")


def ping_carrier(job: Job, url: str, signal: str, tail: bytes) -> Job:
    return _delivery(job, "ping", target=resolve(url, job), signal=signal, body=decode(tail))


def sentry_carrier(job: Job, settings: dict[str, str], message: str) -> Job:
    fields = {"job.command": job.command, "job.schedule": job.trigger}
    return _delivery(job, "sentry", target=settings, message=message, fields=fields)


def _delivery(job: Job, kind: str, **request: Any) -> Job:
    options = _COURIER_OPTIONS._replace(user=job.origin.private_to)
    blank = Job(job.name, "", job.schedule, job.zone, "", options, {}, Origin(""))
    return blank._replace(program=(*DELIVERY_PROGRAM, kind), stdin=json.dumps(request))


def _as_its_user(job: Job, command: str, program: tuple[str, ...] | None, stdin: str) -> Job:
    own = job.options
    options = _COURIER_OPTIONS._replace(user=own.user, cwd=own.cwd, env_file=own.env_file)
    return job._replace(command=command, program=program, call=None, stdin=stdin, options=options)


def find_sendmail(job: Job) -> str | None:
    folders = [
        *os.get_exec_path(),
        *job.variables.get("PATH", "").split(":"),
        "/usr/sbin",
        "/usr/lib",
    ]
    paths = (os.path.join(folder, "sendmail") for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def mail_carrier(job: Job, run: Run, output: bytes, mailer: str | None) -> Job:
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
    return _as_its_user(job, mailer or "", None if mailer else program, os.fsdecode(bytes(message)))
