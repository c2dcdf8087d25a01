"""Defines the errors whose messages are meant for users, and helps to word them."""

from collections.abc import Iterable

from pycron.text import printable

HOW_TO_START = "start one with `pycron run crontab.txt`, or name its --state-dir"


class PycronError(Exception):
    """Reports a mistake or a fault to the user.

    `hint` says what to do about it, and `culprit` is the part of the user's text to underline.
    """

    exit_code = 1

    def __init__(self, message: str, hint: str | None = None, culprit: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.culprit = culprit


class UsageError(PycronError):
    """Reports a mistake in a command's flags or arguments."""

    exit_code = 2


class NotFoundError(PycronError):
    """Reports that no job or run goes by the name that was given."""


class NoSchedulerError(PycronError):
    """Reports that no scheduler is running in a state directory."""

    def __init__(self, folder: str | None) -> None:
        place = f" in {folder}" if folder else ""
        super().__init__(f"no scheduler is running{place}", HOW_TO_START)


class JournalError(PycronError):
    """Reports that the journal, the SQLite file of history, cannot be read or written."""

    def __init__(self, message: str, is_damage: bool = False) -> None:
        hint = "a running scheduler sets a damaged journal aside and starts a new one"
        super().__init__(message, hint if is_damage else None)
        self.is_damage = is_damage


class FleetError(PycronError):
    """Reports that the Redis to which machines report cannot be reached, or holds no report."""


def format_error(error: PycronError) -> str:
    """Return an error as it is printed, with its hint on a second line."""
    hint = f"\n    hint: {error.hint}" if error.hint else ""
    return printable(f"error: {error.message}{hint}")


def with_hint(message: str, hint: str | None) -> str:
    """Join a message and its hint, if it has one, on one line."""
    return f"{message}; {hint}" if hint else message


def suggest(word: str, known: Iterable[str]) -> str | None:
    """Return "did you mean X?" for the known word that is most like this one, if any is close."""
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lowercase, n=1)
    return f"did you mean {by_lowercase[close[0]]}?" if close else None


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise, saying how to install the optional `extra`, if any of its modules is missing."""
    from importlib.util import find_spec

    if not all(find_spec(module) for module in modules):
        raise PycronError(
            f"{feature} needs the '{extra}' extra",
            f"in pycron's source folder, run: pip install '.[{extra}]'",
        )
