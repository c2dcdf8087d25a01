"""Hosts that limit what a script may do, and Sentinels that disagree or name an address."""

import hashlib
import socket
import subprocess
from contextlib import closing, suppress
from unittest.mock import Mock

import pytest

from pycron.cluster import records
from pycron.cluster.connection import Connection
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.records import Change, Head, Verdict
from pycron.cluster.store import Store
from pycron.doctor.shared_store import check_redis
from pycron.model.state import Records
from tests.harness import Link, RedisServer, free_port, need_program, tick, until


class Host(Link):
    """A proxy behind which scripts cannot call one command. Its clients still can.

    It misspells the command in each script, and so keeps a table of the scripts' digests.
    """

    def __init__(self, port, command):
        self._call, self._digests = f"call('{command}'".encode(), {}
        super().__init__(port)

    def _pump(self, source, sink, is_request):
        if not is_request:
            return super()._pump(source, sink, is_request)
        with suppress(OSError), source.makefile("rb") as stream:
            while header := stream.readline():
                count = int(header[1:])
                words = [stream.read(int(stream.readline()[1:]) + 2)[:-2] for _ in range(count)]
                self._rewrite(words)
                sink.sendall(header + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words))
            sink.shutdown(socket.SHUT_WR)
        return None

    def _rewrite(self, words):
        if words[0] == b"EVAL":
            script = words[1].replace(self._call, self._call.replace(b"('", b"('NO-"))
            self._digests[digest(words[1])] = digest(script)
            words[1] = script
        elif words[0] == b"EVALSHA":
            words[1] = self._digests.get(words[1], words[1])


def digest(script):
    return hashlib.sha1(script).hexdigest().encode()


def test_jobs_run_where_scripts_may_not_call_info(cluster, redis):
    with closing(Host(redis.port, "INFO")) as host:
        node = cluster.add("a", tick(), url=host.url)
        cluster.more(1)
        assert "unreachable" not in node.log
        assert "hides its replication id" in str(check_redis(host.url, "shop"))
        redis.stop()
        redis.start()
        cluster.more(2)
        assert len(set(cluster.slots())) == len(cluster.slots())
    assert "hides" not in str(check_redis(redis.url, "shop"))


def commit(store, parent, version):
    change = Change(parent=parent, head=Head(version=version), records=Records())
    return store.commit("a", records.encode_change(change), wants_turn=False)


def test_a_server_with_a_hidden_id_takes_no_commit_after_a_restart(make_redis):
    """The second commit is lost, so a node that had not read it could claim its slot again."""
    server = make_redis()
    with closing(Host(server.port, "INFO")) as host:
        connections = [Connection(host.url, name) for name in ("shop", "shop", "other")]
        store, newcomer, neighbour = map(Store, connections)
        assert commit(store, "", "1") is Verdict.DONE
        server.call("SAVE")
        assert commit(newcomer, "1", "2") is Verdict.DONE
        server.stop()
        server.start()
        for connection in connections:
            connection.close()
        assert commit(neighbour, "", "1") is Verdict.DONE
        assert commit(store, "1", "again") is Verdict.UNSETTLED
        assert commit(newcomer, "1", "again") is Verdict.UNSETTLED
        for connection in connections:
            connection.close()


def test_a_host_whose_scripts_cannot_work_is_refused_at_the_start_and_by_doctor(box, redis):
    with closing(Host(redis.port, "TIME")) as host:
        box.write("crontab", tick())
        flags = ("crontab", "--redis", host.url, "--cluster", "shop")
        for command in ("run", "doctor"):
            result = box.run(command, *flags, expect=1)
            assert "Redis refused a command" in result.stdout + result.stderr
            assert "scripts may use TIME" in result.stdout + result.stderr


