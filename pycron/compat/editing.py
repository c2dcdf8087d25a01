"""Editing a crontab, for `pycron edit` and `crontab -e`. Only a valid one is saved."""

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
from pycron.config.builder import Source
from pycron.config.files import read_text
from pycron.config.load import Loaded
from pycron.errors import PycronError
from pycron.model.job import Job, listing_of
from pycron.schedule.describe import describe
from pycron.text import one_line

_EDITORS = ("editor", "vi", "nano")
_TOO_QUICK = 1.0  # for a person to have looked at the file


class Document(NamedTuple):
    name: str
    read: Callable[[], str]
    parse: Callable[[str], Loaded]
    save: Callable[[str], None]


def edit(document: Document) -> bool:
    """Whether anything was saved. The draft is removed only when nothing can be lost with it."""
    editor, original = _editor(), document.read()
    folder = tempfile.mkdtemp(prefix="crontab.")
    draft = os.path.join(folder, "jobs.toml" if Source(document.name).is_toml else "crontab")
    write_atomically(draft, original, 0o600)
    began = time.monotonic()
    try:
        text = _revise(document, editor, draft, original)
        if text != original:
            if document.read() != original:
                raise PycronError("the crontab was changed by someone else meanwhile")
            document.save(text)
    except BaseException:
        _say(f"your edits are kept in {draft}")
        raise
    if text == original:
        _say(f"no changes made to {document.name}")
        if os.isatty(0) and time.monotonic() - began < _TOO_QUICK:
            _say(f"if {editor} is still open, it needs its flag to wait; the draft is {draft}")
            return False
    else:
        _say(f"saved {document.name}")
        changes = list(_changes(document.parse(original).jobs, document.parse(text).jobs))
        for change in changes or ["no job changed"]:
            _say(f"  {change}")
    shutil.rmtree(folder)
    return text != original


def is_valid(loaded: Loaded) -> bool:
    """Prints its problems."""
    for problem in loaded.problems:
        print(problem, file=sys.stderr)
    return not loaded.errors


def agrees(question: str) -> bool:
    while True:
        print(f"{question} (y/n) ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
        answer = line.strip().lower()[:1]
        if answer in ("y", "n") or not (line and os.isatty(0)):
            return answer == "y"


def _say(text: str) -> None:
    print(one_line(text), file=sys.stderr)


def _editor() -> str:
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if editor := chosen or next(filter(shutil.which, _EDITORS), None):
        return editor
    raise PycronError("there is no editor here", "install one, or set EDITOR")


def _revise(document: Document, editor: str, draft: str, original: str) -> str:
    while True:
        _run_editor(editor, draft)
        text = read_text(Source(draft))
        if text == original or is_valid(document.parse(text)):
            return text
        if not agrees("there are errors; edit it again?"):
            raise PycronError("the crontab has errors, and was not installed")


def _run_editor(editor: str, draft: str) -> None:
    # Ctrl-C is the editor's to act on. The shell's trap keeps it waiting too.
    keys = (signal.SIGINT, signal.SIGQUIT)
    before = {key: signal.signal(key, lambda *_: None) for key in keys}
    try:
        status = subprocess.call(["/bin/sh", "-c", f'trap : INT QUIT; {editor} "$1"', "sh", draft])
    finally:
        for key, handler in before.items():
            signal.signal(key, handler)
    if status:
        raise PycronError(f"the editor ({editor}) exited with {status}")


def _changes(before: Mapping[str, Job], after: Mapping[str, Job]) -> Iterator[str]:
    yield from (f"removed {name}" for name in before if name not in after)
    for name, job in after.items():
        if name not in before or _meaning(job) != _meaning(before[name]):
            verb = "changed" if name in before else "added"
            yield f"{verb} {name}: {describe(job.schedule, job.zone, job.options.after_on)}"


def _meaning(job: Job) -> object:
    return listing_of(job).fingerprint, job.variables
