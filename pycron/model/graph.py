"""Which jobs follow or need which. The core builds it from jobs, and readers from listings."""

import contextlib
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from pycron.model.job import Job, Listing
from pycron.model.options import restore_options
from pycron.schedule.triggers import After


class Links(NamedTuple):
    """What one job's own definition adds to the graph."""

    parents: tuple[str, ...] = ()  # the jobs after `@after`
    needs: tuple[str, ...] = ()
    is_enabled: bool = True


_UNLINKED = Links()


class Graph:
    """Answers, by name, what comes before and after each job. Lists are in the order written."""

    def __init__(self, names: Collection[str], links: Iterable[tuple[str, Links]]) -> None:
        """`names` are those of all jobs. One that is enabled and has no links needs no entry."""
        self.names = names
        self._links = {name: each for name, each in links if each != _UNLINKED}
        self._followers: dict[str, list[str]] = {}
        self._needers: dict[str, list[str]] = {}
        for name in self._links:
            for parent in self._loaded_parents(name):
                self._followers.setdefault(parent, []).append(name)
            for needed in self.needs(name):
                self._needers.setdefault(needed, []).append(name)

    @classmethod
    def of_jobs(cls, jobs: Mapping[str, Job]) -> "Graph":
        links = (
            (name, Links(parents_of(job), job.options.needs, job.options.enabled))
            for name, job in jobs.items()
            if isinstance(job.schedule, After) or job.options.needs or not job.options.enabled
        )
        return cls(jobs, links)

    @classmethod
    def of_listings(cls, listings: Iterable[Listing], names: Iterable[str]) -> "Graph":
        """Build it from stored jobs. Links to jobs that are not among `names` are left out."""
        known = dict.fromkeys(names)
        return cls(known, ((each.name, _stored_links(each, known)) for each in listings))

    def parents(self, name: str) -> tuple[str, ...]:
        return self._links.get(name, _UNLINKED).parents

    def needs(self, name: str) -> tuple[str, ...]:
        return self._links.get(name, _UNLINKED).needs

    def followers(self, name: str) -> Sequence[str]:
        return self._followers.get(name, ())

    def needers(self, name: str) -> Sequence[str]:
        return self._needers.get(name, ())

    def roots(self, name: str) -> tuple[str, ...]:
        """Return the jobs whose slots it has: the heads of its pipeline, or else itself."""
        return self._roots.get(name, (name,))

    def disabled_above(self, name: str) -> str | None:
        """Return a disabled job, perhaps this one, that keeps its slots from coming."""
        return self._disabled.get(name)

    def descends_from(self, name: str, origin: str) -> bool:
        return origin in self.upstream(name)

    def upstream(self, name: str, *, past_disabled: bool = True) -> list[str]:
        """Return that job and all that it follows at any distance, nearest first."""

        def above(each: str) -> tuple[str, ...]:
            links = self._links.get(each, _UNLINKED)
            return links.parents if past_disabled or links.is_enabled else ()

        return _reach(name, above)

    def connected(self, name: str) -> list[str]:
        """Return that job and all that any chain of links joins it to, nearest first."""
        position = {each: index for index, each in enumerate(self._links)}

        def neighbours(each: str) -> list[str]:
            below = sorted([*self.followers(each), *self.needers(each)], key=position.__getitem__)
            return [*self.parents(each), *self.needs(each), *below]

        return _reach(name, neighbours)

    def _loaded_parents(self, name: str) -> list[str]:
        return [parent for parent in self.parents(name) if parent in self.names]

    @cached_property
    def _parents_first(self) -> list[str]:
        sorter = TopologicalSorter({name: self._loaded_parents(name) for name in self._links})
        # Loading refuses circles, but a listing's names can be misread. The rest is still sorted.
        with contextlib.suppress(CycleError):
            sorter.prepare()
        order: list[str] = []
        while ready := sorter.get_ready():
            order += ready
            sorter.done(*ready)
        return order

    @cached_property
    def _roots(self) -> dict[str, tuple[str, ...]]:
        roots: dict[str, tuple[str, ...]] = {}
        for name in self._parents_first:
            if parents := self._loaded_parents(name):
                inherited = (root for parent in parents for root in roots.get(parent, (parent,)))
                roots[name] = tuple(dict.fromkeys(inherited))
        return roots

    @cached_property
    def _disabled(self) -> dict[str, str]:
        disabled: dict[str, str] = {}
        for name in self._parents_first:
            above = [disabled[parent] for parent in self.parents(name) if parent in disabled]
            if above:
                disabled[name] = above[0]
            elif not self._links.get(name, _UNLINKED).is_enabled:
                disabled[name] = name
        return disabled


def parents_of(job: Job) -> tuple[str, ...]:
    return job.schedule.jobs if isinstance(job.schedule, After) else ()


def followed_names(written: str, prefix: str, jobs: Container[str]) -> tuple[str, ...]:
    """Return the jobs that the words after `@after` name. A job named `a,b` wins over the list."""
    words = [written] if prefix + written in jobs else written.split(",")
    return tuple(dict.fromkeys(prefix + word.strip() for word in words))


def _stored_links(listing: Listing, names: Container[str]) -> Links:
    options = restore_options(listing.options)
    needs = tuple(each for each in options.needs if each in names)
    return Links(_stored_parents(listing, names), needs, options.enabled)


def _stored_parents(listing: Listing, names: Container[str]) -> tuple[str, ...]:
    keyword, _, written = " ".join(listing.trigger.split()).partition(" ")
    if keyword.lower() != "@after":
        return ()
    # A user's crontab leaves out the `user:` that its jobs' names begin with.
    owner = listing.file.rpartition("/")[2] + ":"
    for prefix in (owner, "") if listing.name.startswith(owner) else ("",):
        parents = followed_names(written, prefix, names)
        if all(parent in names for parent in parents):
            return parents
    return ()


def _reach(start: str, neighbours: Callable[[str], Iterable[str]]) -> list[str]:
    found = [start]
    seen = {start}
    for name in found:  # it grows on the way
        for other in neighbours(name):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
