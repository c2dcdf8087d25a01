"""Works out where a command line sends its output and its errors, through redirects and pipes.

A sink is a place that a stream ends up: the job's own stdout or stderr, a file, or somewhere that
pycron cannot read. A log is a file that errors go to. A scope is the directory and the variables
that a command has, and a `Command`'s `then` is the operator after it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from itertools import pairwise, takewhile
from typing import NamedTuple

from pycron.shell.expansion import Scope, walk
from pycron.shell.guards import is_test
from pycron.shell.script import PIPES, Command, Script, read_script
from pycron.shell.words import Word
from pycron.shell.wrappers import layers, program_name

_MAY_REDIRECT_ERRORS = re.compile(r"2>|&>|>&|\|&")
_OWN_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(?:dev|proc/self)/fd/([12])")
_SPECIAL_FILE = re.compile(r"/proc/|/dev/(?!shm/)")
_RUNS_TEXT = re.compile(r"(?:ba|da)?sh|flock")
_TEXT_FOLLOWS = re.compile(r"-[a-z]*c|--command")
_PASSES_LINES_ON = ("tee", "cat", "ts", "sed", "awk", "gawk", "read")
_DEEPEST = 3  # of shells within shells


class LogFile(NamedTuple):
    """A file that errors go to."""

    path: str
    is_truncated: bool = False  # the command empties the file first, so all its text is this run's
    may_be_data: bool = False  # stdout overwrites the file, so it may be a dump and not a log


class Routes(NamedTuple):
    """Where a command's output goes, other than to its own stdout and stderr."""

    logs: tuple[LogFile, ...] = ()
    out_of_reach: tuple[str, ...] = ()  # the other places that errors go to, in words
    files: tuple[str, ...] = ()  # every file that either stream goes to
    has_errors_on_stdout: bool = False


class _Kind(Enum):
    """Names the kinds of sink. STDOUT and STDERR are the job's own, which pycron captures."""

    STDOUT = auto()
    STDERR = auto()
    FILE = auto()
    ELSEWHERE = auto()


class _Sink(NamedTuple):
    kind: _Kind
    name: str = ""  # a file's path, or else words for the place
    is_truncated: bool = False


_Streams = dict[str, _Sink]  # by the descriptor's number
_CAPTURED = {"1": _Sink(_Kind.STDOUT), "2": _Sink(_Kind.STDERR)}
_CLOSED = _Sink(_Kind.ELSEWHERE, "a closed descriptor")


class _Writer(NamedTuple):
    """A simple command's two streams."""

    stdout: _Sink
    stderr: _Sink
    failure_counts: bool  # it is not a test, and no `||` catches its failure


def may_redirect_errors(text: str) -> bool:
    """Tell, without parsing, whether a command line has anything like `2>` that moves stderr."""
    return _MAY_REDIRECT_ERRORS.search(text) is not None


def is_special_file(path: str) -> bool:
    """Tell whether a path is in /proc or /dev, apart from /dev/shm, which holds ordinary files."""
    return _SPECIAL_FILE.match(path) is not None


def written_files(text: str) -> list[str]:
    """List the files that a command line redirects output to, with nothing expanded."""
    script = read_script(text)
    if not script:
        return []
    files = []
    for command in script.commands:
        for operator, target in command.redirects:
            writes_to_path = "<" not in operator and not _is_to_descriptor(operator, target)
            if writes_to_path and not is_special_file(target.value or target.written):
                files.append(target.written)
    return _distinct(files)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _is_to_descriptor(operator: str, target: Word) -> bool:
    """Tell whether a redirect copies or closes a descriptor, as `2>&1` and `2>&-` do."""
    return operator.endswith("&") and (target.written.isdigit() or target.written == "-")


