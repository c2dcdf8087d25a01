"""How the loaded jobs follow and need one another, as far as their listings tell."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.runs import RunView, view_of
from pycron.model.job import Listing

_MOST_STEPS = 40


class Links:
    """Each map gives, for a job, the names at the other end."""

    def __init__(self, listings: Sequence[Listing]) -> None:
        self.position = {listing.name: index for index, listing in enumerate(listings)}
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
        prefix = owner if listing.name.startswith(owner) else ""
        for start in (prefix, listing.name.partition(":")[0] + ":"):
            for words in ([written], written.split(",")):
                names = list(dict.fromkeys(start + word.strip() for word in words))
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


def tree_around(connection: Connection, name: str) -> Tree:
    journal = connection.journal
    links = Links(journal.jobs())
    linked = _reach(name, lambda each: links.above(each) + links.below[each])
    if len(linked) == 1:
        return Tree()
    shown = sorted(linked[:_MOST_STEPS], key=links.position.__getitem__)
    children: dict[str | None, list[str]] = defaultdict(list)
    for each in shown:
        parents = [job for job in links.needs[each] + links.after[each] if job in shown]
        children[parents[-1] if parents else None].append(each)
    steps = []
    for each, branch in _branches(children, None, ""):
        last = next(journal.history(each, page=1), None)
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
