"""Recognises edited jobs, which look to a reload like one job removed and another added.

An edit can change a job's name, and its history should follow it. The old and the new job are
paired by the option `was`, or else by their traits, which are hashes of their commands and
schedules. They are paired only where the match is beyond doubt.
"""

from _blake2 import blake2b  # hashlib would load OpenSSL, which costs megabytes
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from pycron.model.job import Job
from pycron.model.options import NO_JOB
from pycron.shell.subjects import subject_of


class Traits(NamedTuple):
    """The hashes that a job is recognised by. Jobs and their states hold them as one text."""

    user: str
    # Each of these also covers the user and the file.
    line: str  # the command and the schedule
    command: str
    subject: str  # the schedule, the program and its script; empty for a job with a name

    @classmethod
    def read(cls, text: str) -> "Traits":
        return cls._make(text.split(","))


def traits_of(
    *, user: str | None, file: str, trigger: str, command: str, given: str = "", is_named: bool
) -> str:
    """Return the hashes by which a job is recognised after an edit: `Traits`, joined by commas.

    Each hash covers a different part of the job, so that most edits leave one of them unchanged. A
    command's subject is its program and script, such as `python` and `report.py`. `given` is the
    job's stdin or params. The caller masks `given` and `command`, since the hashes are stored.
    """
    place = f"{user}\0{file}\0"
    work = f"{place}{command}\0{given}"
    line_hash = _hash(work + trigger)
    command_hash = _hash(work)
    subject_hash = ""
    subject = None if is_named else subject_of(command)  # a named job keeps its name when edited
    if subject:
        program, script = subject
        subject_hash = _hash(f"{place}{trigger}\0{program}\0{script}")
    return f"{_hash_of_user(user)},{line_hash},{command_hash},{subject_hash}"


def _hash(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()


@lru_cache(maxsize=64)
def _hash_of_user(user: str | None) -> str:
    return _hash(user or "")


def pair_jobs(before: Mapping[str, Job], after: Mapping[str, Job]) -> dict[str, str]:
    """Return the new name of each job that was edited between two loads, by its old name."""
    removed = {name: job.traits for name, job in before.items() if name not in after}
    return pair(removed, [job for name, job in after.items() if name not in before])


def pair(
    removed: Mapping[str, str | None],
    added: Iterable[Job],
    removed_earlier: Callable[[str], str | None] = lambda name: None,
) -> dict[str, str]:
    """Return the new name of each edited job, by its old name.

    `removed` has the traits of the jobs that this load removes. `removed_earlier` looks up the
    traits of a job that an earlier load removed. That job is paired only if a `was` names it.

    Jobs are paired first by `was`, then by command and schedule together, and last by the command
    or the subject alone. `was=none` keeps a job from being paired.
    """
    added = [job for job in added if job.traits and job.options.was != NO_JOB]
    claims = _claims(added, lambda name: removed.get(name) or removed_earlier(name))
    claimants = Counter(claims.values())  # if two jobs claim one name, neither gets it
    pairs = {old: new for new, old in claims.items() if claimants[old] == 1}
    # Of the rest, jobs that neither make a claim nor are claimed are matched by their traits.
    unclaimed = {name: text for name, text in removed.items() if not claimants[name]}
    olds = {name: Traits.read(text) for name, text in unclaimed.items() if text}
    if not olds:
        return pairs
    news = {job.name: Traits.read(job.traits or "") for job in added if job.name not in claims}
    # Command and schedule go first, since they tell apart jobs that share a command.
    for old, new in _sole_matches(olds, news, lambda traits: [traits.line]).items():
        pairs[old] = new
        del olds[old], news[new]
    return pairs | _sole_matches(olds, news, lambda traits: [traits.command, traits.subject])


def _claims(added: Iterable[Job], traits_by: Callable[[str], str | None]) -> dict[str, str]:
    """Return the old name that each added job claims with `was=OLD`, by the job's new name.

    `traits_by` looks up a removed job's traits. A claim counts only on a removed job of the same
    user, so that nobody can take over another user's history.
    """
    claims = {}
    for job in added:
        old_name = job.options.was
        if not old_name:
            continue
        old_traits = traits_by(old_name)
        if old_traits and Traits.read(old_traits).user == Traits.read(job.traits or "").user:
            claims[job.name] = old_name
    return claims


def _sole_matches(
    olds: Mapping[str, Traits], news: Mapping[str, Traits], keys: Callable[[Traits], list[str]]
) -> dict[str, str]:
    """Pair the jobs that share a key with each other, and with no other job on either side."""
    forward = _only_match_of_each(olds, news, keys)
    backward = _only_match_of_each(news, olds, keys) if forward else {}
    return {old: new for old, new in forward.items() if backward.get(new) == old}


def _only_match_of_each(
    ours: Mapping[str, Traits], theirs: Mapping[str, Traits], keys: Callable[[Traits], list[str]]
) -> dict[str, str]:
    """Map each job in `ours` to the job in `theirs` that shares a key with it, if only one does."""
    holders: dict[str, list[str]] = defaultdict(list)
    for name, traits in theirs.items():
        for key in keys(traits):
            if key and len(holders[key]) < 2:  # a second is enough to make it ambiguous
                holders[key].append(name)
    matches = {}
    for name, traits in ours.items():
        found = {other for key in keys(traits) for other in holders.get(key, ())}
        if len(found) == 1:
            matches[name] = found.pop()
    return matches
