"""Writes and reads records (named tuples) as JSON objects, field by name.

A field at its default is left out, so changing a default would change what stored records mean. A
hint is a field's type annotation.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache, partial
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

R = TypeVar("R", bound=tuple[Any, ...])
_REQUIRED = object()


def _as_text(value: Any) -> Any:
    """Turn bytes, or a member of the enum `Why`, into a string. `json` can write neither."""
    return value.decode("latin-1") if isinstance(value, bytes) else value.code


to_json = json.JSONEncoder(separators=(",", ":"), default=_as_text).encode


def as_named(record: Any) -> dict[str, Any]:
    """Return a record as a dict of the fields that differ from their defaults."""
    defaults, fields_with_records = _defaults_and_nested_fields(record.__class__)
    pairs = zip(record._fields, record, defaults, strict=True)
    named = {name: value for name, value, default in pairs if value != default}
    for name in fields_with_records & named.keys():
        named[name] = as_json_value(named[name])
    return named


def as_json_value(value: Any) -> Any:
    """Return one field's value in the form that `to_json` should write."""
    if hasattr(value, "_fields"):
        return as_named(value)
    return list(map(as_json_value, value)) if isinstance(value, tuple | list) else value


def from_json_value(hint: Any, value: Any) -> Any:
    """Turn one field's value from JSON back into its declared type."""
    read = _reader(plain_type(hint))
    return read(value) if read and value is not None else value


def from_named(kind: type[R], named: Mapping[str, Any]) -> R:
    """Build a record from what `as_named` gave. Fields added by a later release are ignored."""
    readers = _readers(kind)
    fields = {name: value for name, value in named.items() if name in readers}
    for name, value in fields.items():
        read = readers[name]
        if read and value is not None:
            fields[name] = read(value)
    return kind(**fields)


def dumps(record: tuple[Any, ...]) -> str:
    return to_json(as_named(record))


def loads(kind: type[R], text: str) -> R:
    return from_named(kind, json.loads(text))


def plain_type(hint: Any) -> Any:
    """Strip a type of its `| None` and of its `Annotated`."""
    while get_origin(hint) in (UnionType, Union, Annotated):
        hint = get_args(hint)[0]
    return hint


def _record_in(hint: Any) -> Any:
    """Return the class of record that a field holds, alone or in a list, or None."""
    item_type = get_args(hint)[0] if get_origin(hint) in (list, tuple, Sequence) else hint
    return item_type if hasattr(item_type, "_fields") else None


@cache
def _defaults_and_nested_fields(kind: Any) -> tuple[list[object], set[str]]:
    """Return a record class's defaults in order, and the names of its fields that hold records."""
    defaults = [kind._field_defaults.get(name, _REQUIRED) for name in kind._fields]
    hints = kind.__annotations__.items()
    return defaults, {name for name, hint in hints if _record_in(plain_type(hint))}


@cache
def _readers(kind: Any) -> dict[str, Callable[[Any], Any] | None]:
    """Map each field of a record class to the function that converts its JSON value, or None."""
    return {name: _reader(plain_type(hint)) for name, hint in kind.__annotations__.items()}


def _reader(hint: Any) -> Callable[[Any], Any] | None:
    """Return the function that turns a JSON value into this type, or None if none is needed.

    JSON has no records, tuples, bytes or enums, so those come back as dicts, lists and strings.
    """
    record_class = _record_in(hint)
    if record_class is hint:  # one record
        return partial(from_named, hint)
    if record_class:  # a sequence of records
        container = tuple if get_origin(hint) is tuple else list
        return lambda items: container(from_named(record_class, item) for item in items)
    if get_origin(hint) is tuple:
        return tuple
    if hint is bytes:
        return lambda text: text.encode("latin-1")
    return hint if isinstance(hint, type) and issubclass(hint, Enum) else None
