"""Cutting an alert to the length that its service takes."""

from bisect import bisect_left
from typing import Any

OUTPUT_HEADING = "\n\nEnd of the output:\n"
CHANGES_HEADING = "\n\nSince the last success:\n"
_CUT = "..."
_TITLE_SEPARATOR_SIZE = 16  # what a service may put between the title and the body


def fit(message: str, title: str, service: Any) -> str:
    """Return the message, cut to the length that this Apprise service takes.

    The facts stay, and so does the end of the output, which is where a job says what failed.
    """
    # Apprise 2 keeps some of the room for what it adds, such as the mentions in a Discord URL.
    room = service.body_maxlen - getattr(service, "body_reserved", 0)
    is_title_in_body = service.title_maxlen <= 0 or service.overflow_amalgamate_title
    if is_title_in_body:
        room -= _size(title, service) + _TITLE_SEPARATOR_SIZE
    if _size(message, service) <= room:
        return message
    facts, _, output = message.partition(OUTPUT_HEADING)
    if output and _size(facts, service) > room / 2:
        facts = facts.partition(CHANGES_HEADING)[0]
    if output and _size(facts, service) > room * 3 / 4:  # as for an SMS; the title names the job
        reasons = [line for line in facts.split("\n") if line.startswith(("Reason:", "Status:"))]
        facts = (reasons or [facts])[0][: room // 2]

    def starting_at(index: int) -> str:
        return facts + OUTPUT_HEADING + _CUT + output[index:]

    def fits_from(index: int) -> bool:
        return bool(_size(starting_at(index), service) <= room)

    start = bisect_left(range(len(output)), True, key=fits_from)
    return starting_at(start) if start < len(output) else facts


def _size(text: str, service: Any) -> int:
    """Return the length in bytes once Apprise has escaped it. No service counts more."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    # Apprise 2 lets a service take several formats.
    choose = getattr(service, "resolve_format", lambda _: service.notify_format)
    plain = NotifyFormat.TEXT
    return len(convert_between(plain, choose(plain), text).encode())  # type: ignore[no-untyped-call]
