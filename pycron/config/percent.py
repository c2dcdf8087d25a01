"""The `%` sign, which cron reads as the end of the command and the start of its input."""

import re

from pycron.config.dialects import Dialect
from pycron.shell.quoting import ends_inside_quotes

_BEFORE_BARE_PERCENT = re.compile(r"(?:[^\\%]++|\\.)*+(?=%)")


def split_input(text: str, dialect: Dialect) -> tuple[str, str | None]:
    """Return the command, and its standard input if it has any."""
    if dialect.percent == "literal" or ("%" not in text and "\\" not in text):
        return text, None
    bare = _BEFORE_BARE_PERCENT.match(text)
    if not bare or (dialect.percent == "unless-quoted" and _is_literal(text, bare.end())):
        return _unescape(text, dialect), None
    stdin = re.sub(r"\\%|%", lambda found: "\n" if found[0] == "%" else "%", text[bare.end() + 1 :])
    if stdin and not stdin.endswith("\n"):
        stdin += "\n"
    return _unescape(bare[0], dialect), stdin or None


def _unescape(command: str, dialect: Dialect) -> str:
    escaped = "%\\" if dialect.halves_backslashes else "%"
    return re.sub(r"\\(.)", lambda found: found[1] if found[1] in escaped else found[0], command)


def _is_literal(text: str, at: int) -> bool:
    """Tell whether cutting the line here could only break the command."""
    word = re.split(r"\s", text[:at])[-1]
    is_url_escape = "://" in word and re.match("[0-9A-Fa-f]{2}", text[at + 1 : at + 3])
    return bool(word.startswith("+") or is_url_escape) or ends_inside_quotes(text[:at])
