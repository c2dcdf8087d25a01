"""Checks the jobs that `@after` and `needs` name, once every file has been read.

A link is a job's reference to another, in `@after` or in `needs`. A follower is an `@after` job,
and a join is a follower of several jobs. A follower's heads, or roots, are the scheduled jobs at
the start of its pipeline. A slot is a time at which a job is due.
"""

from collections.abc import Iterator, Mapping

from pycron.config.problems import Problem
from pycron.errors import suggest
from pycron.model.graph import Graph, followed_names, parents_of
from pycron.model.job import Job, initial_delay_end
from pycron.model.options import AfterOn
from pycron.schedule.triggers import After, aligned_to_delay_end, shared_schedule
from pycron.schedule.zones import Zone
from pycron.text import listing

_MOST_SUGGESTIONS = 10
_MOST_NAMED = 6  # how many jobs of a cycle a hint names
_Mistake = tuple[str, str | None]  # a message and its hint


def check(jobs: dict[str, Job], broken: Mapping[str, str], now: int) -> list[Problem]:
    """Resolve each link, remove from `jobs` those whose links cannot work, and return the problems.

    `broken` gives the place of each job that has an error of its own.
    """
    linked = [
        name for name, job in jobs.items() if isinstance(job.schedule, After) or job.options.needs
    ]
    for name in linked:
        jobs[name] = _with_links_resolved(jobs[name], jobs)
    mistakes = dict(_unknown_names([jobs[name] for name in linked], jobs, broken))
    links = {name: _links(jobs[name]) for name in linked if name not in mistakes}
    mistakes.update(_cycles(links))
    problems = _remove(jobs, mistakes)
    # A join's heads can only be found once the cycles are gone.
    problems += _remove(jobs, _impossible_joins(jobs, links, now))
    return sorted(problems) + list(_unused_after_on(jobs))


def _remove(jobs: dict[str, Job], mistakes: Mapping[str, _Mistake]) -> list[Problem]:
    """Remove the jobs that have mistakes, and return an error for each."""
    problems = []
    for name, (message, hint) in mistakes.items():
        job = jobs.pop(name)
        problems.append(Problem(job.origin.path, job.line, "error", message, hint))
    return problems


def _impossible_joins(
    jobs: Mapping[str, Job], links: Mapping[str, tuple[str, ...]], now: int
) -> dict[str, _Mistake]:
    """Return the mistake of each join that could never run, by the join's name."""
    involved = set(links).union(*links.values())
    graph = Graph.of_jobs({name: jobs[name] for name in involved if name in jobs})
    mistakes = {}
    for name in links.keys() & jobs.keys():
        heads = [jobs[head] for head in graph.roots(name)]
        mistake = _impossible_join(heads, now)
        if mistake:
            mistakes[name] = mistake
    return mistakes


def inherited_zones(jobs: Mapping[str, Job]) -> dict[str, Zone]:
    """Return the zone that each follower should take from its heads, by the follower's name.

    A follower is listed if it sets no `tz`, its heads are all in one zone, and the follower is
    not in that zone yet. With their zone, a date in its options means the same day as in theirs.
    """
    followers = [job for job in jobs.values() if parents_of(job) and not job.options.tz]
    if not followers:
        return {}
    graph = Graph.of_jobs(jobs)
    inherited = {}
    for job in followers:
        zones = {jobs[head].zone.name: jobs[head].zone for head in graph.roots(job.name)}
        if len(zones) == 1 and job.zone.name not in zones:
            inherited[job.name] = next(iter(zones.values()))
    return inherited


def _links(job: Job) -> tuple[str, ...]:
    """Return the names of the jobs that this one follows or needs."""
    return parents_of(job) + job.options.needs


def _with_links_resolved(job: Job, jobs: Mapping[str, Job]) -> Job:
    """Return the job with its `@after` list split into names, and each link's name in full.

    In a user's own crontab, a full name starts with `USER:`, so a user reaches only their own jobs.
    """
    prefix = f"{job.origin.private_to}:" if job.origin.private_to else ""
    if job.options.needs:
        needs = tuple(dict.fromkeys(prefix + name for name in job.options.needs))
        job = job._replace(options=job.options._replace(needs=needs))
    if not isinstance(job.schedule, After):
        return job
    written = job.schedule.jobs[0].removeprefix(prefix)  # so far, the whole list is one string
    return job._replace(schedule=After(*followed_names(written, prefix, jobs)))


