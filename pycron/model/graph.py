"""Says which jobs follow or need which. The core builds it from jobs, and readers from listings.

An `@after` job is a follower, and the jobs that it names are its parents. It shares their slots,
which are the times at which they are due. A join has several parents. The roots, or heads, are the
jobs at the top, which follow none. A step is any job in such a pipeline, and its followers are
below it. A job that `needs` another has its own schedule, but waits for that one's work. A link is
either of the two relations. A listing is a job as it is stored for readers.
"""

import contextlib
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from pycron.model.job import Job, Listing
from pycron.model.options import AfterOn, CatchUp, Options, restore_options
from pycron.schedule.triggers import After


class Links(NamedTuple):
    """What one job's own definition adds to the graph."""

    parents: tuple[str, ...] = ()  # the jobs after `@after`
    needs: tuple[str, ...] = ()
    is_enabled: bool = True
    after_on: AfterOn = AfterOn.SUCCESS
    catches_up_all: bool = False

    @classmethod
    def of(cls, parents: tuple[str, ...], options: Options) -> "Links":
        """Return the links of a job that has these parents and options."""
        after_on = options.after_on if parents else AfterOn.SUCCESS
        catches_up_all = options.catch_up is CatchUp.ALL
        return cls(parents, options.needs, options.enabled, after_on, catches_up_all)


_UNLINKED = Links()


class Graph:
    """Answers, by name, what comes before and after each job. Lists are in the order written."""

    def __init__(self, names: Collection[str], links: Iterable[tuple[str, Links]]) -> None:
        """Index the links. `names` has every job. `links` may omit jobs with default `Links`."""
        self.names = names
        self._links = {name: each for name, each in links if each != _UNLINKED}
        # The links in reverse: for each job, the jobs that follow it, and the jobs that need it.
        self._followers: dict[str, list[str]] = {}
        self._needers: dict[str, list[str]] = {}
        # The cached results of `above` and `involved_in_rerun`, by job.
        self._above: dict[str, frozenset[str]] = {}
        self._involved: dict[str, frozenset[str]] = {}
        for name in self._links:
            for parent in self._loaded_parents(name):
                self._followers.setdefault(parent, []).append(name)
            for needed in self.needs(name):
                self._needers.setdefault(needed, []).append(name)

    @classmethod
    def of_jobs(cls, jobs: Mapping[str, Job]) -> "Graph":
        """Build it from loaded jobs. Most have no links, and are skipped to save time."""
        links = (
            (name, Links.of(parents_of(job), job.options))
            for name, job in jobs.items()
            if isinstance(job.schedule, After) or _bears_on_links(job.options)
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
        """Return the jobs that name this one in their `needs`."""
        return self._needers.get(name, ())

    def has_dependants(self, name: str) -> bool:
        """Return whether any job follows or needs this one."""
        return name in self._followers or name in self._needers

    def pipeline_of(self, name: str) -> str:
        """Return a key that this job shares with all jobs linked to it, directly or not."""
        return self._pipelines.get(name, name)

    def roots(self, name: str) -> tuple[str, ...]:
        """Return the heads above a job, whose schedules give its slots. A head gets itself."""
        return self._roots.get(name, (name,))

    def disabled_above(self, name: str) -> str | None:
        """Return the disabled job that keeps this one from being due: itself, or a step above."""
        return self._disabled.get(name)

    def after_on(self, name: str) -> AfterOn:
        return self._links.get(name, _UNLINKED).after_on

    def is_join(self, name: str) -> bool:
        return len(self.parents(name)) > 1

    def catches_up_all(self, name: str) -> bool:
        """Return whether a job has `catch-up=all`, or inherits it from its pipeline's head."""
        if self._links.get(name, _UNLINKED).catches_up_all:
            return True
        return name in self._below_catch_up_all

    def feeds_a_join(self, name: str) -> bool:
        """Return whether this job is a head with a join somewhere below it."""
        return name in self._heads_of_joins

    def rank(self, name: str) -> int:
        """Return a sort key that puts a job after every job that it follows or needs."""
        return self._ranks.get(name, 0)

    def upstream(self, name: str) -> list[str]:
        """Return the job itself and all the steps above it, nearest first."""
        return _reach([name], self.parents)

    def downstream(self, name: str) -> list[str]:
        """Return the job itself and all the steps below it, nearest first."""
        return _reach([name], self.followers)

    def above(self, name: str) -> frozenset[str]:
        """Return the steps above a job: all that it follows at any distance."""
        if name not in self._above:
            _itself, *above = self.upstream(name)
            self._above[name] = frozenset(above)
        return self._above[name]

    def involved_in_rerun(self, name: str) -> frozenset[str]:
        """Return the job, the steps below it, and every step that any of those follows.

        A rerun goes on down the pipeline, and a join there also depends on its other parents.
        """
        if name not in self._involved:
            self._involved[name] = frozenset(_reach(self.downstream(name), self.parents))
        return self._involved[name]

    def clean_ups_below(self, name: str) -> list[str]:
        """Return the clean-ups, which are steps with `after-on=any`, anywhere below a job."""
        return [each for each in self._clean_ups if name in self.above(each)]

    def connected(self, name: str) -> list[str]:
        """Return the job itself and all jobs linked to it, directly or not, nearest first."""
        written_order = {each: index for index, each in enumerate(self._links)}

        def neighbours(each: str) -> list[str]:
            dependants = [*self.followers(each), *self.needers(each)]
            dependants.sort(key=written_order.__getitem__)
            return [*self.parents(each), *self.needs(each), *dependants]

        return _reach([name], neighbours)

    def _loaded_parents(self, name: str) -> list[str]:
        """Return a job's parents, without any that name no job of this graph."""
        return [parent for parent in self.parents(name) if parent in self.names]

    @cached_property
    def _parents_first(self) -> list[str]:
        """Return the linked jobs in topological order: each after all that it follows or needs."""
        before = {name: [*self._loaded_parents(name), *self.needs(name)] for name in self._links}
        sorter = TopologicalSorter(before)
        # Loading refuses cycles, but a graph built from stored jobs guesses at names, and so may
        # have one. The jobs in or below it are then left out, and the rest are still sorted.
        with contextlib.suppress(CycleError):
            sorter.prepare()
        order: list[str] = []
        while sorter.is_active():
            ready = sorter.get_ready()
            order += ready
            sorter.done(*ready)
        return order

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate(self._parents_first)}

    @cached_property
    def _pipelines(self) -> dict[str, str]:
        """Map each linked job to one name that stands for all the jobs connected to it."""

        def neighbours(name: str) -> list[str]:
            return [
                *self.parents(name),
                *self.needs(name),
                *self.followers(name),
                *self.needers(name),
            ]

        pipelines: dict[str, str] = {}
        for name in self._links:
            if name not in pipelines:
                pipelines.update(dict.fromkeys(_reach([name], neighbours), name))
        return pipelines

    @cached_property
    def _below_catch_up_all(self) -> set[str]:
        """Return the heads that have `catch-up=all`, and all that follow them."""
        heads = [
            name for name, each in self._links.items() if each.catches_up_all and not each.parents
        ]
        return set(_reach(heads, self.followers))

    @cached_property
    def _clean_ups(self) -> list[str]:
        return [name for name, each in self._links.items() if each.after_on is AfterOn.ANY]

    @cached_property
    def _heads_of_joins(self) -> set[str]:
        return {root for name in self._links if self.is_join(name) for root in self.roots(name)}

    @cached_property
    def _roots(self) -> dict[str, tuple[str, ...]]:
        """Map each follower to the heads above it."""
        roots: dict[str, tuple[str, ...]] = {}
        for name in self._parents_first:
            parents = self._loaded_parents(name)
            if parents:
                inherited = (root for parent in parents for root in roots.get(parent, (parent,)))
                roots[name] = tuple(dict.fromkeys(inherited))
        return roots

    @cached_property
    def _disabled(self) -> dict[str, str]:
        """Map each job that is disabled, or is below a disabled job, to the disabled job to blame.

        If several steps in one chain are disabled, the highest is blamed.
        """
        disabled: dict[str, str] = {}
        for name in self._parents_first:
            above = [disabled[parent] for parent in self.parents(name) if parent in disabled]
            if above:
                disabled[name] = above[0]
            elif not self._links.get(name, _UNLINKED).is_enabled:
                disabled[name] = name
        return disabled


