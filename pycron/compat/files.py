"""Replacing a file so that no reader sees half of it."""

import os


def write_atomically(path: str, text: str, mode: int, owner: tuple[int, int] | None = None) -> None:
    temporary = os.path.join(os.path.dirname(path), f".pycron-{os.urandom(6).hex()}")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            file.flush()
            os.fchmod(descriptor, mode)
            if owner:
                os.fchown(descriptor, *owner)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
