"""Real schedulers, servers and commands, in scratch folders and on loopback."""

import contextlib
import http.server
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import redis

from pycron.client.connection import Connection
from pycron.client.names import resolve_job
from pycron.client.queries.concerns import open_concerns
from pycron.client.queries.jobs import list_jobs
from pycron.client.queries.nodes import list_nodes
from pycron.client.queries.queue import read_queue
from pycron.client.queries.search import Search, read_logs
from pycron.control.client import ask
from pycron.errors import PycronError
from pycron.model.requests import GetStatus

PYCRON = [sys.executable, "-P", "-m", "pycron"]
ROOT = Path(__file__).parents[1]
EVERY_SECOND = "* * * * * *"
SHORT_WAITS = 0.5  # the scale of the long waits in a test that is marked `short_waits`


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or lacking(f"{name} on PATH")


def clean_up_after_faketime(pid):
    """Remove what a killed faketime leaves, or the next one to get that process id would fail."""
    for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
        Path("/dev/shm", name).unlink(missing_ok=True)


def need_root():
    if os.geteuid() != 0:
        lacking("root")


def need_namespaces():
    need_root()
    if subprocess.run([need_program("unshare"), "-pf", "--mount-proc", "true"]).returncode:
        lacking("the right to make PID and mount namespaces")


def unpacked(name):
    """One of the real crons."""
    found = (ROOT / "build/crons").glob(f"**/*bin/{name}")
    return next(found, None) or lacking(f"{name}, which .ci/unpack-crons unpacks")


def until(check, timeout=20, every=0.02):
    """Poll `check`, and return its first true value."""
    began = time.monotonic()
    while True:
        asked = time.monotonic()
        if value := check():
            return value
        now = time.monotonic()
        waited, cost = now - began, now - asked
        assert waited < timeout, f"still {value!r} after {timeout}s"
        # A long wait or a costly check polls less often, to leave the cores to what it awaits.
        time.sleep(min(max(every, waited / 20, 3 * cost), 0.3))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def entry(name, trigger, command, options=""):
    return f"# pycron: name={name} {options}\n{trigger} {command}\n"


def tick(options="", name="tick", word=""):
    return entry(
        name, EVERY_SECOND, f"echo $PYCRON_SCHEDULED_AT $PYCRON_NODE {word} >> $OUT/ticks", options
    )


def is_unbroken(slots):
    return slots == list(range(slots[0], slots[-1] + 1))


class LocalReader:
    """Reads a state directory in this process, and answers as `--json` does.

    It is the harness's only use of `pycron.client`. Polls use it to save starting a process.
    """

    def __init__(self, state):
        self._state = str(state)

    def _ask(self, question):
        with Connection(self._state) as connection:
            connection.require_journal()
            return json.loads(json.dumps(question(connection)))

    def _list(self, question):
        return self._ask(lambda connection: [each.to_json() for each in question(connection)])

    def runs(self, job):
        def question(connection):
            search = Search(job=resolve_job(connection, job) if job else None)
            return read_logs(connection, search, follow=False, whole=True, warn=print)

        return self._list(question)

    def jobs(self):
        return self._list(list_jobs)

    def nodes(self):
        return self._list(list_nodes)

    def concerns(self):
        return self._list(open_concerns)

    def queue(self):
        return self._ask(lambda connection: read_queue(connection).to_json(time.time()))


class CommandReader:
    """Gives the same answers as `LocalReader`, by running a box's own `pycron`."""

    def __init__(self, box):
        self._box = box

    def runs(self, job, *flags):
        words = [job, *flags] if job else flags
        done = self._box.run("logs", "--json", "-n", 10**6, *words, expect=None)
        if done.returncode:
            raise PycronError(done.stderr + self._box.log)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def jobs(self):
        return self._box.json("ls")

    def nodes(self):
        return self._box.json("nodes")

    def concerns(self):
        return self._box.json("status", expect=None)["concerns"]

    def queue(self):
        return self._box.json("ps")


