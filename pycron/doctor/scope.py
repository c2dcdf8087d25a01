"""What a job's command starts with, for those who name its programs and so must keep secrets."""

import os
from collections.abc import Collection

from pycron.masking import MASK, SHORTEST
from pycron.model.process import Process
from pycron.shell.expansion import Scope


def starting_scope(process: Process, directory: str | None, secrets: Collection[str]) -> Scope:
    """Return the scope of a job's first command. A secret is left out, and so is never expanded."""
    decoded = ((os.fsdecode(name), os.fsdecode(text)) for name, text in process.variables.items())
    variables = {name: text for name, text in decoded if not (text and text in secrets)}
    return Scope(None, variables).entering(directory)


def masked_in_paths(text: str, secrets: Collection[str]) -> str:
    """Mask the secrets that reach a path all the same: in the command, or inside another value."""
    for secret in sorted(secrets, key=len, reverse=True):
        for form in (secret, os.path.normpath(secret), os.path.dirname(secret)):
            if len(form) >= SHORTEST:
                text = text.replace(form, MASK)
    return text
