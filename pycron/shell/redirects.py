"""Where a command line sends its errors."""

import re
from collections.abc import Callable, Iterator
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
    is_truncated: bool = False  # by the command, so all that it then holds is the run's
    may_be_data: bool = False  # stdout has overwritten it


class Routes(NamedTuple):
    """Where a command's output goes, other than to its own stdout and stderr."""

    logs: tuple[LogFile, ...] = ()
    out_of_reach: tuple[str, ...] = ()  # the other places that errors go to, in words
    files: tuple[str, ...] = ()  # every file that either stream goes to
    has_errors_on_stdout: bool = False


class _Kind(Enum):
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
    can_fail: bool  # and so fail the whole command line


def may_redirect_errors(text: str) -> bool:
    """Tell quickly whether `find_routes` could find more than the files that stdout goes to."""
    return _MAY_REDIRECT_ERRORS.search(text) is not None


def is_special_file(path: str) -> bool:
    return _SPECIAL_FILE.match(path) is not None


def written_files(text: str) -> list[str]:
    """List the files that a command line redirects output to, with nothing expanded."""
    script = read_script(text)
    targets = (
        target
        for command in (script.commands if script else ())
        for operator, target in command.redirects
        if "<" not in operator and not _is_to_descriptor(operator, target)
    )
    files = (each.written for each in targets if not is_special_file(each.value or each.written))
    return list(dict.fromkeys(files))


def _is_to_descriptor(operator: str, target: Word) -> bool:
    return operator.endswith("&") and (target.written.isdigit() or target.written == "-")


def find_routes(text: str, shell: str, scope: Scope, is_dash: Callable[[str], bool]) -> Routes:
    """Follow every redirect and pipe of a command line, as its shell would."""
    writers = list(_Reader(is_dash).writers(text, shell, scope, _CAPTURED))
    outputs = [each.stdout for each in writers if each.stdout.kind is _Kind.FILE]
    errors = [each.stderr for each in writers if each.stderr.kind is _Kind.FILE]
    paths = dict.fromkeys(sink.name for sink in errors)
    lost = (each.stderr for each in writers if each.can_fail)
    return Routes(
        logs=tuple(_log_file(path, writers) for path in paths),
        out_of_reach=tuple({sink.name: None for sink in lost if sink.kind is _Kind.ELSEWHERE}),
        files=tuple({sink.name: None for sink in [*outputs, *errors]}),
        has_errors_on_stdout=any(each.stderr.kind is _Kind.STDOUT for each in writers),
    )


def _log_file(path: str, writers: list[_Writer]) -> LogFile:
    """Describe a log. One that is only trimmed afterwards, or after a test, is not truncated."""
    sinks = [sink for each in writers for sink in (each.stdout, each.stderr) if sink.name == path]
    before = takewhile(lambda each: path not in (each.stdout.name, each.stderr.name), writers)
    is_first_for_sure = sinks[0].is_truncated and all(each.can_fail for each in before)
    is_truncated = is_first_for_sure or all(sink.is_truncated for sink in sinks)
    is_overwritten = any(each.stdout == _Sink(_Kind.FILE, path, True) for each in writers)
    return LogFile(path, is_truncated, may_be_data=is_truncated and is_overwritten)


class _Reader:
    """Works out each command's streams, also within `sh -c` and `flock -c`."""

    def __init__(self, is_dash: Callable[[str], bool]) -> None:
        self._is_dash = is_dash

    def writers(
        self, text: str, shell: str, scope: Scope, given: _Streams, depth: int = 0
    ) -> Iterator[_Writer]:
        script = read_script(text)
        if not script:
            if may_redirect_errors(text):
                unknown = _Sink(_Kind.ELSEWHERE, "wherever its command sends them")
                yield _Writer(unknown, unknown, can_fail=True)
            return
        scopes = [each for _, each in walk(script, scope)]
        for index, streams in enumerate(self._streams(script, shell, scopes, given)):
            command = script.commands[index]
            inner = _inner_command(command, scopes[index], shell) if depth < _DEEPEST else None
            if inner:
                yield from self.writers(*inner, scopes[index], streams, depth + 1)
            if not (command.closes or command.is_empty):
                can_fail = not (is_test(command) or script.has_fallback(index))
                yield _Writer(streams["1"], streams["2"], can_fail)

    def _streams(
        self, script: Script, shell: str, scopes: list[Scope], given: _Streams
    ) -> list[_Streams]:
        """Return each command's streams.

        It goes from the end, since a command inherits from the end of its group, and what becomes
        of a pipe depends on the command that reads it.
        """
        commands, enclosing = script.commands, script.enclosing()
        outermost = []
        for command, scope in zip(commands, scopes, strict=True):
            outermost.append(given)
            if command.name == "exec" and len(command.words) == 1:  # it lasts for the rest
                given = self._redirected(command, shell, scope, given)
        found: dict[int, _Streams] = {}
        for index in reversed(range(len(commands))):
            command, end = commands[index], enclosing[index]
            streams = outermost[index] if end is None else found[end]
            if command.then in PIPES and index + 1 in found:
                pipe = _pipe_to(commands[index + 1], scopes[index + 1], found[index + 1])
                streams = streams | {"1": pipe}
            streams = self._redirected(command, shell, scopes[index], streams)
            found[index] = streams | {"2": streams["1"]} if command.then == "|&" else streams
        return [found[index] for index in range(len(commands))]

    def _redirected(self, command: Command, shell: str, scope: Scope, given: _Streams) -> _Streams:
        streams = dict(given)
        for operator, target in command.redirects:
            number = operator[0] if operator[0].isdigit() else "1"
            if "<" in operator:
                continue
            if _is_to_descriptor(operator, target):
                streams[number] = streams.get(target.written, _CLOSED)
                continue
            sink = _sink_of(target, scope, streams, is_truncated=">>" not in operator)
            if "&" not in operator:
                streams[number] = sink
            elif not self._is_dash(shell):  # which takes `&>` for the end of the command
                streams["1"] = streams["2"] = sink
        return streams


def _sink_of(target: Word, scope: Scope, streams: _Streams, *, is_truncated: bool) -> _Sink:
    path = scope.path(scope.value(target))
    if path is None:
        return _Sink(_Kind.ELSEWHERE, target.written)
    if own := _OWN_DESCRIPTOR.fullmatch(path):
        return streams["1" if (own[1] or own[2]) in ("out", "1") else "2"]
    if is_special_file(path):
        return _Sink(_Kind.ELSEWHERE, path)
    return _Sink(_Kind.FILE, path, is_truncated)


def _pipe_to(reader: Command, scope: Scope, its_streams: _Streams) -> _Sink:
    """Return where a pipe leads. Only programs that pass lines on are followed."""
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
    """Return the text that a command gives to a shell of its own, and that shell."""
    if not any(_TEXT_FOLLOWS.fullmatch(word.written) for word in command.words):
        return None
    *_, argv = layers(scope.values(command))
    name = program_name(argv)
    if not _RUNS_TEXT.fullmatch(name):
        return None
    for flag, text in pairwise(argv):
        if text and _TEXT_FOLLOWS.fullmatch(flag or ""):
            return text, shell if name == "flock" else name
    return None
