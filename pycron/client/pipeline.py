"""How the loaded jobs follow and need one another, as far as their listings tell."""

import json
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.runs import RunView, view_of
from pycron.config.graph import followed_names
from pycron.journal.reader import Journal
from pycron.model.job import Listing
from pycron.model.run import Run
from pycron.model.slot import Slot

_MOST_STEPS = 40
_MOST_SLOTS, _SLOTS_OFFERED = 1200, 7


class Links:
    """Each map gives, for a job, the names at the other end."""

    def __init__(self, listings: Sequence[Listing], names: Sequence[str] = ()) -> None:
        """Given the `names` of all jobs, it needs only the listings that link to others."""
        names = names or [listing.name for listing in listings]
        self.position = {name: index for index, name in enumerate(names)}
        self.after: dict[str, list[str]] = defaultdict(list)
        self.needs: dict[str, list[str]] = defaultdict(list)
        self.below: dict[str, list[str]] = defaultdict(list)
        for listing in listings:
            name = listing.name
            if listing.trigger[:6].lower() == "@after":
                self.after[name] = self._followed_by(listing)
            elif '"needs"' not in listing.options:
                continue
            needs = json.loads(listing.options).get("needs", ())
            self.needs[name] = [each for each in needs if each in self.position]
            for parent in self.above(name):
                self.below[parent].append(name)

    def above(self, name: str) -> list[str]:
        return list(dict.fromkeys(self.after[name] + self.needs[name]))

    def upstream(self, name: str) -> list[str]:
        """It, and all that it follows, nearest first."""
        return _reach(name, self.after.__getitem__)

    def roots(self, name: str) -> list[str]:
        return [each for each in self.upstream(name) if not self.after[each]]

    def _followed_by(self, listing: Listing) -> list[str]:
        """A user's crontab leaves out the `user:` that its jobs' names begin with."""
        written = " ".join(listing.trigger.split()[1:])
        owner = os.path.basename(listing.file) + ":"
        for prefix in (owner, "") if listing.name.startswith(owner) else ("",):
            names = followed_names(written, prefix, self.position)
            if all(name in self.position for name in names):
                return names
        return []


class Step(NamedTuple):
    """A line of the tree. A job is drawn once, under the last of those that it waits for."""

    job: str
    branch: str  # the lines that lead to it
    after: list[str]
    needs: list[str]
    last: RunView | None

    def to_json(self) -> dict[str, Any]:
        last = self.last and self.last.to_json()
        return {"job": self.job, "after": self.after, "needs": self.needs, "last": last}


class Tree(NamedTuple):
    steps: Sequence[Step] = ()
    unlisted: int = 0  # those farthest from the job that was asked about


class SlotView(NamedTuple):
    """One slot on its way through a pipeline. A job on its own is a pipeline of one step."""

    at: float | None
    steps: Sequence[Step]  # each with its last run for that slot
    unlisted: int
    nearby: list[tuple[float, str | None]]  # times, oldest first, with the job's own outcomes


def tree_around(connection: Connection, name: str) -> Tree:
    journal = connection.journal
    links = links_of(journal)
    if not (links.above(name) or links.below[name]):
        return Tree()
    return _tree(connection, links, name, journal.latest)


def slot_view(connection: Connection, name: str, at: float | None) -> SlotView | None:
    journal = connection.journal
    links = links_of(journal)
    own = _outcomes(journal, name)
    roots = [root for root in links.roots(name)[:_MOST_STEPS] if root != name]
    times = sorted(set(own).union(*(_outcomes(journal, root) for root in roots)))
    chosen = times[-1] if at is None and times else at
    tree = _tree(connection, links, name, lambda job: _last_run(journal, job, chosen))
    if chosen is None and len(tree.steps) == 1:
        return None
    start = min(bisect_left(times, chosen or 0) - _SLOTS_OFFERED // 2, len(times) - _SLOTS_OFFERED)
    nearby = [(each, own.get(each)) for each in times[max(0, start) :][:_SLOTS_OFFERED]]
    return SlotView(chosen, tree.steps, tree.unlisted, nearby)


def links_of(journal: Journal) -> Links:
    linked = journal.linked_jobs()
    return Links(linked, journal.job_names() if linked else ())


def _outcomes(journal: Journal, name: str) -> dict[float, str | None]:
    """A stretch that had no run is known by its ends. A run says more than such a record."""
    passed = journal.slots.passed_over(name, _MOST_SLOTS)
    ends = {at: outcome for first, last, _, outcome in passed for at in (first, last)}
    return {**ends, **dict(journal.slots.outcomes(name, _MOST_SLOTS))}


def latest_slot(journal: Journal, name: str, at: float) -> Slot | None:
    """A run says more than a later record that the job was passed over."""
    slots = journal.slots.at(name, at)
    return max(slots, key=lambda slot: (slot.reason is None, slot.id), default=None)


def _last_run(journal: Journal, name: str, at: float | None) -> Run | None:
    """Among shards, one that is still going, or else one that decided the slot's outcome."""
    if at is None or (slot := latest_slot(journal, name, at)) is None:
        return None
    runs = journal.runs_by_id(journal.slots.runs_of([slot.id]) or [slot.id])
    return max(
        runs,
        key=lambda run: (run.ended_at is None, run.state == slot.outcome, run.id),
        default=None,
    )


def _tree(
    connection: Connection, links: Links, name: str, run_of: Callable[[str], Run | None]
) -> Tree:
    linked = _reach(name, lambda each: links.above(each) + links.below[each])
    shown = sorted(linked[:_MOST_STEPS], key=lambda each: links.position.get(each, 0))
    children: dict[str | None, list[str]] = defaultdict(list)
    for each in shown:
        parents = [job for job in links.needs[each] + links.after[each] if job in shown]
        children[parents[-1] if parents else None].append(each)
    steps = []
    for each, branch in _branches(children, None, ""):
        last = run_of(each)
        view = last and view_of(connection, last)
        steps.append(Step(each, branch, links.after[each], links.needs[each], view))
    return Tree(steps, len(linked) - len(shown))


def _branches(
    children: Mapping[str | None, list[str]], parent: str | None, indent: str
) -> Iterable[tuple[str, str]]:
    for name in children[parent]:
        is_last = name == children[parent][-1]
        fork, stem = ("", "") if not parent else ("└ ", "  ") if is_last else ("├ ", "│ ")
        yield name, indent + fork
        yield from _branches(children, name, indent + stem)


def _reach(start: str, neighbours: Callable[[str], Iterable[str]]) -> list[str]:
    found, seen = [start], {start}
    for name in found:  # it grows on the way
        found += (new := [each for each in dict.fromkeys(neighbours(name)) if each not in seen])
        seen.update(new)
    return found
