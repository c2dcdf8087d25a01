"""`--help`. The man page, the manual and the completions are made from the same `Page`."""

import textwrap
from collections.abc import Iterable, Iterator

from pycron.cli import render
from pycron.cli.commands import COMMANDS, GROUPS, load
from pycron.cli.parsing import HELP, REQUIRED, Parameter, parameters

_INTRODUCTION = """\
Usage: pycron COMMAND [FLAGS] [ARGUMENTS]

Run your crontab, and keep a journal of every run."""
_ENDING = """
Examples:
  pycron check crontab.txt
  pycron run crontab.txt
  pycron logs

`pycron COMMAND --help` shows its flags, and `pycron --version` the version."""


class Page:
    """What a command's docstring and parameters say about it."""

    def __init__(self, name: str) -> None:
        command = load(name)
        prose, _, examples = (command.__doc__ or "").partition("Examples:")
        shown = [each for each in parameters(command).values() if each.text]
        self.name = name
        self.paragraphs = [" ".join(text.split()) for text in prose.strip().split("\n\n")]
        self.summary = self.paragraphs[0]
        self.examples = [line.strip() for line in examples.strip().splitlines()]
        self.flags = [each for each in shown if each.names]
        self.arguments = [each for each in shown if not each.names]
        needed = [spelling(each) for each in self.flags if each.default is REQUIRED]
        arguments = [each.metavar for each in self.arguments]
        self.usage = " ".join([name, *["[FLAGS]"] * bool(self.flags), *arguments, *needed])


def spelling(parameter: Parameter) -> str:
    return f"{', '.join(parameter.names)} {parameter.metavar}".strip()


def meaning(parameter: Parameter) -> str:
    has_default = parameter.default and parameter.default is not REQUIRED
    return parameter.text + (f" Default: {parameter.default}." if has_default else "")


def overview() -> Iterator[str]:
    yield _INTRODUCTION
    for title, names in GROUPS.items():
        rows = [(name, Page(name).summary) for name in names]
        yield from _section(title, rows, max(map(len, COMMANDS)))
    yield _ENDING


def of_command(name: str) -> Iterator[str]:
    page = Page(name)
    yield f"Usage: pycron {page.usage}"
    yield from ("\n" + _wrap(paragraph) for paragraph in page.paragraphs)
    yield "\n" + render.paint("Examples:", "bold")
    yield from (f"  {example}" for example in page.examples)
    for title, shown in (("Arguments", page.arguments), ("Flags", [*page.flags, HELP])):
        if rows := [(spelling(each), meaning(each)) for each in shown]:
            yield from _section(title, rows, max(len(term) for term, _ in rows))


def _section(title: str, rows: Iterable[tuple[str, str]], size: int) -> Iterator[str]:
    yield "\n" + render.paint(f"{title}:", "bold")
    yield from (_wrap(text, f"  {term:<{size}}  ") for term, text in rows)


def _wrap(text: str, lead: str = "") -> str:
    width = max(50, min(render.width(), 100))
    indent = " " * len(lead)
    return textwrap.fill(
        text, width, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
    )
