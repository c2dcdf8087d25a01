"""Puts strays into the log's format: the messages that Python and libraries print themselves."""

import io
import os
import re
import sys
import time
from collections.abc import Callable

from pycron.log import formats
from pycron.model.settings import Settings
from pycron.schedule.zones import default_zone


class Strays(io.TextIOBase):
    """Stands in for `sys.stderr`, where warnings, loggers and tracebacks all end up."""

    def __init__(self, say: Callable[[str, str], None]) -> None:
        self.say = say
        self._unfinished = ""

    def write(self, text: str) -> int:
        """Collect text, and at the end of a line pass it to `say`, with a level.

        The level is whichever of "error" and "warning" comes first in the text, or else "info".
        """
        self._unfinished += text
        message = self._unfinished.rstrip() if text.endswith("\n") else ""
        if message:
            self._unfinished = ""
            level = re.search("error|warning", message, re.IGNORECASE | re.ASCII)
            self.say(level[0].lower() if level else "info", message)
        return len(text)


def capture(settings: Settings) -> None:
    """If the log is JSON, replace `sys.stderr` so that strays are written as JSON too.

    They go straight to standard error until a `Log` takes them over.
    """
    if settings.log_format == "json":
        is_logrus = settings.log_style == "supercronic"
        zone = default_zone(settings.tz)
        format = formats.LogrusJson(zone) if is_logrus else formats.Json(zone, settings.node_name)

        def say(level: str, message: str) -> None:
            os.write(2, format.event(time.time(), level, message, {}))

        sys.stderr = Strays(say)
