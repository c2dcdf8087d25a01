"""Defines `Request`, and the requests that a scheduler answers without its core.

A request is declared once, as a class. Its annotations are its fields, its type argument is the
record that answers it, and `command` is its name on the wire. `control/protocol.py` works out the
encoding and the validation from that. The requests that reach the core are in `orders.py`.

After an upgrade, the new command line must still be able to stop and reload an older scheduler
that is running. So the names of commands and of fields do not change.
"""

from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
)

from pycron.errors import NotFoundError, PycronError
from pycron.model import named
from pycron.model.concern import Concern

R_co = TypeVar("R_co", bound=NamedTuple, covariant=True)
T = TypeVar("T")

LOCAL = "local"
# Marks a field that only the scheduler fills in. It is neither sent nor read from the wire.
Local = Annotated[T, LOCAL]

REQUESTS: dict[str, type["Request[Any]"]] = {}  # by command


@dataclass_transform(frozen_default=True)
class Request(Generic[R_co]):
    """Something to ask of a running scheduler, which answers with an `R_co` or a `Refusal`.

    Subclasses are made like dataclasses. They are not real ones, because that module would bring
    `inspect` into the scheduler's process.
    """

    command: ClassVar[str]
    timeout: ClassVar[float] = 10  # seconds that a client waits for the reply

    by: str = ""  # who asked, for `pycron events`
    ticket: int = 0  # given by the scheduler, to match the core's reply to its client

    def __init_subclass__(cls, command: str | None = None) -> None:
        """Register a request's class under its command."""
        super().__init_subclass__()
        if command in REQUESTS:
            raise TypeError(f"two requests have the command {command}")
        if command:
            cls.command = command
            REQUESTS[command] = cls

    def __init__(self, *values: Any, **fields: Any) -> None:
        """Set the fields, from values in their declared order and from keywords."""
        vars(self).update(zip(type(self).__annotations__, values, strict=False), **fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return type(self)(**vars(self) | changes)

    def read_reply(self, fields: dict[str, Any]) -> R_co:
        """Decode the reply to this request. For a subclass of `Request[Done]`, it is a `Done`."""
        [generic_base] = vars(type(self))["__orig_bases__"]
        reply_class: type[R_co] = get_args(generic_base)[0]
        return named.from_named(reply_class, fields)


class Refusal(NamedTuple):
    """The reply to any request that was not carried out."""

    error: str
    hint: str | None = None
    not_found: bool = False

    @classmethod
    def of(cls, error: PycronError) -> "Refusal":
        return cls(error.message, error.hint, isinstance(error, NotFoundError))

    def as_error(self) -> PycronError:
        kind = NotFoundError if self.not_found else PycronError
        return kind(self.error, self.hint)


class Done(NamedTuple):
    """The reply to a request that has nothing to report."""


class Condition(NamedTuple):
    """The reply to `GetStatus`: what is wrong with the scheduler, if anything."""

    fault: str | None  # why jobs may not be running
    journal_fault: str | None  # why what they do is not being recorded
    # Batches of records that were begun for the journal, and how many of them it has stored.
    batches_begun: int = 0
    batches_written: int = 0
    failure: str | None = None  # an error in pycron itself, which only a restart clears


class GetStatus(Request[Condition], command="status"):
    """Ask whether the scheduler is working."""

    timeout = 3


class OpenConcerns(NamedTuple):
    concerns: list[Concern]


class GetConcerns(Request[OpenConcerns], command="concerns"):
    """Ask for the open concerns, which only the scheduler knows while its journal is behind."""

    timeout = 1


class Beats(NamedTuple):
    """The reply to `GetBeats`: when each node of the cluster was last heard from."""

    seen_at: dict[str, float]  # by the node's token


class GetBeats(Request[Beats], command="beats"):
    """Ask for the nodes' last heartbeats. The journal does not store every heartbeat."""

    timeout = 1


class CheckQueue(Request[Done], command="tasks"):
    """Tell the scheduler that tasks have been added to its queue."""

    timeout = 3


class Reloaded(NamedTuple):
    """The reply to `Reload`."""

    jobs: int
    errors: int
    problems: list[str]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Reload(Request[Reloaded], command="reload"):
    """Read the files again now."""

    timeout = 120


class Shutdown(Request[Done], command="stop"):
    """Stop the scheduler. The reply comes before it has gone."""

    now: bool  # end running jobs without their grace


class Restarted(NamedTuple):
    """The reply to `Restart`."""

    old_version: str
    new_version: str
    runs: int  # that were running, and still are

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Restart(Request[Restarted], command="restart"):
    """Replace the scheduler with the installed version. The new scheduler sends the reply."""

    timeout = 600  # it may have a large journal to migrate
