"""Says in words what changed in a job: between a success and a failure, or by an edit.

A job's definition is its command, schedule and options, with secrets masked. A run's variables are
recorded only as keyed hashes, so two runs' can be compared only if they were hashed with one key.
A suspect run is one that succeeded, but shows a sign that it did not work.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.model.job import Definition, Job, definition_of, looks_generated
from pycron.model.options import differing
from pycron.text import one_line

# Two extra entries among a run's hashed variables, under names that no variable can have.
KEY_MARK = ""  # the hash of an empty text, which shows whether two runs share a key
SECRETS_MARK = "="  # the hash of the secrets in the job's command
_MOST_NAMES = 12
_LONGEST_QUOTE = 200


class Launch(NamedTuple):
    """What only the node that starts a run knows of it."""

    version: str
    variables: str  # JSON: a keyed hash for each name


class Circumstances(NamedTuple):
    """What one run ran with. What was not recorded, or was recorded on another node, is None."""

    run: int
    slot: int
    started_at: float
    owner: str | None  # the scheduler process that ran it
    node: str | None
    version: str | None  # of pycron
    digest: int | None  # of its definition
    definition: Definition | None
    variables: Mapping[str, str] | None


class Breakage(NamedTuple):
    """A job's last clean success, and the first failed or suspect run after it."""

    good: Circumstances
    bad: Circumstances
    files: Sequence[str] | None  # a sentence for each changed file; None until they are looked at


def describe_changes(breakage: Breakage | None) -> list[str]:
    """Return a sentence for each thing that changed between the good run and the bad one.

    These are clues to why a job broke. If anything could not be compared, a last sentence lists it,
    so that nobody takes it to be unchanged. If there is nothing at all to report, one sentence says
    that nothing changed.
    """
    if breakage is None:
        return []
    good, bad, files = breakage
    found = [*_definition_changes(good, bad), *_variable_changes(good, bad), *(files or ())]
    found += _scheduler_changes(good, bad)
    is_compared = {
        "command and options": good.digest is not None and bad.digest is not None,
        "variables": _share_a_key(good, bad),
        "files": files is not None,
    }
    unknown = [name for name, is_known in is_compared.items() if not is_known]
    if unknown:
        found.append(f"not compared: its {', '.join(unknown)}")
    nothing = f"nothing that pycron can see changed between run {good.run} and run {bad.run}"
    return [one_line(sentence) for sentence in found] or [nothing]


def describe_edit(old: Job, new: Job) -> list[str]:
    """Say how two versions of a job differ, apart from their variables. No secret is quoted."""
    before = definition_of(old)
    after = definition_of(new)
    if old.command == new.command:
        # A new secret variable can mask the same command differently, and that is no edit of it.
        before = before._replace(command=after.command)
    found = list(_differences(before, after))
    are_both_unnamed = looks_generated(old.name) and looks_generated(new.name)
    if old.name != new.name and not are_both_unnamed:
        found.insert(0, f"the name changed from {_quoted(old.name)} to {_quoted(new.name)}")
    found += _hidden_changes(old, new, before, after)
    return [one_line(sentence) for sentence in found]


def _hidden_changes(old: Job, new: Job, before: Definition, after: Definition) -> Iterator[str]:
    """Yield a sentence for each edit that masking hides, without quoting the values.

    `before` and `after` are the masked definitions of `old` and `new`. They show no change
    to a password, and they omit the input and the params altogether.
    """
    masked_before = json.loads(before.options)
    masked_after = json.loads(after.options)
    for option in differing(old.options, new.options):
        if masked_before.get(option.key) == masked_after.get(option.key):
            yield f"the option {option.key} changed"
    if old.command != new.command and before.command == after.command:
        yield "a secret in its command changed"
    if old.stdin != new.stdin:
        yield "its input changed"
    if old.call and new.call and old.call.params != new.call.params:
        yield "its params changed"


def compare_variables(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, set[str]]:
    """Return the names of the variables that differ, grouped as changed, added or removed."""
    groups = {
        "with a new value": {name for name in old.keys() & new.keys() if old[name] != new[name]},
        "newly set": new.keys() - old.keys(),
        "no longer set": old.keys() - new.keys(),
    }
    return {how: names for how, names in groups.items() if names}


def describe_variables(groups: Mapping[str, Collection[str]]) -> Iterator[str]:
    """Yield a sentence for each group of names, such as "variables newly set: A, B"."""
    for how, names in groups.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        yield one_line(f"variables {how}: {', '.join(sorted(names)[:_MOST_NAMES])}{more}")


def _definition_changes(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    """Yield a sentence for each change in the command, the schedule or the options."""
    if good.digest == bad.digest or None in (good.digest, bad.digest):
        return
    old, new = good.definition, bad.definition
    if old and new:
        yield from _differences(old, new)
    else:  # only the digests are known
        yield "its command, schedule or options changed"


def _differences(old: Definition, new: Definition) -> Iterator[str]:
    """Yield a sentence for each part that differs between two definitions."""
    for name, before, after in (
        ("command", old.command, new.command),
        ("schedule", old.trigger, new.trigger),
        ("time zone", old.zone, new.zone),
    ):
        if before != after:
            yield f"the {name} changed from {_quoted(before)} to {_quoted(after)}"
    old_options = json.loads(old.options)
    new_options = json.loads(new.options)
    for key in sorted(old_options.keys() | new_options.keys()):
        before, after = old_options.get(key), new_options.get(key)
        if before != after:
            yield f"the option {key} changed from {_quoted(before)} to {_quoted(after)}"


def _quoted(value: Any) -> str:
    """Return a value in backquotes, cut short if it is long. None is an option that is not set."""
    if value is None:
        return "its default"
    if isinstance(value, list):
        text = ",".join(map(str, value))
    elif isinstance(value, bool):
        text = str(value).lower()
    else:
        text = str(value)
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return f"`{text}`"


def _share_a_key(good: Circumstances, bad: Circumstances) -> bool:
    """Return whether both runs' variables were hashed with one key, and so can be compared."""
    old, new = good.variables, bad.variables
    return bool(old and new and old[KEY_MARK] == new[KEY_MARK])


def _variable_changes(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    """Yield sentences for the variables and secrets that changed, if they can be compared."""
    if not _share_a_key(good, bad):
        return
    old, new = dict(good.variables or {}), dict(bad.variables or {})
    # This entry is no variable, but the hash of the secrets that are typed into the job itself.
    old_secrets = old.pop(SECRETS_MARK, None)
    new_secrets = new.pop(SECRETS_MARK, None)
    if old_secrets and new_secrets and old_secrets != new_secrets:
        yield "a secret in its command, input, params, cwd or hook changed"
    yield from describe_variables(compare_variables(old, new))


def _scheduler_changes(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    """Yield a sentence for another node, a restart or another version of pycron."""
    if good.node != bad.node:
        yield f"it ran on another node: {bad.node}, not {good.node}"
    elif good.owner != bad.owner:
        yield "the scheduler was restarted"
    if good.version and bad.version and good.version != bad.version:
        yield f"pycron changed from {good.version} to {bad.version}"
