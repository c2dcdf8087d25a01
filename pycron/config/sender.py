"""Whom mail is from."""

import re

ADDRESS = re.compile(r"\w[\w%+=!'-]*(\.[\w%+=!'-]+)*(@\w[\w-]*(\.[\w-]+)*)?", re.ASCII)


def read_sender(mailfrom: str) -> tuple[str, str]:
    """A name and an address, both empty unless MAILFROM can be a sender."""
    if not mailfrom or ADDRESS.fullmatch(mailfrom):
        return "", mailfrom
    from email.utils import parseaddr

    name, address = parseaddr(mailfrom)
    is_whole = name or address == mailfrom.strip("<> ")  # it makes "ops" of "ops@" and the like
    return (name, address) if is_whole and ADDRESS.fullmatch(address) else ("", "")
