"""A Redis as people run it: default snapshots, little memory, a replica and three Sentinels."""

import contextlib
import signal
import time

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from tests.harness import Link, RedisServer, free_port, need_program, until

HOST, SERVICE = "127.0.0.1", "bench"
FLAGS = (
    *("--save", "3600 1 300 100 60 10000"),  # Redis's default, which the harness turns off
    *("--maxmemory", "25mb"),
    *("--repl-diskless-sync-delay", 0),
)
SENTINEL = """
bind {host}
port {port}
sentinel monitor {service} {host} {master} 2
sentinel down-after-milliseconds {service} 2000
sentinel failover-timeout {service} 4000
"""


def command(port, *words):
    with Redis(HOST, port, socket_timeout=5, retry=Retry(NoBackoff(), 0), protocol=2) as client:
        return client.execute_command(*words)


def answer(port, *words):
    """None from a server that is away, or still loading."""
    with contextlib.suppress(RedisError):
        return command(port, *words)
    return None


def replication(server):
    return answer(server.port, "INFO", "replication") or {}


class Address(Link):
    """A fixed address that moves to the new master, as a managed Redis has."""

    def move(self, port):
        self._target = port


class Servers:
    """The processes end with `box`."""

    def __init__(self, box, with_sentinels):
        self.box = box
        self.folders = {
            RedisServer(folder, *FLAGS): folder
            for folder in (box.folder / "redis1", box.folder / "redis2")
        }
        self.master, self.replica = self.folders
        for server in self.folders:
            box.adopt(server.process.pid)
        self.sentinels, self.address = [], None
        self.settle()
        if with_sentinels:
            self.sentinels = [self.start_sentinel(number) for number in range(3)]
            hosts = ",".join(f"{HOST}:{port}" for port in self.sentinels)
            self.url = f"redis+sentinel://{hosts}/{SERVICE}"
            until(lambda: all(map(self.is_ready, self.sentinels)))
        else:
            self.address = Address(self.master.port)
            self.url = self.address.url

    def start_sentinel(self, number):
        port = free_port()
        text = SENTINEL.format(host=HOST, port=port, service=SERVICE, master=self.master.port)
        file = self.box.write(f"sentinel{number}.conf", text)
        self.box.spawn([need_program("redis-server"), file, "--sentinel"])
        return port

    def is_ready(self, sentinel):
        view = (answer(sentinel, "INFO", "sentinel") or {}).get("master0", {})
        return view.get("slaves") == 1 and view.get("sentinels") == 3

    def elected(self):
        """The server that most of the Sentinels name."""
        question = "SENTINEL", "get-master-addr-by-name", SERVICE
        votes = [int(command(port, *question)[1]) for port in self.sentinels]
        return self.replica if votes.count(self.replica.port) >= 2 else self.master

    def settle(self):
        """Until there is a master and its copy. Sentinels may have failed over by themselves."""

        def is_settled():
            if self.elected() is self.replica:
                self.master, self.replica = self.replica, self.master
            copy = replication(self.replica)
            if copy.get("role") == "master" and not self.is_failing_over():
                answer(self.replica.port, "REPLICAOF", HOST, self.master.port)
            return copy.get("master_link_status") == "up"

        until(is_settled, timeout=60)

    def is_failing_over(self):
        views = [command(port, "SENTINEL", "master", SERVICE) for port in self.sentinels]
        return self.elected() is self.replica or b"failover_in_progress" in repr(views).encode()

    def snapshot(self):
        command(self.master.port, "SAVE")
        return (self.folders[self.master] / "dump.rdb").read_bytes()

    def kill(self):
        self.master.process.kill()
        self.master.process.wait()

    def restart(self, snapshot):
        """With None it comes back empty."""
        file = self.folders[self.master] / "dump.rdb"
        file.write_bytes(snapshot) if snapshot else file.unlink(missing_ok=True)
        self.start(self.master)

    def start(self, server):
        server.start()
        self.box.adopt(server.process.pid)
        until(lambda: answer(server.port, "PING"), every=0.01)

    def hold_replica_back(self):
        """Its connection goes too, or the kernel would keep the writes for it."""
        self.replica.process.send_signal(signal.SIGSTOP)
        command(self.master.port, "CLIENT", "KILL", "TYPE", "replica")

    def promote(self):
        """The master is dead. It is `self.replica` afterwards, and still dead."""
        self.replica.process.send_signal(signal.SIGCONT)
        if self.sentinels:
            until(lambda: self.elected() is self.replica, timeout=60, every=0.05)
        else:
            time.sleep(1)
            command(self.replica.port, "REPLICAOF", "NO", "ONE")
            self.address.move(self.replica.port)
        self.master, self.replica = self.replica, self.master

    def fill(self, seconds):
        """Another tenant takes all the room, and whatever is freed meanwhile, and then leaves."""
        keys, deadline = [], time.monotonic() + seconds
        with Redis(HOST, self.master.port) as tenant:
            while time.monotonic() < deadline:
                try:
                    tenant.set(key := f"tenant:{len(keys)}", bytes(1 << 15))
                    keys.append(key)
                except OutOfMemoryError:
                    time.sleep(0.02)
            if keys:
                tenant.delete(*keys)

    def close(self):
        if self.address:
            self.address.close()
