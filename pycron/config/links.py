"""Checking what `@after` and `needs` name, once every file has been read.

A link is a job's reference to another, by either of those. A follower is an `@after` job, and a
join is one that follows several. Its heads, or roots, are the scheduled jobs at the start of its
pipeline. A slot is a time at which a job is due.
"""

from collections.abc import Iterator, Mapping

from pycron.config.problems import Problem
from pycron.errors import suggest
from pycron.model.graph import Graph, followed_names, parents_of
from pycron.model.job import Job, initial_delay_end
from pycron.model.options import AfterOn
from pycron.schedule.triggers import After, anchored, shared_schedule
from pycron.schedule.zones import Zone
from pycron.text import listing

_MOST_SUGGESTIONS = 10
_MOST_NAMED = 6  # jobs of a circle
_Mistake = tuple[str, str | None]  # a message and its hint


def check(jobs: dict[str, Job], broken: Mapping[str, str], now: int) -> list[Problem]:
    """Resolve each link, remove from `jobs` those whose links cannot work, and return the problems.

    `broken` gives the place of each job that has an error of its own.
    """
    linked = [job for job in jobs.values() if isinstance(job.schedule, After) or job.options.needs]
    for job in linked:
        jobs[job.name] = _with_links_resolved(job, jobs)
    mistakes = dict(_unknown_names([jobs[job.name] for job in linked], jobs, broken))
    links = {job.name: _links(jobs[job.name]) for job in linked if job.name not in mistakes}
    mistakes.update(_cycles(links))
    dropped = [(jobs.pop(name), mistake) for name, mistake in mistakes.items()]
    graph = Graph.of_jobs(
        {name: jobs[name] for name in {*links}.union(*links.values()) if name in jobs}
    )
    for name in links.keys() & jobs.keys():
        if mistake := _impossible_join([jobs[root] for root in graph.roots(name)], now):
            dropped.append((jobs[name], mistake))
    for job, _ in dropped:
        jobs.pop(job.name, None)
    problems = [Problem(job.origin.path, job.line, "error", *mistake) for job, mistake in dropped]
    return sorted(problems) + list(_unused_after_on(jobs))


def inherited_zones(jobs: Mapping[str, Job]) -> dict[str, Zone]:
    """Return the zone of each follower's heads, if they agree on one that it should move to."""
    followers = [job for job in jobs.values() if parents_of(job) and not job.options.tz]
    if not followers:
        return {}
    graph = Graph.of_jobs(jobs)
    inherited = {}
    for job in followers:
        zones = {jobs[head].zone.name: jobs[head].zone for head in graph.roots(job.name)}
        if len(zones) == 1 and job.zone.name not in zones:
            [inherited[job.name]] = zones.values()
    return inherited


def _links(job: Job) -> tuple[str, ...]:
    """Return the names of the jobs that this one follows or needs."""
    return parents_of(job) + job.options.needs


def _with_links_resolved(job: Job, jobs: Mapping[str, Job]) -> Job:
    """Give the links their whole names. A user reaches only their own jobs."""
    prefix = f"{job.origin.private_to}:" if job.origin.private_to else ""
    if needs := job.options.needs:
        own = tuple(dict.fromkeys(prefix + name for name in needs))
        job = job._replace(options=job.options._replace(needs=own))
    if not isinstance(job.schedule, After):
        return job
    written = job.schedule.jobs[0].removeprefix(prefix)
    return job._replace(schedule=After(*followed_names(written, prefix, jobs)))


def _unknown_names(
    linked: list[Job], jobs: Mapping[str, Job], broken: Mapping[str, str]
) -> Iterator[tuple[str, _Mistake]]:
    """Yield the name of each job that links to one that is not loaded, with the error."""
    suggestions = iter(range(_MOST_SUGGESTIONS))
    for job in linked:
        name = next((each for each in _links(job) if each not in jobs), None)
        if name is None:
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


def _cycles(links: Mapping[str, tuple[str, ...]]) -> Iterator[tuple[str, _Mistake]]:
    """Yield the name of each job that is part of a cycle, with the error.

    This is one depth-first walk. graphlib would start again for each cycle, and a generated file
    can have thousands.
    """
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
                hint = " waits for ".join(circle[::-1][:_MOST_NAMED])
                if len(circle) > _MOST_NAMED:
                    hint += " ..."
                for each in circle[1:]:
                    yield each, (f"this makes a cycle: '{each}' ends up waiting for itself", hint)


def _impossible_join(roots: list[Job], now: int) -> _Mistake | None:
    """Return an error if a join's heads are never due at the same time."""
    if len(roots) < 2:
        return None
    # Past schedules stay loadable, and a delay at the start moves an @every's slots.
    is_over = any(root.schedule.fixed and root.schedule.next_after(now) is None for root in roots)
    is_alike = len({(root.trigger, root.zone.name) for root in roots}) == 1
    shared = shared_schedule(
        [
            anchored(root.schedule, initial_delay_end(root.options.initial_delay, now))
            for root in roots
        ]
    )
    if shared.next_after(now) is not None or (is_over and is_alike):
        return None
    names = listing([root.name for root in roots[:5]])
    hint = "give this job a schedule of its own, and name those jobs in needs="
    return f"{names} share no slot, so this join could never run", hint


def _unused_after_on(jobs: Mapping[str, Job]) -> Iterator[Problem]:
    """Yield a warning for each `after-on` on a job that follows none."""
    for job in jobs.values():
        if job.options.after_on is not AfterOn.SUCCESS and not parents_of(job):
            message = "after-on does nothing without @after"
            yield Problem(job.origin.path, job.line, "warning", message)
