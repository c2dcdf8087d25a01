"""Checks that the state directory, which holds the history, will outlive its container."""

import os

import psutil

from pycron.doctor.finding import Finding

_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv")


def check_state(folder: str | None) -> list[Finding]:
    """Return a warning if this is a container, and the folder is not on a lasting volume."""
    if not folder or not _is_in_container() or _is_on_volume(folder):
        return []
    message = f"the state directory {folder} will not outlive this container"
    return [Finding("warning", message, "mount a volume there, or the history goes with it")]


def _is_in_container() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ or any(map(os.path.exists, _CONTAINER_FILES))


def _is_on_volume(folder: str) -> bool:
    """Say whether a folder is on a volume: a mount that is neither the root nor a tmpfs."""
    # Paths are compared with a trailing slash, so that /data is not taken to contain /database.
    path = os.path.join(os.path.realpath(folder), "")
    types = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    mounts_above = (point for point in types if path.startswith(os.path.join(point, "")))
    nearest_mount = max(mounts_above, key=len, default="/")
    return nearest_mount != "/" and types[nearest_mount] != "tmpfs"