def _bears_on_links(options: Options) -> bool:
    """Return whether these options make a job's `Links` differ from `_UNLINKED`."""
    return bool(options.needs) or not options.enabled or options.catch_up is CatchUp.ALL


def parents_of(job: Job) -> tuple[str, ...]:
    return job.schedule.jobs if isinstance(job.schedule, After) else ()


def followed_names(written: str, prefix: str, jobs: Container[str]) -> tuple[str, ...]:
    """Return the jobs that the words after `@after` name, each with `prefix` before it.

    In a user's crontab, job names begin with `USER:`, which is then the `prefix`. Elsewhere it is
    empty. `a,b` normally names two jobs, but if one of `jobs` is named `a,b`, it means that job.
    """
    words = [written] if prefix + written in jobs else written.split(",")
    return tuple(dict.fromkeys(prefix + word.strip() for word in words))


def _stored_links(listing: Listing, names: Container[str]) -> Links:
    """Return a stored job's links, leaving out needs that are not among `names`."""
    options = restore_options(listing.options)
    needs = tuple(each for each in options.needs if each in names)
    return Links.of(_stored_parents(listing, names), options)._replace(needs=needs)


def _stored_parents(listing: Listing, names: Container[str]) -> tuple[str, ...]:
    """Return the jobs that a stored job's `@after` names. If any is not in `names`, return ().

    In alice's own crontab, `@after backup` means the job `alice:backup`. A listing does not say
    whether it came from such a file, so names are tried with that prefix and then without.
    """
    keyword, _, written = " ".join(listing.trigger.split()).partition(" ")
    if keyword.lower() != "@after":
        return ()
    user_prefix = listing.file.rpartition("/")[2] + ":"  # a user's crontab is named after the user
    prefixes = [user_prefix, ""] if listing.name.startswith(user_prefix) else [""]
    for prefix in prefixes:
        parents = followed_names(written, prefix, names)
        if all(parent in names for parent in parents):
            return parents
    return ()


def _reach(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> list[str]:
    """Return the starts and all that can be reached from them, nearest first."""
    found = list(starts)
    seen = set(found)
    for name in found:  # it grows on the way
        for other in neighbours(name):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
