"""Finding the master, and refusing a Redis or a URL that cannot work."""

import re
import subprocess
import time
from contextlib import closing

import pytest

from pycron.cluster import requirements
from pycron.cluster.connection import Connection
from pycron.cluster.errors import RedisAwayError, SetupError
from pycron.cluster.records import FORMAT
from pycron.errors import PycronError
from pycron.masking.spans import secret_forms_in
from tests.harness import (
    ROOT,
    Link,
    RedisServer,
    SentinelGroup,
    entry,
    free_port,
    need_program,
    tick,
    until,
)

ACL = [requirements.KEY_PATTERN, *(f"+{name.lower()}" for name in requirements.COMMANDS)]


def refusal(url):
    with pytest.raises(PycronError) as caught, closing(Connection(url, "shop")) as connection:
        connection.check_rights()
    text = f"{caught.value.message} {caught.value.hint}"
    assert getattr(caught.value, "is_refusal", True), text
    assert "s3c" not in text
    return text


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis://127.0.0.1:1/shop", "database is not a number"),
        ("redis://127.0.0.1:1?retry_on_timeout=1", "retry_on_timeout"),
        ("redis://127.0.0.1:1?protocol=3", "protocol must be 2"),
        ("redis://127.0.0.1:1?socket_timeout=0.5", "socket_timeout"),
        ("redis://127.0.0.1:1?socket_timeout=nan", "socket_timeout"),
        ("redis://127.0.0.1:1?db=x", "option db"),
        ("redis://127.0.0.1:1?ssl_ca_certs=x", "needs TLS"),
        ("rediss://127.0.0.1:1?ssl_ca_certs=/no/such", "cannot read /no/such"),
        ("redis+cluster://127.0.0.1:1", "Redis Cluster"),
        ("redis+sentinel://127.0.0.1:1", "SERVICE"),
        ("redis://:1/s3c@127.0.0.1:1", "%-escapes"),
        ("redis://:1?s3c=r@127.0.0.1:1", "%-escapes"),
        ("redis://:s3c#r@127.0.0.1:1", "%-escapes"),
    ],
)
def test_a_bad_url_is_refused_by_name(url, words):
    assert words in refusal(url)


def test_a_redis_that_cannot_work_is_refused_with_the_fix(make_redis):
    server = make_redis()
    assert "no database 99" in refusal(f"{server.url}/99")
    assert "Sentinels' own ports" in refusal(f"redis+sentinel://127.0.0.1:{server.port}/main")
    for taken, needed in (
        (["-xtrim", "-blpop"], ": +blpop +xtrim"),
        (["-info"], ": +info"),
        (["resetkeys", "~other:*"], ": ~pycron:*"),
    ):
        server.call("ACL", "SETUSER", "app", "reset", "on", ">s3cret", *ACL, *taken)
        assert needed in refusal(server.url.replace("//", "//app:s3cret@"))
    assert server.call("DBSIZE") == 0
    without_auth = make_redis("--rename-command", "AUTH", "")
    assert "PASSWORD" in refusal(without_auth.url.replace("//", "//:s3cret@"))
    with pytest.raises(SetupError, match=r"5\.0\.7 is too old"):
        requirements.check_server({"redis_version": "5.0.7"})


def test_redis_cluster_is_refused_by_name(make_redis):
    server = make_redis("--cluster-enabled", "yes", "--cluster-port", free_port())
    for database in ("", "/1"):
        assert "Redis Cluster is not supported" in refusal(server.url + database)


def test_the_options_of_a_url_reach_redis(redis):
    options = "client_name=mine&socket_keepalive=1&health_check_interval=1&max_connections=2"
    with closing(Connection(f"{redis.url}/3?{options}&protocol=2", "shop")) as connection:
        assert re.search("name=mine .*db=3", connection.call("CLIENT", "LIST"))


def test_the_stated_acl_has_every_command_in_the_source():
    source = "".join(path.read_text() for path in (ROOT / "pycron/cluster").glob("*.py"))
    used = set(re.findall(r"""(?:call|in_batches)\(\s*['"]([A-Z]+)['"]""", source))
    assert {"XTRIM", "BLPOP"} <= used <= requirements.COMMANDS.keys()


