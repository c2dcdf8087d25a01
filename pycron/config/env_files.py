"""Reads a job's env files, which people also feed to their shell or their application.

A value that begins with a quote is read as a shell reads it. Any other value is the rest of its
line, as written, up to a comment. Outside single quotes, the job's variables are filled in. Syntax
that only a shell could work out, such as `$(date)`, is an error. No error quotes the file, since
it may hold secrets.
"""

import os
import re
from collections import ChainMap
from collections.abc import Mapping

from pycron.config.accounts import find_account
from pycron.config.secret_files import read_file
from pycron.errors import PycronError
from pycron.model.options import Options
from pycron.model.secrets import is_secret
from pycron.shell.quoting import DOUBLE_QUOTED, SINGLE_QUOTED, unquote

_MAX_SIZE = 1 << 20
_BLANKS = r"[^\S\n]*+"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
# A byte-order mark can open any line of files that were joined.
_GAP = re.compile(r"(?:[\s\ufeff]++|#.*+)*+")
_START = re.compile(
    rf"""(?P<export>export[^\S\n]++)?(["']?)(?P<name>[A-Za-z_][\w.:-]*+)\2{_BLANKS}="""
)
_OPENING_QUOTE = re.compile(rf"""{_BLANKS}(?=["'])""")
# One piece of a quoted value: a quotation, an escaped quote as in 'it'\''s', or the rest of a path
# as in "$HOME"/bin. Any other text after a quote, as in "{"a": 1}", does not match. It means that
# the author did not intend the quote to close there.
_PIECE = re.compile(
    rf"""{SINGLE_QUOTED}|{DOUBLE_QUOTED}|\\["']|[/:][\w/:.${{}}-]*+(?!\S)""", re.DOTALL
)
_REST_OF_LINE = re.compile(r".*")
_COMMENT = re.compile(r"\s#")
_EXPANSION = re.compile(
    rf"""(?P<escape>\\.) | \$\$
    | \$(?P<bare>{_NAME})
    | \$\{{(?P<braced>{_NAME})(?::-(?P<fallback>[^{{}}"']*+))?\}}
    | (?P<operator>\$\{{{_NAME}[-:+=?#%/][^{{}}]*+[{{}}])
    | (?P<command>\$\([^()]*+[()] | `[^`]++`)""",
    re.DOTALL | re.VERBOSE,
)
_IF_TEXT = "if it is only text, put the value in single quotes"


def env_file_paths(options: Options) -> list[str]:
    """Return the paths of a job's env files, with its user's home in place of `~`."""
    return [
        os.path.join(_home(options.user), path[2:]) if path.startswith("~/") else path
        for path in options.env_file
    ]


def _home(user: str | None) -> str:
    """Return a user's home folder. With no such user, return our own."""
    account = find_account(user) if user else None
    return account.pw_dir if account else os.path.expanduser("~")


def read_env_text(path: str, user: str | None = None) -> str:
    """Return a file's text with Unix line endings. It is opened with `user`'s rights if given."""
    text = read_file("env-file", path, _MAX_SIZE, user).decode("utf-8-sig", "surrogateescape")
    return re.sub(r"\r\n?", "\n", text)


def read_env_files(
    options: Options,
    user: str | None = None,
    inherited: Mapping[bytes, bytes] = {},
    from_secrets_dir: Mapping[str, str] = {},
) -> dict[str, str]:
    """Return the variables that a job's env files set. They are opened with `user`'s rights.

    A value may refer to a secret from `secrets-dir`, to an earlier line, or to an inherited
    variable. They are searched in that order.
    """
    assigned: dict[str, str] = {}
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in inherited.items()}
    known = ChainMap(dict(from_secrets_dir), assigned, decoded)
    for path in env_file_paths(options):
        _Reader(path, read_env_text(path, user), options, known).read_into(assigned)
    return assigned


