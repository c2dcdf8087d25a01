"""What a scheduler hands to the one that replaces it in `pycron restart`.

This is a stored format: every later release must read it. It is written as `named` JSON, so a field
may be added with a default, and anything else needs a new `VERSION`. It holds only what the journal
lacks. That includes secrets, so a handover is never written to disk. Times are on the monotonic
clock.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pycron.masking.masker import MaskerState
from pycron.model.job import Origin
from pycron.model.notice import Notice
from pycron.model.process import Identity, SavedChild
from pycron.model.reason import Reason
from pycron.model.run import Run, RunState

VERSION = 1


class SavedJob(NamedTuple):
    """A job as it was when a run began, whatever has been edited since."""

    name: str
    trigger: str
    command: str
    options: str  # JSON, for `restore_options`, with nothing masked
    origin: Origin
    variables: Mapping[str, str] = {}


class SavedStream(NamedTuple):
    """How far stdout or stderr has got through masking, logging and the search for errors."""

    stream: int
    masker: MaskerState | None = None
    unlogged: bytes = b""  # an unfinished line
    error_lines: Sequence[str] = ()
    unscanned: bytes = b""  # what the search for errors has yet to judge
    for_pattern: bytes | None = None  # the text that the job's own `error-pattern` will search


class SavedOutput(NamedTuple):
    """What is known of a run's output. The text so far is in the journal."""

    total: int = 0
    tail: bytes = b""
    secrets: Sequence[str] = ()
    for_mail: bytes | None = None
    streams: Sequence[SavedStream] = ()
    has_errors_on_stdout: bool = False
    has_guard: bool = False  # its command starts with a test, such as `test -e FILE &&`
    has_refusal: bool = False  # that test failed, so the rest of the command did not run


class SavedFiles(NamedTuple):
    """The files that a run writes to, and how they were before it began."""

    routes: str  # a `Routes`, as JSON
    inspection: str  # an `Inspection`, as JSON
    directory: str
    identity: Identity | None = None
    was_alone: bool = True  # no other job of the same owner wrote to them meanwhile


class SavedValuesFile(NamedTuple):
    """The open file to which a run writes the values that it hands on to its followers."""

    descriptor: int
    path: str | None = None


class SavedRun(NamedTuple):
    """A run that is still going. Its process is the `SavedChild` that has the run's marker."""

    run: Run
    job: SavedJob
    output: SavedOutput
    files: SavedFiles | None = None
    values: SavedValuesFile | None = None
    timeout_at: float | None = None
    # If the scheduler is ending the run, as at a timeout: the state that it will end in, and why.
    verdict: RunState | None = None
    reason: Reason | None = None


class SavedNotice(NamedTuple):
    """A mail, ping or Sentry event that has yet to be sent, with its job."""

    notice: Notice
    job: SavedJob


class SavedText(NamedTuple):
    """The last good text of a file of jobs, in case the file is broken during the restart."""

    source: str  # a `Source`, as JSON
    text: str


class Handover(NamedTuple):
    """All that the new scheduler needs to carry on the old one's runs and connections."""

    format: int
    version: str  # of the pycron that is being replaced
    token: str
    asked_by: str
    descriptor_limit: int  # that jobs get; the scheduler's own may have been raised
    descriptors: Mapping[str, int] = {}  # locks, sockets and the log, by name
    children: Sequence[SavedChild] = ()
    runs: Sequence[SavedRun] = ()
    notices: Sequence[SavedNotice] = ()
    texts: Sequence[SavedText] = ()

    @property
    def all_descriptors(self) -> list[int]:
        """Return every file descriptor that must stay open across the `exec`."""
        pipes = [pipe.descriptor for child in self.children for pipe in child.pipes]
        files = [run.values.descriptor for run in self.runs if run.values]
        return [*self.descriptors.values(), *pipes, *files]


class Rehearsal(NamedTuple):
    """What a scheduler sends to the installed pycron, to check that it could take over."""

    format: int  # of the handover to come
    settings: str  # as JSON
    layout: int | None = None  # of the cluster's keys
    known_errors: Sequence[str] = ()  # where the files have errors that are already tolerated


class Successor(NamedTuple):
    """The installed pycron's answer to a rehearsal: how to start it, or why it cannot take over."""

    version: str
    argv: Sequence[str] = ()  # the words that start its scheduler
    refusal: str | None = None
    hint: str | None = None
