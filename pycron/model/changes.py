"""What changed in a job, in words: between a success and a failure, or by an edit."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.model.job import Definition, Job, definition_of, looks_generated
from pycron.model.options import differing
from pycron.text import one_line

KEY_MARK = ""  # no variable has this name; its hash tells whether two sets share a key
SECRETS_MARK = "="  # nor this; its hash is that of the secrets in the job's command
_MOST_NAMES = 12
_LONGEST_QUOTE = 200


class Launch(NamedTuple):
    """What only the node that starts a run knows of it."""

    version: str
    variables: str  # JSON: a keyed hash for each name


class Circumstances(NamedTuple):
    """Those of one run. What was not recorded, or was recorded on another node, is None."""

    run: int
    slot: int
    started_at: float
    owner: str | None
    node: str | None
    version: str | None
    digest: int | None
    definition: Definition | None
    variables: Mapping[str, str] | None


class Breakage(NamedTuple):
    """A job's last clean success, and the first failed or suspect run after it."""

    good: Circumstances
    bad: Circumstances
    files: Sequence[str] | None  # sentences; None until they have been looked at


def describe_changes(breakage: Breakage | None) -> list[str]:
    if breakage is None:
        return []
    good, bad, files = breakage
    found = [*_of_definition(good, bad), *_of_variables(good, bad), *(files or ())]
    found += _of_scheduler(good, bad)
    is_compared = {
        "command and options": good.digest is not None and bad.digest is not None,
        "variables": _share_a_key(good, bad),
        "files": files is not None,
    }
    if unknown := [name for name, is_known in is_compared.items() if not is_known]:
        found.append(f"not compared: its {', '.join(unknown)}")
    nothing = f"nothing that pycron can see changed between run {good.run} and run {bad.run}"
    return [one_line(sentence) for sentence in found] or [nothing]


def describe_edit(old: Job, new: Job) -> list[str]:
    """Say how two versions of a job differ, apart from their variables. No secret is quoted."""
    before, after = definition_of(old), definition_of(new)
    if old.command == new.command:  # even if another variable is now masked in it
        before = before._replace(command=after.command)
    found = list(_differences(before, after))
    if old.name != new.name and not (looks_generated(old.name) and looks_generated(new.name)):
        found.insert(0, f"the name changed from {_quoted(old.name)} to {_quoted(new.name)}")
    was, now = json.loads(before.options), json.loads(after.options)
    for option in differing(old.options, new.options):
        is_masked_alike = was.get(option.key) == now.get(option.key)
        if is_masked_alike:
            found.append(f"the option {option.key} changed")
    if old.command != new.command and before.command == after.command:
        found.append("a secret in its command changed")
    if old.stdin != new.stdin:
        found.append("its input changed")
    if old.call and new.call and old.call.params != new.call.params:
        found.append("its params changed")
    return [one_line(sentence) for sentence in found]


def compare_variables(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, set[str]]:
    """Return the names of the variables that differ, by how they do."""
    groups = {
        "with a new value": {name for name in old.keys() & new.keys() if old[name] != new[name]},
        "newly set": new.keys() - old.keys(),
        "no longer set": old.keys() - new.keys(),
    }
    return {how: names for how, names in groups.items() if names}


def describe_variables(groups: Mapping[str, Collection[str]]) -> Iterator[str]:
    """Yield a sentence for each group that `compare_variables` found."""
    for how, names in groups.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        yield one_line(f"variables {how}: {', '.join(sorted(names)[:_MOST_NAMES])}{more}")


def _of_definition(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    if good.digest == bad.digest or None in (good.digest, bad.digest):
        return
    old, new = good.definition, bad.definition
    if old and new:
        yield from _differences(old, new)
    else:
        yield "its command, schedule or options changed"


def _differences(old: Definition, new: Definition) -> Iterator[str]:
    for name, field in (("command", "command"), ("schedule", "trigger"), ("time zone", "zone")):
        if (before := getattr(old, field)) != (after := getattr(new, field)):
            yield f"the {name} changed from {_quoted(before)} to {_quoted(after)}"
    was, now = json.loads(old.options), json.loads(new.options)
    for key in sorted(was.keys() | now.keys()):
        if was.get(key) != now.get(key):
            before, after = _quoted(was.get(key)), _quoted(now.get(key))
            yield f"the option {key} changed from {before} to {after}"


def _quoted(value: Any) -> str:
    if value is None:
        return "its default"
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    text = text.lower() if isinstance(value, bool) else text
    return f"`{text[:_LONGEST_QUOTE]}{'...' * (len(text) > _LONGEST_QUOTE)}`"


def _share_a_key(good: Circumstances, bad: Circumstances) -> bool:
    old, new = good.variables, bad.variables
    return bool(old and new and old[KEY_MARK] == new[KEY_MARK])


def _of_variables(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    if not _share_a_key(good, bad):
        return
    old, new = dict(good.variables or {}), dict(bad.variables or {})
    before, after = old.pop(SECRETS_MARK, None), new.pop(SECRETS_MARK, None)
    if before and after and before != after:
        yield "a secret in its command, input, params or hook changed"
    yield from describe_variables(compare_variables(old, new))


def _of_scheduler(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    if good.node != bad.node:
        yield f"it ran on another node: {bad.node}, not {good.node}"
    elif good.owner != bad.owner:
        yield "the scheduler was restarted"
    if good.version and bad.version and good.version != bad.version:
        yield f"pycron changed from {good.version} to {bad.version}"
