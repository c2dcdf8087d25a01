"""Writes Prometheus's text format.

A family is a metric with all of its samples, and a sample is one line. Labels are passed around as
the bytes that stand between a sample's braces, such as `job="backup"`.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LABELS_PLACEHOLDER = b"\0"  # in a family's template


class Line(NamedTuple):
    """Describes one of the samples that a family writes for each set of labels."""

    suffix: str = ""  # of the metric's name
    more_labels: str = ""  # with a comma before each
    value_format: str = "%d.0"


def labels(**named: str) -> bytes:
    pairs = (f'{name}="{_escaped(value)}"' for name, value in named.items())
    return ",".join(pairs).encode(errors="replace")


def job_labels(names: Iterable[str]) -> list[bytes]:
    """Return `labels(job=name)` for each name, faster than a call for each would.

    The names are escaped and encoded as one string, with NULs between them. No name holds a NUL,
    since a job is given its name in an environment variable.
    """
    # "a\0b" becomes 'job="a"\0job="b"', which is then split again.
    joined = _escaped("\0".join(names)).replace("\0", '"\0job="')
    return f'job="{joined}"'.encode(errors="replace").split(b"\0")


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


class Family:
    """Writes one metric: its `head` of HELP and TYPE, and its `lines` for each set of labels."""

    def __init__(
        self, name: str, kind: str, meaning: str, lines: Iterable[Line] = (Line(),)
    ) -> None:
        self.head = f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n".encode()
        # The text for one row. `samples` formats the values in, and then puts in the labels.
        self._template = b"".join(
            f"{name}{line.suffix}{{".encode()
            + _LABELS_PLACEHOLDER
            + f"{line.more_labels}}} {line.value_format}\n".encode()
            for line in lines
        )

    def samples(self, rows: Iterable[tuple[bytes, object]]) -> bytes:
        """Return the samples of some rows, each of which is a set of labels and its value.

        A family of several lines takes a tuple of values. A row whose value is None is left out.
        """
        return b"".join(
            [
                (self._template % value).replace(_LABELS_PLACEHOLDER, row_labels)
                for row_labels, value in rows
                if value is not None
            ]
        )


class Histogram(Family):
    """Counts observed values in buckets, separately for each key, such as a job's name."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        shown_bounds = [*(repr(float(bound)) for bound in bounds), "+Inf"]
        buckets = [Line("_bucket", f',le="{bound}"') for bound in shown_bounds]
        lines = [*buckets, Line("_count"), Line("_sum", value_format="%.6f")]
        super().__init__(name, "histogram", meaning, lines)
        self._bounds = [*bounds, math.inf]
        # A key's values are an integer for each bucket, one for the count, and the sum. They are
        # packed into bytes to save memory, since there may be many jobs. An update replaces the
        # bytes whole, so the thread that serves the metrics never sees half of an update.
        self._layout = struct.Struct(f"{len(buckets) + 1}Qd")
        self._packed: dict[object, bytes] = {}

    def observe(self, key: object, value: float) -> None:
        """Add a value to the count, the sum, and every bucket whose bound it does not exceed."""
        all_zero = bytes(self._layout.size)
        *counts, total = self._layout.unpack(self._packed.get(key, all_zero))
        first_bucket = bisect_left(self._bounds, value)
        for index in range(first_bucket, len(counts)):  # the last of these is the count
            counts[index] += 1
        self._packed[key] = self._layout.pack(*counts, total + value)

    def values(self, keys: Iterable[object]) -> list[tuple[float, ...] | None]:
        """Return each key's values as `samples` takes them, or None for a key never observed."""
        unpack = self._layout.unpack
        return [unpack(each) if each else None for each in map(self._packed.get, keys)]

    def forget(self, keys: Iterable[object]) -> None:
        for key in keys:
            self._packed.pop(key, None)
