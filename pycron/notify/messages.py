"""Where alerts, pings and Sentry events go, and how to build the delivery that carries each.

A *target* is a place that alerts go to. A *channel* picks one of a job's targets: it is an index
into the job's URLs, or `HOOK`, or `MAIL`. The journal stores channels, since URLs are secret. A
*hook* is the job's `notify-command`. A job's `private_to` is the user whose own crontab it is from.
"""

import json
import os
from collections.abc import Hashable, Mapping
from typing import Any

from pycron.environment import Environments, resolve_url
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.options import DEFAULTS, Options, read_options
from pycron.model.process import Process
from pycron.model.slot import Slot
from pycron.model.task import task_job
from pycron.notify.queue import Delivery
from pycron.notify.targets import DELIVERY_PROGRAM
from pycron.text import decode, mask

HOOK = -1
MAIL = -2
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_NETWORK_VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.upper, _PROXY_VARIABLES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)


def scheduler_job(options: Options) -> Job:
    """Return a made-up job with these options, for messages that are about no real job."""
    return task_job("the scheduler", None, DEFAULTS)._replace(trigger="", options=options)


def heartbeat_job(url: str) -> Job:
    """Return a made-up job that pings the scheduler's `--heartbeat` URL."""
    return scheduler_job(read_options({"ping-success": url}))


def is_url(channel: int) -> bool:
    return channel not in (HOOK, MAIL)


def alert_channels(job: Job) -> list[int]:
    """Return a channel for each of the job's URLs, and one for its hook."""
    urls = list(range(len(job.options.notify)))
    return [*urls, HOOK] if job.options.notify_command else urls


def target_key(job: Job, channel: int) -> tuple[int, str | None]:
    """Return a key that is equal for two jobs that alert the same place. It holds secrets."""
    if channel == MAIL:
        return channel, job.variables.get("MAILTO")
    if channel == HOOK:
        return channel, job.options.notify_command
    try:
        # Always 0, since two jobs may have the same URL at different positions.
        return 0, resolve_url(job.options.notify[channel], job)
    except (PycronError, IndexError):
        # The URL cannot be read, or the job no longer has it, which is reported when the alert is
        # sent. Until then, the job's name and a number above 0 keep it apart from any other.
        return channel + 1, job.name


def queue_key(job: Job, channel: int) -> Hashable:
    """Return a key that is equal for the messages that share a queue.

    Jobs share the queue of a URL, if they reach it as the same user and through the same proxy. A
    hook or a mailer may hang on one job's message alone, so each job has its own queue for those.
    """
    if is_url(channel):
        return target_key(job, channel), job.origin.private_to, *_network_variables(job).items()
    return channel, job.name


def label(job: Job, channel: int) -> str:
    """Name the target without its secrets. One that the job no longer has is just "a URL"."""
    if 0 <= channel < len(job.options.notify):
        return mask(job.options.notify[channel])
    return {HOOK: "the notify-command", MAIL: "the MAILTO"}.get(channel, "a URL")


def alert(environments: Environments, job: Job, channel: int, body: dict[str, Any]) -> Delivery:
    """Return the delivery of an alert to one of the job's URLs, or to its hook."""
    if channel not in alert_channels(job):
        raise PycronError("the job no longer has that alert")
    if is_url(channel):
        target = resolve_url(job.options.notify[channel], job)
        return _request(environments, job, "notify", target=target, alert=body)
    command = job.options.notify_command or ""
    line = _json_line(body)

    def describe_process() -> Process:
        return environments.for_alert(job, command)._replace(stdin=line)

    return Delivery(describe_process, size=len(line))


def ping(
    environments: Environments, job: Job, url: str, signal: str, slot: Slot, tail: bytes
) -> Delivery:
    """Return the delivery of a POST to URL/SIGNAL. `signal` is "start" or an exit status.

    `tail` is the end of the run's output, and is the body of the request.
    """
    target = environments.fill_in(resolve_url(url, job), job)
    # This is the same for a start and its end, so that the monitor can pair them.
    slot_key = f"{slot.id} {slot.scheduled_at:.0f} {job.name}"
    fields = {"body": decode(tail), "signal": signal, "slot": slot_key}
    return _request(environments, job, "ping", target=target, **fields)


def exact_ping(environments: Environments, job: Job, url: str) -> Delivery:
    """Return the delivery of a GET of the URL itself, with nothing added."""
    target = environments.fill_in(resolve_url(url, job), job)
    return _request(environments, job, "ping", target=target)


def sentry(environments: Environments, job: Job, target: dict[str, str], text: str) -> Delivery:
    """Return the delivery of a Sentry event. `target` has the settings for Sentry's client."""
    event = {
        "event_id": os.urandom(16).hex(),  # so that a retry is not a second event
        "level": "error",
        "message": text,
        "extra": {"job.command": job.shown_command, "job.schedule": job.trigger},
    }
    # The address is the scheduler's secret, so no crontab's user or proxy may see it.
    return _request(environments, None, "sentry", target=target, event=event)


def _request(environments: Environments, job: Job | None, kind: str, **request: Any) -> Delivery:
    """Return a delivery by pycron's own program, as the job's owner and through its proxy.

    With no job, it is sent as the scheduler's user and with the scheduler's proxy.
    """
    user = job.origin.private_to if job else None
    network = _network_variables(job) if job else {}

    def describe_process() -> Process:
        # The program starts as the scheduler's user. Its first line of input says whom to become.
        argv = [*DELIVERY_PROGRAM, kind]
        as_user = environments.for_helper(argv, user)
        variables = _with_network(as_user.variables, network)
        first_line = _json_line({"identity": as_user.identity, "variables": variables})
        as_scheduler = environments.for_helper(argv)
        return as_scheduler._replace(stdin=first_line)

    line = _json_line(request)
    return Delivery(describe_process, route=(user, *network.items()), size=len(line), request=line)


def _with_network(inherited: Mapping[bytes, bytes], network: dict[str, str]) -> dict[str, str]:
    """Return the inherited variables with the crontab's network variables added.

    Each replaces its name in any case, so that an inherited http_proxy cannot beat its HTTP_PROXY.
    """
    replaced = {name.lower() for name in network}
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in inherited.items()}
    kept = {name: value for name, value in decoded.items() if name.lower() not in replaced}
    return kept | network


def _network_variables(job: Job) -> dict[str, str]:
    """Return the job's variables about proxies and certificates."""
    return {name: job.variables[name] for name in _NETWORK_VARIABLES if name in job.variables}


def _json_line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"
