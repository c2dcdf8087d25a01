"""Prometheus's text format. Labels are passed around as what stands between the braces."""

import math
import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence

_LABELS = b"\0"


def labels(**named: str) -> bytes:
    pairs = (f'{name}="{_escaped(value)}"' for name, value in named.items())
    return ",".join(pairs).encode(errors="replace")


def job_labels(names: Iterable[str]) -> list[bytes]:
    """Many at once. No name holds a NUL, since it is passed in a variable."""
    joined = _escaped("\0".join(names)).replace("\0", '"\0job="')
    return f'job="{joined}"'.encode(errors="replace").split(b"\0")


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


class Family:
    """One metric. Each of `lines` is a suffix, more labels, and the format of a value."""

    def __init__(
        self, name: str, kind: str, meaning: str, lines: Iterable[tuple[str, str, str]] = ()
    ) -> None:
        self.head = f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n".encode()
        lines = lines or [("", "", "%d.0")]
        each = (f"{name}{suffix}{{\0{more}}} {value}\n" for suffix, more, value in lines)
        self._template = "".join(each).encode()

    def samples(self, rows: Iterable[tuple[bytes, object]]) -> bytes:
        """For each set of labels, a value or a tuple of them. With None, it is left out."""
        template = self._template
        return b"".join(
            [(template % row).replace(_LABELS, key) for key, row in rows if row is not None]
        )


class Histogram(Family):
    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        shown = [*(repr(float(bound)) for bound in bounds), "+Inf"]
        lines = [("_bucket", f',le="{bound}"', "%d.0") for bound in shown]
        super().__init__(
            name, "histogram", meaning, [*lines, ("_count", "", "%d.0"), ("_sum", "", "%.6f")]
        )
        self._bounds = [*bounds, math.inf]
        # Packed, since there is one for each job; and replaced whole, since a thread reads them.
        self._layout = struct.Struct(f"{len(shown) + 1}Qd")
        self._packed: dict[object, bytes] = {}

    def observe(self, key: object, value: float) -> None:
        *counts, total = self._layout.unpack(self._packed.get(key) or bytes(self._layout.size))
        for index in range(bisect_left(self._bounds, value), len(counts)):
            counts[index] += 1
        self._packed[key] = self._layout.pack(*counts, total + value)

    def values(self, keys: Iterable[object]) -> list[tuple[float, ...] | None]:
        unpack = self._layout.unpack
        return [unpack(each) if each else None for each in map(self._packed.get, keys)]

    def forget(self, keys: Iterable[object]) -> None:
        for key in keys:
            self._packed.pop(key, None)
