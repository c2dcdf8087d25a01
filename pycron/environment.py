"""Works out the process that a job runs as: its program, user, directory and variables.

A run is one attempt at a slot, which is a time at which the job was due. A trial is a test run, and
a task is a one-off command. A `call` job runs a Python function. A job's `private_to` is set if it
comes from an ordinary user's crontab, which must learn nothing of the scheduler's secrets. To
withhold a variable is to keep it out of every job's environment.
"""

import codecs
import contextlib
import os
import pwd
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from pycron.config.accounts import current_user, find_account
from pycron.config.dialects import DIALECTS
from pycron.config.env_files import read_env_files
from pycron.config.pipefail import pipefail_shell
from pycron.config.secret_files import given_credential, read_credential, read_secrets_dir
from pycron.errors import PycronError
from pycron.masking.spans import secret_forms_in
from pycron.model.job import Call, Job
from pycron.model.options import Options
from pycron.model.process import Identity, Process
from pycron.model.run import Run
from pycron.model.secrets import secret_values
from pycron.process.host import given_variables
from pycron.run_variables import run_variables
from pycron.runtime.file_timeout import with_timeout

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
    "PYCRON_SHARD",  # no secret, but in a job this name gives the run's shard, not the node's
)
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SHARED_WITH_ALL = ("PATH", "TZ", "LANG", "LANGUAGE")
# If a job started this scheduler, that job's own values must not reach this scheduler's runs.
_NEVER_INHERITED = ("PYCRON_OUTPUT", "PYCRON_PREVIOUS_AT", "PYCRON_LAST_SUCCESS_AT", "PYCRON_IN_")
_MOST_CACHED = 64

# Loaded now, since an upgrade may have taken the files away by the time that a job needs them.
codecs.lookup("utf-8-sig")  # for env files
with open(os.path.join(os.path.dirname(__file__), "process", "call.py")) as _file:
    _CALL_SOURCE = _file.read()


class Environment(NamedTuple):
    """Holds what all jobs with the same variables and user start with."""

    variables: dict[bytes, bytes]
    shell: str
    home: str | None  # where it starts, unless it has a `cwd`
    identity: Identity | None  # None for the scheduler's own


class Prepared(NamedTuple):
    """Holds a process that is ready to start, with what the scheduler must know about it."""

    process: Process
    job_variables: Mapping[bytes, bytes]  # its variables, less those that describe the run or slot
    secrets: Callable[[], frozenset[str]]  # finds the values to mask; called only when needed


def resolve_url(url: str, job: Job) -> str:
    """Return the URL that `env:NAME` or `file:PATH` stands for, or any other URL as it is.

    Alerts' URLs hold tokens, and these two forms let a user keep them out of the crontab.
    """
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
    """Return the command line of the Python that runs a `call` job's function."""
    return options.python or sys.executable, "-u", "-c", _CALL_SOURCE, call.target


