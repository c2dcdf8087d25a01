"""Splits a crontab's job line into its schedule, its command and the input after a `%`.

A schedule has five to seven fields. A word counts as a field if it looks like one, whether or not
it is valid. Otherwise a mistyped sixth field would be run as the start of the command.
"""

import re
from functools import lru_cache

from pycron.config.dialects import Dialect
from pycron.errors import PycronError
from pycron.schedule.fields import MONTHS, WEEKDAYS
from pycron.schedule.hints import eventbridge_hint
from pycron.schedule.parse import TAKES_ARGUMENT, TRIGGERS
from pycron.shell.quoting import ends_inside_quotes

_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d"
_DAY_PREFIXES = (day[:length] for day in WEEKDAYS for length in range(len(day), 2, -1))
_DAY = f"(?i:{'|'.join(_DAY_PREFIXES)})"
# A field is pieces, such as 5, mon or H(1-5), and the signs that join them.
_PIECE = rf"(?>[0-9]+(?:\.[0-9]+)?l?|{_DAY}l?|H\([^()]*\)|[LH])"
_FIELD = rf"(?:{_PIECE}|[{_DASHES},/#~])++"
# A near miss is a list or a range with one real weekday and a mistyped one, such as mon-fir.
_JOINED = rf"(?:{_PIECE}|[A-Za-z]{{1,3}})"
_NEAR_MISS = rf"(?=.*(?<![A-Za-z]){_DAY}(?![A-Za-z])){_JOINED}(?:[{_DASHES},]{_JOINED})++"
_FIELD_SHAPED = re.compile(rf"[*?].*|{_FIELD}|{_NEAR_MISS}")
_VALUE_THEN_JOB = re.compile(r"""("[^"]*"|'[^']*'|[^\s"']++)(?:\s++\w++=\S*+)*+\s++([0-9*@].*)""")
_BEFORE_BARE_PERCENT = re.compile(r"(?:[^\\%]++|\\.)*+(?=%)")
_MOST_FIELDS = 8  # a schedule with 8 is already an error, so there is no need to count further


@lru_cache(maxsize=256)
def is_field_shaped(word: str) -> bool:
    """Tell whether a word looks like a cron field, even a mistyped one."""
    return _FIELD_SHAPED.fullmatch(word) is not None


def split_schedule(line: str) -> tuple[str, str]:
    """Return a job line's schedule, with single blanks, and whatever follows it."""
    if line[0] == "@":
        keyword = line.split(None, 1)[0].lower()
        count = 2 if keyword in TAKES_ARGUMENT else 1  # two words in `@every 5m`, one in `@daily`
    else:
        if line[0].isalpha():
            _refuse_if_not_job(line)
        count = 5  # and each further word that looks like a field
        for word in line.split(None, _MOST_FIELDS)[5:_MOST_FIELDS]:
            if not is_field_shaped(word):
                break
            count += 1
    words = line.split(None, count)
    rest = words.pop() if len(words) > count else ""
    return " ".join(words), rest


def _refuse_if_not_job(line: str) -> None:
    """Raise, with a hint at what was meant, unless a line's first word looks like a cron field."""
    first = line.split(None, 1)[0]
    if is_field_shaped(first):
        return
    aws_schedule = re.match(r"cron\((.*?)\)", line)
    if aws_schedule:
        hint = eventbridge_hint(aws_schedule[1].split()) or "write the schedule without cron( )"
    elif first == "export":
        hint = "write NAME=value, without export"
    else:
        hint = "comments start with #"
    raise PycronError("this line is not a job, a variable or a comment", hint, first)


def job_after_value(written: str) -> tuple[str, str] | None:
    """Split the text after `TZ=` in `TZ=UTC 0 9 * * * cmd` into the value and a job's line.

    People write such a line to set a variable for one job. But cron takes all of the text for the
    variable's value, so the job never runs. This function only detects that mistake, and no job is
    built from its result. The caller reports the line, and for a time zone it uses the two parts to
    show a correct rewrite. Return None if no job seems to follow the value.
    """
    found = _VALUE_THEN_JOB.fullmatch(written)
    if not found:
        return None
    value, job_line = found.groups()
    if is_field_shaped(value):  # as in `WHEN=0 9 * * * *`, which only stores a schedule
        return None
    schedule, command = split_schedule(job_line)
    words = schedule.split()
    is_keyword = words[0].lower() in TRIGGERS
    is_cron = "*" in schedule and all(map(_could_be_field, words))
    if command and (is_keyword or is_cron):
        return value, job_line
    return None


def _could_be_field(word: str) -> bool:
    """Tell whether a word looks like a cron field, or starts with the name of a month."""
    return is_field_shaped(word) or word[:3].lower() in (month[:3] for month in MONTHS)


def split_word(text: str) -> tuple[str, str]:
    """Return the first word and the rest, which may be empty."""
    words = text.split(None, 1)
    return (words[0], words[1]) if len(words) == 2 else (text, "")


def split_input(text: str, dialect: Dialect) -> tuple[str, str | None]:
    """Return the command, and its standard input if it has any.

    As in cron, the first `%` with no backslash before it ends the command and starts the input.
    """
    if dialect.percent == "literal" or ("%" not in text and "\\" not in text):
        return text, None
    before_percent = _BEFORE_BARE_PERCENT.match(text)
    if not before_percent:
        return _unescape(text, dialect), None
    percent_index = before_percent.end()
    if dialect.percent == "unless-quoted" and _is_literal(text, percent_index):
        return _unescape(text, dialect), None
    stdin = _as_input(text[percent_index + 1 :])
    return _unescape(text[:percent_index], dialect), stdin or None


def _as_input(text: str) -> str:
    """Turn each bare `%` into a newline and each escaped one into `%`, and end the last line."""
    stdin = re.sub(r"\\%|%", lambda found: "\n" if found[0] == "%" else "%", text)
    if stdin and not stdin.endswith("\n"):
        stdin += "\n"
    return stdin


def _unescape(command: str, dialect: Dialect) -> str:
    r"""Turn each `\%` into `%`. Also turn `\\` into `\`, if the cron being imitated does so."""
    escaped = "%\\" if dialect.halves_backslashes else "%"
    return re.sub(r"\\(.)", lambda found: found[1] if found[1] in escaped else found[0], command)


def _is_literal(text: str, at: int) -> bool:
    """Tell whether the `%` at index `at` is in quotes, in `date +%F`, or in a URL's `%20`.

    Cron would end the command at such a `%`, but the author surely meant it as ordinary text.
    """
    word = re.split(r"\s", text[:at])[-1]
    is_url_escape = "://" in word and re.match("[0-9A-Fa-f]{2}", text[at + 1 : at + 3])
    is_date_format = word.startswith("+")
    return is_date_format or bool(is_url_escape) or ends_inside_quotes(text[:at])
