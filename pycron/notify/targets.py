"""Alert URLs: looking them up, and checking them when a file is loaded."""

import json
import re
import subprocess
from importlib.util import find_spec

from pycron.config.problems import Report
from pycron.environment import resolve_url
from pycron.errors import PycronError, require_extra
from pycron.model.job import Job
from pycron.model.options import URL_OPTIONS
from pycron.process.interpreter import own_python
from pycron.text import mask

DELIVERY_PROGRAM = own_python("pycron.notify.deliver")
_MAX_VERDICTS = 10_000  # kept between reloads


class UrlChecker:
    """Asks Apprise through one child, so that its memory never stays in the scheduler."""

    def __init__(self, running: bool) -> None:
        self._running = running
        # An upgrade may take it away for a moment, and a reload must lose no job by that.
        self._had_apprise = running and find_spec("apprise") is not None
        self._child: subprocess.Popen[bytes] | None = None
        self._verdicts: dict[str, bool] = {}

    def __call__(self, job: Job, report: Report) -> None:
        for key, field, *_ in URL_OPTIONS:
            for written in getattr(job.options, field):
                try:
                    url = resolve_url(written, job)
                    if key == "notify" and not self._had_apprise:
                        require_extra("notify", "the notify option", "apprise")
                except PycronError as error:
                    if self._running:
                        raise
                    report.warn(error.message, error.hint)
                    continue
                if key != "notify" and not re.fullmatch(r"https?://[!-~]+", url, re.IGNORECASE):
                    raise PycronError(f"{key}: {mask(written)} is not an http or https URL")
                if key == "notify" and not self._apprise_accepts(url, report):
                    hint = (
                        "check its scheme and parts in Apprise's manual; a webhook is json://HOST"
                    )
                    raise PycronError(f"notify: Apprise cannot use {mask(written)}", hint)

    def _apprise_accepts(self, url: str, report: Report) -> bool:
        if url not in self._verdicts:
            try:
                pipe = subprocess.PIPE
                self._child = self._child or subprocess.Popen(
                    [*DELIVERY_PROGRAM, "check"],
                    0,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=subprocess.DEVNULL,
                )
                assert self._child.stdin and self._child.stdout
                self._child.stdin.write(json.dumps(url).encode() + b"\n")
                verdict = self._child.stdout.read(1)
            except OSError:
                verdict = b""
            if not verdict:
                trouble = "notify: Apprise could not be started to check the URL"
                if not self._had_apprise:
                    raise PycronError(trouble)
                report.warn(trouble)
                return True
            self._verdicts[url] = verdict == b"y"
        return self._verdicts[url]

    def close(self) -> None:
        if len(self._verdicts) > _MAX_VERDICTS:
            self._verdicts.clear()
        if self._child:
            with self._child:
                self._child = None
