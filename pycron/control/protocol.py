"""One line of JSON each way: a request, then its reply."""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from types import UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from pycron.errors import NotFoundError, PycronError
from pycron.journal.location import SOCKET
from pycron.model import named
from pycron.model.pipeline import MAX_PARALLEL, Backfill, Journey, Values
from pycron.model.run import FOREVER
from pycron.model.task import Task, task_spec
from pycron.text import one_line

if TYPE_CHECKING:
    from pycron.core.events import Request

MAX_MESSAGE = 1 << 20
Message = dict[str, Any]

_ARGUMENTS: dict[str, dict[str, tuple[type, ...]]] = {
    "status": {},
    "concerns": {},
    "reload": {},
    "stop": {"now": (bool,)},
    "doctor": {},
    "tasks": {},
    "trigger": {"job": (str,)},
    # `task` is the target's command, if it is in the queue.
    "kill": {"target": (str, int), "task": (str, type(None)), "dropped": (int, type(None))},
    "pause": {"job": (str, type(None)), "until": (float, type(None))},
    "ack": {"job": (str, type(None)), "until": (float,)},
    "rerun": {"job": (str,), "at": (float,), "journey": (str,), "inputs": (dict, type(None))},
    "backfill": {"job": (str,), "backfill": (str,)},
}
_RECORDS: dict[str, Any] = {"journey": Journey, "backfill": Backfill}  # they travel as JSON text


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def decode_request(line: bytes) -> Message:
    try:
        request = json.loads(line)
        arguments = _ARGUMENTS[request["command"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PycronError("that is not a request that this scheduler knows") from None
    for name, types in arguments.items():
        value = request.setdefault(name, None)
        is_unusable = type(value) is float and not 0 <= value <= FOREVER
        is_unusable |= name != "task" and type(value) is str and not (value and value.isprintable())
        if type(value) not in types or is_unusable or not _is_sound(name, value):
            raise PycronError(f"the request's {name} is missing or malformed")
    return dict(request)


def _is_sound(name: str, value: Any) -> bool:
    """These are stored, so a bad one would trouble the scheduler after every restart too."""
    if name not in _RECORDS:
        return name != "inputs" or _fits(value, Values | None)
    try:
        record = named.loads(_RECORDS[name], value)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False
    is_typed = _fits(record, _RECORDS[name])
    return is_typed and (name != "backfill" or 1 <= record.parallel <= MAX_PARALLEL)


def _fits(value: Any, hint: Any) -> bool:
    shape, parts = get_origin(hint), get_args(hint)
    if shape in (UnionType, Union):
        return any(_fits(value, part) for part in parts)
    if shape is tuple:
        return isinstance(value, tuple) and all(_fits(item, parts[0]) for item in value)
    if shape is Mapping:
        return isinstance(value, dict) and all(_fits(item, parts[1]) for item in value.values())
    if hint in (int, float):
        return type(value) in (int, hint) and 0 <= value <= FOREVER
    fields = hint.__annotations__.values() if hasattr(hint, "_fields") else None
    return isinstance(value, hint) and (fields is None or all(map(_fits, value, fields)))


def to_event(ticket: int, request: Message) -> "Request":
    # Not at the top, where every command that asks the scheduler would load them.
    from pycron.core.events import Ack, Kill, Pause, Rerun, StartBackfill, Trigger

    by = one_line(str(request.get("by") or ""))[:100]
    if request["command"] == "trigger":
        return Trigger(ticket, request["job"], by)
    if request["command"] == "kill":
        target, command = request["target"], request["task"]
        task = Task(name=str(target), spec=task_spec(command), due=time.time()) if command else None
        return Kill(ticket, task.name if task else target, task, request["dropped"] or 0, by=by)
    if request["command"] == "pause":
        return Pause(ticket, request["job"], request["until"], by)
    if request["command"] == "ack":
        return Ack(ticket, request["job"], request["until"], by)
    if request["command"] == "rerun":
        journey = named.loads(Journey, request["journey"])
        return Rerun(ticket, request["job"], request["at"], journey, request["inputs"], by)
    if request["command"] == "backfill":
        return StartBackfill(ticket, request["job"], named.loads(Backfill, request["backfill"]), by)
    raise PycronError(f"{request['command']} works only on the scheduler's own machine")


def refusal(error: PycronError) -> Message:
    return {"error": error.message, "hint": error.hint}


def raise_if_refused(reply: Message) -> Message:
    if "error" in reply:
        raise (NotFoundError if reply.get("not_found") else PycronError)(
            reply["error"], reply["hint"]
        )
    return reply


@contextlib.contextmanager
def socket_address(folder: str) -> Iterator[str]:
    """A socket's path may be about 100 bytes; on Linux a descriptor stands in for a longer one."""
    path = os.path.join(folder, SOCKET)
    if len(os.fsencode(path)) < 100:
        yield path
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
