"""Builds the example images, starts them together, and sees a job run in each."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from container import Container

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
EXAMPLES = sorted(path.parent.name for path in HERE.glob("*/Dockerfile"))
JOB_SECONDS = 90


class Failure(Exception):
    """Why an example did not work, in one line."""


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def call(log: Path, *command: str | Path) -> None:
    with log.open("w") as output:
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    if status:
        raise Failure(f"{last_line(log.read_text())} ({log})")


def buildah(*words: str) -> str:
    return subprocess.check_output(["buildah", *words], text=True).strip()


def build(log: Path, tag: str, *words: str | Path) -> None:
    # Docker's format, because OCI's has no HEALTHCHECK.
    call(log, "buildah", "build", "--pull-never", "--format=docker", f"--tag={tag}", *words)


def use_scratch_storage(scratch: Path) -> None:
    """Does for every later buildah what --root, --storage-driver vfs and --isolation chroot do."""
    settings = scratch / "storage.conf"
    settings.write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{scratch}/storage"\nrunroot = "{scratch}/run"\n'
    )
    os.environ.update(CONTAINERS_STORAGE_CONF=str(settings), BUILDAH_ISOLATION="chroot")


def base_image(name: str, logs: Path) -> str:
    """Our own likeness of that published image, made once."""
    image = f"localhost/base-{name}"
    if image not in buildah("images", "--format={{.Name}}").split():
        if name == "php":
            base_image("debian", logs)
        print(f"Making the {name} base, which later runs reuse", file=sys.stderr)
        call(logs / f"base-{name}.log", HERE / "make-base.sh", name)
    return image


def lend_pip_certificates(scratch: Path) -> list[str]:
    """Flags that make pip in a build trust what the host's does, which a proxy may need."""
    if not (certificates := os.environ.get("PIP_CERT")):
        return []
    settings = scratch / "pip.conf"
    settings.write_text("[global]\ncert = /run/pip.crt\n")
    return [f"--volume={certificates}:/run/pip.crt:ro", f"--volume={settings}:/etc/pip.conf:ro"]


def build_bundle(tarball: Path | None, logs: Path) -> None:
    """The image `pycron`, which the examples copy from."""
    if tarball is None:
        base = f"--build-arg=BUILD_BASE={base_image('debian', logs)}"
        trust = lend_pip_certificates(logs.parent)
        build(logs / "bundle.log", "pycron-bundle", "--target=bundle", base, *trust, PROJECT)
        return
    container = buildah("from", "scratch")
    buildah("add", container, str(tarball), "/")
    buildah("commit", "--quiet", "--rm", container, "pycron-bundle")


class Example:
    """A Dockerfile, whose `# Expect in PLACE: PATTERN` line says what its job writes."""

    def __init__(self, name: str, logs: Path) -> None:
        self.name = name
        self.image = f"localhost/example-{name}"
        self.log = logs / f"{name}.log"
        text = (HERE / name / "Dockerfile").read_text()
        self.base = base_image(re.search(r"(?m)^ARG BASE=(\w+)", text)[1], logs)
        self.place, self.pattern = re.search(r"(?m)^# Expect in (\S+): (.+)", text).groups()

    def build(self) -> None:
        log = self.log.with_suffix(".build.log")
        build(log, self.image, f"--build-arg=BASE={self.base}", HERE / self.name)

    def run(self) -> str:
        config = json.loads(buildah("inspect", "--type=image", self.image))["Docker"]["config"]
        root = Path(buildah("mount", buildah("from", "--pull-never", self.image)))
        container = Container(root, config, self.log)
        try:
            seen = self._wait_for_job(container)
            # Also shows that the job was not run by a cron that came with the base.
            self._check(container, "pycron health", ["/opt/pycron/bin/pycron", "health"])
            if "Healthcheck" not in config:
                return seen
            form, *words = config["Healthcheck"]["Test"]
            shell = ["/bin/sh", "-c"] if form == "CMD-SHELL" else []
            self._check(container, "HEALTHCHECK", shell + words)
            return f"{seen}; HEALTHCHECK passed"
        finally:
            container.stop()

    def _wait_for_job(self, container: Container) -> str:
        file = self.log if self.place == "output" else container.root / self.place.lstrip("/")
        deadline = time.monotonic() + JOB_SECONDS
        while time.monotonic() < deadline:
            if (status := container.exit_status()) is not None:
                said = last_line(self.log.read_text())
                raise Failure(f"its command ended with status {status}: {said} ({self.log})")
            if file.exists() and (found := re.search(self.pattern, file.read_text())):
                return found[0]
            time.sleep(0.5)
        raise Failure(f"no '{self.pattern}' in {self.place} after {JOB_SECONDS}s ({self.log})")

    def _check(self, container: Container, name: str, command: list[str]) -> None:
        result = container.execute(command)
        if result.returncode:
            said = last_line(result.stdout)
            raise Failure(f"the job ran, but {name} gave status {result.returncode}: {said}")


def try_all(examples: list[Example]) -> bool:
    """Builds a few at a time, and starts each as soon as it is built, so the waits overlap."""
    with ThreadPoolExecutor(os.cpu_count()) as builders, ThreadPoolExecutor(len(examples)) as pool:

        def attempt(example: Example) -> bool:
            try:
                builders.submit(example.build).result()
                passed, detail = True, example.run()
            except (Failure, OSError, subprocess.SubprocessError) as error:
                passed, detail = False, str(error)
            print(
                f"{'ok' if passed else 'FAILED':6} {example.name:16} {detail}\n", end="", flush=True
            )
            return passed

        return all(list(pool.map(attempt, examples)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="EXAMPLE", help="default: all of them")
    parser.add_argument("--bundle", type=Path, help="a tarball; default: build the bundle stage")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser.add_argument(
        "--scratch", type=Path, default=cache / "pycron-images", help="default: %(default)s"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(EXAMPLES):
        parser.error(f"no example named {', '.join(unknown)}; use {', '.join(EXAMPLES)}")
    if arguments.bundle and not arguments.bundle.is_file():
        parser.error(f"--bundle: there is no file {arguments.bundle}")
    if os.geteuid() or not all(map(shutil.which, ["buildah", "debootstrap"])):
        parser.error("this needs root, and `apt-get install buildah debootstrap`")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    scratch = arguments.scratch.resolve()
    logs = scratch / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    use_scratch_storage(scratch)
    try:
        examples = [Example(name, logs) for name in arguments.names or EXAMPLES]
        build_bundle(arguments.bundle, logs)
        sys.exit(0 if try_all(examples) else 1)
    except Failure as failure:
        sys.exit(str(failure))
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--prune")


if __name__ == "__main__":
    main()
