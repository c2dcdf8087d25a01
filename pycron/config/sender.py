"""Reads a crontab's MAILTO and MAILFROM: whom a job's mail is for, and whom it is from."""

import os
import re

from pycron.config.accounts import current_user
from pycron.config.dialects import DIALECTS
from pycron.model.job import Job

ADDRESS = re.compile(r"\w[\w%+=!'-]*(\.[\w%+=!'-]+)*(@\w[\w-]*(\.[\w-]+)*)?", re.ASCII)
_LONGEST = 500  # `parseaddr` recurses, and takes quadratic time
REFERENCE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)


def address_variable(job: Job, name: str) -> str:
    """Return a job's MAILTO or MAILFROM. In cronie's dialect, each `$NAME` in it is filled in."""
    value = job.variables.get(name, "")
    if "$" not in value or not DIALECTS[job.origin.dialect].expands_addresses:
        return value
    user = job.options.user or current_user()
    # The scheduler's own environment is not for other users' crontabs to read.
    inherited = {} if job.origin.private_to else os.environ
    # The scheduler's variables win, since cronie fills these in from its own environment.
    known = {"USER": user, "LOGNAME": user, **job.variables, **inherited}
    return REFERENCE.sub(lambda found: known.get(found[1] or found[2], ""), value)


def read_sender(mailfrom: str) -> tuple[str, str]:
    """Split MAILFROM into a display name and an address. Both are empty if it is not valid."""
    if not mailfrom or ADDRESS.fullmatch(mailfrom):
        return "", mailfrom
    from email.utils import parseaddr

    if len(mailfrom) > _LONGEST:
        return "", ""
    name, address = parseaddr(mailfrom)
    # `parseaddr` drops what it does not understand: it makes "ops" of "ops@".
    is_whole = name or address == mailfrom.strip("<> ")
    return (name, address) if is_whole and ADDRESS.fullmatch(address) else ("", "")
