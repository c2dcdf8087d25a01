"""Builds the typer application, which finds the command, lays out the help, and reports errors.

typer keeps its copy of click in `typer._click`, and the typer classes that are subclassed here use
that copy's types. Only this module and `usage.py` import from `typer._click`. `resilient_parsing`
is click's sign that it is completing a word for the Tab key, when nothing may fail or print.
"""

import contextlib
import gc
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer._click import Context, HelpFormatter
from typer._click.exceptions import UsageError as TyperUsageError
from typer._completion_classes import completion_init
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from pycron import __version__
from pycron.cli import usage
from pycron.cli.commands import COMMANDS, GROUPS, PASS_WORDS_ON, load
from pycron.errors import PycronError, UsageError, format_error
from pycron.process.interpreter import own_python


class Command(TyperCommand):
    """Runs one command, and gives its usage line and its usage errors pycron's own wording."""

    @property
    def flags(self) -> list[TyperOption]:
        """Return the flags that the help lists, apart from --help itself."""
        return [each for each in self.params if isinstance(each, TyperOption) and not each.hidden]

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        """Parse the command's flags and arguments, and raise pycron's error for a mistake."""
        try:
            extra = super().parse_args(ctx, args)
        except TyperUsageError as error:
            raise usage.reword(error, ctx) from None
        if extra and not ctx.resilient_parsing:
            raise usage.one_too_many(extra[0], ctx)
        return extra

    def invoke(self, ctx: Context) -> Any:
        """Run the command. If a bad value came from a variable, name that variable in the error."""
        try:
            return super().invoke(ctx)
        except UsageError as error:
            usage.blame_variable(error, ctx)
            raise

    def collect_usage_pieces(self, ctx: Context) -> list[str]:
        """Return the words of the usage line, which also names the flags that must be given."""
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        needed = [flag for flag in self.flags if flag.required]
        pieces = [usage.spelling(each) for each in (*arguments, *needed)]
        return ["[FLAGS]", *pieces] if self.flags else pieces


class Commands(TyperGroup):
    """Holds all the commands, and imports each only when asked, to keep start-up short."""

    def list_commands(self, ctx: Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Context, cmd_name: str) -> Command | None:
        return build_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: Context, formatter: HelpFormatter) -> None:
        """List the commands under the titles of their groups."""
        width = max(map(len, COMMANDS))
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), _summary(name)) for name in names])

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        """Parse the command line, whose first word must be a command, --help or --version."""
        with _exiting_on_error():
            if not args or args[0] in COMMANDS or ctx.resilient_parsing:
                return super().parse_args(ctx, args)
            if args[0] in (*ctx.help_option_names, "--version"):
                return super().parse_args(ctx, args[:1])  # both exit, so the rest is ignored
            raise usage.no_such_command(args)

    def invoke(self, ctx: Context) -> Any:
        """Run the chosen command, and turn an error into a message and an exit status."""
        with _exiting_on_error():
            return super().invoke(ctx)


def build_command(name: str) -> Command:
    """Import a command's function, and build a command from its signature and docstring."""
    settings = {
        # A command that passes its arguments to another program must not pick flags out of them.
        "allow_interspersed_args": name not in PASS_WORDS_ON,
        # Extra arguments are refused by `Command.parse_args` instead, since typer's own error would
        # quote them all, and one may be a secret.
        "allow_extra_args": True,
    }
    # typer builds commands only as part of an application, so make one for this command alone.
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    register = alone.command(
        name, cls=Command, short_help=_summary(name), context_settings=settings
    )
    register(load(name))
    command = typer.main.get_command(alone)
    assert isinstance(command, Command)
    for flag in command.flags:
        flag.show_envvar = False  # PYCRON_TZ follows from --tz, and listing each doubles the help
    return command


def _summary(name: str) -> str:
    """Return the first line of a command's docstring, for the list of commands."""
    return (inspect.getdoc(load(name)) or "").partition("\n")[0]


@contextlib.contextmanager
def _exiting_on_error() -> Iterator[None]:
    """Print any error of pycron's or of the system's as a message, and exit with its status.

    A closed pipe on standard output exits with 0. typer would have taken it for a failure.
    """
    try:
        try:
            yield
        finally:
            sys.stdout.flush()  # now, so that a failed write is caught below, and not at exit
    except PycronError as error:
        print(format_error(error), file=sys.stderr)
        sys.exit(error.exit_code)
    # The next two handlers use `os._exit`, since a normal exit would try to write the rest of the
    # output again.
    except BrokenPipeError:
        os._exit(0)  # the reader has seen enough, as in `pycron logs | head`
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(format_error(PycronError(f"{place}{error.strerror}")), file=sys.stderr)
        os._exit(1)


app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,  # the package installs the files in completions/ instead
    rich_markup_mode=None,  # rich's layout would double the time that the help takes
    pretty_exceptions_enable=False,
    options_metavar="",
    subcommand_metavar="COMMAND [FLAGS] [ARGUMENTS]",
    epilog="`pycron COMMAND --help` shows its flags.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(ctx: typer.Context, is_asked: bool) -> None:
    """Print the version and exit, if --version was given."""
    if is_asked and not ctx.resilient_parsing:
        print(f"pycron {__version__}")
        raise typer.Exit


@app.callback()
def pycron(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Run your crontab, and keep a journal of every run.

    \b
    Examples:
      pycron check crontab.txt
      pycron run crontab.txt
      pycron logs
    """
    # typer calls this before each command, whose modules are imported by then. `gc.freeze` hides
    # their objects from the garbage collector, which would otherwise scan them all at exit.
    gc.freeze()


def main() -> None:
    """Run the command that the command line names, and exit with its status."""
    if sys.getfilesystemencoding() != "utf-8":
        # The scheduler runs in UTF-8 mode. Start again in that mode too, or a path or a command
        # that is passed to it would be decoded here in one encoding, and encoded there in another.
        os.execv(sys.executable, own_python("pycron") + sys.argv[1:])
    if sys.stdout is None:  # the caller closed it
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    completion_init()  # for the Tab key; typer skips this when `add_completion` is off
    app(prog_name="pycron")