class Box:
    """A folder with its own state directory, and the processes started in it."""

    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "TZ": "UTC",
            "PYCRON_STATE_DIR": str(self.state),
            "PYCRON_ROOT": str(folder / "root"),
            **{name: os.environ[name] for name in os.environ.keys() & {"PYTHONWARNINGS"}},
        }
        self.python = PYCRON
        self._started = []

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(text))
        path.chmod(mode)
        return path

    def read(self, name):
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    def lines(self, name):
        return self.read(name).splitlines()

    @property
    def log(self):
        return self.read("log")

    def spawn(self, argv, **keywords):
        with open(self.folder / "log", "ab") as log:
            defaults = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL}
            process = subprocess.Popen(
                argv, **{"stdout": log, "stderr": log, **defaults, **keywords}
            )
        self._started.append(process)
        return process

    def start(self, text=None, *flags, file="crontab", prefix=(), wait=True, **keywords):
        if text is not None:
            self.write(file, text)
        self.scheduler = self.spawn(
            [*prefix, *self.python, "run", file, *map(str, flags)], **keywords
        )
        if wait:
            until(lambda: self.scheduler.poll() is not None or self.is_up())
            assert self.scheduler.poll() is None, self.log
        return self.scheduler

    def is_up(self):
        with contextlib.suppress(PycronError):
            return ask(str(self.state), GetStatus())
        return None

    def wait_for_journal(self):
        """Wait until the journal has all that the scheduler has done so far.

        A job's own output, an alert, a reply and a line in the log can each come before it.
        """
        begun = until(self.is_up).batches_begun
        until(lambda: until(self.is_up).batches_written >= begun)

    def stop(self, number=signal.SIGTERM):
        self.scheduler.send_signal(number)
        return self.scheduler.wait(15)

    def run(self, *words, expect=0, **keywords):
        defaults = {"cwd": self.folder, "env": self.env, "text": True, "timeout": 60}
        if "input" not in keywords:
            defaults["stdin"] = subprocess.DEVNULL
        done = subprocess.run(
            [*self.python, *map(str, words)], capture_output=True, **defaults | keywords
        )
        assert "pycron/cli/app.py" not in str(done.stderr), done.stderr
        assert expect is None or done.returncode == expect, (done.stdout, done.stderr, self.log)
        return done

    def json(self, *words, **keywords):
        return json.loads(self.run(words[0], "--json", *words[1:], **keywords).stdout)

    @property
    def _reader(self):
        """Read in this process, unless the box has its own program or way to find the state."""
        is_ordinary = (
            self.python == PYCRON
            and self.env.get("PYCRON_STATE_DIR") == str(self.state)
            and not self.env.keys() & {"PYCRON_REDIS", "PYCRON_REDIS_FILE"}
        )
        return LocalReader(self.state) if is_ordinary else CommandReader(self)

    def runs(self, job=None, state=None, *flags):
        """Return runs as `logs --json` has them. With flags, it is the real command that runs."""
        found = CommandReader(self).runs(job, *flags) if flags else self._reader.runs(job)
        return [run for run in found if state in (None, run["state"])]

    def wait_for(self, job, state, count=1, timeout=20):
        """Wait until the journal has that many runs in that state, and return them."""

        def enough():
            try:
                found = self.runs(job, state)
            except PycronError as error:
                if re.search("no job is named|no scheduler has run yet", str(error)):
                    return []
                raise
            return len(found) >= count and found

        return until(enough, timeout)

    def jobs(self):
        return self._reader.jobs()

    def job(self, name):
        return next(job for job in self.jobs() if job["name"] == name)

    def nodes(self):
        return self._reader.nodes()

    def concerns(self):
        return self._reader.concerns()

    def queue(self):
        """Return what is running or waiting, as `ps --json` has it."""
        return self._reader.queue()

    def wait_until_idle(self, timeout=20):
        self.wait_for_journal()
        until(lambda: not self.queue(), timeout)

    def adopt(self, pid):
        """A process that one of ours left in the background."""
        self._started.append(psutil.Process(pid))

    def close(self):
        for process in reversed(self._started):
            if isinstance(process, subprocess.Popen) and process.poll() is not None:
                continue
            with contextlib.suppress(psutil.NoSuchProcess):
                top = psutil.Process(process.pid)
                top.suspend()
                for member in [*top.children(recursive=True), top]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            if isinstance(process, subprocess.Popen):
                process.wait()


class Hook(http.server.ThreadingHTTPServer):
    """Records what is posted to it. It answers `status`, or with None never."""

    def __init__(self):
        self.requests, self.status, self.released = [], 200, threading.Event()
        hook = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = hook.status
                hook.requests.append((self.path, body, status))
                if status is None:
                    hook.released.wait(60)
                    return
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    @property
    def alerts(self):
        return [json.loads(body) for _, body, status in self.requests if status == 200]


