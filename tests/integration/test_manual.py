"""The manual, the man pages, the completions and the examples describe this very product."""

import re
import shutil
import signal
import subprocess
import sys

import pytest

from man.generate import commands, generated_files
from tests.harness import ROOT, entry, free_port, is_listening, need_program, until

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = ROOT / "examples"
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))  # test_guides.py types their commands


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def pages_with(*languages, but=()):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    pages = [page for page in pages if page not in but]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def shop(box):
    """The example shop, with its scheduler running."""
    need_program("sqlite3")
    shutil.copytree(EXAMPLES / "shop", box.folder, dirs_exist_ok=True)
    box.start(None, "jobs.toml", file="crontab.txt")
    box.wait_for("sample-data", "succeeded")
    return box


class Terminal:
    """Runs lines as a reader would, but with this test's own ports."""

    def __init__(self, box, hook, make_redis):
        self._box, self._make_redis, self._assignments = box, make_redis, ""
        box.env["EDITOR"] = "true"
        self._ports = {"8000": hook.server_port, "8080": free_port(), "9746": free_port()}

    def type(self, line):
        box = self._box
        if ":6379" in line and "6379" not in self._ports:
            self._ports["6379"] = self._make_redis().port
        line = re.sub(r"(?<=127.0.0.1:)\d+", lambda port: str(self._ports[port[0]]), line)
        if re.match(r"pycron (run|compat cron) ", line):
            box.stop()
            box.scheduler = box.spawn(["sh", "-c", f"exec {line}"])
            until(lambda: box.run("health", expect=None).returncode == 0)
            until(lambda: "--redis" not in line or box.nodes())
            if fleet := re.search(r"--fleet (\S+)", line):
                until(lambda: box.run("fleet", "backup", "--fleet", fleet[1], expect=None).stdout)
        elif re.match(r"pycron web \d", line):
            box.spawn(["sh", "-c", f"exec {line}"])
        elif re.match(r"\w+=", line):
            self._assignments += f"{line}\n"
        else:
            process = box.spawn(["sh", "-c", self._assignments + line])
            assert process.wait(60) == 0, (line, box.log)
        for port in re.findall(r"127.0.0.1:(\d+)", line):
            until(lambda port=port: is_listening(int(port)))


@pages_with("sh", but=GUIDES)
def test_commands_in_the_manual_succeed(page, shop, hook, make_redis):
    terminal = Terminal(shop, hook, make_redis)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("curl"):
            need_program("curl")
        if not line.startswith(
            ("make ", "pipx ", "docker ")
        ):  # these install, or run these very tests
            terminal.type(line)


@pytest.mark.parametrize("command", commands(), ids=lambda command: command.name)
def test_examples_in_the_help_succeed(command, shop, hook, make_redis):
    terminal = Terminal(shop, hook, make_redis)
    if command.name == "kill":
        terminal.type("pycron submit --lock database -- sleep 99 && pycron trigger backup")
    if command.name == "ack":
        suspect = "# pycron: name=sync\n@yearly nope; true\n"
        shop.write("failing.txt", f"# pycron: name=backup\n@yearly false\n{suspect}")
        terminal.type("pycron run failing.txt")
        shop.run("trigger", "backup", "--wait", expect=1)
        shop.run("trigger", "sync", "--wait")
    if command.name == "nodes":
        terminal.type("pycron run crontab.txt --redis redis://127.0.0.1:6379 --cluster shop")
    if command.name == "fleet":
        terminal.type("pycron run crontab.txt --fleet redis://127.0.0.1:6379")
    shop.env["PYCRON_NOTIFY"] = f"json://{hook.address}"
    assert command.examples
    for line in command.examples:
        terminal.type(line)


@pages_with("console", but=GUIDES)
def test_transcripts_are_what_the_commands_print(page, box):
    for line, shown in re.findall(
        r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console"))
    ):
        where = {"cwd": box.folder, "env": box.env}
        assert (
            subprocess.run(line, shell=True, capture_output=True, **where).stdout.decode() == shown
        )


@pages_with("crontab", "toml")
def test_files_in_the_manual_have_no_problems(page, box):
    box.env["OPS_ALERTS"] = "json://127.0.0.1:1"
    box.write("holidays.txt", "2099-12-25 # Christmas\n")
    box.write(".env", "")
    for language in ("crontab", "toml"):
        for text in blocks(page, language):
            assert box.json("check", "--strict", box.write(f"jobs.{language}", text))["jobs"]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "benchmarks/README.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        text = target.read_text().lower().replace(" ", "-") if anchor else ""
        assert not anchor or f"#-{anchor}\n" in text, anchor


