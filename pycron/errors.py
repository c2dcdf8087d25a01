"""The errors that users are meant to read."""

from collections.abc import Iterable

from pycron.text import printable

HOW_TO_START = "start one with `pycron run crontab.txt`, or name its --state-dir"


class PycronError(Exception):
    """A mistake or a fault, with what to do about it. `culprit` is the text to underline."""

    exit_code = 1

    def __init__(self, message: str, hint: str | None = None, culprit: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.culprit = culprit


class UsageError(PycronError):
    exit_code = 2


class NotFoundError(PycronError):
    """No job or run goes by that name."""


class NoSchedulerError(PycronError):
    def __init__(self, folder: str | None) -> None:
        place = f" in {folder}" if folder else ""
        super().__init__(f"no scheduler is running{place}", HOW_TO_START)


class JournalError(PycronError):
    def __init__(self, message: str, is_damage: bool = False) -> None:
        hint = "a running scheduler sets a damaged journal aside and starts a new one"
        super().__init__(message, hint if is_damage else None)
        self.is_damage = is_damage


class FleetError(PycronError):
    """The fleet's Redis is away, or holds no report."""


def format_error(error: PycronError) -> str:
    hint = f"\n    hint: {error.hint}" if error.hint else ""
    return printable(f"error: {error.message}{hint}")


def with_hint(message: str, hint: str | None) -> str:
    """On one line."""
    return f"{message}; {hint}" if hint else message


def suggest(word: str, known: Iterable[str]) -> str | None:
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lowercase, n=1)
    return f"did you mean {by_lowercase[close[0]]}?" if close else None


def require_extra(extra: str, feature: str, *modules: str) -> None:
    from importlib.util import find_spec

    if not all(find_spec(module) for module in modules):
        raise PycronError(
            f"{feature} needs the '{extra}' extra",
            f"in pycron's source folder, run: pip install '.[{extra}]'",
        )
