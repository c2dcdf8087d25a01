"""Caches checks of the file system, so that each file is looked at once for all the jobs."""

from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_CACHE_SIZE = 512
_cache_clearers: list[Callable[[], None]] = []


def looks_once(check: Callable[P, T]) -> Callable[P, T]:
    """Decorate a check, to cache its results until `forget_looks` is called.

    The check's arguments are the cache's key. They must include the user that the check runs as,
    since the result depends on that user's rights.
    """
    cached = lru_cache(maxsize=_CACHE_SIZE)(check)
    _cache_clearers.append(cached.cache_clear)
    return cast("Callable[P, T]", cached)


def forget_looks() -> None:
    """Empty the caches of all the checks, so that files are looked at afresh."""
    for forget in _cache_clearers:
        forget()
