"""Follow each guide from start to finish, and compare what it shows with what is printed.

A block whose first line is a comment with a file's name is saved as that file. Each `$` line of
a `console` block is typed in the same folder. An `sh` block needs Docker or systemd, so it is not
typed, and the last tests here check it as far as they can.
"""

import importlib.util
import re
import shutil
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
import yaml

from tests.harness import ROOT, lacking, need_program, until

GUIDES = ROOT / "docs/guides"
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
FILE_NAME = re.compile(r"# ([\w/.]+)\n")
COMMAND_AND_OUTPUT = re.compile(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)")
ONLY_READS = re.compile(r"pycron (status|ls|ps|logs|why|nodes|fleet(?! --forget))\b|cat |jq ")
SHOWN_REDIS = "redis://127.0.0.1:6379"

# What differs from one reading to the next. Every other word and number must be as it is shown.
VARYING = {
    "TIME": r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?([+-]\d\d:\d\d)?)?",
    "DURATION": r"(?<!--grace )\b(\d+(\.\d+)?(ms|[smhd]))+\b",
    "SIZE": r"\b\d+(\.\d+)? ([KM]i)?B\b",
    "PID": r"(?<=pid )\d+|(?<=running) +\d+",
    "DIGEST": r"\b[0-9a-f]{8}\b",
    "VERSION": r"\b\d+\.\d+\.\d+\b",
}


def steady_words(output):
    """Return the words of some output, with a placeholder for each value that varies."""
    for placeholder, pattern in VARYING.items():
        output = re.sub(pattern, f" {placeholder}", output)
    return output.split()


def as_on_a_host(output):
    """Take out the warning that `doctor` adds when these tests run in a container."""
    output, found = re.subn(r".* will not outlive this container\n.*\n", "", output)
    if found:
        output = output.replace("1 warning\n", "no problems\n")
        output = output.replace("2 warnings\n", "1 warning\n")
    return output


def zone_at_noon():
    """Return a zone where it is about noon, so that no guide's job falls due during its test."""
    hours_behind_utc = datetime.now(UTC).hour - 12
    return f"Etc/GMT{hours_behind_utc:+}"


def blocks(guide, language):
    found = BLOCK.findall((GUIDES / f"{guide}.md").read_text())
    return [text for kind, text in found if kind == language]


class Reader:
    """Types a guide's commands in one folder, with a Redis of its own."""

    def __init__(self, box, make_redis):
        self._box = box
        self._make_redis = make_redis
        self._exports = ""
        self._last_status = 0
        self._last_scheduler = None
        box.env["TZ"] = zone_at_noon()
        box.env["PYCRON_STATE_DIR"] = f"{box.folder}/.local/state/pycron"
        self._shown_names = {
            str(box.folder): "/home/shop",
            sys.prefix: "/home/shop/.local",
            f" on {socket.gethostname()}\n": " on shop-1\n",
            box.env["TZ"]: "UTC",
        }

    def expect(self, line, shown):
        """Check a line's output. One that only reads is repeated, as jobs may be under way."""
        deadline = time.monotonic() + (30 if ONLY_READS.match(line) else 0)
        printed = self._type(line)
        while steady_words(printed) != steady_words(shown) and time.monotonic() < deadline:
            time.sleep(0.3)
            printed = self._type(line)
        assert steady_words(printed) == steady_words(shown), f"$ {line}\n{printed}"

    def _type(self, line):
        """Run a line, and return what it prints, with the guides' names for this machine's."""
        if SHOWN_REDIS in line:
            line = line.replace(SHOWN_REDIS, self._make_redis().url)
        if line.startswith("export "):
            self._exports += f"{line}\n"
            return ""
        if line.endswith(" &"):
            self._start_scheduler(line.removesuffix(" &"))
            return ""
        # Each line has a shell of its own, which does not remember these two.
        line = line.replace("$?", str(self._last_status))
        if "$!" in line:
            line = line.replace("$!", str(self._last_scheduler.pid))
        if line == "pycron stop":
            self._wait_until_idle()
        done = self._run(line)
        self._last_status = done.returncode
        output = as_on_a_host(done.stdout)
        for real, shown in self._shown_names.items():
            output = output.replace(real, shown)
        return output

    def _start_scheduler(self, line):
        self._last_scheduler = self._box.spawn(["sh", "-c", f"{self._exports}exec {line}"])
        state_flag = "".join(re.findall(r" --state-dir \S+", line))
        until(lambda: self._run(f"pycron health --liveness{state_flag}").returncode == 0, 60)

    def _wait_until_idle(self):
        """Let a last follower end, as it would while a person types. `stop` would mention it."""
        until(lambda: self._run("pycron ps --json").stdout.strip() == "[]", 60)

    def _run(self, line):
        return subprocess.run(
            ["sh", "-c", self._exports + line],
            cwd=self._box.folder,
            env=self._box.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        )


def provide_what_it_needs(guide, box):
    """Give the reader what a guide's opening asks for, or else skip the test (in CI, fail it)."""
    for program in ("jq", "sqlite3"):
        if f"\n$ {program} " in guide.read_text():
            need_program(program)
    if guide.stem == "pipeline":
        shutil.copytree(ROOT / "examples/pipeline", box.folder, dirs_exist_ok=True)
        assert blocks("pipeline", "crontab")[0] in box.read("crontab.txt")
    if guide.stem == "python" and not importlib.util.find_spec("django"):
        lacking("Django, which is in the `test` extra")


@pytest.mark.parametrize("guide", sorted(GUIDES.glob("*.md")), ids=lambda guide: guide.stem)
def test_a_guide_shows_what_its_commands_print(guide, make_redis, box):
    provide_what_it_needs(guide, box)
    assert blocks(guide.stem, "console")
    reader = Reader(box, make_redis)
    for language, text in BLOCK.findall(guide.read_text()):
        if language == "console":
            for line, shown in COMMAND_AND_OUTPUT.findall(text):
                reader.expect(line, shown)
        elif name := FILE_NAME.match(text):
            box.write(name[1], text)


def test_the_container_guide_has_only_lines_from_images_that_are_built():
    """`make images` builds and runs these two."""
    built = [ROOT / "Dockerfile", ROOT / "examples/images/supercronic/Dockerfile"]
    known = "".join(path.read_text() for path in built)
    [dockerfile] = blocks("container", "dockerfile")
    base, *lines = dockerfile.splitlines()
    assert f"BASE={base.removeprefix('FROM ')}\n" in known
    assert [line for line in lines if line not in known.splitlines()] == []
    assert blocks("container", "sh")[0] in known


def test_the_host_guide_installs_a_valid_unit(box):
    """The box's PYCRON_ROOT keeps the installation from reaching this machine's systemd."""
    box.write(".config/pycron/crontab", blocks("host", "crontab")[0])
    install, linger = blocks("host", "sh")[0].splitlines()
    assert linger in box.run(*install.split()[1:]).stdout
    unit = box.folder / ".config/systemd/user/pycron.service"
    argv = [need_program("systemd-analyze"), "--user", "verify", "--man=no", unit]
    env = box.env | {"XDG_RUNTIME_DIR": str(box.folder)}
    done = subprocess.run(argv, capture_output=True, text=True, env=env)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_ci_guide_names_the_hooks_that_exist():
    [repository] = yaml.safe_load(blocks("ci", "yaml")[0])["repos"]
    offered = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert [hook["id"] for hook in repository["hooks"]] == [hook["id"] for hook in offered]
