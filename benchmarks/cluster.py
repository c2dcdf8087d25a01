"""Nodes on one Redis: what faults do to them, and what Redis costs."""

import contextlib
import math
import random
import signal
import statistics
import time
from collections import Counter

from redis import Redis

from benchmarks.ledger import CLOCK, Audit, audit, lateness_by_slot, witness_names, witnesses
from benchmarks.measure import header, row, scratch, sleep_until, window
from tests.harness import EVERY_SECOND, Link, RedisServer, entry


@contextlib.contextmanager
def machines(count):
    """A folder that all can write to, a Redis that keeps its data, and a folder for each node."""
    with contextlib.ExitStack() as stack:
        shared, *nodes = (stack.enter_context(scratch()) for _ in range(count + 1))
        redis = RedisServer(shared.folder / "redis", "--appendonly", "yes")
        stack.callback(redis.stop)
        yield shared, redis, nodes


def join(node, url, text):
    node.start(text, "--redis", url, "--cluster", "bench", "--node", node.folder.name)


def cluster_faults(options):
    """Three nodes and 100 every-second jobs, for ten minutes of faults"""
    pick, done = random.Random(6), Counter()
    with machines(3) as (shared, redis, nodes):
        text = witnesses(100, shared.folder / "ledger")
        links = {node: Link(redis.port) for node in nodes}
        for node in nodes:
            join(node, links[node].url, text)

        def kill(node, seconds):
            node.stop(signal.SIGKILL)
            time.sleep(seconds)
            join(node, links[node].url, None)

        def freeze(node, seconds):
            node.scheduler.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            node.scheduler.send_signal(signal.SIGCONT)

        def cut(node, seconds):
            links[node].cut()
            time.sleep(seconds)
            links[node].is_cut = False

        def restart_redis(node, seconds):
            redis.stop()
            time.sleep(seconds / 3)
            redis.start()

        due = window(round(600 * options.scale))
        while time.time() < due.stop:
            for fault in pick.sample([kill, freeze, cut, restart_redis], 4):
                # Half of the blows are aimed at the moments in which slots are claimed.
                time.sleep(2 + (pick.uniform(0, pick.choice([0.08, 1])) - time.time()) % 1)
                if time.time() >= due.stop:
                    break
                fault(pick.choice(nodes), pick.choice([0.5, 3, 16]))
                done[fault.__name__] += 1
        time.sleep(25)  # for the last leases to run out
        lines = shared.lines("ledger")
        audits = [audit(witness_names(100), due, lines, node.runs()) for node in nodes]
        for link in links.values():
            link.close()
    print(", ".join(f"{count} × {name.replace('_', ' ')}" for name, count in done.items()) + "\n")
    header("By the journal of", *Audit.TITLES)
    for number, found in enumerate(audits, 1):
        row(f"Node {number}", *found)
    assert all(found.is_clean for found in audits)


def lateness(count, slots):
    """In milliseconds, for one job. With no nodes, one scheduler runs without Redis."""
    with machines(max(count, 1)) as (shared, redis, nodes):
        text = entry("a", EVERY_SECOND, CLOCK, f"cwd={shared.folder}")
        for node in nodes:
            join(node, redis.url, text) if count else node.start(text)
        due = window(slots, after=1)
        sleep_until(due[-1] + 0.5)
        late = lateness_by_slot(due, shared.lines("stamps"))
    assert all(map(math.isfinite, late)), f"a slot did not run: {late}"
    return statistics.median(late) * 1000


def commands_a_run(count, length):
    """Those that clients send, and those that Redis counts, which include its scripts' own."""
    with machines(count) as (shared, redis, nodes), Redis(port=redis.port) as client:
        for node in nodes:
            join(node, redis.url, witnesses(100, shared.folder / "ledger"))
        time.sleep(3)
        client.config_resetstat()
        before = len(shared.lines("ledger"))
        time.sleep(length)
        calls = {name: stats["calls"] for name, stats in client.info("commandstats").items()}
        runs = len(shared.lines("ledger")) - before
    sent = sum(calls.get(f"cmdstat_{name}", 0) for name in ("eval", "evalsha", "xread"))
    return sent / runs, sum(calls.values()) / runs


def cluster_cost(options):
    """What Redis on loopback adds"""
    length = max(3, round(20 * options.scale))
    alone = lateness(0, length)
    header(
        "Nodes", "Lateness, 1 job (ms)", "Added", "Commands a run, 100 jobs", "With scripts' own"
    )
    row("No Redis", alone, "", "", "")
    for count in (1, 3, 8):
        row(count, late := lateness(count, length), late - alone, *commands_a_run(count, length))


WORKLOADS = [cluster_faults, cluster_cost]
