"""What it costs to be in a fleet, at the default settings."""

import contextlib
import statistics
import time

from benchmarks import measure
from benchmarks.measure import cpu_seconds, header, row, scratch, total, wake_ups
from benchmarks.schedulers import crontab
from benchmarks.servers import command
from pycron.core.core import Node
from pycron.fleet.link import Link
from pycron.fleet.reporting import read_jobs
from pycron.fleet.store import Beat, SpeakerRank, Store, id_of
from pycron.model.settings import Settings
from tests.harness import RedisServer, until

IDLE_SECONDS = 120  # four beats
JOBS, MACHINES, BEATS = 50, 1000, 21
CRONTAB = crontab(measure.quiet_jobs(JOBS))


def start_redis(box):
    redis = RedisServer(box.folder / "redis")
    box.adopt(redis.process.pid)
    return redis


def idle_members(options):
    """Idle schedulers of 50 jobs, side by side, with and without a fleet of four"""
    length = max(30, IDLE_SECONDS * options.scale)
    with contextlib.ExitStack() as boxes:
        redis = start_redis(boxes.enter_context(scratch()))

        def start(*flags):
            box = boxes.enter_context(scratch())
            return box.start(CRONTAB, "--notify-command", "true", *flags).pid

        def join(name):
            pid = start("--fleet", redis.url, "--node", name)
            until(lambda: name.encode() in b" ".join(redis.call("HKEYS", "pycron-fleet:{v1}:seen")))
            return pid

        speaker, deputy, _, plain = map(join, ("first", "second", "third", "fourth"))
        pids = {
            "Without `--fleet`": start(),
            "A plain member": plain,
            "One that keeps the roster": deputy,
            "The speaker": speaker,
        }
        time.sleep(10)  # for the work that follows a start
        before = {pid: (total(pid, cpu_seconds), total(pid, wake_ups)) for pid in pids.values()}
        time.sleep(length)
        header("Scheduler", "Memory (MB)", "CPU a minute (ms)", "Wake-ups a minute")
        minutes = length / 60
        for title, pid in pids.items():
            used = total(pid, cpu_seconds) - before[pid][0]
            woken = total(pid, wake_ups) - before[pid][1]
            row(title, total(pid, measure.rss), used * 1000 / minutes, woken / minutes)
        assert redis.call("HGET", "pycron-fleet:{v1}:meta", "speaker").startswith(b"first\t")


def wide_beat(options):
    """One beat of the speaker, with 1,000 machines of 50 jobs in Redis"""
    with scratch() as box:
        redis = start_redis(box)
        box.start(CRONTAB)
        box.wait_for_journal()
        settings, alerts = Settings(state_dir=str(box.state), fleet=redis.url), []
        link = Link(settings, Node(token="1", name="speaker"), True, alerts.append)
        link.beat(0)
        redis.call("HSET", "pycron-fleet:{v1}:meta", "whole_at", 0)  # as in a fleet that is not new
        store, jobs = Store(redis.url), read_jobs(str(box.state))
        [own] = store.roster().entries
        for name in map("host{}".format, range(MACHINES - 1)):
            beat = Beat(
                id_of(name, "1"),
                name,
                120,
                30,
                0,
                120,
                SpeakerRank.TARGET_WORKING,
                is_stopped=False,
            )
            store.beat(beat, own.report, jobs.text)

        def clocks():
            return time.perf_counter(), time.thread_time(), cpu_seconds(redis.process.pid)

        def one_beat():
            before = clocks()
            link.beat(0)
            return [(after - began) * 1000 for began, after in zip(before, clocks(), strict=True)]

        def bytes_sent():
            return command(redis.port, "INFO", "stats")["total_net_output_bytes"]

        sent_before = bytes_sent()
        costs = [one_beat() for _ in range(BEATS)]
        read = (bytes_sent() - sent_before) / BEATS / measure.MB
        assert link.role.is_speaker and link.role.is_roster_complete
        assert len(store.roster().entries) == MACHINES and not alerts
    header("Elapsed (ms)", "The speaker's CPU (ms)", "Redis's CPU (ms)", "Read (MB)")
    row(*map(statistics.median, zip(*costs, strict=True)), read)


WORKLOADS = [idle_members, wide_beat]
