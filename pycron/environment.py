"""From a job to its process: the program, the user, the directory and the variables."""

import codecs
import contextlib
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from pycron.config.accounts import current_user, find_account
from pycron.config.dialects import DIALECTS
from pycron.config.env_files import read_env_files
from pycron.config.pipefail import pipefail_shell
from pycron.config.secret_files import given_credential, read_credential, read_secrets_dir
from pycron.errors import PycronError
from pycron.masking.spans import secrets_in
from pycron.model.job import Call, Job
from pycron.model.ledger import Values
from pycron.model.options import Options
from pycron.model.process import Identity, Process
from pycron.model.run import Run
from pycron.model.secrets import secret_values
from pycron.process.host import given_variables
from pycron.runtime.file_timeout import with_timeout
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone
from pycron.units import DAY

# The scheduler's own settings, which no job inherits.
CREDENTIALS = (
    "PYCRON_REDIS",
    "PYCRON_REDIS_FILE",
    "PYCRON_FLEET",
    "PYCRON_FLEET_FILE",
    "PYCRON_WEB_TOKEN",
    "PYCRON_WEB_TOKEN_FILE",
    "PYCRON_NOTIFY",
    "PYCRON_NOTIFY_COMMAND",
    "PYCRON_HEARTBEAT",
    "PYCRON_OPTION",  # it may hold an alert's URL
    "PYCRON_SHARD",  # no secret, but to a job it means something else
)
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SHARED_WITH_ALL = ("PATH", "TZ", "LANG", "LANGUAGE")
# A scheduler that a job has started must not pass that job's off as its own runs'.
_NEVER_INHERITED = ("PYCRON_OUTPUT", "PYCRON_PREVIOUS_AT", "PYCRON_LAST_SUCCESS_AT", "PYCRON_IN_")
_MOST_CACHED = 64
_LOOKING_BACK = (1, 60, 3600, DAY, 32 * DAY, 366 * DAY, 50 * 366 * DAY)

# Loaded now, since an upgrade may have taken the files away by the time that a job needs them.
codecs.lookup("utf-8-sig")  # for env files
with open(os.path.join(os.path.dirname(__file__), "process", "call.py")) as _file:
    _CALL_SOURCE = _file.read()


class Environment(NamedTuple):
    """What the jobs with the same variables and user have in common."""

    variables: dict[bytes, bytes]
    shell: str
    home: str | None  # where it starts, unless it has a `cwd`
    identity: Identity | None  # None for the scheduler's own


class Prepared(NamedTuple):
    """A run's process, ready to start, and what the scheduler must know beside it."""

    process: Process
    job_variables: Mapping[bytes, bytes]  # without those of the run and its slot
    secrets: Callable[[], frozenset[str]]  # looked for only if there is something to mask


def resolve_url(url: str, job: Job) -> str:
    """Return the URL that `env:NAME` or `file:PATH` stands for."""
    if url.startswith("file:"):
        return read_credential(url.removeprefix("file:"), job.origin.private_to)
    if not url.startswith("env:"):
        return url
    name = url.removeprefix("env:")
    # The scheduler's own environment is not for other users' crontabs to read.
    inherited = None if job.origin.private_to else os.environ.get(name)
    value = job.variables.get(name) or inherited
    if not value:
        raise PycronError(f"the variable {name}, which should hold a URL, is not set")
    return value.strip()


def slug(name: str) -> str:
    """Reduce a name to the characters that healthchecks.io takes in a slug."""
    return re.sub(r"[^a-z0-9_-]+", "-", name.lower())


def call_argv(call: Call, options: Options) -> tuple[str, ...]:
    return options.python or sys.executable, "-u", "-c", _CALL_SOURCE, call.target


_iso = lru_cache(maxsize=16)(Zone.iso)


def _run_variables(run: Run, job: Job, in_cluster: bool) -> dict[bytes, bytes]:
    variables = {
        b"PYCRON_JOB": run.job.encode(),
        b"PYCRON_RUN_ID": b"%d" % run.id,
        b"PYCRON_SCHEDULED_AT": _iso(job.zone, run.scheduled_at).encode(),
        b"PYCRON_ATTEMPT": b"%d" % run.attempt,
        b"PYCRON_NODE": (run.node or "").encode(),
    }
    if run.shard is not None or (in_cluster and not run.is_task):
        variables[b"PYCRON_SHARD"] = b"%d" % (run.shard or 0)
        variables[b"PYCRON_SHARDS"] = b"%d" % job.options.shards
    return variables


