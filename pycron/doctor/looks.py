"""Looking at each file once in an examination, however many jobs need it."""

from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_MOST_REMEMBERED = 512
_forgetters: list[Callable[[], None]] = []


def looks_once(look: Callable[P, T]) -> Callable[P, T]:
    """Remember a function's answers. Its arguments must name the user whose rights it runs with."""
    remembering = lru_cache(maxsize=_MOST_REMEMBERED)(look)
    _forgetters.append(remembering.cache_clear)
    return cast("Callable[P, T]", remembering)


def forget_looks() -> None:
    for forget in _forgetters:
        forget()