def _unknown_names(
    linked: list[Job], jobs: Mapping[str, Job], broken: Mapping[str, str]
) -> Iterator[tuple[str, _Mistake]]:
    """Yield the name of each job that has a link to a job that is not loaded, with the error.

    `broken` gives the FILE:LINE of each job that exists, but failed to load.
    """
    suggestions_left = _MOST_SUGGESTIONS  # limited, since each searches every job's name
    for job in linked:
        name = next((each for each in _links(job) if each not in jobs), None)
        if name is None:
            continue
        word = "@after" if name in parents_of(job) else "needs"
        if name in broken:
            cause = f"{word} names '{name}', which has an error of its own"
            yield job.name, (cause, f"fix the job at {broken[name]}")
            continue
        hint = suggest(name, jobs) if suggestions_left > 0 else None
        suggestions_left -= 1
        is_empty = name == "" or name.endswith(":")  # apart from any `USER:` before it
        if is_empty:  # in `@after a, b`, the list ends at the blank
            hint = "write the list with no blanks, as in @after a,b"
        yield job.name, (f"{word} names an unknown job '{name}'", hint)


def _cycles(links: Mapping[str, tuple[str, ...]]) -> Iterator[tuple[str, _Mistake]]:
    """Yield the name of each job that is part of a cycle, with the error.

    This is one depth-first search. graphlib would start again for each cycle, and a generated file
    can have thousands.
    """
    # Each job has an iterator over the links that are still to be followed from it. The order is
    # reversed so that `popitem` gives the first job first.
    unvisited = {name: iter(targets) for name, targets in reversed(list(links.items()))}
    while unvisited:
        start, start_targets = unvisited.popitem()
        stack = {start: start_targets}  # the path so far; a dict, so that `in` is fast
        while stack:
            top = next(reversed(stack))
            target = next(stack[top], None)
            if target is None:  # all of its links have been followed
                stack.popitem()
            elif target in unvisited:
                stack[target] = unvisited.pop(target)
            elif target in stack:
                cycle = _pop_through(stack, target)
                hint = _describe_cycle([*cycle, target])
                for name in reversed(cycle):
                    yield name, (f"this makes a cycle: '{name}' ends up waiting for itself", hint)


def _pop_through(stack: dict[str, Iterator[str]], first: str) -> list[str]:
    """Remove `first` and every later name from the stack, and return them in their order."""
    popped = []
    while first in stack:
        name, _ = stack.popitem()
        popped.append(name)
    return popped[::-1]


def _describe_cycle(names: list[str]) -> str:
    """Return text like "a waits for b waits for a", cut short if the cycle is long."""
    text = " waits for ".join(names[:_MOST_NAMED])
    return text + " ..." if len(names) > _MOST_NAMED else text


def _impossible_join(heads: list[Job], now: int) -> _Mistake | None:
    """Return an error if a job's heads are never due at the same time.

    A join runs for a slot only after all of its heads have run for that same slot. So the heads
    must have a slot in common.
    """
    if len(heads) < 2:
        return None
    # `initial-delay` moves the slots of an @every job.
    schedules = [
        aligned_to_delay_end(head.schedule, initial_delay_end(head.options.initial_delay, now))
        for head in heads
    ]
    if shared_schedule(schedules).next_after(now) is not None:
        return None
    # The heads share no future slot. That is no error if they all have the same one-off date and
    # it has passed: the join was valid, and its file must go on loading.
    have_same_schedule = len({(head.trigger, head.zone.name) for head in heads}) == 1
    has_run_out = any(
        head.schedule.is_fixed_time and head.schedule.next_after(now) is None for head in heads
    )
    if have_same_schedule and has_run_out:
        return None
    names = listing([head.name for head in heads[:5]])
    hint = "give this job a schedule of its own, and name those jobs in needs="
    return f"{names} share no slot, so this join could never run", hint


def _unused_after_on(jobs: Mapping[str, Job]) -> Iterator[Problem]:
    """Yield a warning for each `after-on` on a job that follows none."""
    for job in jobs.values():
        if job.options.after_on is not AfterOn.SUCCESS and not parents_of(job):
            message = "after-on does nothing without @after"
            yield Problem(job.origin.path, job.line, "warning", message)
