"""Becoming another user, for good."""

import os

from pycron.model.process import Identity


def become(identity: Identity) -> None:
    """Give up root. Call it after every import, since that user may not be able to read Python."""
    os.setgroups(identity.groups)
    os.setgid(identity.gid)
    os.setuid(identity.uid)
