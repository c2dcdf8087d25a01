"""Runs a `call` job. Its source is passed to the job's own Python, so it imports no pycron."""

import importlib
import json
import os
import sys
import traceback


def _leave_bundle() -> None:
    """Run this call again in the `python3` on PATH, if there is one besides pycron's own.

    The bundle is pycron shipped with a Python of its own, which has none of the job's packages.
    """
    import shutil

    python = shutil.which("python3")
    if python and not os.path.samefile(python, sys.executable):
        # The call's own arguments begin with -u. The flags before that are the bundle's.
        arguments = sys.orig_argv[sys.orig_argv.index("-u") :]
        os.execv(python, [python, *arguments])
    # There is no other, so stay in the bundle's. It ignores PYTHONPATH, so apply that by hand.
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))


def _find(target: str) -> object:
    """Import and return what a target such as `package.module:function` names."""
    module, _, path = target.partition(":")
    function = importlib.import_module(module)
    for name in path.split("."):
        function = getattr(function, name)
    return function


def _only_resolve(target: str, descriptor: int) -> None:
    """Import the function for `pycron doctor`, write any problem to the descriptor, and exit."""
    try:
        problem = "" if callable(_find(target)) else "it is not a function"
    except BaseException as error:  # a module may exit
        problem = f"{type(error).__name__}: {error}"
    os.write(descriptor, problem.encode(errors="replace"))
    os._exit(1 if problem else 0)  # or the module's threads and exit handlers would hold it up


def main() -> None:
    """Call a job's function with the arguments in PYCRON_PARAMS, and write its result as JSON.

    The command line is `TARGET DESCRIPTOR [resolve]`: the function, and where its result goes. With
    `resolve`, the function is only imported.
    """
    if "pycron_bundle" in sys._xoptions:
        _leave_bundle()
    target, descriptor = sys.argv[1], int(sys.argv[2])
    is_for_doctor = sys.argv[3:] == ["resolve"]
    # Hide pycron's plumbing from the function, and let it import from the job's directory.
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
        frames = error.__traceback__.tb_next if error.__traceback__ else None  # skip `main`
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
