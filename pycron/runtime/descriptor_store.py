"""The descriptors that stay open through `pycron restart`: locks, listening sockets and the log.

Code that needs such a descriptor first calls `take`, in case the last scheduler handed it over, and
otherwise opens its own. It then calls `keep`, to hand the descriptor to the next scheduler. So no
lock is let go and no port closes, even for a moment.
"""

import os
from collections.abc import Mapping

_inherited: dict[str, int] = {}
_kept: dict[str, int] = {}


def inherit(descriptors: Mapping[str, int]) -> None:
    """Note the descriptors that the last scheduler has handed over, by name."""
    _inherited.update(descriptors)


def take(name: str) -> int | None:
    """Claim the descriptor that was handed over under this name, if there is one."""
    return _inherited.pop(name, None)


def keep(name: str, descriptor: int) -> int:
    """Mark a descriptor to be handed to the next scheduler under this name, and return it."""
    _kept[name] = descriptor
    return descriptor


def kept() -> dict[str, int]:
    return dict(_kept)


def close_the_rest() -> None:
    """Close the inherited descriptors that nobody has taken."""
    while _inherited:
        os.close(_inherited.popitem()[1])
