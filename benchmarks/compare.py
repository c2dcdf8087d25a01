"""Figures taken side by side, and how they stand against their targets. Less is always better."""

import math
import statistics
from typing import NamedTuple

from benchmarks.measure import header, row

OURS, BARE_LOOP, BARE_PYTHON = "pycron", "Bare loop", "Bare Python"
WITHOUT = "pycron without it"
NOT_PEERS = OURS, BARE_LOOP, BARE_PYTHON, WITHOUT
BEST = "best"
LEVEL = 1.05  # figures that differ by less than this cannot be told apart


class Target(NamedTuple):
    """Ours is at most `factor` times that of a side, or with no side at most `factor`."""

    side: str | None
    factor: float

    @property
    def multiple(self):
        return f"÷ {1 / self.factor:.3g}" if 0 < self.factor < 1 else f"{self.factor:.3g} ×"

    def __str__(self):
        if not self.side:
            return f"{self.factor:g}"
        side = {BARE_LOOP: "bare loop", BARE_PYTHON: "bare Python"}.get(self.side, self.side)
        return f"{side} {self.multiple}" if self.factor < 1 else f"{self.multiple} {side}"


class Row(NamedTuple):
    title: str
    figures: dict[str, float]
    target: Target | None = None
    note: str | None = None

    @property
    def best_peer(self):
        peers = (side for side in self.figures if side not in NOT_PEERS)
        return min(peers, key=self.figures.get, default=None)

    def standing(self):
        """The best peer, and its figure over ours."""
        if not (best := self.best_peer):
            return "", ""
        ratio = self.figures[best] / self.figures[OURS] if self.figures[OURS] else math.inf
        return best, f"{ratio:.2f}×" if math.isfinite(ratio) else ""

    def verdict(self):
        if not self.target:
            return ""
        side = self.best_peer if self.target.side == BEST else self.target.side
        if self.target.side and side not in self.figures:
            return f"{self.target}: not measured"
        ours, limit = self.figures[OURS], self.target.factor * self.figures.get(side, 1)
        word = "met" if ours <= limit and math.isfinite(ours) else "**missed**"
        if self.target.side in (None, BEST):  # its ratio is already in the row
            return f"{self.target}: {word}"
        reached = Target(side, ours / self.figures[side])
        return f"{self.target}: {word}, at {reached.multiple}"


def in_turns(options, sides, take):
    """For each key of what `take` gives, each side's median.

    The sides take turns, and each round begins with another, so that a slow spell of the machine
    falls on all of them.
    """
    names, taken = list(sides), {}
    for number in range(options.rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            for key, value in take(sides[name]).items():
                taken.setdefault(key, {}).setdefault(name, []).append(value)
    return {
        key: {name: statistics.median(values) for name, values in by_side.items()}
        for key, by_side in taken.items()
    }


def show(rows):
    found = dict.fromkeys(side for each in rows for side in each.figures)
    sides = sorted(found, key=lambda side: (side != OURS, side in NOT_PEERS))
    header("Workload", *sides, "Best peer", "Ratio", "Target")
    for each in rows:
        figures = (each.figures.get(side, "") for side in sides)
        row(each.title, *figures, *each.standing(), each.verdict())
    notes = dict.fromkeys(each.note for each in rows if each.note)
    print("\nRatio is the best peer's figure over pycron's, so pycron leads above 1.", *notes)
