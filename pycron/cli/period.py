"""`--since` and `--until`."""

from typing import Annotated

from pycron.cli.flags import not_both
from pycron.cli.parsing import option
from pycron.client import period
from pycron.model.filters import Period
from pycron.schedule.zones import Zone

Since = Annotated[
    str | None, option("--since", "All from a time, 2h ago, today or yesterday.", "TIME")
]
Until = Annotated[str | None, option("--until", "Only before this time.", "TIME")]


def read_period(
    since: str | None, until: str | None, zone: Zone, *, follow: bool = False
) -> Period:
    not_both("--until", until, "--follow", follow)
    return period.read_period(since, until, zone, "--")
