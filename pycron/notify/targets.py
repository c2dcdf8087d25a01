"""Checking the URLs of alerts and pings when a file is loaded.

Apprise is the library that sends alerts, and is installed with pycron's `notify` extra. A slug is a
job's name in the simplified form that replaces `{job}` in a ping's URL.
"""

import json
import re
import selectors
import subprocess
from importlib.util import find_spec

from pycron.config.problems import Report
from pycron.environment import resolve_url, slug
from pycron.errors import PycronError, require_extra
from pycron.model.job import Job
from pycron.model.options import URL_OPTIONS
from pycron.process.interpreter import own_python
from pycron.text import mask

DELIVERY_PROGRAM = own_python("pycron.notify.deliver")
_CHECK_TIMEOUT = 60
_MAX_CACHED_URLS = 10_000  # kept between reloads


class UrlChecker:
    """Checks jobs' URLs. Apprise is asked in a child process, so that its memory is freed after.

    `running` says that the jobs are about to run here, so it is an error if a URL's variable or
    Apprise is missing. `elsewhere` says that the jobs are meant for another machine, so this
    machine's variables and files are not consulted.
    """

    def __init__(self, running: bool, elsewhere: bool = False) -> None:
        self._running = running
        self._elsewhere = elsewhere
        # The first job seen with each ping URL and slug, to warn if a second job has the same.
        self._slug_owners: dict[tuple[str, str], str] = {}
        # Whether Apprise was installed when the scheduler started. An upgrade may later remove it
        # for a moment, and a reload must not reject jobs for that.
        self._had_apprise = running and find_spec("apprise") is not None
        self._child: subprocess.Popen[bytes] | None = None
        self._is_usable_by_url: dict[str, bool] = {}  # a cache of Apprise's answers

    def __call__(self, job: Job, report: Report, is_named: bool = True) -> None:
        """Check each URL of a job. Raise an error for a bad one, and add warnings to `report`.

        If the job will run elsewhere, URLs that need this machine's variables or files are skipped.
        `is_named` says that the user chose the job's name, which a ping's URL may be made from.
        """
        for option in URL_OPTIONS:
            for as_written in getattr(job.options, option.field):
                if self._elsewhere and _depends_on_machine(as_written, job):
                    continue
                self._check(option.key, as_written, job, report, is_named)

    def forget_jobs(self) -> None:
        """Forget the jobs checked so far, so that later ones are not said to clash with them."""
        self._slug_owners.clear()

    def close(self) -> None:
        """Forget the jobs checked so far, and end the child process. The checker stays usable."""
        self.forget_jobs()
        if len(self._is_usable_by_url) > _MAX_CACHED_URLS:
            self._is_usable_by_url.clear()
        if self._child:
            with self._child:  # which closes its pipes and waits for it
                self._child = None

    def _check(self, key: str, as_written: str, job: Job, report: Report, is_named: bool) -> None:
        """Check one URL of the option `key`: raise if it is bad, and warn if it is doubtful.

        Apprise must accept an alert's URL, and a ping's must be HTTP. `as_written` may be
        `env:NAME` or `file:PATH`. If that variable or file cannot be read, or Apprise is not
        installed, raise only if the jobs are about to run here.
        """
        is_alert = key == "notify"
        try:
            url = resolve_url(as_written, job)
            if is_alert and not self._had_apprise:
                require_extra("notify", "the notify option", "apprise")
        except PycronError as error:
            if self._running:
                raise
            if not self._elsewhere:
                report.warn(error.message, error.hint)
            return
        if is_alert:
            if not self._apprise_accepts(url, report):
                hint = "check its scheme and parts in Apprise's manual; a webhook is json://HOST"
                raise PycronError(f"notify: Apprise cannot use {mask(as_written)}", hint)
            return
        # What is left is a ping's URL. [!-~] is printable ASCII, without the space.
        if not re.fullmatch(r"https?://[!-~]+", url, re.IGNORECASE):
            raise PycronError(f"{key}: {mask(as_written)} is not an http or https URL")
        if _has_unknown_placeholder(url):
            # Only a warning, since a typo in a ping is no reason to stop the job's work.
            # The placeholder is not quoted, since it may be a key that was typed between braces.
            hint = "only {job} and {node} are filled in; for a plain brace, write %7B"
            report.warn(f"{key}: {mask(as_written)} has an unknown placeholder", hint)
        elif "{job}" in url:
            self._check_slug(url, job, report, is_named)

    def _check_slug(self, url: str, job: Job, report: Report, is_named: bool) -> None:
        """Warn if what replaces `{job}` in a ping's URL may change, or is another job's too."""
        if not is_named:
            message = f"{{job}} in a ping's URL is {slug(job.name)}, which changes with the line"
            report.warn(message, "name the job: # pycron: name=NAME")
        owner = self._slug_owners.setdefault((url, slug(job.name)), job.name)
        if owner != job.name:
            message = f"{{job}} in a ping's URL is {slug(owner)} for both {owner} and {job.name}"
            report.warn(message, "rename one, or its pings will hide the other's silence")

    def _apprise_accepts(self, url: str, report: Report) -> bool:
        """Return whether Apprise can use the URL.

        If Apprise cannot be asked, raise an error. But if Apprise was installed when this scheduler
        started, an upgrade may be under way, so only warn and accept the URL.
        """
        if url in self._is_usable_by_url:
            return self._is_usable_by_url[url]
        is_usable = self._ask_child(url)
        if is_usable is not None:
            self._is_usable_by_url[url] = is_usable
            return is_usable
        trouble = "notify: Apprise could not be started to check the URL"
        if not self._had_apprise:
            raise PycronError(trouble)
        report.warn(trouble)
        return True

    def _ask_child(self, url: str) -> bool | None:
        """Ask the child process whether Apprise can use the URL. Return None if it does not answer.

        The child is started for the first URL, and kept for the rest, since Apprise loads slowly.
        """
        try:
            self._child = self._child or subprocess.Popen(
                [*DELIVERY_PROGRAM, "check"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            assert self._child.stdin and self._child.stdout
            self._child.stdin.write(json.dumps(url).encode() + b"\n")
            with selectors.PollSelector() as waiting:
                waiting.register(self._child.stdout, selectors.EVENT_READ)
                if not waiting.select(_CHECK_TIMEOUT):
                    self._child.kill()  # or every later reload would wait behind it
            answer = self._child.stdout.read(1)  # y or n, or nothing if the child has ended
        except OSError:
            return None
        return answer == b"y" if answer else None


def _has_unknown_placeholder(url: str) -> bool:
    """Tell whether a `{` still stands before a word once `{job}` and `{node}` are filled in."""
    filled_in = url.replace("{job}", "job").replace("{node}", "node")
    return re.search(r"\{\w", filled_in) is not None


def _depends_on_machine(as_written: str, job: Job) -> bool:
    """Return whether a URL comes from a file, or from a variable that the crontab does not set."""
    kind, _, name = as_written.partition(":")
    return kind == "file" or (kind == "env" and not job.variables.get(name))
