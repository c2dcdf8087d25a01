"""Records as JSON, field by name. A field at its default is left out, so a default is for good."""

import json
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache, partial
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

R = TypeVar("R", bound=tuple[Any, ...])
_REQUIRED = object()
# The only value that JSON cannot write by itself is a reason's code.
to_json = json.JSONEncoder(separators=(",", ":"), default=lambda why: why.code).encode


def as_named(record: Any) -> dict[str, Any]:
    defaults, nested = _layout(record.__class__)
    pairs = zip(record._fields, record, defaults, strict=True)
    named = {name: value for name, value, default in pairs if value != default}
    for name in nested & named.keys():
        value = named[name]
        named[name] = as_named(value) if hasattr(value, "_fields") else list(map(as_named, value))
    return named


def from_named(kind: type[R], named: Mapping[str, Any]) -> R:
    """Fields that only a later release knows are passed over."""
    readers = _readers(kind)
    fields = {name: value for name, value in named.items() if name in readers}
    for name, value in fields.items():
        if (read := readers[name]) and value is not None:
            fields[name] = read(value)
    return kind(**fields)


def dumps(record: tuple[Any, ...]) -> str:
    return to_json(as_named(record))


def loads(kind: type[R], text: str) -> R:
    return from_named(kind, json.loads(text))


def plain_type(hint: Any) -> Any:
    """Without its `| None`."""
    return get_args(hint)[0] if get_origin(hint) in (UnionType, Union) else hint


def _record_in(hint: Any) -> Any:
    """The kind of record that a field holds, alone or in a list."""
    held = get_args(hint)[0] if get_origin(hint) in (list, tuple, Sequence) else hint
    return held if hasattr(held, "_fields") else None


@cache
def _layout(kind: Any) -> tuple[list[object], set[str]]:
    defaults = [kind._field_defaults.get(name, _REQUIRED) for name in kind._fields]
    hints = kind.__annotations__.items()
    return defaults, {name for name, hint in hints if _record_in(plain_type(hint))}


@cache
def _readers(kind: Any) -> dict[str, Callable[[Any], Any] | None]:
    return {name: _reader(plain_type(hint)) for name, hint in kind.__annotations__.items()}


def _reader(hint: Any) -> Callable[[Any], Any] | None:
    if (held := _record_in(hint)) is hint:
        return partial(from_named, hint)
    if held:
        gather = tuple if get_origin(hint) is tuple else list
        return lambda items: gather(from_named(held, item) for item in items)
    if get_origin(hint) is tuple:
        return tuple
    return hint if isinstance(hint, type) and issubclass(hint, Enum) else None
