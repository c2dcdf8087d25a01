"""Encoding and decoding requests and replies, for the control socket and for Redis alike.

A request is a JSON object with its `command`, its sender (`by`) and its fields. A reply is an
object with its fields. A field marked `LOCAL` is filled in by the scheduler, and is not sent. A
`Request[R_co]` is answered with an `R_co`, or with a `Refusal`, which has the field `error`.
"""

import json
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pycron.errors import PycronError
from pycron.model import named, orders  # noqa: F401 (importing the orders declares them)
from pycron.model.requests import LOCAL, REQUESTS, R_co, Refusal, Request
from pycron.model.run import FOREVER
from pycron.text import one_line

MAX_MESSAGE = 1 << 20
_LONGEST_SENDER = 100
# What JSON of the wrong shape can raise on its way to becoming a record.
_MISSHAPEN = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


def encode_request(request: Request[Any]) -> str:
    """Return a request as one line of JSON, without its local fields."""
    message = {"command": request.command, "by": request.by}
    for name in _wire_fields(type(request)):
        message[name] = named.as_json_value(getattr(request, name))
    return named.to_json(message)


def decode_request(text: str | bytes) -> Request[Any]:
    """Read a request, and refuse it unless each field is of its declared type.

    The check is strict because some fields are stored. A bad value would then trouble the scheduler
    again after every restart.
    """
    try:
        message = json.loads(text)
        kind = REQUESTS[message["command"]]
    except _MISSHAPEN:
        raise PycronError("that is not a request that this scheduler knows") from None
    fields = {name: _read_field(kind, name, message) for name in _wire_fields(kind)}
    sender = one_line(str(message.get("by") or ""))[:_LONGEST_SENDER]
    return kind(**fields).replace(by=sender)


def encode_reply(reply: NamedTuple) -> str:
    return named.dumps(reply)


def decode_reply(request: Request[R_co], text: str | bytes) -> R_co:
    """Return the reply to this request, or raise the error that it was refused with."""
    try:
        fields = json.loads(text)
        if "error" in fields:
            raise named.from_named(Refusal, fields).as_error()
        return request.read_reply(fields)
    except _MISSHAPEN:
        hint = "if pycron has been upgraded since the scheduler started, restart the scheduler"
        raise PycronError("the scheduler's reply cannot be read", hint) from None


def _wire_fields(kind: type[Request[Any]]) -> list[str]:
    """Return the names of a request's fields that are sent: those not `Annotated` as `LOCAL`."""
    return [name for name, hint in kind.__annotations__.items() if LOCAL not in get_args(hint)]


def _read_field(kind: type[Request[Any]], name: str, message: dict[str, Any]) -> Any:
    """Return the field `name` of a decoded message, as the type that the request's class declares.

    A missing field gets the class's default. Raise an error if a missing field has no default, or
    if the value is bad.
    """
    malformed = PycronError(f"the request's {name} is missing or malformed")
    hint = kind.__annotations__[name]
    try:
        if name not in message:
            return getattr(kind, name)  # the default, or an AttributeError for a required field
        value = named.from_json_value(hint, message[name])
    except _MISSHAPEN:
        raise malformed from None
    if not _is_valid(value, hint):
        raise malformed
    return value


def _is_valid(value: Any, hint: Any) -> bool:
    """Check a value against a type, and against each predicate that the type is `Annotated` with.

    A number must be from 0 to `FOREVER`, so that it can be stored, and shown as a time.
    """
    shape = get_origin(hint)  # for `list[int]`, this is `list`
    parts = get_args(hint)  # and this is `(int,)`
    if shape is Annotated:
        base_type, *predicates = parts
        return _is_valid(value, base_type) and all(predicate(value) for predicate in predicates)
    if shape in (UnionType, Union):
        return any(_is_valid(value, part) for part in parts)
    if shape in (tuple, list, Sequence):
        item_type = parts[0]
        return isinstance(value, tuple | list) and all(_is_valid(each, item_type) for each in value)
    if shape in (dict, Mapping):
        if not isinstance(value, dict):
            return False
        _, item_type = parts  # JSON's keys are always text
        return all(_is_valid(each, item_type) for each in value.values())
    if hint in (int, float):
        # An int is accepted for a float. A bool is refused, which is why this uses `type`:
        # `isinstance` counts a bool as an int.
        return type(value) in (int, hint) and 0 <= value <= FOREVER
    if hasattr(hint, "_fields"):  # a named tuple
        return isinstance(value, hint) and all(map(_is_valid, value, hint.__annotations__.values()))
    return isinstance(value, hint)
