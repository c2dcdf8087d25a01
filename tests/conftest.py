import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import SHORT_WAITS, Box, Hook, RedisServer, lacking, need_root

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes long enough that it should start first")
    config.addinivalue_line("markers", "short_waits: its processes shorten leases and the like")
    if "__mutmut_" in (mutant := os.environ.get("MUTANT_UNDER_TEST", "")):
        config.pluginmanager.register(MutantTrial(mutant, config.rootpath))


def pytest_collection_modifyitems(items):
    """Start the slow tests first, so that no worker is left with one when the others are done."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def pytest_collection_finish():
    """Spare the garbage collector from walking every test, again and again."""
    gc.freeze()


class MutantTrial:
    """Makes `make mutants` quick. It is loaded only while one mutant is being tried."""

    def __init__(self, mutant, root):
        self._seconds = json.loads((root / "mutmut-stats.json").read_text())["duration_by_test"]
        self._unwrap_all_but(mutant)

    def _unwrap_all_but(self, mutant):
        """mutmut puts a switch before every function, which more than doubles a test's time."""
        mutated = mutant.partition("__mutmut_")[0]
        modules = [module for name, module in sys.modules.items() if name.startswith("pycron.")]
        classes = {each for m in modules for each in vars(m).values() if isinstance(each, type)}
        for owner in [*modules, *classes]:
            for name, function in list(vars(owner).items()):
                code = getattr(function, "__code__", None)
                is_switch = code and code.co_name == "_trampoline_wrapper"
                if is_switch and not mutated.endswith(function.__name__):
                    setattr(owner, name, function.__wrapped__)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """Quick tests first, and file by file, so that a shared Redis seldom starts."""

        def cost(item):
            needs_redis = "redis" in item.name or "redis" in item.fixturenames
            return self._seconds[item.nodeid] > 1, needs_redis, item.path

        items.sort(key=cost)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        """An endless loop fails its test, so that fixtures still stop their servers."""
        signal.signal(signal.SIGPROF, lambda *_: pytest.fail("an endless loop"))
        signal.setitimer(signal.ITIMER_PROF, 0.5 + 2 * self._seconds[item.nodeid], 0.5)
        try:
            return (yield)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


@pytest.fixture
def make_box(request):
    """Not under tmp_path, which other users cannot enter."""
    boxes = []

    def make():
        folder = Path(tempfile.mkdtemp(prefix="pycron-test-")).resolve()
        folder.chmod(0o755)
        box = Box(folder)
        if request.node.get_closest_marker("short_waits"):
            box.env["PYCRON_TEST_WAIT_SCALE"] = str(SHORT_WAITS)
        boxes.append(box)
        return box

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
        # Bytecode is copied to save compiling it. Other tests write it through files that vanish.
        half_written = shutil.ignore_patterns("*.pyc.*")
        for name in ("pycron", "typer", "annotated_doc", "shellingham", "rich", "psutil", "tzdata"):
            source = Path(__import__(name).__file__).parent
            shutil.copytree(source, packages / name, ignore=half_written)
        if sys.platform == "linux":
            shutil.copy(__import__("inotify_simple").__file__, packages)
        subprocess.run([python, "-m", "compileall", "-q", packages], check=True)
        yield [f"{folder}/bin/python", "-P", "-m", "pycron"]