def find_routes(text: str, shell: str, scope: Scope, is_dash: Callable[[str], bool]) -> Routes:
    """Return where a command line's output and errors end up, after its redirects and pipes.

    Errors that go to a log file never reach the scheduler, so it must know where to look for them.
    `is_dash` says whether a shell is dash, which lacks `&>`.
    """
    writers = list(_Reader(is_dash).writers(text, shell, scope, _CAPTURED))
    output_files = [each.stdout.name for each in writers if each.stdout.kind is _Kind.FILE]
    error_files = [each.stderr.name for each in writers if each.stderr.kind is _Kind.FILE]
    out_of_reach = [
        each.stderr.name
        for each in writers
        if each.failure_counts and each.stderr.kind is _Kind.ELSEWHERE
    ]
    return Routes(
        logs=tuple(_log_file(path, writers) for path in _distinct(error_files)),
        out_of_reach=tuple(_distinct(out_of_reach)),
        files=tuple(_distinct(output_files + error_files)),
        has_errors_on_stdout=any(each.stderr.kind is _Kind.STDOUT for each in writers),
    )


def _log_file(path: str, writers: list[_Writer]) -> LogFile:
    """Describe how the commands write to one log.

    The log counts as truncated if a run is sure to empty it before writing to it. All of its text
    then comes from that run. That is so for `a 2>log; b 2>>log`, but not for `a 2>>log; b 2>log`.
    """
    writes = [sink for each in writers for sink in (each.stdout, each.stderr) if sink.name == path]
    before_first_write = takewhile(
        lambda each: path not in (each.stdout.name, each.stderr.name), writers
    )
    # After a test or a `||`, the first write may be skipped, and a later one may append.
    may_skip_first_write = any(not each.failure_counts for each in before_first_write)
    first_write_truncates = writes[0].is_truncated and not may_skip_first_write
    is_truncated = first_write_truncates or all(write.is_truncated for write in writes)
    overwrite = _Sink(_Kind.FILE, path, is_truncated=True)
    is_overwritten_by_stdout = any(each.stdout == overwrite for each in writers)
    return LogFile(path, is_truncated, may_be_data=is_truncated and is_overwritten_by_stdout)


class _Reader:
    """Works out each command's streams, also within `sh -c` and `flock -c`."""

    def __init__(self, is_dash: Callable[[str], bool]) -> None:
        self._is_dash = is_dash

    def writers(
        self, text: str, shell: str, scope: Scope, inherited: _Streams, depth: int = 0
    ) -> Iterator[_Writer]:
        """Yield where each command of a line sends stdout and stderr.

        `inherited` are the streams that the line's shell starts with. The commands inside an
        `sh -c` are yielded too, and `depth` counts how many such shells the line is in.
        """
        script = read_script(text)
        if not script:  # too complex to parse
            if may_redirect_errors(text):
                unknown = _Sink(_Kind.ELSEWHERE, "wherever its command sends them")
                yield _Writer(unknown, unknown, failure_counts=True)
            return
        scopes = [each for _, each in walk(script, scope)]
        for index, streams in enumerate(self._streams(script, shell, scopes, inherited)):
            command = script.commands[index]
            inner = _inner_command(command, scopes[index], shell) if depth < _DEEPEST else None
            if inner:
                inner_text, inner_shell = inner
                yield from self.writers(inner_text, inner_shell, scopes[index], streams, depth + 1)
            if not (command.closes or command.is_empty):  # those run nothing themselves
                failure_counts = not (is_test(command) or script.has_fallback(index))
                yield _Writer(streams["1"], streams["2"], failure_counts)

    def _streams(
        self, script: Script, shell: str, scopes: list[Scope], inherited: _Streams
    ) -> list[_Streams]:
        """Return each command's streams.

        This works from the last command back, since a command's streams depend on later commands.
        In `{ a; } >log`, the redirect that applies to `a` is at the group's end. In
        `a | sed x >log`, it is on `sed`, which reads the pipe.
        """
        commands = script.commands
        group_ends = script.group_ends()
        shell_streams = self._shell_streams(script, shell, scopes, inherited)
        by_index: dict[int, _Streams] = {}
        for index in reversed(range(len(commands))):
            command = commands[index]
            group_end = group_ends[index]
            streams = shell_streams[index] if group_end is None else by_index[group_end]
            reader = index + 1
            if command.then in PIPES and reader < len(commands):
                pipe = _pipe_to(commands[reader], scopes[reader], by_index[reader])
                streams = streams | {"1": pipe}
            streams = self._redirected(command, shell, scopes[index], streams)
            if command.then == "|&":  # bash's short form of `2>&1 |`
                streams = streams | {"2": streams["1"]}
            by_index[index] = streams
        return [by_index[index] for index in range(len(commands))]

    def _shell_streams(
        self, script: Script, shell: str, scopes: list[Scope], streams: _Streams
    ) -> list[_Streams]:
        """Return the shell's own streams at each command. `exec >log` changes them from then on."""
        at_each_command = []
        for command, scope in zip(script.commands, scopes, strict=True):
            at_each_command.append(streams)
            is_bare_exec = command.name == "exec" and len(command.words) == 1
            if is_bare_exec:
                streams = self._redirected(command, shell, scope, streams)
        return at_each_command

    def _redirected(self, command: Command, shell: str, scope: Scope, given: _Streams) -> _Streams:
        """Return the given streams as they are after a command's own redirects."""
        streams = dict(given)
        for operator, target in command.redirects:
            is_input = "<" in operator
            if is_input:
                continue
            number = operator[0] if operator[0].isdigit() else "1"  # `2>` or a plain `>`
            if _is_to_descriptor(operator, target):
                streams[number] = streams.get(target.written, _CLOSED)
                continue
            sink = _sink_of(target, scope, streams, is_truncated=">>" not in operator)
            is_for_both_streams = "&" in operator  # `&>file` or `>&file`
            if not is_for_both_streams:
                streams[number] = sink
            elif not self._is_dash(shell):  # dash has neither form
                streams["1"] = streams["2"] = sink
        return streams


