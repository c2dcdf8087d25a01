"""Which jobs follow or need which, and the slots that a follower can have."""

from collections.abc import Container, Iterator, Mapping
from graphlib import TopologicalSorter

from pycron.config.problems import Problem
from pycron.errors import suggest
from pycron.model.job import Job, hold_until
from pycron.model.options import AfterOn
from pycron.schedule.triggers import After, Schedule, Shared, anchored
from pycron.text import listing

_MOST_SUGGESTIONS = 10
_Mistake = tuple[str, str | None]  # a message and its hint


def parents_of(job: Job) -> tuple[str, ...]:
    return job.schedule.jobs if isinstance(job.schedule, After) else ()


class Graph:
    """Of jobs that have passed `check`."""

    def __init__(self, jobs: Mapping[str, Job]) -> None:
        self._jobs = jobs
        self.followers: dict[str, list[Job]] = {}
        self.needers: dict[str, list[Job]] = {}
        self._roots: dict[str, tuple[str, ...]] = {}
        self._disabled: dict[str, str] = {}
        parents = {}
        for job in jobs.values():
            if isinstance(job.schedule, After):
                parents[job.name] = [name for name in job.schedule.jobs if name in jobs]
                for name in parents[job.name]:
                    self.followers.setdefault(name, []).append(job)
            for name in job.options.needs:
                self.needers.setdefault(name, []).append(job)
        for name in TopologicalSorter(parents).static_order():
            above = parents.get(name, ())
            if above:
                self._roots[name] = tuple({root: 0 for each in above for root in self.roots(each)})
            if disabled := next(filter(None, map(self._disabled.get, above)), None):
                self._disabled[name] = disabled
            elif not jobs[name].options.enabled:
                self._disabled[name] = name

    def roots(self, name: str) -> tuple[str, ...]:
        """The jobs, at the head of its pipeline, whose slots it has. For any other job, itself."""
        return self._roots.get(name, (name,))

    def disabled_above(self, name: str) -> str | None:
        """A disabled job, perhaps this one, that keeps its slots from coming."""
        return self._disabled.get(name) or (None if self._jobs[name].options.enabled else name)

    def descends_from(self, name: str, origin: str) -> bool:
        return origin in self.upstream(name)

    def upstream(self, name: str, *, past_disabled: bool = True) -> Iterator[str]:
        """That job, and every job that it follows at any distance."""
        left, seen = [name], {name}
        while left:
            yield (name := left.pop())
            job = self._jobs.get(name)
            if job and (past_disabled or job.options.enabled):
                left += [each for each in parents_of(job) if each not in seen]
                seen.update(parents_of(job))


def check(jobs: dict[str, Job], broken: Mapping[str, str], now: int) -> list[Problem]:
    """Settles each `@after` list, and takes out the jobs whose links cannot work."""
    linked = [job for job in jobs.values() if isinstance(job.schedule, After) or job.options.needs]
    for job in linked:
        jobs[job.name] = _with_names_settled(job, jobs)
    mistakes = dict(_unknown_names([jobs[job.name] for job in linked], jobs, broken))
    links = {job.name: _links(jobs[job.name]) for job in linked if job.name not in mistakes}
    mistakes.update(_circles(links))
    dropped = [(jobs.pop(name), mistake) for name, mistake in mistakes.items()]
    graph = Graph({name: jobs[name] for name in {*links}.union(*links.values()) if name in jobs})
    for name in links.keys() & jobs.keys():
        if mistake := _impossible_join([jobs[root] for root in graph.roots(name)], now):
            dropped.append((jobs[name], mistake))
    for job, _ in dropped:
        jobs.pop(job.name, None)
    problems = [Problem(job.origin.path, job.line, "error", *mistake) for job, mistake in dropped]
    return sorted(problems) + list(_idle_options(jobs))


def shared_schedule(schedules: list[Schedule]) -> Schedule:
    distinct = list({id(schedule): schedule for schedule in schedules}.values())
    return distinct[0] if len(distinct) == 1 else Shared(distinct)


def _links(job: Job) -> tuple[str, ...]:
    return parents_of(job) + job.options.needs


def _with_names_settled(job: Job, jobs: Mapping[str, Job]) -> Job:
    """A user reaches only their own jobs."""
    prefix = f"{job.origin.private_to}:" if job.origin.private_to else ""
    if needs := job.options.needs:
        own = tuple(dict.fromkeys(prefix + name for name in needs))
        job = job._replace(options=job.options._replace(needs=own))
    if not isinstance(job.schedule, After):
        return job
    written = job.schedule.jobs[0].removeprefix(prefix)
    return job._replace(schedule=After(*followed_names(written, prefix, jobs)))


def followed_names(written: str, prefix: str, jobs: Container[str]) -> list[str]:
    """What the words after `@after` mean. A job that is really named `a,b` wins over the list."""
    words = [written] if prefix + written in jobs else written.split(",")
    return list(dict.fromkeys(prefix + word.strip() for word in words))


def _unknown_names(
    linked: list[Job], jobs: Mapping[str, Job], broken: Mapping[str, str]
) -> Iterator[tuple[str, _Mistake]]:
    suggestions = iter(range(_MOST_SUGGESTIONS))
    for job in linked:
        if (name := next((each for each in _links(job) if each not in jobs), None)) is None:
            continue
        word = "@after" if name in parents_of(job) else "needs"
        if name in broken:
            cause = f"{word} names '{name}', which has an error of its own"
            yield job.name, (cause, f"fix the job at {broken[name]}")
            continue
        hint = suggest(name, jobs) if next(suggestions, None) is not None else None
        if not name.rpartition(":")[2]:
            hint = "write the list with no blanks, as in @after a,b"
        yield job.name, (f"{word} names an unknown job '{name}'", hint)


def _circles(links: Mapping[str, tuple[str, ...]]) -> Iterator[tuple[str, _Mistake]]:
    """In one walk: graphlib would start again for each, and a generated file can have thousands."""
    unseen = {name: iter(others) for name, others in reversed(list(links.items()))}
    while unseen:
        path = dict([unseen.popitem()])
        while path:
            name = next(path[next(reversed(path))], None)
            if name is None:
                path.popitem()
            elif name in unseen:
                path[name] = unseen.pop(name)
            elif name in path:
                circle = [name]
                while name in path:
                    circle.append(path.popitem()[0])
                hint = " waits for ".join(circle[::-1][:6]) + " ..." * (len(circle) > 6)
                for each in circle[1:]:
                    yield each, (f"this makes a cycle: '{each}' ends up waiting for itself", hint)


def _impossible_join(roots: list[Job], now: int) -> _Mistake | None:
    if len(roots) < 2:
        return None
    # Past schedules stay loadable, and a delay at the start moves an @every's slots.
    is_over = any(root.schedule.fixed and root.schedule.next_after(now) is None for root in roots)
    is_alike = len({(root.trigger, root.zone.name) for root in roots}) == 1
    shared = shared_schedule(
        [anchored(root.schedule, hold_until(root.options.initial_delay, now)) for root in roots]
    )
    if shared.next_after(now) is not None or (is_over and is_alike):
        return None
    names = listing([root.name for root in roots[:5]])
    hint = "give this job a schedule of its own, and name those jobs in needs="
    return f"{names} share no slot, so this join could never run", hint


def _idle_options(jobs: Mapping[str, Job]) -> Iterator[Problem]:
    for job in jobs.values():
        if job.options.after_on is not AfterOn.SUCCESS and not parents_of(job):
            message = "after-on does nothing without @after"
            yield Problem(job.origin.path, job.line, "warning", message)
