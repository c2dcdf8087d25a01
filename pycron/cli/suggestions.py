"""Chooses the flags to add to a command that pycron suggests, so that it works as it is printed."""

import os

from pycron.client.connection import redis_in_environment
from pycron.text import mask


def flags_to_repeat(state_dir: str | None, redis: str | None, cluster: str | None) -> list[str]:
    """Return the flags that another command needs to reach the same scheduler.

    A value that the environment supplies anyway needs no flag. Output gets pasted and mailed, so a
    URL that may hold a password is masked.
    """
    words = []
    if state_dir and state_dir != os.environ.get("PYCRON_STATE_DIR"):
        words += ["--state-dir", state_dir]
    if redis and redis != redis_in_environment():
        may_have_password = "@" in redis or "password" in redis
        words += ["--redis", mask(redis) if may_have_password else redis]
    if redis and cluster and cluster != os.environ.get("PYCRON_CLUSTER"):
        words += ["--cluster", cluster]
    return words
