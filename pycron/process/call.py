"""Runs a `call` job. Its source is passed to the job's own Python, so it imports no pycron."""

import importlib
import json
import os
import sys
import traceback


def _leave_bundle() -> None:
    """Switch to a Python on PATH, since the bundle's has none of the application's packages."""
    import shutil

    found = shutil.which("python3")
    if found and not os.path.samefile(found, sys.executable):
        after_bundle_flags = sys.orig_argv[sys.orig_argv.index("-u") :]
        os.execv(found, [found, *after_bundle_flags])
    # There is no other, so stay in this one, which by itself ignores PYTHONPATH.
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))


def _find(target: str) -> object:
    """Import and return what a target such as `package.module:function` names."""
    module, _, path = target.partition(":")
    function = importlib.import_module(module)
    for name in path.split("."):
        function = getattr(function, name)
    return function


def _only_resolve(target: str, descriptor: int) -> None:
    """Tell `doctor` what is wrong with the function, without calling it."""
    try:
        problem = "" if callable(_find(target)) else "it is not a function"
    except BaseException as error:  # a module may exit
        problem = f"{type(error).__name__}: {error}"
    os.write(descriptor, problem.encode(errors="replace"))
    os._exit(1 if problem else 0)  # or the module's threads and exit handlers would hold it up


def main() -> None:
    """Call the function that the arguments name, and write its result to the given descriptor."""
    if "pycron_bundle" in sys._xoptions:
        _leave_bundle()
    target, descriptor = sys.argv[1], int(sys.argv[2])
    is_for_doctor = sys.argv[3:] == ["resolve"]
    os.set_inheritable(descriptor, False)
    params = json.loads(os.environ.pop("PYCRON_PARAMS", "{}"))
    sys.argv = [target]
    sys.path.insert(0, os.getcwd())
    if is_for_doctor:
        _only_resolve(target, descriptor)
    try:
        result = _find(target)(**params)  # type: ignore[operator]
        if hasattr(result, "__await__"):
            import asyncio

            result = asyncio.run(result)
    except Exception as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None  # without this one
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
