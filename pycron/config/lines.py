"""Splitting a job line into its schedule and the rest.

The split goes by shape alone. Trying again with fewer fields would turn a typo into a command.
"""

import re
from functools import lru_cache

from pycron.errors import PycronError
from pycron.schedule.fields import MONTHS, WEEKDAYS
from pycron.schedule.hints import eventbridge_hint
from pycron.schedule.parse import TAKES_ARGUMENT, TRIGGERS

_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d"
_DAY_PREFIXES = (day[:length] for day in WEEKDAYS for length in range(len(day), 2, -1))
_DAY = f"(?i:{'|'.join(_DAY_PREFIXES)})"
_PIECE = rf"(?>[0-9]+(?:\.[0-9]+)?l?|{_DAY}l?|H\([^()]*\)|[LH])"
_FIELD = rf"(?:{_PIECE}|[{_DASHES},/#~])++"
_JOINED = rf"(?:{_PIECE}|[A-Za-z]{{1,3}})"
_NEAR_MISS = rf"(?=.*(?<![A-Za-z]){_DAY}(?![A-Za-z])){_JOINED}(?:[{_DASHES},]{_JOINED})++"
_FIELD_SHAPED = re.compile(rf"[*?].*|{_FIELD}|{_NEAR_MISS}")
_VALUE_THEN_JOB = re.compile(r"""("[^"]*"|'[^']*'|[^\s"']++)(?:\s++\w++=\S*+)*+\s++([0-9*@].*)""")
_MOST_FIELDS = 8  # one more than is valid is enough to fail


@lru_cache(maxsize=256)
def is_field_shaped(word: str) -> bool:
    return _FIELD_SHAPED.fullmatch(word) is not None


def split_schedule(line: str) -> tuple[str, str]:
    """The schedule, with single blanks, and whatever follows it."""
    count = 5
    if line[0] == "@":
        count = 2 if line.split(None, 1)[0].lower() in TAKES_ARGUMENT else 1
    elif line[0].isalpha() and not is_field_shaped(first := line.split(None, 1)[0]):
        hint = "write NAME=value, without export" if first == "export" else "comments start with #"
        if wrapped := re.match(r"cron\((.*?)\)", line):
            hint = eventbridge_hint(wrapped[1].split()) or "write the schedule without cron( )"
        raise PycronError("this line is not a job, a variable or a comment", hint, first)
    for word in line.split(None, _MOST_FIELDS)[5:_MOST_FIELDS] if count == 5 else ():
        if not is_field_shaped(word):
            break
        count += 1
    words = line.split(None, count)
    rest = words.pop() if len(words) > count else ""
    return " ".join(words), rest


def job_after_value(written: str) -> tuple[str, str] | None:
    """In `NAME=value 0 9 * * * cmd`: the value, and the job that it would swallow."""
    found = _VALUE_THEN_JOB.fullmatch(written)
    if not found or is_field_shaped(found[1]):
        return None
    trigger, command = split_schedule(found[2])
    is_schedule = trigger.split()[0].lower() in TRIGGERS or (
        "*" in trigger and all(map(_could_be_field, trigger.split()))
    )
    return (found[1], found[2]) if command and is_schedule else None


def _could_be_field(word: str) -> bool:
    return is_field_shaped(word) or word[:3].lower() in (month[:3] for month in MONTHS)


def split_word(text: str) -> tuple[str, str]:
    words = text.split(None, 1)
    return (words[0], words[1]) if len(words) == 2 else (text, "")
