"""A stretch of time that a reader asks about."""

from typing import NamedTuple

from pycron.model.run import FOREVER


class Period(NamedTuple):
    since: float = 0
    until: float = FOREVER


ALWAYS = Period()
