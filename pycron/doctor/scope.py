"""Keeps a job's secrets out of the messages that name its programs and paths.

A scope is the directory and the variables with which a shell command's words are expanded.
"""

import os
from collections.abc import Collection

from pycron.masking import MASK, SHORTEST
from pycron.model.process import Process
from pycron.shell.expansion import Scope


def starting_scope(process: Process, directory: str | None, secrets: Collection[str]) -> Scope:
    """Return the scope of a job's first command.

    A variable whose value is a secret is left out, so that it is never expanded into a message.
    """
    decoded = ((os.fsdecode(name), os.fsdecode(text)) for name, text in process.variables.items())
    variables = {name: text for name, text in decoded if not (text and text in secrets)}
    return Scope(None, variables).entering(directory)


def masked_in_paths(text: str, secrets: Collection[str]) -> str:
    """Return the text with each secret masked, for a message that may quote a path.

    A secret gets into a path if it is written in the command, or is inside another variable. The
    message may then show that path normalised, or only its folder, so those forms are masked too.
    """
    for secret in sorted(secrets, key=len, reverse=True):  # a short one may be part of a longer
        for form in (secret, os.path.normpath(secret), os.path.dirname(secret)):
            if len(form) >= SHORTEST:  # a shorter one would also hide ordinary text
                text = text.replace(form, MASK)
    return text
