"""What to write in place of a schedule that was made for another program."""

import re
from collections.abc import Sequence

from pycron.schedule import fields
from pycron.schedule.fields import Unit

WEEKDAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]+")


def name_weekdays(word: str, sunday: int) -> str:
    names = fields.WEEKDAYS
    return WEEKDAY_NUMBER.sub(lambda n: names[(int(n[0][:9]) - sunday) % 7][:3].upper(), word)


def eventbridge_hint(words: Sequence[str]) -> str | None:
    """It has the year last, counts Sunday as 1, and wants `?` as the day or the weekday."""
    if len(words) != 6 or (words[2] == "?") == (words[4] == "?"):
        return None
    if not re.match(r"\*|(19|2[01])[0-9]{2}", words[5]):
        return None
    *start, weekday, year = (word.replace("?", "*") for word in words)
    five = " ".join([*start, "SAT" if weekday.upper() == "L" else name_weekdays(weekday, 1)])
    return f"for EventBridge's reading, write {five if year == '*' else f'0 {five} {year}'}"


def layout_hint(words: Sequence[str], units: Sequence[Unit], position: int) -> str | None:
    """Most bad values in a long expression come from counting the fields differently."""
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
