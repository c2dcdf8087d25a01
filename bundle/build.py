"""Builds dist/pycron-linux-ARCH.tar.gz from this checkout, on Debian 12.

See docs/reference/install.md.
"""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent
HOME = "/opt/pycron"
MACHINE = platform.machine()
TRIPLET = f"{MACHINE}-linux-gnu"
LOADERS = {"x86_64": "ld-linux-x86-64.so.2", "aarch64": "ld-linux-aarch64.so.1"}
STDLIB = "lib/python3.11"
SITE = "lib/python3/dist-packages"
MOST_BYTES = 100_000_000

# Loaded by name, or by wheels, so no file that is inspected here asks for them.
IMPLIED_LIBRARIES = (
    *("libgcc_s.so.1", "libnss_compat.so.2", "libpthread.so.0", "libdl.so.2", "librt.so.1"),
    *("libutil.so.1", "libresolv.so.2"),
)
UNUSED = (
    *("config-3.11-*", "test", "lib2to3", "pydoc_data", "turtle.py", "venv", "ensurepip"),
    *("distutils", "tkinter", "unittest", "doctest.py", "xmlrpc", "_pydecimal.py", "_pyio.py"),
    *("curses", "dbm", "sitecustomize.py", "EXTERNALLY-MANAGED", "__pycache__", "_curses*"),
    *("_dbm.*", "readline.*", "nis.*", "_test*", "_xx*", "xx*", "_ctypes_test.*", "ossaudiodev.*"),
)
WITHOUT_SOURCE = ("icalendar", "dateutil", "redis", "rich")
SSL_ADDITION = """
# Added for pycron's bundle.
from _pycron_certificates import set_default_verify_paths as _set_default_verify_paths
SSLContext.set_default_verify_paths = _set_default_verify_paths
"""


def run(*words: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(words, cwd=cwd, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}bundle: {words[0]} failed with status {done.returncode}")
    return done.stdout


def check_host() -> None:
    if sys.platform != "linux" or MACHINE not in LOADERS:
        sys.exit("bundle: this needs Linux on x86_64 or aarch64; use the Dockerfile")
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        sys.exit("bundle: this needs Debian 12; elsewhere, use the Dockerfile")
    if missing := [name for name in ("gcc", "readelf") if not shutil.which(name)]:
        sys.exit(f"bundle: {missing[0]} is missing; install gcc, libc6-dev and python3-pip")


def offered_version(pin: str) -> str:
    """The pin, unless a fix has replaced it: Debian's mirrors then drop the older package."""
    name, _, version = pin.partition("=")
    offered = re.findall(r"\| +(\S+) \|.* Packages", run("apt-cache", "madison", name))
    if not offered:
        sys.exit(f"bundle: apt knows no {name}; run apt-get update")
    if version in offered:
        return pin
    print(f"bundle: Debian no longer offers {pin}; taking {offered[0]}", file=sys.stderr)
    return f"{name}={offered[0]}"


def unpack_debian(root: Path) -> list[str]:
    pins = [offered_version(pin) for pin in (HERE / "debian.txt").read_text().split()]
    root.mkdir()
    run("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *pins, cwd=root)
    for package in root.glob("*.deb"):
        run("dpkg-deb", "-x", package, root)
    return pins


def add_interpreter(debian: Path, home: Path) -> None:
    shutil.copytree(debian / "usr" / STDLIB, home / STDLIB, ignore=shutil.ignore_patterns(*UNUSED))
    (home / "bin").mkdir()
    (home / "libexec").mkdir()
    loader = f"/lib/{LOADERS[MACHINE]}"
    gcc = ("gcc", "-O2", "-s", "-Wall", f'-DHOME="{HOME}"', f'-DLOADER="{loader}"')
    run(*gcc, "-static", HERE / "launcher.c", "-o", home / "bin/pycron")
    (home / "libexec/python").hardlink_to(home / "bin/pycron")
    run(
        *(*gcc, HERE / "interpreter.c", "-o", home / "libexec/pycron", "-no-pie", "-fno-lto"),
        *(f"-I{debian}/usr/include/python3.11", f"-I{debian}/usr/include"),
        debian / f"usr/{STDLIB}/config-3.11-{TRIPLET}/libpython3.11.a",
        *(find_library(debian, "libz.so.1"), find_library(debian, "libexpat.so.1"), "-lm"),
        f"-Wl,--export-dynamic,--dynamic-linker={HOME}{loader}",
        # RPATH, unlike RUNPATH, also holds for modules. $ORIGIN alone would need /proc.
        f"-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib:{HOME}/lib",
    )


def add_packages(home: Path, scratch: Path) -> None:
    site, pins = home / SITE, HERE / "requirements.txt"
    pip = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", scratch, CHECKOUT)
    (wheel,) = scratch.glob("*.whl")
    # -r and not -c: pip judges markers by the Python that runs it, and redis needs
    # async-timeout under the bundle's.
    run(
        *(*pip, "install", "--target", site, "--no-compile", "--root-user-action=ignore"),
        *("--python-version=3.11", "--only-binary=:all:", "-r", pins, f"{wheel}[all]"),
    )
    shutil.move(site / "share", home / "share")
    shutil.rmtree(site / "bin")
    next(site.glob("yaml/_yaml.*.so")).unlink()  # a speed-up for files that pycron never reads
    for lexer in site.glob("pygments/lexers/*.py"):  # 10 MB compiled, and nothing is highlighted
        if lexer.stem not in ("__init__", "_mapping", "special"):
            lexer.unlink()
    for tests in ("icalendar/tests", "recurring_ical_events/test"):  # 5 MB
        shutil.rmtree(site / tests)
    shutil.rmtree(site / "apprise/i18n")  # 3 MB, and pycron speaks only English
    for name in ("direct_url.json", "RECORD"):  # they name the scratch folder
        next(site.glob(f"pycron_cli-*/{name}")).unlink()
    shutil.copy(HERE / "certificates.py", site / "_pycron_certificates.py")
    with (home / STDLIB / "ssl.py").open("a") as file:
        file.write(SSL_ADDITION)
    pinned = {re.sub(r"[-_.]", "", pin.lower()) for pin in pins.read_text().split()}
    for pin in python_packages(home):
        if re.sub(r"[-_.]", "", pin.lower()) not in pinned and not pin.startswith("pycron_cli="):
            sys.exit(f"bundle: add {pin} to bundle/requirements.txt")


def python_packages(home: Path) -> list[str]:
    return sorted(info.stem.replace("-", "==") for info in (home / SITE).glob("*.dist-info"))


def find_library(debian: Path, name: str) -> Path:
    for folder in (debian / "lib" / TRIPLET, debian / "usr/lib" / TRIPLET):
        if (folder / name).exists():
            return folder / name
    sys.exit(f"bundle: no package in bundle/debian.txt holds {name}")


def add_libraries(debian: Path, home: Path) -> None:
    def needs(*files: Path) -> list[str]:
        return re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "-d", *files))

    wanted = [LOADERS[MACHINE], *IMPLIED_LIBRARIES]
    wanted += needs(home / "libexec/pycron", *home.rglob("*.so"))
    while wanted:
        if not (target := home / "lib" / wanted.pop()).exists():
            shutil.copy(find_library(debian, target.name), target)
            wanted += needs(target)


