"""Writes everything that repeats the CLI or the job options, so that nothing can drift.

Run `make reference` after changing either. A test fails if the files are out of date.
"""

import re
from pathlib import Path

from pycron import __version__
from pycron.cli.commands import COMMANDS, GROUPS
from pycron.cli.help import Page, meaning, spelling
from pycron.model.options import OPTIONS, as_text

ROOT = Path(__file__).parent.parent


def taking(word):
    return tuple(page.name for page in map(Page, COMMANDS) if re.search(word, page.usage))


TAKES_JOB = taking("JOB")
TAKES_FILES = taking("FILE|DIR|CMD")
CHOICES = {
    "--log-format": "text json logfmt",
    "--overlap": "allow skip queue replace",
    "--dialect": "debian cronie busybox supercronic",
    "--compare": "debian cronie busybox supercronic",
    "--crond": "busybox cronie",
}
STAND_INS = "cron crond crontab supercronic"


def commands():
    return list(map(Page, COMMANDS))


def default_of(option):
    if option.default in (None, ()):
        return ""
    return as_text(option.kind.write(option.default)).replace(" ", ",")


def takes_path(flag):
    return flag.metavar in ("FILE", "DIR")


def roff(text):
    return text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace(". ", ".\n")


def filled(text):
    """mandoc wants source lines under 80 bytes."""
    return "\n".join(re.findall(r"(?m)(.{1,76})(?: |$)", roff(text)))


def grouped(heading, describe):
    for title, names in GROUPS.items():
        yield heading(title)
        yield from describe(map(Page, names))


def man_commands(pages):
    for command in pages:
        yield f".SS {roff(command.usage)}"
        yield "\n.PP\n".join(map(filled, command.paragraphs))
        for flag in command.flags:
            yield f'.TP\n.B "{roff(spelling(flag))}"\n{filled(meaning(flag))}'
        yield "\n".join([".PP", ".EX", *map(roff, command.examples), ".EE"])


def man_options():
    for option in OPTIONS.values():
        default = f" Default: {default_of(option)}." if default_of(option) else ""
        yield f".TP\n.BR {roff(option.key)} ={roff(option.kind.label)}"
        yield filled(f"{option.meaning}.{default}")


def cell(text):
    return text.replace("|", "\\|")


def markdown_index():
    yield "| Group | Commands |\n|---|---|"
    for title, names in GROUPS.items():
        yield f"| {title} | {', '.join(f'[`{name}`](#{name})' for name in names)} |"
    yield ""


def markdown_commands(pages):
    shared = ("--json", "--state-dir", "--redis", "--cluster")
    for command in pages:
        yield f"### {command.name}\n\n`pycron {command.usage}`\n"
        yield from (f"{paragraph}\n" for paragraph in command.paragraphs)
        if own := [flag for flag in command.flags if flag.names[-1] not in shared]:
            yield "| Flag | Meaning |\n|---|---|"
            yield from (f"| `{cell(spelling(flag))}` | {meaning(flag)} |" for flag in own)
            yield ""
        if common := [f"`{flag.names[-1]}`" for flag in command.flags if flag not in own]:
            yield f"It {'also ' * bool(own)}takes {', '.join(common)}.\n"


def markdown_options():
    yield "| Option | Value | Meaning | Default |\n|---|---|---|---|"
    for option in OPTIONS.values():
        default = f"`{default_of(option)}`" if default_of(option) else ""
        yield f"| `{option.key}` | `{cell(option.kind.label)}` | {option.meaning} | {default} |"


def bash():
    every = commands()
    flags = [flag for command in every for flag in command.flags]
    valued = sorted({name for flag in flags if flag.metavar for name in flag.names})
    paths = sorted({flag.names[-1] for flag in flags if takes_path(flag)})
    yield "_pycron() {"
    yield "    local word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} words="
    yield "    if ((COMP_CWORD == 1)); then"
    yield f"        words='{' '.join(COMMANDS)} --help --version'"
    yield "    elif [[ $word == -* ]]; then\n        case $command in"
    for command in every:
        names = " ".join(name for flag in command.flags for name in flag.names)
        yield f"            {command.name}) words='{names} --help' ;;"
    yield "        esac\n    else\n        case ${COMP_WORDS[COMP_CWORD - 1]} in"
    yield from (f"            {flag}) words='{values}' ;;" for flag, values in CHOICES.items())
    yield f"            {'|'.join(paths)}) compopt -o default; return ;;"
    free_text = [name for name in valued if name not in [*paths, *CHOICES]]
    yield f"            {'|'.join(free_text)}) return ;;"
    yield "            *) case $command in"
    yield f"                {'|'.join(TAKES_JOB)})"
    yield "                    # Not compgen -W, which would expand whatever a name holds."
    yield "                    local name\n                    while IFS= read -r name; do"
    yield """                        [[ $name == "$word"* ]] &&"""
    yield """                            COMPREPLY+=("$(printf %q "$name")")"""
    yield "                    done < <(pycron ls --names 2>/dev/null)"
    yield "                    return ;;"
    yield f"                {'|'.join(TAKES_FILES)}) compopt -o default; return ;;"
    yield f"                compat) words='{STAND_INS}' ;;"
    yield "            esac ;;\n        esac\n    fi"
    yield """    COMPREPLY=($(compgen -W "$words" -- "$word"))\n}\ncomplete -F _pycron pycron"""


