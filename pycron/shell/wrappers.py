"""Sees through wrappers: programs that only run another one, such as `nice` and `flock`."""

import os
import re
from collections.abc import Iterator, Sequence

Argv = Sequence[str | None]  # None for a word that only the shell can tell

# What comes before the program that each of these runs.
_WRAPPER = re.compile(
    r"(?:exec|nohup|chronic|setsid|time|env(?: \w+=\S*)*|nice(?: -n ?-?\d+| -\d+)?"
    r"|ionice(?: -[cn] ?\d)*|timeout [\d.]+[smhd]?"
    r"|flock(?: -[nxse]+| --nonblock| --nb| -w ?\d+)* [^-\s]\S*) (?=[^-\s][^\s=]*(?: |$))"
)
_BLANK = re.compile(r"\s")
INTERPRETER = re.compile(r"(ba|da|z|k)?sh|(python|pypy|php|lua)[\d.]*|perl|ruby|node|\.|source")


def layers(argv: Argv) -> Iterator[Argv]:
    """Yield a command's words, and then those of the command that it wraps, and so on.

    `nice flock -n lock ./run` gives itself, then `flock -n lock ./run`, and then `./run`.
    """
    while argv:
        yield argv
        # `_WRAPPER` matches text, so join the words. A blank within a word becomes `_`, so that the
        # matched words can be counted by their blanks. An unknown word becomes `$`.
        arguments = [_BLANK.sub("_", word or "$") for word in argv[1:]]
        wrapper = _WRAPPER.match(" ".join([program_name(argv), *arguments]))
        if not wrapper:
            return
        words_in_wrapper = wrapper[0].count(" ")  # a blank follows each
        argv = argv[words_in_wrapper:]


def program_name(argv: Argv) -> str:
    """Return the program's name without its folder. It is empty if it is not known."""
    return os.path.basename(argv[0] or "") if argv else ""
