"""The entry point: finds the command, reads its words, and reports its errors."""

import gc
import os
import sys

from pycron import __version__
from pycron.cli.commands import COMMANDS, load
from pycron.cli.parsing import HELP, name_the_source, parameters, parse
from pycron.errors import PycronError, UsageError, format_error, suggest
from pycron.process.interpreter import own_python


def _dispatch(words: list[str]) -> None:
    name = words[0] if words else None
    if name in COMMANDS:
        _call(name, words[1:])
    elif name == "--version":
        print(f"pycron {__version__}")
    elif name is None or name in HELP.names:
        from pycron.cli.help import overview

        print(*overview(), sep="\n", file=sys.stdout if name else sys.stderr)
        sys.exit(0 if name else UsageError.exit_code)
    else:
        name = name.partition("=")[0]  # the value may be a secret
        raise UsageError(f"there is no command '{name}'", _hint(name, words[1:]))


def _hint(name: str, rest: list[str]) -> str:
    if name.startswith("-"):
        close = None if rest else suggest(name, ["--help", "--version"])
        return close or "flags come after the command"
    close = None if name == "help" else suggest(name, COMMANDS)
    return close or "`pycron --help` lists them"


def _call(name: str, words: list[str]) -> None:
    gc.disable()  # importing makes many objects and no garbage
    command = load(name)
    declared = parameters(command)
    try:
        values = parse(declared, words)
    except UsageError as error:
        error.hint = error.hint or f"see `pycron {name} --help`"
        raise
    if values is None:
        from pycron.cli.help import of_command

        print(*of_command(name), sep="\n")
        return
    gc.freeze()  # what was imported stays, so the collector need not walk it, not even at exit
    gc.set_threshold(100_000)  # nor do the records of a long list
    gc.enable()
    try:
        command(**values)
    except UsageError as error:
        name_the_source(error, declared, words)
        raise


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # As the scheduler runs, so that a command's bytes reach the shell unchanged.
        os.execv(sys.executable, own_python("pycron") + sys.argv[1:])
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (it was closed by the caller)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except PycronError as error:
        print(format_error(error), file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            place = f"{error.filename}: " if error.filename else ""
            print(format_error(PycronError(f"{place}{error.strerror}")), file=sys.stderr)
        os._exit(0 if isinstance(error, BrokenPipeError) else 1)
