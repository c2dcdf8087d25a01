"""Builds the error messages for mistakes on the command line.

Anything that was typed may be a secret, so a message repeats only the word that is wrong. Most
flags can also be set by an environment variable, and then the message names the variable.
"""

import os

from typer._click import Context, Parameter
from typer._click import exceptions as click_errors
from typer._click.core import ParameterSource
from typer.core import TyperOption

from pycron.cli.commands import COMMANDS
from pycron.errors import UsageError, suggest


def spelling(parameter: Parameter) -> str:
    """Return a flag or an argument as the help writes it, such as `-n, --count N` or `JOB`."""
    names = parameter.opts if isinstance(parameter, TyperOption) else []
    return f"{', '.join(names)} {parameter.metavar or ''}".strip()


def no_such_command(words: list[str]) -> UsageError:
    """Return the error for a command line whose first word is not a command."""
    name = words[0].partition("=")[0]  # a value, as in --redis=URL, is not repeated
    if name.startswith("-"):
        suggestion = suggest(name, ["--help", "--version"]) if len(words) == 1 else None
        hint = suggestion or "flags come after the command"
    else:
        wants_help = name == "help"  # not a typo, so do not suggest a similar command
        suggestion = None if wants_help else suggest(name, COMMANDS)
        hint = suggestion or "`pycron --help` lists them"
    return UsageError(f"there is no command '{name}'", hint)


def one_too_many(word: str, ctx: Context) -> UsageError:
    """Return the error for an argument that the command has no use for."""
    return UsageError(f"'{word}' is one argument too many", _see_help(ctx))


def reword(error: click_errors.UsageError, ctx: Context) -> UsageError:
    """Return pycron's error for a mistake that typer found in the arguments or the environment."""
    flags = _flags(ctx)
    hint = None
    match error:
        case click_errors.NoSuchOption(option_name=name):
            message = f"there is no flag {name}"
            hint = suggest(name, flags)
        case click_errors.BadOptionUsage(option_name=name) if flags[name].is_flag:
            message = f"{name} takes no value"
        case click_errors.BadOptionUsage(option_name=name):
            message = f"{name} needs a value"
        case click_errors.MissingParameter(param=Parameter() as missing):
            message = f"{spelling(missing)} is missing"
        # A flag that takes no value can only get a bad one from its variable.
        case click_errors.BadParameter(param=TyperOption(is_flag=True, envvar=str(variable))):
            message = f"{variable}: '{os.environ[variable]}' is not true or false"
        case click_errors.BadParameter(param=TyperOption() as flag):
            message = f"{_source(flag, ctx)}: {error.message}"
        case _:
            message = error.format_message()
    return UsageError(message, hint or _see_help(ctx))


def blame_variable(error: UsageError, ctx: Context) -> None:
    """Rewrite an error about a flag, if the bad value came from the flag's environment variable.

    "--grace: ..." becomes "PYCRON_GRACE: ...", so that the user looks in the right place.
    """
    name, colon, complaint = error.message.partition(": ")
    flag = _flags(ctx).get(name)
    if flag:
        error.message = _source(flag, ctx) + colon + complaint


def _source(flag: TyperOption, ctx: Context) -> str:
    """Return the name of what gave a flag its value: the flag itself, or its variable."""
    was_typed = ctx.get_parameter_source(str(flag.name)) is ParameterSource.COMMANDLINE
    long_name = flag.opts[-1]
    return long_name if was_typed or not flag.envvar else str(flag.envvar)


def _flags(ctx: Context) -> dict[str, TyperOption]:
    """Map each spelling of the command's flags, such as `-n` and `--count`, to its flag."""
    flags = [each for each in ctx.command.get_params(ctx) if isinstance(each, TyperOption)]
    return {name: flag for flag in flags for name in flag.opts}


def _see_help(ctx: Context) -> str:
    return f"see `pycron {ctx.command.name} --help`"