class Environments:
    """Builds the processes of jobs, hooks and helpers, and caches what they have in common."""

    def __init__(
        self,
        keep_env: bool = False,
        in_cluster: bool = False,
        directory: str | None = None,
        credentials: Iterable[str | None] = (),
        node: str = "",
    ) -> None:
        """Take the scheduler's settings.

        With `keep_env`, other users' jobs inherit the scheduler's variables too. `directory` is
        where the scheduler was started, and `node` is its name. `credentials` are secrets of the
        scheduler's, such as its Redis password, to mask in the output of jobs.
        """
        self._node = node
        self._keep_env = keep_env
        self._in_cluster = in_cluster
        self._directory = directory
        self._given = {  # the variables that the scheduler was started with
            name: value
            for name, value in given_variables().items()
            if not name.startswith(_NEVER_INHERITED)
        }
        self._withheld = set(CREDENTIALS)  # the names of the variables that no job may get
        self._credentials = _own_credentials(credentials)  # the scheduler's secrets, to be masked
        # Many jobs share an environment. The key is `(id of the job's variables, user, where the
        # job starts, keep_env)`, and the value is `(those variables, the environment)`.
        self._cache: dict[tuple[int, str | None, str, bool], tuple[object, Environment]] = {}

    def reset(self, jobs: Iterable[Job]) -> None:
        """Prepare for newly loaded jobs: empty the cache, and withhold their URLs' variables."""
        self._cache.clear()
        for job in jobs:
            self._withhold_url_variables(job)

    def for_run(
        self,
        run: Run,
        job: Job,
        from_slot: Mapping[bytes, bytes],
        from_trial: Mapping[str, str] = {},
    ) -> Prepared:
        """Build the process for one run of a job.

        `from_slot` comes from `slot_variables`. A trial's variables, `from_trial`, win over the
        job's own, but not over pycron's.
        """
        if run.is_task:  # it is in no crontab, so `reset` has not seen it
            self._withhold_url_variables(job)
        options = job.options
        environment = self._environment_of(job)
        job_variables, file_secrets = self._add_variables_from_files(environment, job)
        if from_trial:
            job_variables = job_variables | _encoded(from_trial)
        variables = job_variables | run_variables(run, job, self._in_cluster)
        variables.update(from_slot)
        directory = options.cwd or environment.home
        if directory:
            variables |= self._pwd_variable(directory)
        if job.call:
            variables[b"PYCRON_PARAMS"] = job.call.params.encode()
            argv = call_argv(job.call, options)
        elif job.program:
            argv = job.program
        elif options.pipefail:
            argv = (pipefail_shell(environment.shell), "-o", "pipefail", "-c", job.command)
        else:
            argv = (environment.shell, "-c", job.command)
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
        find_secrets = partial(self.secrets_of, job, job_variables, file_secrets)
        return Prepared(process, job_variables, find_secrets)

    def fill_in(self, url: str, job: Job) -> str:
        """Replace `{job}` and `{node}` in a ping's URL."""
        return url.replace("{job}", slug(job.name)).replace("{node}", slug(self._node))

    def secrets_of(
        self, job: Job, variables: Mapping[bytes, bytes] = {}, from_secrets_dir: Sequence[str] = ()
    ) -> frozenset[str]:
        """Return the values to mask in the job's output.

        `variables` is the whole environment of the job's process, which is searched for secrets. If
        it is not given, only the variables that the job itself defines are searched.
        """
        found = {*from_secrets_dir, *secret_values(variables or job.variables, job.options)}
        found |= job.inline_secrets
        for url in job.options.urls:
            with contextlib.suppress(PycronError):  # sending to a missing URL reports the error
                template = resolve_url(url, job)
                for spelling in {template, self.fill_in(template, job)}:
                    found.update([spelling, *secret_forms_in(spelling)])  # whole, and in parts
        # Add the scheduler's own secrets, except for an ordinary user's job. By printing guesses
        # and seeing which are masked, that user could find them out.
        if not job.origin.private_to:
            found.update(self._credentials)
            url_variables = self._withheld - set(CREDENTIALS)
            found.update(self._given.get(name, "") for name in url_variables)
        return frozenset(found)

    def for_command(self, job: Job, command: str | Sequence[str]) -> Process:
        """Build a process for another command, with a job's user, directory and variables."""
        return self.prepare_command(job, command).process

    def prepare_command(self, job: Job, command: str | Sequence[str]) -> Prepared:
        """Build a process for a command in a job's environment, and return it with the secrets.

        The command is a line for the job's shell, or a list of words. Unlike a run's process, this
        one has no variables of a run and no limits.
        """
        environment = self._environment_of(job)
        variables, file_secrets = self._add_variables_from_files(environment, job)
        secrets = partial(self.secrets_of, job, variables, file_secrets)
        process = Process(
            argv=(environment.shell, "-c", command) if isinstance(command, str) else command,
            variables=variables,
            directory=job.options.cwd or environment.home,
            identity=environment.identity,
            secrets=secrets,
        )
        return Prepared(process, variables, secrets)

    def for_alert(self, job: Job, command: str | Sequence[str]) -> Process:
        """Build the process of a job's hook or mailer, which must start even if the job cannot.

        If the job's `env-file` or `secrets-dir` cannot be read, the process goes without both. If
        the job's directory is unusable, the process starts in another.
        """
        try:
            process = self.for_command(job, command)
        except (PycronError, OSError):
            without_files = job.options._replace(env_file=(), secrets_dir=None)
            process = self.for_command(job._replace(options=without_files), command)
        if _can_start_in(process.directory):
            return process
        home = self._environment_of(job).home  # where the job would start if it had no `cwd`
        return process._replace(directory=home if _can_start_in(home) else "/")

    def for_helper(self, argv: Sequence[str], user: str | None = None) -> Process:
        """Build the process for one of pycron's own helper programs."""
        environment = self._build({}, user, starts_in="scheduler", keep_env=self._keep_env)
        return Process(argv=argv, variables=environment.variables, identity=environment.identity)

    def _add_variables_from_files(
        self, environment: Environment, job: Job
    ) -> tuple[dict[bytes, bytes], Sequence[str]]:
        """Add the variables from the job's `env-file` and `secrets-dir` to the environment's.

        Return all the variables, and the values from `secrets-dir` that must be masked.
        """
        options = job.options
        if not (options.env_file or options.secrets_dir):
            return environment.variables, ()
        # The files that an ordinary user's crontab names are read with that user's rights.
        read_as = job.origin.private_to if environment.identity else None
        from_secrets_dir: dict[str, str] = {}
        if options.secrets_dir:
            from_secrets_dir = read_secrets_dir(options.secrets_dir, read_as)
        # An env file may refer to other variables, such as $PWD.
        job_directory = options.cwd or environment.home or ""
        absolute_directory = os.path.join(self._directory or os.getcwd(), job_directory)
        inherited = environment.variables | self._pwd_variable(absolute_directory)
        from_env_files = read_env_files(options, read_as, inherited, from_secrets_dir)
        # In the `secrets` option, -NAME says that a variable is not a secret.
        secrets = [
            value for name, value in from_secrets_dir.items() if f"-{name}" not in options.secrets
        ]
        return environment.variables | _encoded(from_env_files | from_secrets_dir), secrets

    def _pwd_variable(self, directory: str) -> dict[bytes, bytes]:
        """Return the variable PWD for a directory, or nothing if its absolute path is not known.

        The scheduler's own PWD would mislead a program that no shell starts.
        """
        path = os.path.join(self._directory or "", directory)
        if not os.path.isabs(path):
            return {}
        # After a symbolic link, `..` leads somewhere else than `normpath` thinks.
        tidy = os.path.realpath if ".." in path else os.path.normpath
        return {b"PWD": os.fsencode(tidy(path))}

    def _withhold_url_variables(self, job: Job) -> None:
        """Hide NAME from all jobs for each `env:NAME` URL of this one, since URLs are secret."""
        # An ordinary user's job hides nothing, or that user could take a variable away from others.
        urls = () if job.origin.private_to else job.options.urls
        if not urls:
            return
        names = {url.removeprefix("env:") for url in urls if url.startswith("env:")}
        if not names <= self._withheld:
            self._withheld |= names
            self._cache.clear()  # the cached environments still have those variables

    def _environment_of(self, job: Job) -> Environment:
        """Return the job's environment, cached for jobs with the same variables and user."""
        keep_env = self._keep_env or DIALECTS[job.origin.dialect].shares_environment
        user = job.options.user
        starts_in = job.origin.starts_in
        key = id(job.variables), user, starts_in, keep_env
        if key not in self._cache:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            # Holding the variables keeps their id from being reused.
            self._cache[key] = job.variables, self._build(job.variables, user, starts_in, keep_env)
        _, environment = self._cache[key]
        return environment

    def _build(
        self, job_variables: Mapping[str, str], user: str | None, starts_in: str, keep_env: bool
    ) -> Environment:
        """Build an environment from the scheduler's variables, the user's account and the job's.

        Another user gets only a few of the scheduler's variables, unless `keep_env` is set.
        `starts_in` says where the job starts. With "scheduler", that is the scheduler's directory,
        and with "home", its user's home. With "named-home", it is a home if the job names a user or
        sets HOME, and otherwise the scheduler's directory.
        """
        account = _account_to_use(user, starts_in)
        variables = {"PATH": _DEFAULT_PATH, **self._given}
        identity = None
        home = None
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
        variables |= {"SHELL": "/bin/sh", **job_variables}
        if starts_in == "scheduler":
            home = None
        elif job_variables.get("HOME"):
            home = job_variables["HOME"]
        encoded = {
            os.fsencode(name): os.fsencode(value)
            for name, value in variables.items()
            if name not in self._withheld
        }
        return Environment(encoded, variables["SHELL"] or "/bin/sh", home, identity)


