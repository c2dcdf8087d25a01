"""The messages that wait to be delivered, and which of them give way when there are too many."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from pycron.model.process import Process
from pycron.model.run import TASKS

# For each kind of message.
_MAX_WAITING = 1000
_MAX_WAITING_BYTES = 16 << 20
_LEAST_WEIGHT = _MAX_WAITING_BYTES // _MAX_WAITING


class Address(NamedTuple):
    """Messages to one address go in order, so that a recovery never overtakes its failure."""

    kind: str
    job: str
    channel: int = 0


class Delivery(NamedTuple):
    """The process that carries a message, which is described anew for each try."""

    describe: Callable[[], Process]
    route: Hashable  # equal for deliveries that go the same way
    size: int
    # A line for pycron's own program, one process of which takes many lines of the same route.
    request: bytes = b""


class Message(NamedTuple):
    address: Address
    delivery: Delivery
    max_tries: int
    when_done: Callable[[str | None], None] = lambda failure: None
    is_of_task: bool = False
    # An alert's. It stands in for the address, and a message refused there can be overtaken.
    queue: Hashable = None
    when_failed: Callable[[str], None] = lambda failure: None


class Queue:
    """One address's messages, and how the first of them is faring."""

    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self.tries = 0
        self.next_try = 0.0
        self.is_under_way = False
        # A later message, tried to learn whether it is the target or the first that is at fault.
        self.scout: Message | None = None
        self.scouted = 0

    @property
    def current(self) -> Message:
        return self.scout or self.messages[0]

    def pick_scout(self) -> None:
        """Each in turn, since the second may be refused too."""
        if self.messages[0].queue and (others := len(self.messages) - 1):
            self.scout = self.messages[1 + self.scouted % others]
            self.scouted += 1

    def take_first(self) -> Message:
        self.tries, self.next_try, self.scouted = 0, 0.0, 0
        return self.messages.popleft()

    def remove(self, message: Message, failure: str | None) -> None:
        if message is self.messages[0]:
            self.take_first()
        else:
            self.messages.remove(message)
        message.when_done(failure)

    def spare(self) -> Iterator[Message]:
        """Jobs are only so many, so each keeps its first message. Tasks have no such bound."""
        keeps_first = self.is_under_way or not any(m.is_of_task for m in islice(self.messages, 1))
        later = islice(self.messages, keeps_first or bool(self.scout), None)
        return (message for message in later if message is not self.scout)


def excess(queues: Iterable[Queue]) -> list[tuple[Queue, Message]]:
    """The oldest messages of whoever has most, all tasks counting as one job."""
    spare: dict[str, dict[Hashable, deque[tuple[Queue, Message]]]] = {}
    weights: dict[str, Counter[Hashable]] = {}
    for queue in queues:
        for message in queue.spare():
            kind, owner = message.address.kind, TASKS if message.is_of_task else message.address
            spare.setdefault(kind, {}).setdefault(owner, deque()).append((queue, message))
            weights.setdefault(kind, Counter())[owner] += _weight(message)
    dropped = []
    for kind, by_owner in weights.items():
        while by_owner.total() > _MAX_WAITING_BYTES:
            [(heaviest, _)] = by_owner.most_common(1)
            dropped.append(spare[kind][heaviest].popleft())
            by_owner[heaviest] -= _weight(dropped[-1][1])
    return dropped


def _weight(message: Message) -> int:
    return max(message.delivery.size, _LEAST_WEIGHT)
