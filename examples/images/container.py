"""Runs an image's own command as process 1 of private namespaces, with no container engine.

`buildah run` would share the host's processes, where a check by `pgrep` can pass by mistake.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

STOP_SECONDS = 3

# Takes the root folder, and then the command that enters it.
MOUNT_AND_START = """
cd "$1" && shift
mkdir -p proc dev
mount -t proc proc proc
mount -t tmpfs -o mode=755 tmpfs dev
for name in null zero random urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
exec "$@"
"""


class Container:
    """A running image, with no network, whose output is copied to a log."""

    def __init__(self, root: Path, config: dict, log: Path) -> None:
        self.root = root
        uid, gid, home = _account(root, config.get("User") or "root")
        # The host's programs find the command on PATH: BusyBox's own env may prefer its applets.
        self._enter = [
            *("env", "-i", f"HOME={home}", *config["Env"]),
            *(shutil.which("unshare"), f"--root={root}", f"--wd={config['WorkingDir'] or '/'}"),
            *(f"--setuid={uid}", f"--setgid={gid}"),
        ]
        command = (config.get("Entrypoint") or []) + config["Cmd"]
        # A pipe that its user owns, as an engine gives, since jobs open /proc/1/fd/1 anew.
        reader, writer = os.pipe()
        os.fchown(writer, uid, gid)
        private = ["unshare", "--pid", "--mount", "--net", "--ipc", "--uts", "--kill-child"]
        self._process = subprocess.Popen(
            [*private, "sh", "-ec", MOUNT_AND_START, "sh", root, *self._enter, *command],
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer,
            start_new_session=True,
        )
        os.close(writer)
        self._copier = threading.Thread(target=_copy, args=(reader, log.open("wb", buffering=0)))
        self._copier.start()

    def exit_status(self) -> int | None:
        return self._process.poll()

    def execute(self, command: list[str]) -> subprocess.CompletedProcess:
        """As `docker exec` does."""
        join = ["nsenter", f"--target={self._first_process()}", "--pid", "--mount", "--net"]
        return subprocess.run(
            [*join, "--ipc", "--uts", *self._enter, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=30,
        )

    def stop(self) -> None:
        """As `docker stop` does. The end of process 1 ends all the others."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.kill(self._first_process(), number)
                self._process.wait(STOP_SECONDS)
        self._process.wait()
        self._copier.join()

    def _first_process(self) -> int:
        pid = self._process.pid
        if self.exit_status() is None:
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                return int(child)
        raise ProcessLookupError("the container has ended")


def _account(root: Path, user: str) -> tuple[int, int, str]:
    for line in (root / "etc/passwd").read_text().splitlines():
        name, _, uid, gid, _, home, _ = line.split(":")
        if user in (name, uid):
            return int(uid), int(gid), home
    raise LookupError(f"the image has no user '{user}'")


def _copy(reader: int, log) -> None:
    with open(reader, "rb", buffering=0) as pipe, log:
        shutil.copyfileobj(pipe, log)
