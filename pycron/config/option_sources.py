"""Works out where each of a job's options was set.

A dialect is the way in which one cron reads a crontab.
"""

import json
from collections.abc import Iterable
from functools import lru_cache

from pycron.model.options import DEFAULTS, OPTIONS, Options, Overlap, differing


def sources_of(
    options: Options, own_keys: Iterable[str], from_flags: Options, dialect_overlap: Overlap
) -> str:
    """Return JSON that says where each option was set, for `pycron show`.

    For example: {"timeout": "job", "tz": "file"}. An option may be set by the dialect, the flags,
    the file or the job, and the last of those to set it is named. `from_flags` holds the options
    that the file started from: the dialect's defaults and the scheduler's flags.
    """
    sources = {}
    if dialect_overlap != DEFAULTS.overlap:  # the only default that a dialect can change
        sources["overlap"] = "dialect"
    for option in differing(from_flags, DEFAULTS._replace(overlap=dialect_overlap)):
        sources[option.key] = "flags"
    for option in differing(options, from_flags):
        sources[option.key] = "file"
    for key in own_keys:
        sources[key.replace("_", "-")] = "job"
    return _as_json(*sources.items())


@lru_cache(maxsize=256)
def _as_json(*sources: tuple[str, str]) -> str:
    """Return (option, source) pairs as a JSON object, in the order of `OPTIONS`."""
    found = dict(sources)
    return json.dumps({key: found[key] for key in OPTIONS if key in found})
