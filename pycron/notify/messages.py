"""Where alerts, pings and Sentry events go, and how to build the delivery that carries each.

A *target* is a place that alerts go to. A *channel* picks one of a job's targets: it is an index
into the job's URLs, or `HOOK`, or `MAIL`. The journal stores an alert's channel and not its URL,
since URLs are secret. A *hook* is the job's `notify-command`. If a job is from a user's own
crontab, its `private_to` names that user. A *delivery* says which process sends a message.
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
    """Return a key for the place that a job's channel leads to, to tell when two are the same.

    The key is a pair: a number for the kind of place, and then the address, command or URL. Never
    show the key, since a URL is secret.
    """
    if channel == MAIL:
        return channel, job.variables.get("MAILTO")
    if channel == HOOK:
        return channel, job.options.notify_command
    try:
        # Use 0 and not the channel, since two jobs may list the same URL at different indexes.
        return 0, resolve_url(job.options.notify[channel], job)
    except (PycronError, IndexError):
        # The URL cannot be read, or the job no longer has it. Sending will report that, so here
        # just make up a key that no other job or channel has. The + 1 avoids the 0 above.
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
    """Return the target's name without its secrets, or "a URL" if the job has since lost it."""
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

    `slot` is the scheduled time that the run is for. `tail` is the end of the run's output, and
    becomes the body of the request.
    """
    target = environments.fill_in(resolve_url(url, job), job)
    # The run id that is sent to the monitor is made from this text. The text is the same for a
    # run's start and its end, so that the monitor can pair the two pings.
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
    # Sentry's address is the scheduler's secret. Pass no job, so that the request does not use the
    # job's user or proxy.
    return _request(environments, None, "sentry", target=target, event=event)


def _request(environments: Environments, job: Job | None, kind: str, **request: Any) -> Delivery:
    """Return the delivery of an HTTP request, which pycron's own delivery program sends.

    `kind` is "notify", "ping" or "sentry", and `request` has its fields. The request goes through
    the job's proxy. If the job is from a user's own crontab, it is sent as that user. With no job,
    the proxy and the user are the scheduler's.
    """
    user = job.origin.private_to if job else None
    network = _network_variables(job) if job else {}

    def describe_process() -> Process:
        # The program starts as the scheduler's user, since `user` may not be able to read pycron's
        # code. Its first line of input gives the identity and the variables to switch to.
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

    An inherited variable is dropped if the crontab sets the same name in upper or lower case.
    Otherwise an inherited http_proxy would win over the crontab's HTTP_PROXY.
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
