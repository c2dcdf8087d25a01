"""Following a shell command for as long as it is certain what the shell will do."""

import os
import re
from collections.abc import Iterator, Mapping

from pycron.doctor.finding import Finding
from pycron.doctor.programs import Place, check_directory, check_program
from pycron.shell.script import Command, Script, read_script

# After one of these, the rest may never run, or may mean something else.
_ENDS_CERTAINTY = re.compile(
    r"test|\[\[?|command|which|type|hash|for|case|select|function|eval|\.|source|alias|exit|false"
    r"|return|enable|coproc|mountpoint|grep|pgrep|pidof|ls|stat"
)
_BUILT_IN = re.compile(
    r":|true|echo|printf|cd|pwd|exec|export|unset|set|umask|ulimit|wait|trap|kill|read|readonly"
    r"|shift|times?|local|getopts|jobs|chdir|unalias|break|continue|fg|bg"
)
_BASH_BUILT_IN = re.compile(
    "source|shopt|declare|typeset|let|pushd|popd|disown|builtin|mapfile|readarray"
)
_MAKES_NO_FILE = re.compile("sleep|date|cat|logger|hostname")
_INSTALLS = re.compile(r"apt(-get)?|apk|yum|dnf|pip3?|npm|gem|install|make|ln|cp|mv|mount")
# What comes before the program that each of these runs.
_WRAPPER = re.compile(
    r"(?:exec|nohup|chronic|setsid|env|nice(?: -n ?-?\d+| -\d+)?|ionice(?: -[cn] ?\d)*"
    r"|timeout [\d.]+[smhd]?|flock(?: -[nxs]+| -w ?\d+)* [^-\s]\S*) (?=[^-\s][^\s=]*(?: |$))"
)
_BUSYBOX_LACKS = re.compile(r"<<<|\|&|\{.*")


def check_command(
    text: str, shell: str, place: Place, variables: Mapping[str, str]
) -> Iterator[Finding | None]:
    kind = os.path.basename(os.path.realpath(shell) if "/" in shell else shell)
    script = read_script(text)
    if not script or kind not in ("sh", "dash", "bash", "ash", "busybox"):
        return
    if kind in ("dash", "busybox"):
        yield from _check_syntax(script, shell, kind, variables)
    if kind == "bash" and variables.get("BASH_ENV"):
        return
    # BusyBox may run its own programs without looking at PATH.
    has_applets = kind == "busybox"
    yield from _follow(script, place, has_applets=has_applets, has_cdpath="CDPATH" in variables)


def _check_syntax(
    script: Script, shell: str, kind: str, variables: Mapping[str, str]
) -> Iterator[Finding]:
    names = (each.name or "" for each in script.commands)
    for written in (*script.bashisms, *filter(_BASH_BUILT_IN.fullmatch, names)):
        is_defined = "RANDOM" in written and "RANDOM" in variables
        if (kind == "dash" or _BUSYBOX_LACKS.fullmatch(written)) and not is_defined:
            message = f"{written} is bash syntax, but the job's shell, {shell}, is {kind}"
            yield Finding("error", message, "set SHELL=/bin/bash for the job")


def _follow(
    script: Script, place: Place, *, has_applets: bool, has_cdpath: bool
) -> Iterator[Finding | None]:
    has_changed_files = may_change_files = is_fallback = False
    for index, command in enumerate(script.commands):
        name = os.path.basename(command.name or "")
        if command.keyword or _ENDS_CERTAINTY.fullmatch(name) or (command.words and not name):
            is_guarded = is_fallback or script.has_fallback(index)
            if not (command.keyword or is_guarded or has_changed_files or name):
                yield from _check_redirects(command, place)
            return
        if _may_set("PATH", command):
            place = place._replace(path=None)
        if _may_set("HOME", command):
            place = place._replace(home=None)
        if not (is_fallback or script.has_fallback(index)):
            for program in _programs(command):
                if not (has_changed_files if "/" in program else has_applets):
                    yield check_program(program, place)
            if not has_changed_files:
                yield from _check_redirects(command, place)
                if name == "cd":
                    yield check_directory(_destination(command, place, has_cdpath), "cd", place)
        if name in ("cd", "chdir", "pushd", "popd"):
            target = _destination(command, place, has_cdpath)
            is_sure = command.then in ("&&", ";") and not (command.depth or is_fallback)
            is_there = is_sure and target and os.path.isdir(target)
            place = place._replace(directory=target if is_there else None)
        if _INSTALLS.fullmatch(name):
            place = place._replace(path=None)
        is_harmless = not name or _BUILT_IN.fullmatch(name) or _MAKES_NO_FILE.fullmatch(name)
        may_change_files |= not is_harmless or name == "time" or _writes_program(command, script)
        has_changed_files |= may_change_files and command.then not in ("|", "|&")
        is_fallback = command.then == "||" or (
            is_fallback and bool(command.depth or command.then not in (";", "&"))
        )


def _may_set(variable: str, command: Command) -> bool:
    setters = ("export", "unset", "readonly", "declare", "typeset", "read")
    arguments = command.words[1:] if command.name in setters else ()
    names = [*command.assigned, *(word.written.partition("=")[0] for word in arguments)]
    return any(name == variable or not name.isidentifier() for name in names)


def _writes_program(command: Command, script: Script) -> bool:
    return any(
        target.value == each.name for _, target in command.redirects for each in script.commands
    )


def _destination(command: Command, place: Place, has_cdpath: bool) -> str | None:
    target = command.words[1].value if len(command.words) == 2 else None
    if not target or target[0] == "-" or ".." in target or (has_cdpath and target[0] != "/"):
        return None
    return place.resolve(target)


def _programs(command: Command) -> Iterator[str]:
    """Yield its program, and the one that this runs if it is `nice` or the like."""
    values = [word.value for word in command.words]
    while values and (name := values[0]):
        if not (_BUILT_IN.fullmatch(name) or _BASH_BUILT_IN.fullmatch(name)):
            yield name
        words = [os.path.basename(name), *(re.sub(r"\s", "_", each or "$") for each in values[1:])]
        wrapper = _WRAPPER.match(" ".join(words))
        values = values[wrapper[0].count(" ") :] if wrapper else []


def _check_redirects(command: Command, place: Place) -> list[Finding | None]:
    files = (target.value for operator, target in command.redirects if operator[-1] != "&")
    is_text = any("<<<" in operator for operator, _ in command.redirects)
    paths = [] if is_text else filter(None, map(place.resolve, files))
    return [
        check_directory(os.path.dirname(path), "a redirect", place)
        for path in paths
        if not path.startswith(("/dev/", "/proc/"))
    ]
