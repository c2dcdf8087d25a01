"""Decides whether a name, such as API_TOKEN, marks its value as a secret.

The same rules serve variables, flags, headers, query strings, connection strings and JSON keys.
"""

import re
from collections.abc import Collection
from enum import Enum, auto
from functools import lru_cache

# Every name that `_kind_of` recognises contains one of these, so they serve as a quick first test.
CUES = "pass|pw|secret|token|key|auth|cookie|cred|hook|dsn|sig"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_SECRET_WORD = re.compile(
    r".*(?:password|passwd|passphrase|secret|token)|(?!ask|by|com|multi).*pass|.*pwd|dbpw|pw"
    r"|(?:api|access|private|secret|auth|licen[cs]e)key"
)
_URL_WORD = re.compile(r".*webhook|dsn")
# These mark a secret only as a name's last word, as in REDISCLI_AUTH but not SSH_AUTH_SOCK.
_LAST_WORD = re.compile(r"auth|authorization|cookie")
# As a last word these may mark a secret, or only a count as in MAX_TOKENS, so the value decides.
_LAST_WORD_OF_KEY = re.compile(r"credentials?|creds|keys|tokens|secrets|passwords|sig")
# A name such as TOKEN_FILE, with one of these after the secret word, only describes a secret.
_ABOUT = re.compile(
    r"file|path|dir|folder|ur[il]|endpoint|host|id|arn|name|username|type|mode|method|version"
    r"|command|cmd|stdin|fd|header|prefix|policy|algorithm|store|provider|backend|region|enabled"
    r"|issuer|audience|env|required|ttl|timeout|lifetime|expir\w+|length|len|size|count|limit|min|max"
)
_SWITCHES = ("no", "ask", "prompt", "skip", "with", "without", "use", "show", "print", "generate")
_OF_PAGING = ("page", "next", "continuation", "pagination", "sync", "resume")
_SETTING = re.compile(r"(?i)[0-9]{1,3}|true|false|yes|no|on|off|none|null")
_PATH = re.compile(r"(?:~|\.\.?|/[a-z]+)/|.*\.(?:pem|key|json|txt)\Z")
# A password can look like a file name too, so this is tested only for names of `_Kind.KEY`.
_ANY_FILE_NAME = re.compile(r"[\w./-]*[\w-]\.[a-z][a-z0-9]{1,6}")
_SHORTEST_KEY = 16


class _Kind(Enum):
    """What a name says about whether its value is a secret."""

    SECRET = auto()
    URL = auto()  # a secret if its value is a URL
    KEY = auto()  # a secret if its value is long, and no path
    CURSOR = auto()  # a token that most likely only marks a place in a list


def is_secret(name: str, value: str, listed: Collection[str] = ()) -> bool:
    """Tell whether a value is to be masked: it surely is a secret, or it may well be one.

    `listed` is the job's `secrets` option: more names to treat as secret, or with `-` to exempt.
    """
    if is_surely_secret(name, value, listed):
        return True
    is_exempt = f"-{name}" in listed
    kind = None if is_exempt else _kind_of(name)
    if kind is _Kind.KEY:  # SORT_KEY=name and SSH_KEY=~/id are no secrets, so the value decides
        is_file = looks_like_path(value) or _ANY_FILE_NAME.fullmatch(value)
        return len(value.encode(errors="replace")) >= _SHORTEST_KEY and not is_file
    return kind is _Kind.CURSOR  # PAGE_TOKEN is probably harmless, but masking it is safer


def is_surely_secret(name: str, value: str, listed: Collection[str] = ()) -> bool:
    """Return whether a name leaves no doubt that this value is a secret.

    A run may not hand a sure secret on to later jobs, whereas a possible secret is only masked.
    A setting, such as `true` or `5`, counts as a secret only if its name is in `listed`.
    """
    if f"-{name}" in listed:
        return False
    if name in listed:
        return True
    kind = _kind_of(name)
    if kind is _Kind.URL:
        return "://" in value
    return kind is _Kind.SECRET and not _SETTING.fullmatch(value)


def may_be_secret(name: str, listed: Collection[str] = ()) -> bool:
    """Tell whether any value could be a secret under this name."""
    return name in listed or _kind_of(name) is not None


def is_switch(flag: str) -> bool:
    """Tell whether a flag is one that takes no value, like `--no-password` or `--ask-pass`."""
    return re.split("[-_]", flag.lstrip("-").lower())[0] in _SWITCHES


def looks_like_path(value: str) -> bool:
    return _PATH.match(value) is not None


@lru_cache(maxsize=1024)
def _kind_of(name: str) -> _Kind | None:
    """Return the kind of secret that a name suggests, or None if it suggests no secret.

    The name's words are read from the end, and the first that is recognised decides. So in
    `TOKEN_FILE`, FILE shows that the value is no secret. But WEBHOOK and DSN count anywhere.
    """
    if name in ("PWD", "OLDPWD"):  # the shell's working directories
        return None
    words = [word.lower() for word in _WORD.findall(name)]
    if any(map(_URL_WORD.fullmatch, words)):
        return _Kind.URL
    for index, word in reversed(list(enumerate(words))):
        before = words[index - 1] if index else ""
        is_last = words[index + 1 :] in ([], ["base"])  # as in Rails's SECRET_KEY_BASE
        kind = _kind_of_word(word, before, is_last)
        if kind:
            return kind
        if _ABOUT.fullmatch(word):
            return None
    return None


def _kind_of_word(word: str, before: str, is_last: bool) -> _Kind | None:
    """Return the kind of secret that one word of a name suggests, or None.

    The context matters: API_KEY is surely a secret, SORT_KEY only may be, and KEY_SIZE is not.
    `before` is the previous word, and `is_last` says whether this one ends the name.
    """
    if word == "token" and before in _OF_PAGING:
        return _Kind.CURSOR
    is_secret_key = word == "key" and _SECRET_WORD.fullmatch(before + word)
    if _SECRET_WORD.fullmatch(word) or is_secret_key or (is_last and _LAST_WORD.fullmatch(word)):
        return _Kind.SECRET
    is_key = word == "key" and (before or is_last)
    is_vaults_password = (before, word) == ("secret", "id")  # HashiCorp Vault's SECRET_ID
    if is_key or is_vaults_password or (is_last and _LAST_WORD_OF_KEY.fullmatch(word)):
        return _Kind.KEY
    return None
