"""A message that is not an alert: a mail, a ping or a Sentry event."""

from enum import StrEnum
from typing import NamedTuple

from pycron.model.run import Run
from pycron.model.slot import Slot


class NoticeKind(StrEnum):
    MAIL = "mail"
    PING = "ping"
    HEARTBEAT = "heartbeat"
    SENTRY = "Sentry event"


class Notice(NamedTuple):
    """Everything that is needed to compose the message, apart from the job."""

    kind: NoticeKind
    run: Run | None = None  # that a mail or an event is about
    output: bytes = b""
    url: str = ""  # of a ping, as the job has it
    position: int = 0  # of that URL among the job's
    signal: str = ""  # such as `start`, to report about `slot`; with none, the URL is just fetched
    slot: Slot | None = None
