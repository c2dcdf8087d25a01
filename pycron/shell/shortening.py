"""A command in little room: what tells it from other commands is the last to go."""

import os
import re

from pycron.shell.script import PIPES, Command, commands_in
from pycron.shell.words import Word
from pycron.shell.wrappers import layers

_SETS_THE_SCENE = re.compile(r"cd|pushd|test|\[\[?|sleep|source|\.|export|set|umask|ulimit")
_PATH = re.compile(r"[\w~$.{}-]*(/[\w$.{}@+-]+)+")
_LONGEST_READ = 2000
_JOINERS = {";": "; ", "&": " & ", "&&": " && ", "||": " || "} | dict.fromkeys(PIPES, " | ")


def shorten(command: str, room: int) -> str:
    """Fit a command into so many characters, for people to read and not for a shell.

    First go redirects, variables, `cd` and the like, and wrappers such as `flock`. Then go the
    folders in its paths, and last its middle.
    """
    if len(command) <= room:
        return command
    work = [
        (words, each.then)
        for each in commands_in(command[:_LONGEST_READ])
        if (words := _working_words(each))
    ]
    text = _joined([([word.written for word in words], then) for words, then in work])
    if len(text) > room:
        text = _joined([(list(map(_without_folder, words)), then) for words, then in work])
    return _without_middle(text or command, room)


def _working_words(command: Command) -> tuple[Word, ...]:
    """Return its words from the innermost program on, or none if it only sets the scene."""
    if not command.words or _SETS_THE_SCENE.fullmatch(command.words[0].written):
        return ()
    *_, innermost = layers([word.written for word in command.words])
    return command.words[-len(innermost) :]


def _without_folder(word: Word) -> str:
    return os.path.basename(word.written) if _PATH.fullmatch(word.written) else word.written


def _joined(work: list[tuple[list[str], str]]) -> str:
    parts = [part for words, then in work for part in (" ".join(words), _JOINERS.get(then, "; "))]
    return "".join(parts[:-1])


def _without_middle(text: str, room: int) -> str:
    """Keep both ends, since lines that run one program tend to differ in their last words."""
    if len(text) <= room:
        return text
    tail = (room - 1) * 2 // 3
    return f"{text[: room - 1 - tail]}…{text[len(text) - tail :]}"