class _Reader:
    """Moves through the text of one env file, an assignment at a time."""

    def __init__(self, path: str, text: str, options: Options, known: Mapping[str, str]) -> None:
        self._path = path
        self._text = text
        self._options = options
        self._known = known  # the variables that a value may refer to
        self._position = 0
        self._start = 0  # where the current assignment begins, for errors
        self._name = ""  # the variable that it sets
        # How many more characters may be filled in. A=$A$A would double with each line.
        self._expansion_budget = _MAX_SIZE

    def read_into(self, found: dict[str, str]) -> None:
        """Add each of the file's assignments to `found`."""
        if "\0" in self._text:
            self._start = self._text.index("\0")
            raise self._error("holds a NUL byte", "if the file is UTF-16, save it as UTF-8")
        self._consume(_GAP)
        while self._position < len(self._text):
            self._start = self._position
            start = self._consume(_START)
            if not start:
                raise self._error("is not NAME=value", "begin a comment with #")
            self._name = start["name"]
            if self._consume(_OPENING_QUOTE):
                found[start["name"]] = self._quoted_value(start["name"])
            else:
                found[start["name"]] = self._plain_value(start["name"], bool(start["export"]))
            self._consume(_GAP)

    def _consume(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Match a pattern at the current position, and move past it if it matches."""
        found = pattern.match(self._text, self._position)
        if found:
            self._position = found.end()
        return found

    def _consume_rest_of_line(self) -> str:
        """Move to the end of the line, and return what came before any comment."""
        rest = self._consume(_REST_OF_LINE)
        return _COMMENT.split(rest[0] if rest else "", maxsplit=1)[0].strip()

    def _quoted_value(self, name: str) -> str:
        """Read a value that begins with a quote. It may be several pieces, as in "$HOME"/bin."""
        pieces = []
        piece = self._consume(_PIECE)
        while piece:
            pieces.append(piece[0])
            piece = self._consume(_PIECE)
        if not pieces:
            raise self._error("has a quote that is never closed", 'close it; \\" does not')
        if self._consume_rest_of_line():
            fix = 'look for a missing quote, or write \\" for one inside double quotes'
            raise self._error("has a value that goes on after its closing quote", fix)
        holds_secret = self._is_secret_with_symbols(
            name, unquote("".join(pieces)), is_single_quoted=pieces[0].startswith("'")
        )
        return "".join(self._read_piece(piece, holds_secret) for piece in pieces)

    def _read_piece(self, piece: str, holds_secret: bool) -> str:
        """Return one piece without its quotes. Variables are expanded, except in single quotes."""
        if piece[0] in "'\\":  # in single quotes, or an escaped quote
            return unquote(piece)
        return self._expand(piece.removeprefix('"').removesuffix('"'), holds_secret, is_quoted=True)

    def _plain_value(self, name: str, is_exported: bool) -> str:
        """Read an unquoted value: the rest of the line up to a comment, with variables expanded."""
        written = self._consume_rest_of_line()
        if written.startswith(("\u2018", "\u201c", "\u201e")):
            raise self._error("has a value in curly quotes", f"type straight ones; {_IF_TEXT}")
        # As in `export A=1 B=2`, `export A=1;` and `A=1; export A`.
        sets_another = is_exported and re.search(rf"\s{_NAME}=", written)
        ends_statement = is_exported and written.endswith(";")
        exports_another = re.search(r";\s*+export\s", written)
        if sets_another or ends_statement or exports_another:
            raise self._error("may hold two statements", f"give each its own line; {_IF_TEXT}")
        holds_secret = self._is_secret_with_symbols(name, written, is_single_quoted=False)
        if written.startswith("~/") and "HOME" in self._known and not holds_secret:
            written = "${HOME}" + written[1:]
        return self._expand(written, holds_secret, is_quoted=False)

    def _is_secret_with_symbols(self, name: str, value: str, *, is_single_quoted: bool) -> bool:
        """Tell whether a value is a secret whose `$` or `~` must not be expanded, as in `pa$word`.

        Raise for a secret like `PASSWORD=$OTHER` if OTHER is set. The author may have meant either
        that variable or the text `$OTHER`.
        """
        if "$" not in value and "~" not in value:
            return False
        # `is_secret` knows that SSH_KEY=~/key is a path and no secret. Rewrite SSH_KEY=$HOME/key
        # in that form, so that it counts as a path too.
        with_tilde = re.sub(rf"^\${_NAME}/", "~/", value)
        if not is_secret(name, with_tilde, self._options):
            return False
        names_known_variable = value[0] == "$" and value[1:] in self._known
        if names_known_variable and not is_single_quoted:
            fix = f"write ${{NAME}} for the variable; {_IF_TEXT}"
            raise self._error("has a secret that may be text or another variable", fix)
        return True

    def _expand(self, written: str, holds_secret: bool, is_quoted: bool) -> str:
        """Fill in `$NAME`, `${NAME}` and `${NAME:-text}`, and refuse what needs a shell.

        In a secret, a `$NAME` with no braces is left as text, since passwords often hold a `$`.
        """

        def replace(found: re.Match[str]) -> str:
            """Return what one match of `_EXPANSION` stands for."""
            as_written = found[0]
            if found["command"]:
                fix = f"put a secret in a file of secrets-dir; {_IF_TEXT}"
                raise self._error("has a command, which pycron does not run", fix)
            if found["operator"]:
                fix = f"write ${{NAME}} or ${{NAME:-text}}; {_IF_TEXT}"
                raise self._error("has a form of ${...} that only a shell can read", fix)
            if found["escape"]:  # a backslash escapes only between double quotes
                return unquote(f'"{as_written}"') if is_quoted else as_written
            if as_written == "$$" or (found["bare"] and holds_secret):
                return as_written
            name = found["braced"] or found["bare"]
            if found["fallback"] is not None and not self._known.get(name):
                return self._expand(found["fallback"], holds_secret, is_quoted)
            if name in self._known:
                return self._fill_in(name)
            extends_itself = name == self._name  # as in LIBS=/opt/lib:$LIBS, with no LIBS yet
            return "" if extends_itself else as_written

        return _EXPANSION.sub(replace, written)

    def _fill_in(self, name: str) -> str:
        """Return a variable's value, and count its length against the file's limit."""
        value = self._known[name]
        self._expansion_budget -= len(value)
        if self._expansion_budget < 0:
            raise self._error("brings what is filled in to more than 1 MiB", _IF_TEXT)
        return value

    def _error(self, cause: str, fix: str) -> PycronError:
        """Return an error that gives the line of the current assignment, its cause and its fix.

        The fix is part of the message, since a run that fails to start records no hint.
        """
        line = self._text.count("\n", 0, self._start) + 1
        return PycronError(f"line {line} of env-file {self._path} {cause}; {fix}")
