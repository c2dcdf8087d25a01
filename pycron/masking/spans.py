"""Finds the secrets in a text by what stands beside them: a name, a flag or a URL.

A span is the start and end of a secret in the text. `listed` is the job's `secrets` option: more
names to treat as secret, or with `-` to exempt.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from pycron.masking import MASK, names
from pycron.shell.fragments import (
    Span,
    assigned_value,
    next_operand,
    starts_with_expansion,
    strip_quotes,
    word_at,
)

# People leave a slash in a password unescaped. But in `host:8080/`, the digits are a port.
_URL_LOGIN = re.compile(
    r"(?i)(https?)?://(?P<user>[^\s/:@'\"]{0,200})"
    r"(?::(?P<password>[^\s/]{0,2000}|(?![0-9]*+/|\$)[^\s@]{1,200}))?@"
)
# A name such as `git` or `deploy`, or anything too short to be a token.
_PLAIN_USER = re.compile(r"[A-Za-z._-]{1,15}|.{0,5}")
# Services whose URL is itself the secret.
_SECRET_URL = re.compile(
    r"://(?:hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot"
    r"|hc-ping\.com/)"
    r"([\w/:$-]+)"
)
# `user:password@tcp(host)`, as Go's MySQL driver takes it.
_GO_LOGIN = re.compile(r"(?<![\w.-])[\w.-]++:([^\s@]{1,200})@(?:tcp|unix)\(")
_BEARER = re.compile(r"(?i)\b(?:bearer|authorization: *(?:basic|token)) +([\w.~+/=:|-]+)")
_ASSIGNED = re.compile(r"(?<![\w-])([\w-]++)=")
_FLAG = re.compile(r"-(?<![\w-]-)[\w-]++(?=[ \t\\])")
# A key of JSON or of a Python dict, whose quotes may be escaped for the shell.
_KEY = re.compile(r"""(\\?["'])([\w.-]++)\1\s*+:\s*+(\\?["']|(?=[0-9]))""")
# Lower-case words before a colon are most often prose, unless they are given as a header.
_HEADER = re.compile(r"""(?:^|(-H ?|--header[ =])?(["']))([\w-]++): *+(?![/\s])""", re.MULTILINE)
_LONGEST_VALUE = 2000
# Flags such as -p take a secret only in some programs. This maps those programs to their flag.
# With -e, -f or -d, sshpass has no password among its words, so a later -p is its command's.
_SHORT_FLAGS = {
    r"mysql\w*|mariadb[\w-]*|7z[ar]?|rar": r"-p(?=\S)",
    r"sshpass(?! -[efd])|mongo\w*|(?:docker|podman) login": r"-p ?",
    r"curl|lftp|smbclient|http": r"(?:-[A-Za-z]*u|-U|--(?:proxy-)?user)[ =]?",
    r"redis-cli|valkey-cli": r"-a ?",
    r"zip|unzip|sqlcmd|bcp|mosquitto_pub": r"-P ?",
    r"openssl": r"-k ",
}
# A program's name stands alone or follows `bin/`, so that /var/lib/mysql is not taken for one.
_PROGRAM = re.compile(
    rf"(?:(?<![\w/.=-])|(?<=bin/))(?:{'|'.join(f'({each})' for each in _SHORT_FLAGS)}) "
)
_FLAG_OF_PROGRAM = [
    re.compile(rf"(?:[^|;&\n]{{0,{_LONGEST_VALUE}}}? )??{flag}") for flag in _SHORT_FLAGS.values()
]
_USER_THEN_PASSWORD = re.compile(r"""["']?[^\s:,%'"]*[:,%]""")
_MAY_HAVE_SHORT_FLAG = re.compile(f" (?:{'|'.join(_SHORT_FLAGS.values())})")
_MAY_HAVE_NAME = re.compile(names.CUES)


def find_secret_spans(text: str, listed: Collection[str] = ()) -> list[Span]:
    """Return where the secrets stand. A reference such as `$API_TOKEN` is not a secret.

    Each `if` is only a quick test that spares most texts the search below it.
    """
    lower = text.lower()
    spans: list[Span] = []
    if listed or _MAY_HAVE_NAME.search(lower):
        for find in (_assigned_values, _flag_values, _key_values, _header_values):
            spans += find(text, listed)
    if _MAY_HAVE_SHORT_FLAG.search(text):
        spans += _short_flag_values(text)
    if "://" in text:
        spans += _in_urls(text)
    if "@tcp(" in text or "@unix(" in text:
        spans += (found.span(1) for found in _GO_LOGIN.finditer(text))
    if "bearer" in lower or "authorization" in lower:
        spans += (found.span(1) for found in _BEARER.finditer(text))
    return [span for span in spans if _is_literal(text[span[0] : span[1]])]


def without_secrets(text: str, listed: Collection[str] = ()) -> str:
    """Return the text with each secret in it replaced by the mask."""
    spans = find_secret_spans(text, listed)
    return hide(text, spans) if spans else text


def hide(text: str, spans: Iterable[Span]) -> str:
    """Return the text with these spans replaced by the mask. Spans that overlap get one."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            parts += text[position:start], MASK
        position = max(position, end)
    return "".join(parts) + text[position:]


def secret_forms_in(text: str, listed: Collection[str] = ()) -> Iterator[str]:
    """Yield each secret in a text in four forms: as written, unquoted, unescaped and URL-decoded.

    A job prints a secret as it received it, so `p%40ss` in its command may come out as `p@ss`.
    """
    for start, end in find_secret_spans(text, listed):
        written = text[start:end]
        forms = [written, strip_quotes(written), re.sub(r"\\(.)", r"\1", written)]
        yield from dict.fromkeys([*forms, _percent_decoded(written)])


def has_url_password(text: str) -> bool:
    return any(found["password"] for found in _URL_LOGIN.finditer(text))


def _is_literal(written: str) -> bool:
    """Return whether this is a value itself, and not empty or a reference such as `$TOKEN`."""
    return bool(strip_quotes(written)) and not starts_with_expansion(written)


def _percent_decoded(text: str) -> str:
    """Decode `%XX` as `urllib.parse.unquote` does, without making the scheduler load urllib."""
    if "%" not in text:
        return text
    raw = text.encode(errors="surrogateescape")
    raw = re.sub(b"%([0-9A-Fa-f]{2})", lambda found: bytes([int(found[1], 16)]), raw)
    return raw.decode(errors="surrogateescape")


def _in_urls(text: str) -> Iterator[Span]:
    """Find a URL's password, a token in place of its user, and the secret path of a webhook."""
    for found in _URL_LOGIN.finditer(text):
        http_scheme, user, password = found.groups()
        if password:
            yield found.span("password")
        is_token_alone = password in (None, "", "x-oauth-basic")  # GitHub's dummy password
        if http_scheme and is_token_alone and not _PLAIN_USER.fullmatch(user):
            yield found.span("user")
    yield from (found.span(1) for found in _SECRET_URL.finditer(text))


def _assigned_values(text: str, listed: Collection[str]) -> Iterator[Span]:
    """Find `NAME=value`: of a variable, a flag, a query or a connection string."""
    end = 0  # of the last secret found; a `NAME=` inside that secret is skipped
    for name in _ASSIGNED.finditer(text):
        # The name is tried first, since reading every value would take quadratic time.
        if name.start() < end or not names.may_be_secret(name[1], listed):
            continue
        start, stop = assigned_value(text, name.start(), name.end())
        if names.is_secret(name[1], strip_quotes(text[start:stop]), listed):
            end = stop
            yield start, stop


def _flag_values(text: str, listed: Collection[str]) -> Iterator[Span]:
    """Find the value in `--token VALUE`.

    The word after a flag may be an unrelated argument. So a path is left alone, and so is whatever
    follows a switch such as `--no-password`.
    """
    end = 0  # of the last secret found; a flag inside that secret is skipped
    # In `mysql -pMyPassword orders`, `-pMyPassword` is no flag's name, and `orders` is no secret.
    flags_with_value_attached = {start - len("-p") for start, _ in _short_flag_values(text)}
    for flag in _FLAG.finditer(text):
        name = flag[0]
        is_part_of_a_secret = flag.start() < end or flag.start() in flags_with_value_attached
        if is_part_of_a_secret or not names.may_be_secret(name, listed) or names.is_switch(name):
            continue
        start, stop = next_operand(text, flag.end()) or (0, 0)
        value = strip_quotes(text[start:stop])
        if value and names.is_secret(name, value, listed) and not names.looks_like_path(value):
            end = stop
            yield start, stop


def _key_values(text: str, listed: Collection[str]) -> Iterator[Span]:
    """Find `"password": "VALUE"`."""
    for key in _KEY.finditer(text):
        _, name, quote = key.groups()  # the quote that opens the value, or none for a number
        if not names.may_be_secret(name, listed):
            continue
        pattern = re.compile(_value_pattern(quote))
        value = pattern.match(text, key.end(), key.end() + 10 * _LONGEST_VALUE)
        if value and names.is_secret(name, value[0], listed):
            yield value.span()


def _value_pattern(quote: str) -> str:
    """Return a pattern for a string's text up to its closing quote, or with no quote a number."""
    if not quote:
        return "[0-9]+"
    character = r"(?:\\.|.)" if quote == '"' else "."  # a backslash can escape a double quote
    return rf"{character}*?(?={re.escape(quote)})"


def _header_values(text: str, listed: Collection[str]) -> Iterator[Span]:
    """Find the value in an HTTP header such as `X-API-Key: VALUE`.

    The header must fill a line or a quoted string. A scheme such as `Bearer` is left visible.
    """
    for header in _HEADER.finditer(text):
        header_flag, quote, name = header.groups()  # the flag is `-H` or `--header`, if any
        is_prose = not header_flag and name.isalpha() and not name.isupper()  # "Token: expired"
        if is_prose or not names.may_be_secret(name, listed):
            continue
        value = text[header.end() : header.end() + _LONGEST_VALUE].partition(quote or "\n")[0]
        _, _, after_first_word = value.partition(" ")
        is_reference = after_first_word.startswith("$")  # as in `Bearer $TOKEN`
        if not is_reference and names.is_secret(name, value, listed):
            scheme = re.match(r"(?i)(?:basic|bearer|token) +", value)
            scheme_length = scheme.end() if scheme else 0
            yield header.end() + scheme_length, header.end() + len(value)


def _short_flag_values(text: str) -> Iterator[Span]:
    """Find `mysqldump -pVALUE`, `curl -u me:VALUE` and the like."""
    for program in _PROGRAM.finditer(text):
        row = (program.lastindex or 1) - 1  # `_PROGRAM` has a group for each row of `_SHORT_FLAGS`
        flag = _FLAG_OF_PROGRAM[row].match(text, program.end())
        if not flag:
            continue
        start, stop = word_at(text, flag.end())
        takes_user = re.search(r"(?:[uU]|user)[ =]?$", flag[0])
        if not takes_user:
            yield start, stop
            continue
        # The word is `user:password`, and only the password is a secret.
        user = _USER_THEN_PASSWORD.match(text, start, stop)
        if user:
            is_quoted_whole = text[start] in "'\"" and text[stop - 1] == text[start]
            end = stop - 1 if is_quoted_whole else stop
            yield user.end(), end
