import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import ROOT, Box, Hook, RedisServer, lacking, need_root

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def make_box():
    """Not under tmp_path, which other users cannot enter."""
    boxes = []

    def make():
        folder = Path(tempfile.mkdtemp(prefix="pycron-test-")).resolve()
        folder.chmod(0o755)
        boxes.append(Box(folder))
        return boxes[-1]

    yield make
    for box in boxes:
        box.close()
        shutil.rmtree(box.folder, ignore_errors=True)


@pytest.fixture
def box(make_box):
    return make_box()


@pytest.fixture
def hook():
    with Hook() as server:
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def make_redis(tmp_path):
    servers = []

    def make(*flags):
        servers.append(RedisServer(tmp_path / f"redis{len(servers)}", *flags))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def redis(make_redis):
    return make_redis("--appendonly", "yes")


@pytest.fixture(scope="session")
def public_pycron():
    """A pycron that any UID can run, since ours may sit in root's home."""
    need_root()
    pythons = (sys.executable, "/usr/bin/python3")
    check = ["-c", "import sys, sqlite3; sys.exit(sys.version_info < (3, 11))"]
    usable = (
        python
        for python in pythons
        if subprocess.run(
            ["/bin/sh", "-c", '"$@" 2>/dev/null', "-", python, *check], user=54321
        ).returncode
        == 0
    )
    python = next(usable, None) or lacking("a Python 3.11 or later that every user can run")
    with tempfile.TemporaryDirectory(prefix="pycron-test-") as folder:
        Path(folder).chmod(0o755)
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        [packages] = Path(folder).glob("lib/*/site-packages")
        shutil.copytree(ROOT / "pycron", packages / "pycron")
        for name in ("typer", "rich", "psutil", "annotated_doc", "shellingham", "tzdata"):
            shutil.copytree(Path(__import__(name).__file__).parent, packages / name)
        yield [f"{folder}/bin/python", "-P", "-m", "pycron"]