class RedisServer:
    """TEST_REDIS_SERVER names another program to test with, such as valkey-server."""

    def __init__(self, folder, *flags, sentinel_config=None):
        self._mode = [sentinel_config, "--sentinel"] if sentinel_config else []
        self.port, self._folder, self._flags = free_port(), folder, flags
        self.url = f"redis://127.0.0.1:{self.port}"
        folder.mkdir(exist_ok=True)
        self.start()

    def start(self):
        flags = ["--port", self.port, "--bind", "127.0.0.1", "--dir", self._folder, "--save", ""]
        flags += ["--hz", 100]  # it looks for signals this often
        program = need_program(os.environ.get("TEST_REDIS_SERVER", "redis-server"))
        argv = [program, *map(str, [*self._mode, *flags, *self._flags])]
        self.process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
        until(lambda: is_listening(self.port), every=0.005)

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.wait()

    def call(self, *command, password=None):
        with redis.Redis("127.0.0.1", self.port, password=password, protocol=2) as client:
            return client.execute_command(*command)


class SentinelGroup:
    """A master, its replica and three Sentinels. `flags` are for the first two."""

    def __init__(self, folder, *flags, password=None, sentinel_password=None):
        self._password, self._sentinel_password = password, sentinel_password
        flags += ("--repl-diskless-sync-delay", 0)
        flags += ("--requirepass", password, "--masterauth", password) if password else ()
        folder.mkdir(exist_ok=True)
        first = RedisServer(folder / "first", *flags)
        second = RedisServer(folder / "second", *flags, "--replicaof", "127.0.0.1", first.port)
        self.servers, self.sentinels = [first, second], []
        hosts = []
        try:
            until(self.is_replicating)
            for number in range(3):
                config = folder / f"sentinel{number}.conf"
                config.write_text(self._config(first.port))
                self.sentinels.append(RedisServer(folder / config.stem, sentinel_config=config))
                hosts.append(f"127.0.0.1:{self.sentinels[-1].port}")
            until(self.can_fail_over)
        except BaseException:
            self.stop()
            raise
        login = f":{password}@" if password else ""
        query = f"?sentinel_password={sentinel_password}" if sentinel_password else ""
        self.url = f"redis+sentinel://{login}{','.join(hosts)}/main{query}"

    def _config(self, port):
        lines = [
            f"sentinel monitor main 127.0.0.1 {port} 2",
            "sentinel down-after-milliseconds main 1000",
            "sentinel failover-timeout main 3000",
            self._password and f"sentinel auth-pass main {self._password}",
            self._sentinel_password and f"requirepass {self._sentinel_password}",
        ]
        return "".join(f"{line}\n" for line in lines if line)

    def _views(self):
        live = [each for each in self.sentinels if each.process.poll() is None]
        ask = ("SENTINEL", "MASTER", "main")
        replies = [each.call(*ask, password=self._sentinel_password) for each in live]
        return [dict(zip(reply[::2], reply[1::2], strict=True)) for reply in replies]

    def is_replicating(self):
        infos = (each.call("INFO", password=self._password) for each in self.servers)
        return any(info.get("master_link_status") == "up" for info in infos)

    def can_fail_over(self):
        views = self._views()
        return all(int(v[b"num-other-sentinels"]) == 2 and int(v[b"num-slaves"]) for v in views)

    @property
    def master(self):
        """As the best informed Sentinel has it."""
        view = max(self._views(), key=lambda each: int(each[b"config-epoch"]))
        return next(each for each in self.servers if each.port == int(view[b"port"]))

    def kill_master(self):
        """Returns it once another has its place. Its `start` brings it back."""
        old = self.master
        old.process.kill()
        old.process.wait()
        until(lambda: self.master is not old, 40)
        return old

    def stop(self):
        for server in self.sentinels + self.servers:
            server.stop()


class Link:
    """A TCP relay to a local port, which can be cut, or lose the reply to one command."""

    def __init__(self, port):
        self.target, self._sockets = port, []
        self.is_cut, self.lose_reply_to, self.replies_lost = False, None, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while self._listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                near, _ = self._listener.accept()
                if self.is_cut:
                    near.close()
                    continue
                far = socket.socket()
                if far.connect_ex(("127.0.0.1", self.target)):
                    near.close()
                    far.close()
                    continue
                self._sockets += near, far
                for pair in ((near, far, True), (far, near, False)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink, is_request):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if is_request and self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to, self.replies_lost = None, self.replies_lost + 1
                    source.shutdown(socket.SHUT_RDWR)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.is_cut = True
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        with contextlib.suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
