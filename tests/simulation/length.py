"""How much of each long simulation runs: a sample, or with SIMULATE_LONG set, all of it."""

import os

IS_LONG = bool(os.environ.get("SIMULATE_LONG"))


def seeds(count):
    """Return that many seeds for the long form, and otherwise only the first."""
    return range(count if IS_LONG else 1)
