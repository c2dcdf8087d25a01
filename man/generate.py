"""Writes everything that repeats the CLI or the job options, so that nothing can drift.

Run `make reference` after changing either. A test fails if the files are out of date.
"""

import re
from pathlib import Path

import typer

from pycron import __version__
from pycron.cli.app import build_command
from pycron.cli.commands import COMMANDS, GROUPS
from pycron.cli.usage import spelling
from pycron.model.options import OPTIONS, as_text

ROOT = Path(__file__).parent.parent


class Page:
    """A typer command's help, in the parts that the man page and the manual lay out."""

    def __init__(self, name):
        command = build_command(name)
        prose, _, examples = command.help.partition("\b\nExamples:")
        self.name = name
        self.usage = " ".join([name, *command.collect_usage_pieces(typer.Context(command))])
        self.paragraphs = [" ".join(text.split()) for text in prose.strip().split("\n\n")]
        self.examples = [line.strip() for line in examples.strip().splitlines()]
        self.flags = command.flags


def meaning(flag):
    return f"{flag.help} Default: {flag.default}." if flag.default else flag.help


def commands():
    return list(map(Page, COMMANDS))


def default_of(option):
    if option.default in (None, ()):
        return ""
    return as_text(option.kind.write(option.default)).replace(" ", ",")


def roff(text):
    return text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace(". ", ".\n")


def filled(text):
    """Wrap the text, since mandoc wants source lines under 80 bytes."""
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
        own = [flag for flag in command.flags if flag.opts[-1] not in shared]
        common = [f"`{flag.opts[-1]}`" for flag in command.flags if flag not in own]
        if own:
            yield "| Flag | Meaning |\n|---|---|"
            yield from (f"| `{cell(spelling(flag))}` | {meaning(flag)} |" for flag in own)
            yield ""
        if common:
            verb = "also takes" if own else "takes"
            yield f"It {verb} {', '.join(common)}.\n"


def markdown_options():
    yield "| Option | Value | Meaning | Default |\n|---|---|---|---|"
    for option in OPTIONS.values():
        default = f"`{default_of(option)}`" if default_of(option) else ""
        yield f"| `{option.key}` | `{cell(option.kind.label)}` | {option.meaning} | {default} |"


def between_markers(path, lines):
    """Return the file, with what lies between its two marker comments replaced."""
    head, begin, _, end, tail = re.split(
        r"(?m)^(.*(?:BEGIN|END) GENERATED.*\n)", (ROOT / path).read_text()
    )
    head = re.sub(r'"pycron [0-9][^"]*"', f'"pycron {__version__}"', head)
    return head + begin + "\n".join(lines) + "\n" + end + tail


def generated_files():
    man = grouped(lambda title: f'.SH "COMMANDS: {title.upper()}"', man_commands)
    manual = [*markdown_index(), *grouped(lambda title: f"## {title}\n", markdown_commands)]
    return {
        "man/pycron.1": between_markers("man/pycron.1", man),
        "man/pycron.5": between_markers("man/pycron.5", man_options()),
        "docs/reference/commands.md": between_markers("docs/reference/commands.md", manual),
        "docs/reference/jobs.md": between_markers("docs/reference/jobs.md", markdown_options()),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        (ROOT / path).write_text(text)