def test_the_manual_names_every_json_key(shop):
    manual = (ROOT / "docs/reference/commands.md").read_text().partition("## JSON")[2]
    [job, *_], [stats, *_] = shop.json("ls"), shop.json("stats")
    checked, [run] = shop.json("check", "crontab.txt"), shop.runs("sample-data")
    shapes = [job, run, checked, checked["jobs"][0], stats["duration"], shop.json("next", "@daily")]
    shapes += shop.json("why", "backup"), shop.json("health"), shop.json("reload")
    assert [key for shape in shapes for key in shape if f"`{key}`" not in manual] == []


def test_generated_files_are_up_to_date():
    stale = [path for path, text in generated_files().items() if (ROOT / path).read_text() != text]
    assert not stale, "run `make reference`"


@pytest.mark.parametrize("name", ["pycron.1", "pycron.5"])
def test_man_pages_are_clean(name):
    argv = [need_program("mandoc"), "-T", "lint", ROOT / "man" / name]
    assert subprocess.run(argv, capture_output=True, text=True).stdout == ""


SHELLS = {
    "bash": ("bash --norc", "source {}/pycron.bash"),
    "zsh": ("zsh -f", "fpath=({} $fpath); autoload compinit; compinit -u"),
    "fish": ("fish --no-config", "source {}/pycron.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_completes_commands_flags_and_job_names(shell, box):
    need_program(shell)
    odd = entry(r"'odd: \$(>oops) *'", "@daily", "true")
    box.start(entry("nightly-backup", "@daily", "true") + odd)
    start, set_up = SHELLS[shell]

    def tmux(*words):
        argv = [need_program("tmux"), "-S", box.folder / "tmux", *words]
        return subprocess.check_output(argv, env=box.env, cwd=box.folder, text=True)

    box.adopt(int(tmux("new", "-d", "-x", "200", "-P", "-F", "#{pid}", start)))
    tmux("send", set_up.format(ROOT / "completions") + "; touch ready", "Enter")
    until((box.folder / "ready").exists)
    for typed, completed in {
        "pycron tri": "pycron trigger",
        "pycron logs --fai": "pycron logs --failed",
        "pycron run --overlap sk": "pycron run --overlap skip",
        "pycron check cronta": "pycron check crontab",
        "pycron next --file cronta": "pycron next --file crontab",
        "pycron compat super": "pycron compat supercronic",
        "pycron run --log-format=logf": "pycron run --log-format=logfmt",
        "pycron why --at=03:00 nig": "pycron why --at=03:00 nightly-backup",
        "pycron why nig": "pycron why nightly-backup",
    }.items():
        tmux("send", "C-u", typed, "Tab")
        until(lambda completed=completed: completed in tmux("capture-pane", "-p"))
    tmux("send", "C-u", "pycron trigger odd:", "Tab", "Enter")
    until(lambda: r"Triggered odd: \$(>oops) * as run" in tmux("capture-pane", "-p"))
    assert not (box.folder / "oops").exists()


def test_the_tour_shows_results_at_once(box):
    box.start(None, file=str(EXAMPLES / "crontab.txt"))
    assert box.wait_for("heartbeat", "succeeded")[0]["stdout"].startswith("alive at")
    box.run("check", "--strict", EXAMPLES / "crontab.txt")


def test_the_shop_keeps_seven_backups_and_reports_after_closing(shop):
    for _ in range(8):
        shop.run("trigger", "backup", "--wait")
    assert len(list(shop.folder.glob("backups/*"))) == 7
    shop.write("cache/new", "")
    subprocess.run(["touch", "-t", "202001010000", shop.folder / "cache/old"], check=True)
    assert shop.run("trigger", "clean-cache", "--wait").stdout == "cache/old\n"
    shop.run("trigger", "close-month", "--wait")
    [report] = shop.wait_for("month-end-report", "succeeded")
    assert shop.lines(report["result"]["file"]) == ["product,cents", "tea,1350", "teapot,2400"]


def test_a_failed_backup_removes_nothing_and_is_retried(shop):
    shop.run("trigger", "backup", "--wait")
    (shop.folder / "shop.db").unlink()
    shop.run("trigger", "backup")
    assert shop.wait_for("backup", "failed")[0]["retry_at"]
    assert len(list(shop.folder.glob("backups/*"))) == 1
    assert shop.stop(signal.SIGINT) == 0


def test_the_prometheus_examples_are_valid():
    argv = [need_program("promtool"), "check", "config", EXAMPLES / "deploy/prometheus.yml"]
    assert "7 rules found" in subprocess.check_output(argv, text=True)


def test_the_alert_rules_pass_their_own_tests():
    cases = EXAMPLES / "deploy/alert-rules.test.yml"
    subprocess.run([need_program("promtool"), "test", "rules", cases], check=True)


def test_the_systemd_unit_is_valid(box):
    unit = (EXAMPLES / "deploy/pycron.service").read_text()
    path = box.write("pycron.service", unit.replace("/usr/local/bin/pycron", sys.executable))
    argv = [need_program("systemd-analyze"), "verify", "--man=no", path]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
