"""What alerts and pings say, and the process that carries each."""

import json
import os
from collections.abc import Iterator
from typing import Any

from pycron.core.actions import Alert
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.model.history import describe_outcome
from pycron.model.job import Job
from pycron.model.options import AlertEvent
from pycron.model.process import Process
from pycron.model.run import FAILURES, INTERRUPTED, TIMED_OUT, Run
from pycron.notify.backlog import Delivery
from pycron.notify.fitting import OUTPUT_HEADING
from pycron.notify.targets import DELIVERY_PROGRAM, resolve
from pycron.text import decode, plural, printable
from pycron.units import rough_duration

_HEADLINES = {TIMED_OUT: "timed out", INTERRUPTED: "was interrupted"}
_EVENT_HEADLINES = {
    AlertEvent.FAILURE: "is failing",
    AlertEvent.RECOVERY: "recovered",
    AlertEvent.SUCCESS: "succeeded",
    AlertEvent.SCHEDULER: "has a fault",
    None: "sent a test alert",
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_NETWORK_VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.upper, _PROXY_VARIABLES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)


def alert_body(alert: Alert, node: str) -> dict[str, Any]:
    run, output = alert.entry.run if alert.entry else None, printable(decode(alert.tail))
    name, node = alert.job and alert.job.name, (run and run.node) or node
    scheduled_at = alert.job.zone.iso(run.scheduled_at) if alert.job and run else None
    lines = [f"Job: {name}"] if name else []
    lines += [f"Node: {node}", *([f"Concern: {alert.concern.words}"] if alert.concern else [])]
    message = "\n".join([*lines, *(_facts(alert, run, scheduled_at) if run else ())])
    if output.strip():
        message += OUTPUT_HEADING + output.rstrip()
    return {
        "event": alert.event or "test",
        "job": name,
        "node": node,
        "run": run and run.id,
        "state": run and run.state,
        "reason": run and run.reason and str(run.reason),
        "exit_code": run and run.exit.code,
        "attempt": run and run.attempt,
        "scheduled_at": scheduled_at,
        "duration": run and run.duration,
        "failures": alert.failures,
        "output": output,
        "title": f"{name or 'pycron'} {_headline(alert)} on {node}",
        "message": message,
    }


def _headline(alert: Alert) -> str:
    if alert.entry and alert.event is AlertEvent.FAILURE:
        return _HEADLINES.get(alert.entry.run.state, "failed")
    if alert.entry and alert.event is AlertEvent.MISSED:
        return f"missed {plural(alert.entry.size, 'run')}"
    return _EVENT_HEADLINES.get(alert.event, f"is {alert.event}")


def _facts(alert: Alert, run: Run, scheduled_at: str | None) -> Iterator[str]:
    outcome = describe_outcome(run)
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
    command, line = job.options.notify_command or "", _line(body)

    def describe() -> Process:
        return environments.beside(job, command)._replace(stdin=line)

    return Delivery(describe, route=(job.options.user, command), size=len(line))


def ping(environments: Environments, job: Job, url: str, signal: str, tail: bytes) -> Delivery:
    target = resolve(url, job)
    return _request(environments, job, "ping", target=target, signal=signal, body=decode(tail))


def sentry(environments: Environments, job: Job, target: dict[str, str], text: str) -> Delivery:
    event = {
        "event_id": os.urandom(16).hex(),  # so that a retry is not a second event
        "level": "error",
        "message": text,
        "extra": {"job.command": job.shown_command, "job.schedule": job.trigger},
    }
    # The address is the scheduler's secret, so it passes by no crontab's user or proxy.
    return _request(environments, None, "sentry", target=target, event=event)


def _request(environments: Environments, job: Job | None, kind: str, **request: Any) -> Delivery:
    user, own = (job.origin.private_to, job.variables) if job else (None, {})
    network = {name: own[name] for name in _NETWORK_VARIABLES if name in own}

    def describe() -> Process:
        """It starts as the scheduler, with nothing of the user's, and then becomes the user."""
        argv = [*DELIVERY_PROGRAM, kind]
        theirs = environments.for_helper(argv, user)
        inherited = {os.fsdecode(k): os.fsdecode(v) for k, v in theirs.variables.items()}
        replaced = {name.lower() for name in network}
        variables = {k: v for k, v in inherited.items() if k.lower() not in replaced} | network
        orders = _line({"identity": theirs.identity, "variables": variables})
        return environments.for_helper(argv)._replace(stdin=orders)

    line = _line(request)
    return Delivery(describe, route=(user, *network.items()), size=len(line), request=line)


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"
