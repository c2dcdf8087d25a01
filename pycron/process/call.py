"""Runs a `call` job. Its source is passed to the job's own Python, so it imports no pycron."""

import importlib
import json
import os
import sys
import traceback


def _leave_bundle() -> None:
    """The bundle's Python has none of the application's packages, so one on PATH comes first."""
    import shutil

    found = shutil.which("python3")
    if found and not os.path.samefile(found, sys.executable):
        os.execv(found, [found, *sys.orig_argv[sys.orig_argv.index("-u") :]])
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))


def main() -> None:
    if "pycron_bundle" in sys._xoptions:
        _leave_bundle()
    target, descriptor = sys.argv[1], int(sys.argv[2])
    os.set_inheritable(descriptor, False)
    params = json.loads(os.environ.pop("PYCRON_PARAMS"))
    module, _, path = target.partition(":")
    sys.argv = [target]
    sys.path.insert(0, os.getcwd())
    try:
        function = importlib.import_module(module)
        for name in path.split("."):
            function = getattr(function, name)
        result = function(**params)  # type: ignore[operator]
        if hasattr(result, "__await__"):
            import asyncio

            result = asyncio.run(result)
    except Exception as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
    if result is not None:
        try:
            encoded = json.dumps(result, default=str, allow_nan=False)
        except (TypeError, ValueError):
            encoded = json.dumps(repr(result))
        with open(descriptor, "w") as channel:
            channel.write(encoded)


if __name__ == "__main__":
    main()
