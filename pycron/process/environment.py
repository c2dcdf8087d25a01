"""The user, the directory and the variables that a job starts with."""

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from pycron.config.accounts import current_user, find_account
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.run import Run
from pycron.schedule.zones import Zone

CREDENTIALS = (
    *("PYCRON_REDIS", "PYCRON_WEB_TOKEN", "PYCRON_NOTIFY", "PYCRON_NOTIFY_COMMAND"),
    "PYCRON_OPTION",  # it may hold an alert's URL
    "PYCRON_SHARD",  # no secret, but to a job it means something else
)
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SHARED_WITH_ALL = ("PATH", "TZ", "LANG", "LANGUAGE")


class Identity(NamedTuple):
    uid: int
    gid: int
    groups: list[int]


class Setting(NamedTuple):
    variables: dict[bytes, bytes]
    shell: str
    home: str | None  # where it starts, unless it has a `cwd`
    identity: Identity | None  # None for the scheduler's own


_iso = lru_cache(maxsize=16)(Zone.iso)


def run_variables(run: Run, job: Job) -> dict[bytes, bytes]:
    variables = {
        b"PYCRON_JOB": run.job.encode(),
        b"PYCRON_RUN_ID": b"%d" % run.id,
        b"PYCRON_SCHEDULED_AT": _iso(job.zone, run.scheduled_at).encode(),
        b"PYCRON_ATTEMPT": b"%d" % run.attempt,
        b"PYCRON_NODE": (run.node or "").encode(),
    }
    if run.shard is not None or run.digest:
        variables[b"PYCRON_SHARD"] = b"%d" % (run.shard or 0)
        variables[b"PYCRON_SHARDS"] = b"%d" % job.options.shards
    return variables


class Environments:
    """Settings, worked out once for all the jobs that share their variables and user."""

    def __init__(self, keep_env: bool) -> None:
        self._keep_env = keep_env
        self._secrets = set(CREDENTIALS)
        self._known: dict[tuple[int, str | None, str], tuple[object, Setting]] = {}

    def reset(self, jobs: Iterable[Job]) -> None:
        self._known.clear()
        for job in jobs:
            self.hide_secrets_of(job)

    def hide_secrets_of(self, job: Job) -> None:
        # One user must not be able to take a variable away from the others.
        if (job.options.notify or job.options.ping) and not job.origin.private_to:
            urls = job.options.notify + job.options.ping
            if names := {url[4:] for url in urls if url.startswith("env:")} - self._secrets:
                self._secrets |= names
                self._known.clear()

    def of(self, job: Job) -> Setting:
        key = id(job.variables), job.options.user, job.origin.starts_in
        if key not in self._known:
            if len(self._known) >= 64:
                self._known.clear()
            # Holding the variables keeps their id from being reused.
            self._known[key] = job.variables, self._build(job)
        return self._known[key][1]

    def _build(self, job: Job) -> Setting:
        user, starts_in = job.options.user, job.origin.starts_in
        account = find_account(user or (current_user() if starts_in == "home" else ""))
        if user and not account and user != str(os.geteuid()):
            raise PycronError(f"unknown user '{user}'")
        variables = {"PATH": _DEFAULT_PATH, **os.environ}
        identity = home = None
        if account and account.pw_uid != os.geteuid():
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
            identity = Identity(account.pw_uid, account.pw_gid, groups)
            if not self._keep_env:
                variables = {
                    name: value
                    for name, value in variables.items()
                    if name in _SHARED_WITH_ALL or name.startswith("LC_")
                }
        if account:
            variables.update(HOME=account.pw_dir, LOGNAME=account.pw_name, USER=account.pw_name)
            home = account.pw_dir if os.path.isdir(account.pw_dir) else "/"
        variables |= {"SHELL": "/bin/sh", **job.variables}
        home = None if starts_in == "scheduler" else job.variables.get("HOME") or home
        encoded = {
            os.fsencode(name): os.fsencode(value)
            for name, value in variables.items()
            if name not in self._secrets
        }
        return Setting(encoded, variables["SHELL"] or "/bin/sh", home, identity)
