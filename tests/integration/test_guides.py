"""Follow each guide from start to finish, and compare what it shows with what is printed.

A block whose first line is a comment with a file's name is saved as that file. Each `$` line of
a `console` block is typed in the same folder.
"""

import importlib.util
import re
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.harness import ROOT, lacking, need_program, until

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
FILE_NAME = re.compile(r"# ([\w/]+\.\w+)\n")
COMMAND_AND_OUTPUT = re.compile(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)")
ONLY_READS = re.compile(r"pycron (status|ls|ps|logs|why|nodes|fleet(?! --forget))\b|cat |jq ")
SHOWN_REDIS = "redis://127.0.0.1:6379"


def shape(output):
    """Return the words of some output, without the times, sizes and ids that vary."""
    output = re.sub(r"\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b|\b[0-9a-f]{7,}\b", "0", output)
    return re.sub(r"(\d[\d.]*(ms|[smhd])?)+", "0", output).split()


def as_on_a_host(output):
    """Take out the warning that `doctor` adds when these tests run in a container."""
    output, found = re.subn(r".* will not outlive this container\n.*\n", "", output)
    if found:
        output = output.replace("1 warning\n", "no problems\n")
        output = output.replace("2 warnings\n", "1 warning\n")
    return output


class Reader:
    """Types a guide's commands in one folder, with a Redis of its own."""

    def __init__(self, box, make_redis):
        self._box, self._make_redis = box, make_redis
        self._exports = ""
        self._redis_url = None

    def type(self, line):
        """Run a line, and return what it prints, with the guides' names for this machine's."""
        box = self._box
        if SHOWN_REDIS in line:
            self._redis_url = self._redis_url or self._make_redis().url
            line = line.replace(SHOWN_REDIS, self._redis_url)
        if line.startswith("export "):
            self._exports += f"{line}\n"
            return ""
        if line.endswith(" &"):
            self._start_scheduler(line.removesuffix(" &"))
            return ""
        output = as_on_a_host(self._run(line).stdout)
        for real, shown in {
            str(box.folder): "/home/shop",
            sys.prefix: "/opt/venv",
            socket.gethostname(): "shop-1",
            self._redis_url or SHOWN_REDIS: SHOWN_REDIS,
        }.items():
            output = output.replace(real, shown)
        return output

    def expect(self, line, shown):
        """Check a line's output. One that only reads is repeated, as jobs may be under way."""
        deadline = time.monotonic() + (20 if ONLY_READS.match(line) else 0)
        printed = self.type(line)
        while shape(printed) != shape(shown) and time.monotonic() < deadline:
            time.sleep(0.2)
            printed = self.type(line)
        assert shape(printed) == shape(shown), f"$ {line}\n{printed}"

    def _start_scheduler(self, line):
        self._box.spawn(["sh", "-c", f"{self._exports}exec {line}"])
        state = "".join(re.findall(r" --state-dir \S+", line))
        until(lambda: self._run(f"pycron health --liveness{state}").returncode == 0)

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


def prepare(guide, box):
    """Provide what a guide asks its reader to have."""
    if guide.stem == "pipeline":
        shutil.copytree(ROOT / "examples/pipeline", box.folder, dirs_exist_ok=True)
    if guide.stem == "backup":
        need_program("sqlite3")
    if guide.stem == "python" and not importlib.util.find_spec("django"):
        lacking("Django")


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_shows_what_its_commands_print(guide, make_redis, box):
    prepare(guide, box)
    reader = Reader(box, make_redis)
    blocks = BLOCK.findall(guide.read_text())
    assert "console" in dict(blocks)
    for language, text in blocks:
        if language == "console":
            for line, shown in COMMAND_AND_OUTPUT.findall(text):
                reader.expect(line, shown)
        elif name := FILE_NAME.match(text):
            box.write(name[1], text)
