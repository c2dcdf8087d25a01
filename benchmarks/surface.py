"""Everything that a user can ask of pycron, and the check that nothing is left out.

`probe` is a job with a history, and run 1 is one of its runs. `sleeper` runs until it is killed,
and `broken` fails.
"""

import re
import subprocess
from typing import NamedTuple

from starlette.routing import Match

from benchmarks import measure
from pycron.client.connection import Connection
from pycron.compat.shims import NAMES
from pycron.web.app import create_app


class Case(NamedTuple):
    """What is timed, the command that comes before each timing, and the status to expect."""

    line: str
    before: str | None = None
    status: int | None = None  # else that of success


def cases(*lines):
    return tuple(each if isinstance(each, Case) else Case(each) for each in lines)


SLEEPER = "trigger sleeper"  # the id of its run stands for {id}
FAILURE = "trigger broken --wait"  # which opens a concern
SPAN = "--from 2024-02-29T00:00 --until 2024-02-29T00:01"

# Those that change what the others see come last.
COMMANDS = cases(
    *("--version", "--help", "next @daily", "next --file crontab", "check crontab"),
    *("convert crontab", "simulate crontab --for 3h", "doctor"),
    *("service install crontab --print", "install-shims bin --force", "web --link"),
    *("notify-test --notify-command true", "status", "ls", "ls --json", "show probe", "logs"),
    *("logs probe", "logs --failed", "logs --grep hello", "why probe", "events", "ps", "stats"),
    *("stats probe", "health", "reload", "trigger probe", "trigger probe --wait"),
    *("trigger probe --file crontab", "rerun 1", f"backfill probe {SPAN} --redo --wait"),
    *("trigger probe -e DRY_RUN=1", "rerun probe --at 2024-02-29T00:00 --wait"),
    *(Case("rerun broken --wait", FAILURE, status=1), Case("ack broken --let-go", FAILURE)),
    *("submit -- true", Case("ack broken", FAILURE), Case("kill sleeper", SLEEPER)),
    *(Case("pause probe", "resume probe"), Case("resume probe", "pause probe")),
    *("edit crontab", "restart"),
)
STAND_INS = cases("crontab plain", "crontab -l", "supercronic -test plain")
REQUESTS = cases(
    *("GET /", "GET /?q=customer", "GET /timeline", "GET /timeline?hours=168", "GET /queue"),
    *("GET /runs", "GET /events", "GET /jobs/probe", "GET /runs/1", "GET /runs/1/feed"),
    *("GET /runs/1/download", "GET /preview?expression=@daily", "GET /static/live.js"),
    *(Case("GET /signin", status=401), Case("POST /signin", status=401)),
    *("GET /api/status", "GET /api/events", "GET /api/doctor", "GET /api/health"),
    *("GET /api/jobs", "GET /api/jobs?limit=50", "GET /api/jobs/probe", "GET /api/queue"),
    *(f"GET /api/jobs/probe/{part}" for part in ("runs", "stats", "show", "why")),
    *("GET /api/runs", "GET /api/runs/1", "GET /api/runs/1/output"),
    *("GET /api/next?expression=@daily", "POST /api/jobs/probe/trigger", "POST /api/runs/1/rerun"),
    Case("POST /api/jobs/probe/backfill?from=2024-02-29T00:00&until=2024-02-29T00:01&dry_run=1"),
    Case("POST /api/jobs/broken/rerun", FAILURE),
    *(Case("POST /api/jobs/broken/ack", FAILURE), Case("POST /api/ack", status=409)),
    *(Case("POST /api/jobs/sleeper/kill", SLEEPER), Case("POST /api/runs/{id}/kill", SLEEPER)),
    Case("POST /api/jobs/probe/pause", "resume probe"),
    Case("POST /api/jobs/probe/resume", "pause probe"),
)
METRICS = cases("GET /health", "GET /metrics")
IN_A_CLUSTER = cases("nodes", "fleet")  # the node reports to a fleet too
REQUESTS_IN_A_CLUSTER = cases("GET /nodes", "GET /api/nodes", "GET /fleet", "GET /api/fleet")
# These stay, so each is timed until it answers, and then ended by `stop`.
DAEMONS = "cron -f", "crond -f", "supercronic plain"
LASTING_COMMANDS = "run", "stop", "web", "compat"  # every stand-in is a call of `compat`


def commands_in_help():
    printed = subprocess.check_output([measure.program, "--help"], text=True)
    return set(re.findall(r"(?m)^  ([a-z][a-z-]*)  +[A-Z]", printed))


def routes(parent, prefix=""):
    for route in parent.routes:
        if getattr(route, "routes", None):
            yield from routes(route, prefix + route.path)
        else:
            for method in set(getattr(route, "methods", None) or ["GET"]) - {"HEAD"}:
                yield method, prefix, route


def untimed_routes(requests):
    """A request counts for the first route that matches it, as in the server."""
    every = list(routes(create_app(Connection(None), measure.TOKEN, False)))
    left = {f"{method} {prefix}{route.path}" for method, prefix, route in every}
    for case in requests:
        asked, path = case.line.format(id=1).partition("?")[0].split()
        for method, prefix, route in every:
            scope = {"type": "http", "method": asked, "path": path.removeprefix(prefix)}
            scope["raw_path"] = path.encode()
            is_inside = method == asked and path.startswith(prefix)
            if is_inside and route.matches(scope)[0] is Match.FULL:
                left.discard(f"{method} {prefix}{route.path}")
                break
    return left


def untimed(commands=COMMANDS, stand_ins=STAND_INS, requests=REQUESTS):
    """The commands, stand-ins and routes that exist, and that no case has."""
    timed = {case.line.split()[0] for case in commands + IN_A_CLUSTER} | set(LASTING_COMMANDS)
    existing = commands_in_help()
    assert existing >= timed - {"--version", "--help"}, "a timed command is not in --help"
    programs = {line.split()[0] for line in (*DAEMONS, *(case.line for case in stand_ins))}
    left = untimed_routes(requests + REQUESTS_IN_A_CLUSTER)
    return (existing - timed) | (set(NAMES) - programs) | left
