"""What differs between a job's last success and its first failure, in words."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.model.job import Definition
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


def _of_definition(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    if good.digest == bad.digest or None in (good.digest, bad.digest):
        return
    old, new = good.definition, bad.definition
    if not (old and new):
        yield "its command, schedule or options changed"
        return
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
    groups = {
        "with a new value": {name for name in old.keys() & new.keys() if old[name] != new[name]},
        "newly set": new.keys() - old.keys(),
        "no longer set": old.keys() - new.keys(),
    }
    for what, names in groups.items():
        if names:
            more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
            yield f"variables {what}: {', '.join(sorted(names)[:_MOST_NAMES])}{more}"


def _of_scheduler(good: Circumstances, bad: Circumstances) -> Iterator[str]:
    if good.node != bad.node:
        yield f"it ran on another node: {bad.node}, not {good.node}"
    elif good.owner != bad.owner:
        yield "the scheduler was restarted"
    if good.version and bad.version and good.version != bad.version:
        yield f"pycron changed from {good.version} to {bad.version}"