def quoted(text):
    return "'" + text.replace("'", "'\\''") + "'"


def zsh():
    every = commands()
    yield "_pycron_jobs() {\n  local -a names"
    yield """  names=(${(f)"$(pycron ls --names 2>/dev/null)"})\n  compadd -a names\n}\n"""
    yield "if (( CURRENT == 2 )); then\n  local -a known=("
    yield from (f"    {quoted(f'{command.name}:{command.summary}')}" for command in every)
    yield "  )\n  _describe command known\n  return\nfi\n"
    yield "shift words\n(( CURRENT-- ))\ncase $words[1] in"
    for command in every:
        specs = []
        for flag in command.flags:
            values = CHOICES.get(flag.names[-1])
            action = f"({values})" if values else "_files" * takes_path(flag)
            value = f":{flag.metavar.replace(':', ' ')}:{action}" if flag.metavar else ""
            specs += [f"{'*' * flag.is_list}{name}[{flag.text}]{value}" for name in flag.names]
        if command.name in TAKES_JOB + TAKES_FILES:
            specs.append(":job:_pycron_jobs" if command.name in TAKES_JOB else "*:file:_files")
        specs += [f":program:({STAND_INS})"] * (command.name == "compat")
        yield " \\\n    ".join([f"  {command.name}) _arguments", *map(quoted, specs)]) + " ;;"
    yield "esac"


def fish():
    def within(*names):
        return f"complete -c pycron -n '__fish_seen_subcommand_from {' '.join(names)}'"

    yield "complete -c pycron -f"
    yield f"{within(*TAKES_JOB)} -a '(pycron ls --names 2>/dev/null)'"
    yield f"{within(*TAKES_FILES)} -F"
    yield f"{within('compat')} -a '{STAND_INS}'"
    for command in commands():
        summary = quoted(command.summary)
        yield f"complete -c pycron -n __fish_use_subcommand -a {command.name} -d {summary}"
        for flag in command.flags:
            names = " ".join(
                f"-l {name[2:]}" if name[1] == "-" else f"-s {name[1]}" for name in flag.names
            )
            values = CHOICES.get(flag.names[-1])
            value = f" -xa '{values}'" if values else " -rF" if takes_path(flag) else " -x"
            names += value if flag.metavar else ""
            yield f"{within(command.name)} {names} -d {quoted(flag.text)}"


def between_markers(path, lines):
    """The file, with what lies between its two marker comments replaced."""
    head, begin, _, end, tail = re.split(
        r"(?m)^(.*(?:BEGIN|END) GENERATED.*\n)", (ROOT / path).read_text()
    )
    head = re.sub(r'"pycron [0-9][^"]*"', f'"pycron {__version__}"', head)
    return head + begin + "\n".join(lines) + "\n" + end + tail


def generated_files():
    man = grouped(lambda title: f'.SH "COMMANDS: {title.upper()}"', man_commands)
    manual = [*markdown_index(), *grouped(lambda title: f"## {title}\n", markdown_commands)]
    notice = "# Generated from the CLI by `make reference`."
    return {
        "man/pycron.1": between_markers("man/pycron.1", man),
        "man/pycron.5": between_markers("man/pycron.5", man_options()),
        "docs/commands.md": between_markers("docs/commands.md", manual),
        "docs/jobs.md": between_markers("docs/jobs.md", markdown_options()),
        "completions/pycron.bash": "\n".join([notice, *bash(), ""]),
        "completions/_pycron": "\n".join(["#compdef pycron", notice, *zsh(), ""]),
        "completions/pycron.fish": "\n".join([notice, *fish(), ""]),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        (ROOT / path).write_text(text)
