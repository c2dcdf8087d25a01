"""The dashboard's secret."""

import contextlib
import os
import sys

from pycron.config.secret_files import given_credential
from pycron.errors import PycronError
from pycron.journal.location import WEB_ADDRESS
from pycron.model.settings import parse_address

DEFAULT_ADDRESS = "127.0.0.1:8080"
_TOKEN_FILE = "web-token"
_FROM_VARIABLE = " PYCRON_WEB_TOKEN"


def find_token(folder: str) -> str:
    if token := _given_token():
        return token
    path = os.path.join(folder, _TOKEN_FILE)
    if not _read(path):
        _write(path, os.urandom(24).hex())
    return _read(path)


def _given_token() -> str:
    return (given_credential("PYCRON_WEB_TOKEN") or "").strip()


def link_to_last_server(folder: str, address: str | None, root: str) -> str:
    noted = _read(os.path.join(folder, WEB_ADDRESS))
    if noted.endswith(_FROM_VARIABLE) and not _given_token():
        hint = "set it here too, or paste it into the sign-in page"
        raise PycronError("the dashboard was started with PYCRON_WEB_TOKEN", hint)
    last, slash, path = noted.removesuffix(_FROM_VARIABLE).partition("/")
    return _sign_in_link(folder, _url(address or last or DEFAULT_ADDRESS) + (root or slash + path))


def _url(address: str) -> str:
    host, port = parse_address(address)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _sign_in_link(folder: str, url: str) -> str:
    from urllib.parse import quote  # the scheduler has no use for it

    return f"{url}/signin?token={quote(find_token(folder), safe='')}"


def announce(folder: str, address: str, root: str) -> str:
    """Logs are shipped and shared, so the link is shown only to a person at a terminal."""
    url = _url(address) + root
    link = _sign_in_link(folder, url)
    with contextlib.suppress(OSError):
        _note_address(folder, address + root)
    if sys.stderr.isatty() and sys.stdout.isatty():
        return f"Dashboard: {link}"
    return f"Dashboard: {url} (`pycron web --link` prints the sign-in link)"


def put_back(folder: str, place: str, token: str) -> None:
    """If the state directory was removed, `pycron web --link` must still lead to this server."""
    with contextlib.suppress(OSError, PycronError):
        if not os.path.exists(os.path.join(folder, WEB_ADDRESS)):
            if not _given_token():
                _write(os.path.join(folder, _TOKEN_FILE), token)
            _note_address(folder, place)


def _note_address(folder: str, place: str) -> None:
    _write(os.path.join(folder, WEB_ADDRESS), place + _FROM_VARIABLE if _given_token() else place)


def _read(path: str) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW)) as file:
            return file.read(1000).strip()
    except FileNotFoundError:
        return ""


def _write(path: str, text: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # never written through: it may be a link
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(path, flags, 0o600), "w") as file:
        if os.geteuid() == 0:  # root must leave nothing that the directory's owner cannot use
            folder = os.stat(os.path.dirname(path))
            os.fchown(file.fileno(), folder.st_uid, folder.st_gid)
        file.write(text + "\n")
