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
# One of the things that may come before the program that does the work.
_PREAMBLE = "|".join(
    [
        r"[({\s]+|(?:if|then|!)\s",  # an opening bracket or keyword
        rf"\w+=(?:{_WORD})?[\s;&]+",  # a variable's assignment
        # A whole command that only prepares, such as `cd /app &&`.
        rf"(?:{_PREPARATION})(?=\s)(?:\s*(?:{_REDIRECT}|{_WORD}))*+\s*[;&|]+",
        rf"(?:{_FOLDER})?(?:{_WRAPPERS}){_FLAGS}\s",
        rf"(?:{_FOLDER})?sudo(?:\s+-[ug]\s+{_WORD}|\s+-{_WORD})*+\s",
        rf"""(?:{_FOLDER})?flock{_FLAGS}\s+{_WORD}\s+(?:-c\s+['"]?)?""",  # with its lock file
        rf"""(?:{_FOLDER})?(?:ba)?sh(?:\s+-l)?\s+-\w*c\s+['"]?""",  # `sh -c`, up to its quote
        r"(?:bundle\s+exec|(?:poetry|pipenv|uv)\s+run)\s+(?!-)",
    ]
)
_FLAG_OR_REDIRECT = rf"\s*{_REDIRECT}|\s+-(?:{_WORD})?"
_ARGUMENT = rf"\s*(?!#){_WORD}"  # but not a comment
_PLAIN_VALUE = r"\s+(?:[\w:=,-]++|/dev/null)(?=\s)"  # unlike a script, a path or a URL
_FLAGS_AND_VALUE = rf"(?:{_FLAG_OR_REDIRECT})++{_PLAIN_VALUE}"
_FIRST_ARGUMENTS = rf"(?:{_FLAGS_AND_VALUE})*+(?:{_FLAG_OR_REDIRECT})*+(?:{_ARGUMENT})?"
_SUBJECT = rf"(?:{_PREAMBLE})*+(?:{_FOLDER})?({_WORD})({_FIRST_ARGUMENTS})"
_ONLY_ARGUMENTS = rf"{_FLAG_OR_REDIRECT}|\s*({_WORD})"
_compiled = cache(re.compile)  # compiles at first use, since only unnamed jobs need these


def subject_of(command: str) -> tuple[str, str] | None:
    """Return what identifies a command through edits: its program, and its first argument.

    `cd /app && /usr/bin/python -u report.py --all` gives ("python", "report.py"). Wrappers, flags
    and standard folders are left out.

    A plain word after a flag may be only that flag's value, so the next argument is included too:
    `mysqldump -u root shop orders` gives ("mysqldump", "root shop").
    """
    found = _compiled(_SUBJECT).match(command)
    if not found:
        return None
    program, following = found.groups()
    arguments = _compiled(_ONLY_ARGUMENTS).findall(following)  # empty for each flag or redirect
    return program, " ".join(filter(None, arguments))
