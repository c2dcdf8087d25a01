"""Suggests what to write in place of a schedule that is for another program, or is misread.

A schedule's words are its fields, and a word's unit says which field it is, such as the minute.
"""

import re
from collections.abc import Sequence

from pycron.schedule import fields
from pycron.schedule.days import Days
from pycron.schedule.fields import Unit, values_of

WEEKDAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]+")
_WORKDAYS = [1, 2, 3, 4, 5]
_ORDINALS = ("first", "second", "third", "fourth", "fifth")


def name_weekdays(word: str, sunday: int) -> str:
    """Replace the numbers in a weekday field with names, given the number of Sunday."""

    def name_of(number: re.Match[str]) -> str:
        weekday = (int(number[0][:9]) - sunday) % 7  # cut, since `int` refuses a huge number
        return fields.WEEKDAYS[weekday][:3].upper()

    return WEEKDAY_NUMBER.sub(name_of, word)


def eventbridge_hint(words: Sequence[str]) -> str | None:
    """Return a hint with our spelling, if the words look like an AWS EventBridge schedule.

    EventBridge has the year last, counts Sunday as 1, and wants `?` as the day or the weekday.
    """
    if len(words) != 6:
        return None
    has_one_question_mark = (words[2] == "?") != (words[4] == "?")
    ends_in_year = re.match(r"\*|(19|2[01])[0-9]{2}", words[5])
    if not has_one_question_mark or not ends_in_year:
        return None
    *start, weekday, year = (word.replace("?", "*") for word in words)
    weekday = "SAT" if weekday.upper() == "L" else name_weekdays(weekday, sunday=1)
    schedule = " ".join([*start, weekday])
    if year != "*":  # we take a year only as the seventh field, so seconds must come first
        schedule = f"0 {schedule} {year}"
    return f"for EventBridge's reading, write {schedule}"


def layout_hint(words: Sequence[str], units: Sequence[Unit], position: int) -> str | None:
    """Return a hint about the order of fields, if that may explain the bad word at `position`.

    Programs disagree on whether a sixth field is the seconds or the year. If the expression was
    written for another program, its values land in the wrong fields, and "out of range" alone would
    mislead.
    """
    word = words[position]
    unit = units[position]
    has_seconds = units[0] is fields.SECOND
    aws_hint = eventbridge_hint(words) if has_seconds else None
    if aws_hint:
        return aws_hint
    if unit is fields.YEAR and not word[0].isdigit():
        return "this word is read as the year; join weekdays with commas, as in mon,fri"
    is_number_among_six = len(words) == 6 and has_seconds and word[0].isdigit()
    if not is_number_among_six:
        return None
    seconds_first = "with six fields the first is seconds"
    is_year_as_weekday = unit is fields.WEEKDAY and re.match("(19|2[01])[0-9]{2}", word)
    if is_year_as_weekday:
        return f"{seconds_first}; for a year, write 0 {' '.join(words)}"
    is_day_as_hour = unit is fields.HOUR and re.fullmatch("2[4-9]|3[01]", word) and words[3] == "*"
    if is_day_as_hour:
        corrected = " ".join([*words[:2], "0", word, *words[4:]])
        ordinal = "31st" if word == "31" else f"{word}th"
        return f"{seconds_first}; for the {ordinal}, write {corrected}"
    return f"{seconds_first}: second minute hour day month weekday" if word.isdigit() else None


def both_days_hint(days: Days, *, reads_specials: bool) -> str:
    """Return a hint for a schedule that restricts both the day and the weekday.

    Cron runs the job when either field matches, but its author most likely wanted both to match.
    `reads_specials` says whether the cron in use understands `L`, `W` and `#`.
    """
    meaning = _likely_meaning(days)
    if not meaning:
        return "to need both, test the weekday in the command; to mean either, write two jobs"
    description, day, weekday = meaning
    hint = f"for {description}, write {day} as the day and {weekday} as the weekday"
    return hint if reads_specials else f"{hint}, which needs `pycron run`"


def _likely_meaning(days: Days) -> tuple[str, str, str] | None:
    """Guess what a day beside a weekday was meant to say, or return None.

    Return a description, and the day and weekday fields that do say it. For `1-7` beside `mon`,
    those are "the month's first Monday", `*` and `mon#1`.
    """
    if days.day.specials or days.weekday.specials:
        return None
    dates = values_of(days.day.mask)
    weekdays = values_of(days.weekday.mask)
    first, last = dates[0], dates[-1]
    is_one_range = len(dates) == last - first + 1
    if not is_one_range:
        return None
    if weekdays == _WORKDAYS:
        if first == 1 and last <= 3:
            return "the month's first working day", "1W", "*"
        if first >= 26 and last == 31:
            return "the month's last working day", "LW", "*"
        if len(dates) <= 3:
            middle = dates[(len(dates) - 1) // 2]
            return f"the working day nearest to day {middle}", f"{middle}W", "*"
        return None
    if len(weekdays) > 1:
        return None
    name = fields.WEEKDAYS[weekdays[0]]
    if last == 31 and 22 <= first <= 25:
        return f"the month's last {name.title()}", "*", f"{name[:3]}L"
    week, offset = divmod(first - 1, 7)
    is_one_whole_week = offset == 0 and last == min(first + 6, 31)  # 1-7, 8-14 and so on
    if is_one_whole_week:
        return f"the month's {_ORDINALS[week]} {name.title()}", "*", f"{name[:3]}#{week + 1}"
    return None
