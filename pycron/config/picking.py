"""Picks a calendar's events by their text, for `skip-on-events` and `only-on-events`."""

import re

EVERY_EVENT = "*"


class Picker:
    """Picks the events whose text has one of the wanted phrases, and none of the unwanted ones.

    An unwanted phrase begins with `-`. With no wanted phrase, or with `*`, every event is wanted.
    """

    def __init__(self, phrases: tuple[str, ...]) -> None:
        self._patterns = {each: _pattern(each) for each in phrases if each != EVERY_EVENT}
        self._unwanted = {each for each in phrases if each.startswith("-")}
        self._wanted = set() if EVERY_EVENT in phrases else set(phrases) - self._unwanted
        self._seen: set[str] = set()  # the phrases that some event has had

    def picks(self, *texts: str) -> bool:
        """Tell whether the event with these texts is picked, and note which phrases it has."""
        if not self._patterns:
            return True
        text = "\n".join(map(_folded, texts))
        found = {phrase for phrase, pattern in self._patterns.items() if pattern.search(text)}
        self._seen |= found
        is_wanted = not self._wanted or bool(found & self._wanted)
        return is_wanted and not found & self._unwanted

    def warnings(self) -> list[tuple[str, str]]:
        """Return a warning and a hint for each phrase that no event had."""
        hint = "write whole words from an event's name, description or category"
        unseen = [each.removeprefix("-") for each in self._patterns if each not in self._seen]
        return [(f"no event says '{phrase}'", hint) for phrase in unseen]


def _pattern(phrase: str) -> re.Pattern[str]:
    """Compile a pattern that finds a phrase as whole words in folded text."""
    # Whole words, since Google's note on each observance speaks of "Holidays". Only Latin letters
    # continue a word: Chinese and Japanese put no blank between words.
    words = re.escape(_folded(phrase.removeprefix("-")))
    return re.compile(f"(?<![a-z0-9]){words}(?![a-z0-9])")


def _folded(text: str) -> str:
    """Normalise case, blanks, apostrophes and Unicode forms, so that texts can be compared."""
    import unicodedata  # a large library, which few crontabs need

    plain = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
    return " ".join(plain.casefold().split())
