"""What Python and libraries print by themselves, put into the log's format."""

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
        self._unfinished += text
        if text.endswith("\n") and (lines := self._unfinished.rstrip()):
            self._unfinished = ""
            found = re.search("error|warning", lines, re.IGNORECASE | re.ASCII)
            self.say(found[0].lower() if found else "info", lines)
        return len(text)


def capture(settings: Settings) -> None:
    """Until there is a `Log` to take them, they go straight to standard error."""
    if settings.log_format == "json":
        is_logrus = settings.log_style == "supercronic"
        zone = default_zone(settings.tz)
        format = formats.LogrusJson(zone) if is_logrus else formats.Json(zone, settings.node_name)

        def say(level: str, message: str) -> None:
            os.write(2, format.event(time.time(), level, message, {}))

        sys.stderr = Strays(say)