def _sink_of(target: Word, scope: Scope, streams: _Streams, *, is_truncated: bool) -> _Sink:
    """Return the sink that a redirect's file name leads to, following /dev/stdout and the like."""
    path = scope.path(scope.value(target))
    if path is None:
        return _Sink(_Kind.ELSEWHERE, target.written)
    own_stream = _OWN_DESCRIPTOR.fullmatch(path)
    if own_stream:
        is_stdout = own_stream[1] == "out" or own_stream[2] == "1"
        return streams["1" if is_stdout else "2"]
    if is_special_file(path):
        return _Sink(_Kind.ELSEWHERE, path)
    return _Sink(_Kind.FILE, path, is_truncated)


def _pipe_to(reader: Command, scope: Scope, its_streams: _Streams) -> _Sink:
    """Return where the lines end up that are piped to the command `reader`.

    A filter such as `sed` or `tee` passes the lines on to its own stdout. If pycron cannot read
    that stdout, as in `tee log >/dev/null`, the answer for `tee` is its first file. For any other
    program, the lines count as out of pycron's reach.
    """
    argv = scope.values(reader)
    name = program_name(argv)
    if name in _PASSES_LINES_ON and its_streams["1"].kind is not _Kind.ELSEWHERE:
        return its_streams["1"]
    files = [word for word in reader.words[1:] if not word.written.startswith("-")]
    if name == "tee" and files:
        appends = "-a" in argv or "--append" in argv
        return _sink_of(files[0], scope, its_streams, is_truncated=not appends)
    return _Sink(_Kind.ELSEWHERE, f"a pipe to {name}" if name else "a pipe")


def _inner_command(command: Command, scope: Scope, shell: str) -> tuple[str, str] | None:
    """Return the text after `-c` in `sh -c` or `flock -c`, and the shell that will run it.

    Return None for any other command. flock uses `shell`, the one that runs this command.
    """
    if not any(_TEXT_FOLLOWS.fullmatch(word.written) for word in command.words):
        return None
    *_, argv = layers(scope.values(command))  # without wrappers such as `nice`
    name = program_name(argv)
    if not _RUNS_TEXT.fullmatch(name):
        return None
    for flag, text in pairwise(argv):
        if text and _TEXT_FOLLOWS.fullmatch(flag or ""):
            return text, shell if name == "flock" else name
    return None
