"""Splitting a job line into its schedule and the rest.

The split goes by shape alone. Trying again with fewer fields would turn a typo into a command.
"""

import re
from functools import lru_cache

from pycron.errors import PycronError
from pycron.schedule.fields import WEEKDAYS
from pycron.schedule.parse import TAKES_ARGUMENT

_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d"
_DAY_PREFIXES = (day[:length] for day in WEEKDAYS for length in range(len(day), 2, -1))
_DAY = f"(?i:{'|'.join(_DAY_PREFIXES)})"
_PIECE = rf"(?>[0-9]+(?:\.[0-9]+)?l?|{_DAY}l?|H\([^()]*\)|[LH])"
_FIELD = rf"(?:{_PIECE}|[{_DASHES},/#~])++"
_JOINED = rf"(?:{_PIECE}|[A-Za-z]{{1,3}})"
_NEAR_MISS = rf"(?=.*(?<![A-Za-z]){_DAY}(?![A-Za-z])){_JOINED}(?:[{_DASHES},]{_JOINED})++"
_FIELD_SHAPED = re.compile(rf"[*?].*|{_FIELD}|{_NEAR_MISS}")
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
        raise PycronError("this line is not a job, a variable or a comment", hint, first)
    for word in line.split(None, _MOST_FIELDS)[5:_MOST_FIELDS] if count == 5 else ():
        if not is_field_shaped(word):
            break
        count += 1
    words = line.split(None, count)
    rest = words.pop() if len(words) > count else ""
    return " ".join(words), rest


def split_word(text: str) -> tuple[str, str]:
    words = text.split(None, 1)
    return (words[0], words[1]) if len(words) == 2 else (text, "")