def test_a_refusal_that_follows_an_outage_is_told_as_one(cluster, redis):
    with closing(Link(redis.port)) as link:
        node = cluster.add("a", tick(), url=link.url)
        link.cut()
        until(lambda: "Redis is unreachable" in node.log)
        redis.call("ACL", "SETUSER", "default", "-time")
        link.is_cut = False
        until(lambda: "until that is put right" in node.log)
        assert node.log.count("Redis refused") == node.log.count("unreachable") == 1
        redis.call("ACL", "SETUSER", "default", "+time")
        cluster.more(1)


@pytest.fixture
def make_sentinel(tmp_path):
    """Start a Sentinel that knows no other, and so keeps its view."""
    made = []

    def make(port, *lines, flags=()):
        config = tmp_path / f"sentinel{len(made)}.conf"
        config.write_text("\n".join([f"sentinel monitor main 127.0.0.1 {port} 2", *lines, ""]))
        made.append(RedisServer(tmp_path / config.stem, *flags, sentinel_config=config))
        return made[-1]

    yield make
    for sentinel in made:
        sentinel.stop()


def place(url):
    with closing(Connection(url, "shop")) as connection:
        return connection.call("GET", "place")


def watched_by(*ports):
    return f"redis+sentinel://{','.join(f'127.0.0.1:{port}' for port in ports)}/main"


@pytest.mark.parametrize(("is_old_alive", "epoch"), [(False, 1), (True, 1), (False, 0)])
def test_the_best_informed_sentinel_is_believed(make_redis, make_sentinel, is_old_alive, epoch):
    # The new master has the lower port, which would lose a tie.
    new, old = sorted([make_redis(), make_redis()], key=lambda server: server.port)
    new.call("SET", "place", "new")
    if not is_old_alive:
        old.stop()
    stale = make_sentinel(old.port)
    informed = make_sentinel(new.port, f"sentinel config-epoch main {epoch}")
    until(lambda: b"master" in informed.call("SENTINEL", "MASTER", "main"))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert place(watched_by(stale.port, silent.getsockname()[1], informed.port)) == "new"


def test_a_sentinel_that_tells_only_the_address_is_enough(redis, make_sentinel):
    redis.call("SET", "place", "here")
    sentinel = make_sentinel(redis.port)
    sentinel.call("ACL", "SETUSER", "default", "-sentinel", "+sentinel|get-master-addr-by-name")
    assert place(watched_by(sentinel.port)) == "here"


def test_sentinels_are_asked_even_if_no_thread_can_start(redis, make_sentinel, monkeypatch):
    redis.call("SET", "place", "here")
    monkeypatch.setattr("pycron.cluster.sentinels.start_thread", Mock(side_effect=RuntimeError))
    assert place(watched_by(make_sentinel(redis.port).port)) == "here"


def tls_flags(folder, name):
    """Return a server's flags for a new certificate, which `trusted.pem` then vouches for."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = [need_program("openssl"), "req", "-x509", "-nodes", "-newkey", "ed25519"]
    request += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with (folder / "trusted.pem").open("a") as trusted:
        trusted.write(certificate.read_text())
    return "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"


@pytest.mark.parametrize("name", ["localhost", "other.invalid"])
def test_tls_to_a_master_that_is_named_by_its_address(make_redis, make_sentinel, tmp_path, name):
    flags = {each: tls_flags(tmp_path, each) for each in {"localhost", name}}
    master_port, sentinel_port = free_port(), free_port()
    make_redis("--tls-port", master_port, *flags[name]).call("SET", "place", "here")
    make_sentinel(master_port, flags=("--tls-port", sentinel_port, *flags["localhost"]))
    url = f"rediss+sentinel://localhost:{sentinel_port}/main?ssl_ca_certs={tmp_path}/trusted.pem"
    if name != "localhost":
        with pytest.raises(RedisAwayError, match="ssl_check_hostname=false") as caught:
            place(url)
        assert caught.value.is_refusal
        url += "&ssl_check_hostname=false"
    assert place(url) == "here"