def _account_to_use(user: str | None, starts_in: str) -> pwd.struct_passwd | None:
    """Return the account that gives a job its HOME and USER, or None if it keeps the scheduler's.

    If the job names a `user`, that user's account is returned. If it names none, the scheduler's
    own account is returned when `starts_in` is "home", and None otherwise.
    """
    if not user:
        return find_account(current_user()) if starts_in == "home" else None
    account = find_account(user)
    is_own_uid = user == str(os.geteuid())  # in a container, our own uid may have no account
    if not account and not is_own_uid:
        raise PycronError(f"unknown user '{user}'")
    return account


def _can_start_in(directory: str | None) -> bool:
    """Say whether a directory exists and answers in time. None means the scheduler's own."""
    try:
        return not directory or with_timeout(directory, partial(os.path.isdir, directory))
    except OSError:  # its file system does not answer
        return False


def _own_credentials(more: Iterable[str | None]) -> list[str]:
    """Return the scheduler's own secrets, to be masked in the output of jobs.

    They are its alert URLs, its web token and those in `more`. `env:NAME` and `file:PATH` only
    point to a secret, and are left out.
    """
    found = [*filter(None, more), *os.environ.get("PYCRON_NOTIFY", "").split()]
    with contextlib.suppress(PycronError):  # the dashboard reports an unreadable token
        found.append(given_credential("PYCRON_WEB_TOKEN") or "")
    return [value for value in found if not value.startswith(("env:", "file:"))]


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
