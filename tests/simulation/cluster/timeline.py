"""Virtual time. Whatever happens in a simulation is one step, taken from this queue."""

import heapq
import itertools

from tests.simulation.world import NOON


class Timeline:
    """`now` is the true time, which is also the store's. `story` is for whoever reads a failure."""

    def __init__(self):
        self.now = NOON
        self.steps = 0
        self.story = []
        self._queue = []
        self._order = itertools.count()

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._queue, (self.now + seconds, next(self._order), action, arguments))

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._queue)
        self.steps += 1
        action(*arguments)

    def tell(self, text, job=None):
        self.story.append((job, f"{self.steps:6} {self.now - NOON:8.3f}  {text}"))
