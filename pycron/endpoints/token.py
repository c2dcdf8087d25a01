"""Keeps the dashboard's token and address in the state directory, and builds its sign-in link.

`folder` is the state directory. An address is HOST:PORT, `root` is the path that the dashboard is
served under, and a location is the two together.
"""

import contextlib
import os
import sys

from pycron.config.secret_files import given_credential
from pycron.errors import PycronError
from pycron.journal.location import WEB_ADDRESS
from pycron.model.settings import parse_address

DEFAULT_ADDRESS = "127.0.0.1:8080"
_TOKEN_FILE = "web-token"
# Appended to the saved location if the token came from this variable, and so is in no file.
_FROM_VARIABLE = " PYCRON_WEB_TOKEN"


def find_token(folder: str) -> str:
    """Return PYCRON_WEB_TOKEN, or else the saved token, which is made on first use."""
    token = _given_token()
    if token:
        return token
    path = os.path.join(folder, _TOKEN_FILE)
    if not _read(path):
        _write(path, os.urandom(24).hex())
    return _read(path)


def _given_token() -> str:
    """Return the token that the user has given as PYCRON_WEB_TOKEN, or "" if there is none."""
    return (given_credential("PYCRON_WEB_TOKEN") or "").strip()


def link_to_last_server(folder: str, address: str | None, root: str) -> str:
    """Return the sign-in link of the dashboard that was started last, for `pycron web --link`.

    `address` and `root`, if given, replace the address and the path that were saved for it.
    """
    saved = _read(os.path.join(folder, WEB_ADDRESS))  # such as "127.0.0.1:8080/cron"
    has_unsaved_token = saved.endswith(_FROM_VARIABLE)
    if has_unsaved_token and not _given_token():
        hint = "set it here too, or paste it into the sign-in page"
        raise PycronError("the dashboard was started with PYCRON_WEB_TOKEN", hint)
    saved_address, slash, path = saved.removesuffix(_FROM_VARIABLE).partition("/")
    address = address or saved_address or DEFAULT_ADDRESS
    root = root or slash + path
    return _sign_in_link(folder, _url(address) + root)


def _url(address: str) -> str:
    """Return the URL of an address. For one that means every interface, use loopback."""
    host, port = parse_address(address)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    is_ipv6 = ":" in host
    return f"http://[{host}]:{port}" if is_ipv6 else f"http://{host}:{port}"


def _sign_in_link(folder: str, url: str) -> str:
    from urllib.parse import quote  # imported late, since the scheduler never needs it

    return f"{url}/signin?token={quote(find_token(folder), safe='')}"


def announce(folder: str, address: str, root: str) -> str:
    """Save the dashboard's location, and return a line that tells the user where it is.

    Logs are shipped and shared, so the sign-in link is shown only to a person at a terminal.
    """
    url = _url(address) + root
    link = _sign_in_link(folder, url)
    with contextlib.suppress(OSError):
        _save_location(folder, address + root)
    if sys.stderr.isatty() and sys.stdout.isatty():
        return f"Dashboard: {link}"
    return f"Dashboard: {url} (`pycron web --link` prints the sign-in link)"


def restore_files(folder: str, location: str, token: str) -> None:
    """Save the location and the token again, if the location's file has gone.

    `pycron web --link` needs both to lead to this server.
    """
    with contextlib.suppress(OSError, PycronError):
        if os.path.exists(os.path.join(folder, WEB_ADDRESS)):
            return
        if not _given_token():  # a token that the user has given is never saved
            _write(os.path.join(folder, _TOKEN_FILE), token)
        _save_location(folder, location)


def _save_location(folder: str, location: str) -> None:
    suffix = _FROM_VARIABLE if _given_token() else ""
    _write(os.path.join(folder, WEB_ADDRESS), location + suffix)


def _read(path: str) -> str:
    """Return a small file's text, or "" if it is missing. A symbolic link is refused."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW)) as file:
            return file.read(1000).strip()
    except FileNotFoundError:
        return ""


def _write(path: str, text: str) -> None:
    """Replace a file with a new one that holds this line, and that only its owner can read."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # it may be a link, and writing to it would change another file
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(path, flags, 0o600), "w") as file:
        if os.geteuid() == 0:  # root must leave nothing that the directory's owner cannot use
            folder = os.stat(os.path.dirname(path))
            os.fchown(file.fileno(), folder.st_uid, folder.st_gid)
        file.write(text + "\n")
