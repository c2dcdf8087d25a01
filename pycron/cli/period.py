"""`--since` and `--until`."""

from typing import Annotated

from pycron.cli.flags import option
from pycron.client import period
from pycron.errors import UsageError
from pycron.model.period import Period
from pycron.schedule.zones import Zone

Since = Annotated[
    str | None, option("--since", "All from a time, 2h ago, today or yesterday.", "TIME")
]
Until = Annotated[str | None, option("--until", "Only before this time.", "TIME")]


def read_period(
    since: str | None, until: str | None, zone: Zone, *, follow: bool = False
) -> Period:
    if until and follow:
        raise UsageError("--until cannot be combined with --follow")
    return period.read_period(since, until, zone, "--")
