"""Where each of a job's options came from."""

import json
from functools import lru_cache

from pycron.model.options import OPTIONS, Options, Overlap


@lru_cache(maxsize=256)
def sources_of(
    options: Options, own_keys: tuple[str, ...], given: Options, overlap: Overlap
) -> str:
    """As JSON. `given` is what the file started from, and `overlap` the dialect's part in that."""
    own, sources = {key.replace("-", "_") for key in own_keys}, {}
    for option, value, inherited in zip(OPTIONS.values(), options, given, strict=True):
        if option.field in own:
            sources[option.key] = "job"
        elif value != inherited:
            sources[option.key] = "file"
        elif option.field == "overlap" and value != overlap:
            sources[option.key] = "flags"
        elif value != option.default:
            sources[option.key] = "dialect" if option.field == "overlap" else "flags"
    return json.dumps(sources)
