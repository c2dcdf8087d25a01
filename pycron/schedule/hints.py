"""What to write in place of a schedule that was made for another program, or is easily misread."""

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
    names = fields.WEEKDAYS
    return WEEKDAY_NUMBER.sub(lambda n: names[(int(n[0][:9]) - sunday) % 7][:3].upper(), word)


def eventbridge_hint(words: Sequence[str]) -> str | None:
    """Return a hint with our spelling, if the words look like an AWS EventBridge schedule.

    EventBridge has the year last, counts Sunday as 1, and wants `?` as the day or the weekday.
    """
    if len(words) != 6 or (words[2] == "?") == (words[4] == "?"):
        return None
    if not re.match(r"\*|(19|2[01])[0-9]{2}", words[5]):
        return None
    *start, weekday, year = (word.replace("?", "*") for word in words)
    five = " ".join([*start, "SAT" if weekday.upper() == "L" else name_weekdays(weekday, 1)])
    return f"for EventBridge's reading, write {five if year == '*' else f'0 {five} {year}'}"


def layout_hint(words: Sequence[str], units: Sequence[Unit], position: int) -> str | None:
    """Return a hint about the order of fields, if that may explain the bad word at `position`.

    Most bad values in a long expression come from counting the fields differently.
    """
    word, unit = words[position], units[position]
    if units[0] is fields.SECOND and (hint := eventbridge_hint(words)):
        return hint
    if unit is fields.YEAR and not word[0].isdigit():
        return "this word is read as the year; join weekdays with commas, as in mon,fri"
    if len(words) != 6 or units[0] is not fields.SECOND or not word[0].isdigit():
        return None
    seconds_first = "with six fields the first is seconds"
    if unit is fields.WEEKDAY and re.match("(19|2[01])[0-9]{2}", word):
        return f"{seconds_first}; for a year, write 0 {' '.join(words)}"
    if unit is fields.HOUR and re.fullmatch("2[4-9]|3[01]", word) and words[3] == "*":
        moved = " ".join([*words[:2], "0", word, *words[4:]])
        return f"{seconds_first}; for the {word}{'st' if word == '31' else 'th'}, write {moved}"
    return f"{seconds_first}: second minute hour day month weekday" if word.isdigit() else None


def both_days_hint(days: Days, *, reads_specials: bool) -> str:
    """Say how to write what a day beside a weekday most likely means: that both must match."""
    meaning = _likely_meaning(days)
    if not meaning:
        return "to need both, test the weekday in the command; to mean either, write two jobs"
    words, day, weekday = meaning
    hint = f"for {words}, write {day} as the day and {weekday} as the weekday"
    return hint if reads_specials else f"{hint}, which needs `pycron run`"


def _likely_meaning(days: Days) -> tuple[str, str, str] | None:
    """Guess what a day beside a weekday means, and return (description, day, weekday).

    For example, `1-7` beside `mon` most likely means the month's first Monday.
    """
    if days.day.specials or days.weekday.specials:
        return None
    dates, weekdays = values_of(days.day.mask), values_of(days.weekday.mask)
    first, last = dates[0], dates[-1]
    if len(dates) != last - first + 1:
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
    if offset == 0 and last == min(first + 6, 31):
        return f"the month's {_ORDINALS[week]} {name.title()}", "*", f"{name[:3]}#{week + 1}"
    return None
