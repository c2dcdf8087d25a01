"""Checking the URLs of alerts and pings when a file is loaded."""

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
_MAX_VERDICTS = 10_000  # kept between reloads


class UrlChecker:
    """Checks jobs' URLs. It asks Apprise through a child, so that Apprise's memory does not stay.

    `running` says that the jobs are about to run here, so a missing variable or extra is an error.
    `elsewhere` says that they are not, so this machine's variables and files are not consulted.
    """

    def __init__(self, running: bool, elsewhere: bool = False) -> None:
        self._running = running
        self._elsewhere = elsewhere
        self._slug_owners: dict[tuple[str, str], str] = {}  # the first job, by URL and slug
        # An upgrade may take it away for a moment, and a reload must lose no job by that.
        self._had_apprise = running and find_spec("apprise") is not None
        self._child: subprocess.Popen[bytes] | None = None
        self._verdicts: dict[str, bool] = {}

    def __call__(self, job: Job, report: Report, is_named: bool = True) -> None:
        for key, field, *_ in URL_OPTIONS:
            for written in getattr(job.options, field):
                if not (self._elsewhere and _is_kept_on_the_machine(written, job)):
                    self._check(key, written, job, report, is_named)

    def forget_jobs(self) -> None:
        """Compare no later job with those that have been checked so far."""
        self._slug_owners.clear()

    def close(self) -> None:
        """End the child. The next check starts another, if it needs one."""
        self.forget_jobs()
        if len(self._verdicts) > _MAX_VERDICTS:
            self._verdicts.clear()
        if self._child:
            with self._child:  # which closes its pipes and waits for it
                self._child = None

    def _check(self, key: str, written: str, job: Job, report: Report, is_named: bool) -> None:
        is_alert = key == "notify"
        try:
            url = resolve_url(written, job)
            if is_alert and not self._had_apprise:
                require_extra("notify", "the notify option", "apprise")
        except PycronError as error:
            if self._running:
                raise
            if not self._elsewhere:
                report.warn(error.message, error.hint)
            return
        if is_alert and not self._apprise_accepts(url, report):
            hint = "check its scheme and parts in Apprise's manual; a webhook is json://HOST"
            raise PycronError(f"notify: Apprise cannot use {mask(written)}", hint)
        if not is_alert and not re.fullmatch(r"https?://[!-~]+", url, re.IGNORECASE):
            raise PycronError(f"{key}: {mask(written)} is not an http or https URL")
        if not is_alert and _has_unknown_placeholder(url):
            # The placeholder is not quoted, since it may be a key that was typed between braces.
            hint = "only {job} and {node} are filled in; for a plain brace, write %7B"
            raise PycronError(f"{key}: {mask(written)} has an unknown placeholder", hint)
        if not is_alert and "{job}" in url:
            self._check_slug(url, job, report, is_named)

    def _check_slug(self, url: str, job: Job, report: Report, is_named: bool) -> None:
        """Warn if `{job}` does not give this job a lasting check of its own at the monitor."""
        if not is_named:
            message = f"{{job}} in a ping's URL is {slug(job.name)}, which changes with the line"
            report.warn(message, "name the job: # pycron: name=NAME")
        owner = self._slug_owners.setdefault((url, slug(job.name)), job.name)
        if owner != job.name:
            message = f"{{job}} in a ping's URL is {slug(owner)} for both {owner} and {job.name}"
            report.warn(message, "rename one, or its pings will hide the other's silence")

    def _apprise_accepts(self, url: str, report: Report) -> bool:
        if url in self._verdicts:
            return self._verdicts[url]
        verdict = self._ask_child(url)
        if verdict is not None:
            self._verdicts[url] = verdict
            return verdict
        trouble = "notify: Apprise could not be started to check the URL"
        if not self._had_apprise:
            raise PycronError(trouble)
        report.warn(trouble)
        return True

    def _ask_child(self, url: str) -> bool | None:
        """Return whether Apprise can use the URL, or None if the child gave no answer."""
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
            answer = self._child.stdout.read(1)
        except OSError:
            return None
        return answer == b"y" if answer else None


def _has_unknown_placeholder(url: str) -> bool:
    """Tell whether a `{` still stands before a word once `{job}` and `{node}` are filled in."""
    filled_in = url.replace("{job}", "job").replace("{node}", "node")
    return re.search(r"\{\w", filled_in) is not None


def _is_kept_on_the_machine(written: str, job: Job) -> bool:
    """Tell whether a URL comes from a file, or from a variable that the job's file does not set."""
    kind, _, name = written.partition(":")
    return kind == "file" or (kind == "env" and not job.variables.get(name))
