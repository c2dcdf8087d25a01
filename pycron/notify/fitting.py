"""Cutting an alert to the length that its service takes."""

from bisect import bisect_left
from typing import Any

OUTPUT_HEADING = "\n\nEnd of the output:\n"
CHANGES_HEADING = "\n\nSince the last success:\n"
_CUT = "..."
_JOINT = 16  # what a service may put between the title and the body


def fit(message: str, title: str, service: Any) -> str:
    """The facts stay, and so does the end of the output, which is where a job says what failed."""
    room = service.body_maxlen
    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        room -= _size(title, service) + _JOINT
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

    start = bisect_left(
        range(len(output)), True, key=lambda index: _size(starting_at(index), service) <= room
    )
    return starting_at(start) if start < len(output) else facts


def _size(text: str, service: Any) -> int:
    """In bytes, which is the most that a service can count, and as Apprise will escape it."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    # Apprise 2 lets a service take several formats.
    choose = getattr(service, "resolve_format", lambda _: service.notify_format)
    plain = NotifyFormat.TEXT
    return len(convert_between(plain, choose(plain), text).encode())  # type: ignore[no-untyped-call]
