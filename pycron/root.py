"""`PYCRON_ROOT`, which moves the system's paths under another folder for a trial."""

import os


def rooted(path: str) -> str:
    return os.environ.get("PYCRON_ROOT", "").rstrip("/") + path
