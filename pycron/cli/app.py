"""The entry point. Only the command that was asked for is imported, to keep start-up short."""

import gc
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from pycron import __version__
from pycron.errors import PycronError, format_error
from pycron.process.interpreter import own_python

# Each command is the function of its name in its module.
COMMANDS = {
    "run": "run",
    "next": "preview",
    "check": "check",
    "simulate": "simulate",
    "doctor": "doctor",
    "edit": "edit",
    "status": "status",
    "ls": "ls",
    "show": "show",
    "logs": "logs",
    "why": "why",
    "events": "events",
    "ps": "ps",
    "stats": "stats",
    "health": "health",
    "trigger": "trigger",
    "rerun": "past",
    "backfill": "past",
    "kill": "control",
    "pause": "control",
    "resume": "control",
    "ack": "control",
    "reload": "control",
    "stop": "control",
    "submit": "submit",
    "convert": "convert",
    "notify-test": "notify",
    "web": "web",
    "nodes": "nodes",
    "service": "service",
    "install-shims": "shims",
    "compat": "shims",
}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"pycron {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Run your crontab, and keep a journal of every run.

    \b
    Examples:
      pycron run crontab.txt
      pycron next "0 */5 9-17 * * 1-5"
      pycron ls
    """


def build(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        module = import_module(f"pycron.cli.{COMMANDS[name]}")
        function = getattr(module, name.replace("-", "_"), None) or module.command
        # Everything after the first word of a submitted command is that command's own.
        app.command(name, context_settings={"allow_interspersed_args": name != "submit"})(function)
    return app


def _dispatch(words: list[str]) -> None:
    settings = None
    if words[:1] == ["compat"] and words[1:2] not in ([], ["-h"], ["--help"]):
        from pycron.compat.shims import translate

        settings, words = translate(words[1], words[2:]), ["run", "-"]
    names = list(COMMANDS.keys() & words[:1])
    if not names and words != ["--version"]:
        names = list(COMMANDS)  # for the help, or to suggest one
    app = build(names)
    gc.freeze()  # what was imported stays, so the collector need not walk it, not even at exit
    app(words, prog_name="pycron", obj=settings)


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