def test_a_node_works_with_only_the_stated_acl_and_doctor_reports_redis(cluster, redis):
    redis.call("ACL", "SETUSER", "app", "on", ">s3cret", *ACL)
    url = redis.url.replace("//", "//app:s3cret@")
    node = cluster.add("a", entry("job", "@manual", "echo hi"), url=url)
    flags = ("--redis", url, "--cluster", "shop")
    cluster.shared.run("trigger", "job", *flags)
    node.wait_for("job", "succeeded")
    # redis-py announces its version with CLIENT SETINFO, and does not mind a refusal.
    denied = {each[each.index(b"object") + 1] for each in redis.call("ACL", "LOG")}
    assert denied <= {b"client", b"client|setinfo"}
    assert re.search("append-only.*noeviction.*no maxmemory", str(node.json("doctor")["notes"]))
    for setting in (("appendonly", "no"), ("maxmemory-policy", "volatile-lru"), ("maxmemory", 1)):
        redis.call("CONFIG", "SET", *setting)
    report = node.run("doctor", "crontab", *flags, expect=1).stdout
    assert re.search("(?s)appendonly yes.*volatile-lru.*raise maxmemory", report)


def test_nodes_all_adds_those_that_died_in_the_last_day(cluster, redis):
    node, key = cluster.add("a", tick()), f"pycron:{{shop}}:v{FORMAT}:nodes"
    report = redis.call("HVALS", key)[0].decode().partition(" ")[2]
    for name, hours in (("recent", 23), ("ancient", 25)):
        stamp = time.time() - hours * 3600
        redis.call("HSET", key, name, f"{stamp} " + report.replace('"a"', f'"{name}"'))
    until(lambda: not redis.call("HEXISTS", key, "ancient"))
    until(lambda: len(node.json("nodes", "--all")) == 2)
    assert [each["name"] for each in node.json("nodes")] == ["a"]
    table = cluster.shared.run("nodes", "--all", *cluster.flags).stdout
    assert re.search("recent +dead .* 23h", table), table


@pytest.mark.parametrize("only_reads", [True, False])
def test_a_connection_leaves_a_demoted_redis(make_redis, only_reads):
    old, new = make_redis(), make_redis()
    with closing(Link(old.port)) as link, closing(Connection(link.url, "shop")) as connection:
        connection.call("SET", "place", "old")
        new.call("SET", "place", "new")
        link.target = new.port
        old.call("REPLICAOF", "127.0.0.1", free_port())
        if not only_reads:
            with pytest.raises(RedisAwayError):
                connection.run("return redis.call('SET', KEYS[1], 1)", ["other"])
        until(lambda: connection.call("GET", "place") == "new", 5 if only_reads else 0)


def test_slots_go_on_after_sentinels_replace_redis(cluster, tmp_path):
    group = SentinelGroup(tmp_path / "group", password="s3cret", sentinel_password="s3cond")
    try:
        assert set(secret_forms_in(group.url)) == {"s3cret", "s3cond"}
        assert "no service other" in refusal(group.url.replace("/main", "/other"))
        assert "sentinel_password" in refusal(group.url + "x")
        assert "USER:PASSWORD" in refusal(group.url.replace("s3cret", "s3cretx"))
        assert "is a Sentinel" in refusal(group.sentinels[0].url.replace("//", "//:s3cond@"))
        node = cluster.add("a", tick(), url=group.url)
        cluster.more(1)
        group.sentinels[0].stop()
        group.kill_master()
        promoted = time.time()
        until(lambda: cluster.slots()[-1] > promoted, 10)
        assert len(set(cluster.slots())) == len(cluster.slots())
        assert "s3c" not in node.log
    finally:
        group.stop()


def test_redis_is_followed_over_tls_when_only_its_sentinel_knows_of_the_move(make_redis, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = [need_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    request += ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
    ports = {name: free_port() for name in ("old", "new", "sentinel")}
    for name in ("old", "new"):
        make_redis("--tls-port", ports[name], *tls).call("SET", "place", name)
    config = tmp_path / "sentinel.conf"
    config.write_text(f"sentinel monitor main 127.0.0.1 {ports['old']} 2\n")
    flags = ("--tls-port", ports["sentinel"], *tls)
    sentinel = RedisServer(tmp_path / "sentinel", *flags, sentinel_config=config)
    try:
        url = f"rediss+sentinel://127.0.0.1:{ports['sentinel']}/main/0"
        assert "ssl_ca_certs" in refusal(url)
        with closing(Connection(f"{url}?ssl_ca_certs={certificate}", "shop")) as connection:
            assert connection.call("GET", "place") == "old"
            sentinel.call("SENTINEL", "REMOVE", "main")
            sentinel.call("SENTINEL", "MONITOR", "main", "127.0.0.1", ports["new"], 2)
            until(lambda: connection.call("GET", "place") == "new", 5)
    finally:
        sentinel.stop()