def slot_variables(
    at: float, zone: Zone, schedule: Schedule | None, last_success: float | None, inputs: Values
) -> dict[bytes, bytes]:
    """Return the variables that say what came before a slot: in time, and in its pipeline."""
    variables = {}
    previous = _slot_before(schedule, math.ceil(at)) if schedule else None
    if previous is not None:
        variables[b"PYCRON_PREVIOUS_AT"] = _iso(zone, previous).encode()
    if last_success:
        variables[b"PYCRON_LAST_SUCCESS_AT"] = _iso(zone, last_success).encode()
    for name, value in inputs.items():
        if value is None:
            raise PycronError(f"it was handed two different values for {name}")
        variables[b"PYCRON_IN_" + name.encode()] = value.encode()
    return variables


@lru_cache(maxsize=256)
def _slot_before(schedule: Schedule, at: int) -> int | None:
    """Find the previous slot. Most schedules have just one in the first span that has any."""
    for span in _LOOKING_BACK:
        slot = schedule.next_after(max(0, at - span - 1))
        if slot is not None and slot < at:
            is_last = (schedule.next_after(slot) or at) >= at
            return slot if is_last else schedule.latest(slot, at - 1)
    return None


class Environments:
    """Describes jobs' processes. It builds each `Environment` once, for all that share it."""

    def __init__(
        self,
        keep_env: bool = False,
        in_cluster: bool = False,
        directory: str | None = None,
        credentials: Iterable[str | None] = (),
        node: str = "",
    ) -> None:
        self._node = node
        self._keep_env = keep_env
        self._in_cluster = in_cluster
        self._directory = directory
        self._given = {
            name: value
            for name, value in given_variables().items()
            if not name.startswith(_NEVER_INHERITED)
        }
        self._withheld = set(CREDENTIALS)  # names of variables
        self._credentials = _own_credentials(credentials)
        self._cache: dict[tuple[int, str | None, str, bool], tuple[object, Environment]] = {}

    def reset(self, jobs: Iterable[Job]) -> None:
        self._cache.clear()
        for job in jobs:
            self._withhold_url_variables(job)

    def for_run(
        self, run: Run, job: Job, of_slot: Mapping[bytes, bytes], of_trial: Mapping[str, str] = {}
    ) -> Prepared:
        """Describe a run's process. A trial's variables win over the job's, but not pycron's."""
        if run.is_task:
            self._withhold_url_variables(job)
        options = job.options
        environment = self._cached(job)
        own, from_secrets_dir = self._with_files(environment, job)
        if of_trial:
            own = own | _encoded(of_trial)
        variables = own | _run_variables(run, job, self._in_cluster)
        variables.update(of_slot)
        if directory := options.cwd or environment.home:
            variables |= self._pwd(directory)
        argv = job.program or (environment.shell, "-c", job.command)
        if options.pipefail and not (job.program or job.call):
            argv = (pipefail_shell(environment.shell), "-o", "pipefail", "-c", job.command)
        if job.call:
            variables[b"PYCRON_PARAMS"] = job.call.params.encode()
            argv = call_argv(job.call, options)
        process = Process(
            argv=argv,
            variables=variables,
            directory=directory,
            identity=environment.identity,
            stdin=os.fsencode(job.stdin) if job.stdin else b"",
            has_result=job.call is not None,
            nice=options.nice,
            max_memory=options.max_memory,
            max_cpu_time=options.max_cpu_time,
        )
        return Prepared(process, own, partial(self.secrets_of, job, own, from_secrets_dir))

    def fill_in(self, url: str, job: Job) -> str:
        """Replace `{job}` and `{node}` in a ping's URL."""
        return url.replace("{job}", slug(job.name)).replace("{node}", slug(self._node))

    def secrets_of(
        self, job: Job, variables: Mapping[bytes, bytes] = {}, from_secrets_dir: Sequence[str] = ()
    ) -> frozenset[str]:
        """Return the values to mask in the job's output."""
        found = {*from_secrets_dir, *secret_values(variables or job.variables, job.options)}
        found |= job.written_secrets
        for url in job.options.urls:
            with contextlib.suppress(PycronError):  # its delivery reports that
                target = resolve_url(url, job)
                for form in {target, self.fill_in(target, job)}:
                    found.update([form, *secrets_in(form)])
        # What is masked or held back would let another user test guesses at these.
        if not job.origin.private_to:
            found.update(self._credentials)
            found.update(self._given.get(name, "") for name in self._withheld - set(CREDENTIALS))
        return frozenset(found)

    def for_command(self, job: Job, command: str | Sequence[str]) -> Process:
        """Describe a shell command or a program, with the job's user, directory and variables."""
        return self.prepare_command(job, command).process

    def prepare_command(self, job: Job, command: str | Sequence[str]) -> Prepared:
        """Do as `for_command` does, for a caller who must also know the secrets."""
        environment = self._cached(job)
        own, from_secrets_dir = self._with_files(environment, job)
        secrets = partial(self.secrets_of, job, own, from_secrets_dir)
        process = Process(
            argv=(environment.shell, "-c", command) if isinstance(command, str) else command,
            variables=own,
            directory=job.options.cwd or environment.home,
            identity=environment.identity,
            secrets=secrets,
        )
        return Prepared(process, own, secrets)

    def for_alert(self, job: Job, command: str | Sequence[str]) -> Process:
        """Describe a hook or a mailer, leaving out whatever may have kept the job from starting."""
        try:
            process = self.for_command(job, command)
        except (PycronError, OSError):
            bare = job.options._replace(env_file=(), secrets_dir=None)
            process = self.for_command(job._replace(options=bare), command)
        if _can_start_in(process.directory):
            return process
        without_cwd = self._cached(job).home  # None stands for the scheduler's own directory
        return process._replace(directory=without_cwd if _can_start_in(without_cwd) else "/")

    def for_helper(self, argv: Sequence[str], user: str | None = None) -> Process:
        """Describe one of pycron's own programs."""
        environment = self._build({}, user, "scheduler", self._keep_env)
        return Process(argv=argv, variables=environment.variables, identity=environment.identity)

    def _with_files(
        self, environment: Environment, job: Job
    ) -> tuple[dict[bytes, bytes], Sequence[str]]:
        """Return all the variables, and the secret values that came from `secrets-dir`."""
        options = job.options
        user = job.origin.private_to if environment.identity else None
        if not (options.env_file or options.secrets_dir):
            return environment.variables, ()
        from_secrets_dir = (
            read_secrets_dir(options.secrets_dir, user) if options.secrets_dir else {}
        )
        directory = os.path.join(
            self._directory or os.getcwd(), options.cwd or environment.home or ""
        )
        inherited = environment.variables | self._pwd(directory)
        found = read_env_files(options, user, inherited, from_secrets_dir)
        secrets = [
            value for name, value in from_secrets_dir.items() if f"-{name}" not in options.secrets
        ]
        return environment.variables | _encoded(found | from_secrets_dir), secrets

    def _pwd(self, directory: str) -> dict[bytes, bytes]:
        """Set PWD, since the scheduler's own would mislead a program that no shell starts."""
        path = os.path.join(self._directory or "", directory)
        if not os.path.isabs(path):
            return {}
        tidy = os.path.realpath if ".." in path else os.path.normpath
        return {b"PWD": os.fsencode(tidy(path))}

    def _withhold_url_variables(self, job: Job) -> None:
        # One user must not be able to take a variable away from the others.
        urls = () if job.origin.private_to else job.options.urls
        if not urls:
            return
        names = {url.removeprefix("env:") for url in urls if url.startswith("env:")}
        if not names <= self._withheld:
            self._withheld |= names
            self._cache.clear()

    def _cached(self, job: Job) -> Environment:
        keep_env = self._keep_env or DIALECTS[job.origin.dialect].shares_environment
        key = id(job.variables), job.options.user, job.origin.starts_in, keep_env
        if key not in self._cache:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            # Holding the variables keeps their id from being reused.
            self._cache[key] = job.variables, self._build(job.variables, *key[1:])
        return self._cache[key][1]

    def _build(
        self, own: Mapping[str, str], user: str | None, starts_in: str, keep_env: bool
    ) -> Environment:
        account = find_account(user or (current_user() if starts_in == "home" else ""))
        if user and not account and user != str(os.geteuid()):
            raise PycronError(f"unknown user '{user}'")
        variables = {"PATH": _DEFAULT_PATH, **self._given}
        identity = home = None
        if account and account.pw_uid != os.geteuid():
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
            identity = Identity(account.pw_uid, account.pw_gid, groups)
            if not keep_env:
                variables = {
                    name: value
                    for name, value in variables.items()
                    if name in _SHARED_WITH_ALL or name.startswith("LC_")
                }
        if account:
            variables.update(HOME=account.pw_dir, LOGNAME=account.pw_name, USER=account.pw_name)
            home = account.pw_dir if os.path.isdir(account.pw_dir) else "/"
        variables |= {"SHELL": "/bin/sh", **own}
        home = None if starts_in == "scheduler" else own.get("HOME") or home
        encoded = {
            os.fsencode(name): os.fsencode(value)
            for name, value in variables.items()
            if name not in self._withheld
        }
        return Environment(encoded, variables["SHELL"] or "/bin/sh", home, identity)


def _can_start_in(directory: str | None) -> bool:
    try:
        return not directory or with_timeout(directory, partial(os.path.isdir, directory))
    except OSError:  # its file system does not answer
        return False


def _own_credentials(more: Iterable[str | None]) -> list[str]:
    found = [*filter(None, more), *os.environ.get("PYCRON_NOTIFY", "").split()]
    with contextlib.suppress(PycronError):  # the dashboard reports that
        found.append(given_credential("PYCRON_WEB_TOKEN") or "")
    return [value for value in found if not value.startswith(("env:", "file:"))]


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
