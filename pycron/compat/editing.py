"""Lets a user edit a crontab, for `pycron edit` and `crontab -e`, and saves it only if valid.

The editor works on a draft, which is a copy in a temporary folder.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pycron.compat.files import write_atomically
from pycron.config.files import read_text
from pycron.config.load import Loaded
from pycron.config.source import Source
from pycron.errors import PycronError
from pycron.model.job import Job, listing_of
from pycron.schedule.describe import describe
from pycron.text import one_line

_EDITORS = ("editor", "vi", "nano")
_TOO_QUICK = 1.0  # seconds; an editor that returns sooner may have gone into the background


class Document(NamedTuple):
    """Names the crontab to edit, with the functions that read, parse and save it."""

    name: str
    read: Callable[[], str]
    parse: Callable[[str], Loaded]
    save: Callable[[str], None]


def edit(document: Document) -> bool:
    """Open a draft in the user's editor, save the result, and return whether anything was saved.

    The draft is kept after an error, and when the editor returns so soon that it may still be open
    in a window of its own.
    """
    editor = _choose_editor()
    original = document.read()
    folder = tempfile.mkdtemp(prefix="crontab.")
    draft = os.path.join(folder, "jobs.toml" if Source(document.name).is_toml else "crontab")
    write_atomically(draft, original, 0o600)
    began = time.monotonic()
    try:
        text = _edit_until_valid(document, editor, draft, original)
        is_changed = text != original
        if is_changed:
            if document.read() != original:
                raise PycronError("the crontab was changed by someone else meanwhile")
            document.save(text)
    except BaseException:
        _say(f"your edits are kept in {draft}")
        raise
    if is_changed:
        _report_saved(document, original, text)
    else:
        _say(f"no changes made to {document.name}")
        may_still_be_open = os.isatty(0) and time.monotonic() - began < _TOO_QUICK
        if may_still_be_open:
            _say(f"if {editor} is still open, it needs its flag to wait; the draft is {draft}")
            return False
    shutil.rmtree(folder)
    return is_changed


def _report_saved(document: Document, original: str, saved: str) -> None:
    """Tell the user that the crontab was saved, and which jobs differ from the original's."""
    _say(f"saved {document.name}")
    changes = list(_describe_changes(document.parse(original).jobs, document.parse(saved).jobs))
    for change in changes or ["no job changed"]:
        _say(f"  {change}")


def print_problems(loaded: Loaded) -> None:
    """Print a parsed crontab's errors and warnings on stderr."""
    for problem in loaded.problems:
        print(problem, file=sys.stderr)


def confirm(question: str) -> bool:
    """Ask a yes-or-no question, and return whether the answer is yes.

    At a terminal, an unclear answer gets the question again. From a pipe, or at the end of the
    input, it counts as no.
    """
    while True:
        print(f"{question} (y/n) ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
        answer = line.strip().lower()[:1]
        can_ask_again = line and os.isatty(0)
        if answer in ("y", "n") or not can_ask_again:
            return answer == "y"


def _say(text: str) -> None:
    print(one_line(text), file=sys.stderr)


def _choose_editor() -> str:
    """Return the editor's command: $VISUAL, $EDITOR, or the first usual one that is installed."""
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if chosen:
        return chosen
    for editor in _EDITORS:
        if shutil.which(editor):
            return editor
    raise PycronError("there is no editor here", "install one, or set EDITOR")


def _edit_until_valid(document: Document, editor: str, draft: str, original: str) -> str:
    """Run the editor until the draft is valid or unchanged, and return its text.

    Raise if the draft has errors and the user does not want to edit it again.
    """
    while True:
        _run_editor(editor, draft)
        text = read_text(Source(draft))
        if text == original:
            return text
        loaded = document.parse(text)
        print_problems(loaded)
        if not loaded.errors:
            return text
        if not confirm("there are errors; edit it again?"):
            raise PycronError("the crontab has errors, and was not installed")


def _run_editor(editor: str, draft: str) -> None:
    """Run the editor on the draft and wait for it. Raise if it fails."""
    # Ctrl-C is for the editor alone, so this process and the shell each get a handler that does
    # nothing. If they ignored the signals instead, the editor would inherit that and ignore Ctrl-C
    # too.
    keyboard_signals = (signal.SIGINT, signal.SIGQUIT)
    old_handlers = {each: signal.signal(each, lambda *_: None) for each in keyboard_signals}
    script = f'trap : INT QUIT; {editor} "$1"'  # a shell, since the editor may come with flags
    try:
        status = subprocess.call(["/bin/sh", "-c", script, "sh", draft])
    finally:
        for each, handler in old_handlers.items():
            signal.signal(each, handler)
    if status:
        raise PycronError(f"the editor ({editor}) exited with {status}")


def _describe_changes(before: Mapping[str, Job], after: Mapping[str, Job]) -> Iterator[str]:
    """Yield a line for each job that the edit has removed, added or changed."""
    yield from (f"removed {name}" for name in before if name not in after)
    for name, job in after.items():
        if name not in before or _definition(job) != _definition(before[name]):
            verb = "changed" if name in before else "added"
            yield f"{verb} {name}: {describe(job.schedule, job.zone, job.options.after_on)}"


def _definition(job: Job) -> object:
    """Return a value that differs if a job's definition or its variables do."""
    return listing_of(job).fingerprint, job.variables
