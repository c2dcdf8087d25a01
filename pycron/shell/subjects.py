"""Finds a command line's subject: its program, and that program's script or subcommand.

A job keeps its subject through most edits, which helps to recognise it afterwards.

This runs for every line of every load, so it is one pattern and does not use the lexer.
"""

import re
from functools import cache

_QUOTED = r"""'[^']*+'|"[^"]*+"|\\.|\$\((?:[^()]++|\([^()]*+\))*+\)|`[^`]*+`"""
_WORD = rf"""(?:[^\s;&|()<>'"`\\$]++|{_QUOTED}|\$)++"""
_REDIRECT = rf"(?:\d?[<>]+&?|&>+)\s*{_WORD}"
_FOLDER = r"(?:/usr(?:/local)?)?/s?bin/"
_FLAGS = rf"(?:\s+(?:-{_WORD}|[\d.]+[smhd]?(?=\s)))*+"  # with their values, if those are numbers
_PREPARATION = r"cd|test|\[\[?|sleep|source|\.|export|set|umask|ulimit|mkdir|command\s+-v"
_WRAPPERS = "exec|env|nice|ionice|nohup|chronic|setsid|time|timeout|run-one"
_PREAMBLE = "|".join(
    [
        r"[({\s]+|(?:if|then|!)\s",
        rf"\w+=(?:{_WORD})?[\s;&]+",
        rf"(?:{_PREPARATION})(?=\s)(?:\s*(?:{_REDIRECT}|{_WORD}))*+\s*[;&|]+",
        rf"(?:{_FOLDER})?(?:{_WRAPPERS}){_FLAGS}\s",
        rf"(?:{_FOLDER})?sudo(?:\s+-[ug]\s+{_WORD}|\s+-{_WORD})*+\s",
        rf"""(?:{_FOLDER})?flock{_FLAGS}\s+{_WORD}\s+(?:-c\s+['"]?)?""",
        rf"""(?:{_FOLDER})?(?:ba)?sh(?:\s+-l)?\s+-\w*c\s+['"]?""",
        r"(?:bundle\s+exec|(?:poetry|pipenv|uv)\s+run)\s+(?!-)",
    ]
)
_NO_ARGUMENT = rf"\s*{_REDIRECT}|\s+-(?:{_WORD})?"
_ARGUMENT = rf"\s*(?!#){_WORD}"
_PLAIN_VALUE = r"\s+(?:[\w:=,-]++|/dev/null)(?=\s)"  # unlike a script, a path or a URL
_FIRST_ARGUMENTS = rf"(?:(?:{_NO_ARGUMENT})++{_PLAIN_VALUE})*+(?:{_NO_ARGUMENT})*+(?:{_ARGUMENT})?"
_SUBJECT = rf"(?:{_PREAMBLE})*+(?:{_FOLDER})?({_WORD})({_FIRST_ARGUMENTS})"
_ONLY_ARGUMENTS = rf"{_NO_ARGUMENT}|\s*({_WORD})"
_compiled = cache(re.compile)  # at first use, which named jobs never make


def subject_of(command: str) -> tuple[str, str] | None:
    """Return the program and its first argument that is not a flag, which may be empty.

    A plain word after a flag may be that flag's value, so the next word then counts too.
    Wrappers such as `cd` and `flock` are set aside, and so is a folder such as /usr/bin.
    """
    found = _compiled(_SUBJECT).match(command)
    if not found:
        return None
    program, following = found.groups()
    arguments = _compiled(_ONLY_ARGUMENTS).findall(following)  # empty for each flag or redirect
    return program, " ".join(filter(None, arguments))
