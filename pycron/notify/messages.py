"""Where alerts and pings go, and the process that carries each."""

import json
import os
from collections.abc import Hashable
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

HOOK, MAIL = -1, -2
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_NETWORK_VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.upper, _PROXY_VARIABLES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)


def own_job(options: Options) -> Job:
    """Stands for the scheduler, in what it sends for itself."""
    return task_job("the scheduler", None, DEFAULTS)._replace(trigger="", options=options)


def heartbeat_job(url: str) -> Job:
    return own_job(read_options({"ping-success": url}))


def alert_channels(job: Job) -> list[int]:
    """An index into the job's URLs, or HOOK. The journal holds these, not the URLs."""
    urls = list(range(len(job.options.notify)))
    return [*urls, HOOK] if job.options.notify_command else urls


def target_of(job: Job, channel: int) -> tuple[int, str | None]:
    """Equal for two jobs that alert the same place. It holds secrets."""
    if channel == MAIL:
        return channel, job.variables.get("MAILTO")
    if channel == HOOK:
        return channel, job.options.notify_command
    try:
        return 0, resolve_url(job.options.notify[channel], job)
    except (PycronError, IndexError):  # which is said when the alert is sent
        return channel + 1, job.name


def queue_of(job: Job, channel: int) -> Hashable:
    """Return a key that is equal for messages that go to the same place by the same way."""
    target, origin, options = target_of(job, channel), job.origin, job.options
    if channel >= 0:
        return target, origin.private_to, *_network(job).items()
    # One command may reach different places, by its user, its directory or its variables.
    setting = options.user, options.cwd, options.env_file, options.secrets_dir
    return target, origin.private_to, origin.starts_in, setting, *job.variables.items()


def label(job: Job, channel: int) -> str:
    if 0 <= channel < len(job.options.notify):
        return mask(job.options.notify[channel])
    return {HOOK: "the notify-command", MAIL: "the MAILTO"}.get(channel, "a URL")


def alert(environments: Environments, job: Job, channel: int, body: dict[str, Any]) -> Delivery:
    if channel not in alert_channels(job):
        raise PycronError("the job no longer has that alert")
    if channel >= 0:
        target = resolve_url(job.options.notify[channel], job)
        return _request(environments, job, "notify", target=target, alert=body)
    command, line = job.options.notify_command or "", _line(body)

    def describe() -> Process:
        return environments.for_alert(job, command)._replace(stdin=line)

    return Delivery(describe, size=len(line))


def ping(
    environments: Environments, job: Job, url: str, signal: str, slot: Slot, tail: bytes
) -> Delivery:
    about = {"signal": signal, "slot": f"{slot.id} {slot.scheduled_at:.0f} {job.name}"}
    return _request(
        environments, job, "ping", target=resolve_url(url, job), body=decode(tail), **about
    )


def exact_ping(environments: Environments, job: Job, url: str) -> Delivery:
    return _request(environments, job, "ping", target=resolve_url(url, job))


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
    user, network = (job.origin.private_to, _network(job)) if job else (None, {})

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


def _network(job: Job) -> dict[str, str]:
    return {name: job.variables[name] for name in _NETWORK_VARIABLES if name in job.variables}


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"
