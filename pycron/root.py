"""Moves the system's paths, such as /etc/crontab, under `PYCRON_ROOT`, to try pycron safely."""

import os


def rooted(path: str) -> str:
    """Return an absolute path with `PYCRON_ROOT` in front, or as it is if that is not set."""
    return os.environ.get("PYCRON_ROOT", "").rstrip("/") + path
