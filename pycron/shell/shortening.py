"""Shortens a command for a table. The parts that tell it from other commands are the last to go."""

import os
import re

from pycron.shell.script import PIPES, Command, commands_in
from pycron.shell.words import Word
from pycron.shell.wrappers import layers

_PREPARATION = re.compile(r"cd|pushd|test|\[\[?|sleep|source|\.|export|set|umask|ulimit")
_PATH = re.compile(r"[\w~$.{}-]*(/[\w$.{}@+-]+)+")
_LONGEST_READ = 2000
_JOINERS = {";": "; ", "&": " & ", "&&": " && ", "||": " || "} | dict.fromkeys(PIPES, " | ")


def shorten(command: str, room: int) -> str:
    """Fit a command into `room` characters, for people to read and not for a shell.

    It first drops redirects, variables, `cd` and the like, and wrappers such as `flock`. If that is
    not enough it drops the folders in paths, and then the middle of the text.
    """
    if len(command) <= room:
        return command
    commands = list(commands_in(command[:_LONGEST_READ]))
    text = _main_work(commands, with_folders=True)
    if len(text) > room:
        text = _main_work(commands, with_folders=False)
    return _without_middle(text or command, room)


def _working_words(command: Command) -> tuple[Word, ...]:
    """Return a command's words without wrappers such as `nice`. A `cd` or the like gives none."""
    if not command.words or _PREPARATION.fullmatch(command.words[0].written):
        return ()
    *_, innermost = layers([word.written for word in command.words])
    return command.words[-len(innermost) :]


def _without_folder(word: Word) -> str:
    return os.path.basename(word.written) if _PATH.fullmatch(word.written) else word.written


def _main_work(commands: list[Command], *, with_folders: bool) -> str:
    """Write the commands again, without wrappers, redirects, variables and preparation."""
    parts = []
    for command in commands:
        words = _working_words(command)
        if words:
            texts = [word.written if with_folders else _without_folder(word) for word in words]
            parts.append(" ".join(texts))
            parts.append(_JOINERS.get(command.then, "; "))
    return "".join(parts[:-1])  # nothing follows the last operator


def _without_middle(text: str, room: int) -> str:
    """Cut a text to `room` characters by replacing its middle with an ellipsis.

    More of the end is kept, since lines that run one program tend to differ in their last words.
    """
    if len(text) <= room:
        return text
    kept = room - len("…")
    tail_length = kept * 2 // 3
    head_length = kept - tail_length
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"
