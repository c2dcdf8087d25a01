"""Cutting an alert to the greatest length that its service, such as Slack, accepts.

An alert's message has up to three parts: lines of facts about the run, what has changed since the
last success, and the end of the output.
"""

from bisect import bisect_left
from typing import Any

OUTPUT_HEADING = "\n\nEnd of the output:\n"
CHANGES_HEADING = "\n\nSince the last success:\n"
_ELLIPSIS = "..."
_TITLE_SEPARATOR_SIZE = 16  # what a service may put between the title and the body


def fit(message: str, title: str, service: Any) -> str:
    """Return the message, cut to the length that this Apprise service takes.

    The output loses its start, since its end is where a job says what failed. If none of the output
    fits, only the facts are returned.
    """
    room = _room_for_message(title, service)
    if _escaped_size(message, service) <= room:
        return message
    facts, _, output = message.partition(OUTPUT_HEADING)
    if not output:
        return facts
    facts = _shorten_facts(facts, room, service)

    def with_output_from(index: int) -> str:
        return facts + OUTPUT_HEADING + _ELLIPSIS + output[index:]

    def fits_from(index: int) -> bool:
        return bool(_escaped_size(with_output_from(index), service) <= room)

    # Bisect for the first index from which the output fits. If nothing fits, that is len(output).
    start = bisect_left(range(len(output)), True, key=fits_from)
    return with_output_from(start) if start < len(output) else facts


def _room_for_message(title: str, service: Any) -> int:
    """Return how long a message this Apprise service takes, when it is sent with this title."""
    # Apprise 2 keeps some of the room for what it adds, such as the mentions in a Discord URL.
    room: int = service.body_maxlen - getattr(service, "body_reserved", 0)
    is_title_in_body = service.title_maxlen <= 0 or service.overflow_amalgamate_title
    if is_title_in_body:
        room -= _escaped_size(title, service) + _TITLE_SEPARATOR_SIZE
    return room


def _shorten_facts(facts: str, room: int, service: Any) -> str:
    """Shorten the text that comes before the output, so that the output gets some of the room.

    If that text fills more than half of `room`, drop its list of changes. If it still fills more
    than three quarters, as in an SMS, keep only the line that says what went wrong. The alert's
    title still names the job.
    """
    if _escaped_size(facts, service) > room / 2:
        facts = facts.partition(CHANGES_HEADING)[0]
    if _escaped_size(facts, service) > room * 3 / 4:
        facts = _main_fact(facts)[: room // 2]
    return facts


def _main_fact(facts: str) -> str:
    """Return the first line that says what went wrong, or all of the facts if none does."""
    for line in facts.split("\n"):
        if line.startswith(("Reason:", "Status:")):
            return line
    return facts


def _escaped_size(text: str, service: Any) -> int:
    """Return the text's length once Apprise has converted it to the service's format.

    It is counted in bytes, which is also safe for a service that counts characters.
    """
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    plain = NotifyFormat.TEXT
    if hasattr(service, "resolve_format"):  # Apprise 2 lets a service take several formats
        service_format = service.resolve_format(plain)
    else:
        service_format = service.notify_format
    return len(convert_between(plain, service_format, text).encode())  # type: ignore[no-untyped-call]