def add_licences(debian: Path, home: Path, pins: list[str]) -> None:
    folder = home / "share/licenses"
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
    for notice in debian.glob("usr/share/doc/*/copyright"):
        shutil.copy(notice, folder / notice.parent.name)
    shutil.copy(debian / "usr" / STDLIB / "LICENSE.txt", folder / "python3.11")
    lines = [
        "From Debian 12; `apt-get source NAME=VERSION` gives the source. Licences are here.",
        "Python's library is compiled and pruned, and its ssl.py has three lines added.",
        f"These are compiled, and lack their source: {', '.join(WITHOUT_SOURCE)}.",
        "The calendar libraries lack their tests.",
        "Pygments lacks its lexers, Apprise its translations, and PyYAML its C module.",
        *pins,
        f"\nFrom PyPI. Licences are in {SITE}/*.dist-info.",
        *python_packages(home),
    ]
    (folder / "CONTENTS").write_text("\n".join(lines) + "\n")


def compile_modules(home: Path) -> None:
    """Unchecked, since copying into an image may change the files' times."""
    words = [home / "libexec/python", "-m", "compileall", "-q", "-j0", "-s", home, "-p", HOME]
    words.append("--invalidation-mode=unchecked-hash")
    for folder in (home / STDLIB, *(home / SITE / name for name in WITHOUT_SOURCE)):
        run(*words, "-b", folder)
        for source in folder.rglob("*.py"):  # they would take the bundle past its limit
            source.unlink()
    run(*words, home / SITE)


def pack(top: Path, home: Path) -> None:
    size = sum(-(-path.lstat().st_size // 4096) * 4096 for path in home.rglob("*"))  # on disk
    if size >= MOST_BYTES:
        sys.exit(f"bundle: {size:,} bytes unpacked, and the limit is {MOST_BYTES:,}")
    archive = CHECKOUT / "dist" / f"pycron-linux-{MACHINE}.tar.gz"
    archive.parent.mkdir(exist_ok=True)
    partial = archive.with_suffix(".partial")
    run(
        *("tar", "-czf", partial, "-C", top, "--sort=name", "--owner=0", "--group=0"),
        *("--numeric-owner", "--mode=u+w,go-w,a+rX", HOME[1:]),
    )
    partial.replace(archive)
    print(f"{archive}: {archive.stat().st_size / 1e6:.0f} MB, {size / 1e6:.0f} MB unpacked")


def main() -> None:
    check_host()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        debian, home = scratch / "debian", scratch / HOME[1:]
        pins = unpack_debian(debian)
        add_interpreter(debian, home)
        add_packages(home, scratch)
        add_libraries(debian, home)
        add_licences(debian, home, pins)
        compile_modules(home)
        pack(scratch, home)


if __name__ == "__main__":
    main()
