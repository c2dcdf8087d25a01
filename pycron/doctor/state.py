"""Whether the state directory will outlive the container."""

import os

import psutil

from pycron.doctor.finding import Finding

_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv")


def check_state(folder: str | None) -> list[Finding]:
    is_container = "KUBERNETES_SERVICE_HOST" in os.environ
    if not folder or not (is_container or any(map(os.path.exists, _CONTAINER_FILES))):
        return []
    path = os.path.join(os.path.realpath(folder), "")
    kinds = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    above = (point for point in kinds if path.startswith(os.path.join(point, "")))
    mount = max(above, key=len, default="/")
    if mount != "/" and kinds[mount] != "tmpfs":
        return []
    message = f"the state directory {folder} will not outlive this container"
    return [Finding("warning", message, "mount a volume there, or the history goes with it")]
