"""Where each of a job's options came from."""

import json
from collections.abc import Iterable
from functools import lru_cache

from pycron.model.options import DEFAULTS, OPTIONS, Options, Overlap, differing


def sources_of(options: Options, own_keys: Iterable[str], given: Options, overlap: Overlap) -> str:
    """As JSON. `given` is what the file started from, and `overlap` the dialect's part in that."""
    sources = {option.key: "flags" for option in differing(given, DEFAULTS)}
    if given.overlap != overlap:
        sources["overlap"] = "flags"
    elif "overlap" in sources:
        sources["overlap"] = "dialect"
    sources |= {option.key: "file" for option in differing(options, given)}
    sources |= {key.replace("_", "-"): "job" for key in own_keys}
    return _as_json(*sources.items())


@lru_cache(maxsize=256)
def _as_json(*sources: tuple[str, str]) -> str:
    found = dict(sources)
    return json.dumps({key: found[key] for key in OPTIONS if key in found})
