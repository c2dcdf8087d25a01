"""Keeps a job's secrets out of the messages that name its programs and paths.

A scope is the directory and the variables with which a shell command's words are expanded.
"""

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
    """Hide each secret in the text, also where it has been tidied or cut as a path.

    A secret can reach a path although it is never expanded: written in the command, or inside
    another variable's value.
    """
    for secret in sorted(secrets, key=len, reverse=True):
        for form in (secret, os.path.normpath(secret), os.path.dirname(secret)):
            if len(form) >= SHORTEST:  # a shorter one would also hide ordinary text
                text = text.replace(form, MASK)
    return text
