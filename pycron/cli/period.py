"""`--since` and `--until`."""

import time
from typing import Annotated

from pycron.cli.flags import option, read
from pycron.errors import UsageError
from pycron.model.period import ALWAYS, Period
from pycron.schedule.zones import Zone, as_date, parse_moment

Since = Annotated[
    str | None, option("--since", "All from a time, 2h ago, today or yesterday.", "TIME")
]
Until = Annotated[str | None, option("--until", "Only before this time.", "TIME")]


def read_period(
    since: str | None, until: str | None, zone: Zone, *, follow: bool = False
) -> Period:
    now = time.time()

    def moment(flag: str, text: str) -> float:
        return read(flag, parse_moment, as_date(text, zone, now), zone, now)

    if until and follow:
        raise UsageError("--until cannot be combined with --follow")
    start = moment("--since", since) if since else ALWAYS.since
    end = moment("--until", until) if until else ALWAYS.until
    if start >= end:
        raise UsageError(f"--since ({zone.iso(start)}) is not before --until ({zone.iso(end)})")
    return Period(start, end)
