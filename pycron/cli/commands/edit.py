"""Implements `pycron edit`, which edits a copy of a crontab and checks it before saving."""

import contextlib
import os
import sys
import time
from functools import partial
from typing import Annotated

import typer

from pycron.cli import flags
from pycron.client.connection import Connection
from pycron.compat import editing
from pycron.compat.files import save
from pycron.config.discover import is_system_path
from pycron.config.files import read_text
from pycron.config.load import Loaded, Loader, parse_texts
from pycron.config.places import default_crontab
from pycron.config.source import Source
from pycron.errors import PycronError, UsageError
from pycron.model.settings import Settings
from pycron.notify.targets import UrlChecker


def edit(
    path: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="If none is given, the default crontab.")
    ] = None,
    system: flags.System = False,
    tz: flags.Tz = None,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
) -> None:
    """Edit a crontab, and save it only if it is valid.

    The editor is $VISUAL or $EDITOR.

    \b
    Examples:
      pycron edit
    """
    path = path or default_crontab()
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise UsageError(f"{path} is not a regular file", "name the file to edit")
    running = _running_settings(path, state_dir)
    has_user_column = system or is_system_path(os.path.abspath(path))
    settings = running or Settings([], has_user_column, dialect)
    with contextlib.closing(UrlChecker(running=False)) as urls:
        parse = _Parser(path, settings._replace(tz=tz or settings.tz), urls)
        document = editing.Document(path, partial(_read, path), parse, partial(save, path))
        is_saved = editing.edit(document)
    if is_saved and not running:
        hint = "start one with `pycron run`, or as a service with `pycron service install`"
        print(f"no running scheduler was found that reads it\n    hint: {hint}", file=sys.stderr)


def _read(path: str) -> str:
    """Return the file's text, which is empty if the file does not exist yet."""
    return read_text(Source(path)) if os.path.exists(path) else ""


def _running_settings(path: str, state_dir: str | None) -> Settings | None:
    """Return the files, zone and dialect of the running scheduler that reads this file, or None.

    With those settings, the edited text is checked just as that scheduler will read it.
    """
    with contextlib.suppress(PycronError), Connection(state_dir) as connection:
        info = connection.scheduler
        # The scheduler may have been given the file itself, or the folder that holds it.
        file_and_folder = {os.path.realpath(each) for each in (path, os.path.dirname(path) or ".")}
        reads_this_file = not file_and_folder.isdisjoint(map(os.path.realpath, info.files))
        if connection.is_live() and reads_this_file:
            files = [each for each in info.files if os.path.isfile(each) or os.path.isdir(each)]
            return Settings(files, tz=info.timezone, **info.reading)  # its dialect and the like
    return None


class _Parser:
    """Parses an edited draft along with the scheduler's other files, whose jobs it may name."""

    def __init__(self, path: str, settings: Settings, urls: UrlChecker) -> None:
        """Read the files in `settings` once, and note the problems that they have already."""
        loader = Loader(settings, check_alerts=urls)
        now = int(time.time())
        loaded, self._texts = loader.read(now)  # each file's text, by its `Source`
        self._context = loader.context._replace(now=now)
        # If the file at `path` is one of the files just read, reuse its `Source`. A draft then
        # replaces that file's text, instead of being parsed beside it as a second copy of its jobs.
        real_path = os.path.realpath(path)
        same_file = (each for each in self._texts if os.path.realpath(each.path) == real_path)
        self._source = next(same_file, Source(path, settings.system))
        self._other_files_problems = [
            each for each in loaded.problems if each.file != self._source.path
        ]

    def __call__(self, text: str) -> Loaded:
        """Parse the draft, and leave out the problems that the other files had already."""
        loaded = parse_texts({**self._texts, self._source: text}, self._context)
        problems = [each for each in loaded.problems if each not in self._other_files_problems]
        return loaded._replace(problems=problems)
