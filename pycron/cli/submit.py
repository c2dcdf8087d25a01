"""`pycron submit`."""

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any

from pycron.cli import flags, render
from pycron.cli.flags import argument, option, read
from pycron.cli.waiting import wait_for
from pycron.config.crontab import MAX_LINE
from pycron.errors import PycronError, UsageError
from pycron.insight.access import Access, scheduler_zone
from pycron.insight.runs import Follower
from pycron.journal import inbox
from pycron.journal.reader import Journal
from pycron.model.job import Task, task_spec
from pycron.model.options import Options, read_options, write_options
from pycron.schedule.zones import Zone, default_zone, parse_moment
from pycron.text import plural
from pycron.units import parse_duration

Text = str | None
_ONLY_FOR_JOBS = (
    *("enabled", "overlap", "tz", "catch-up", "jitter", "initial-delay"),
    *("nodes", "shards", "tags"),
)


def submit(
    words: Annotated[
        list[str] | None, argument("[-- CMD...]", "A program and its arguments.")
    ] = None,
    batch: Annotated[
        Text, option("--batch", "One shell command a line; - for stdin.", "FILE")
    ] = None,
    wait: Annotated[bool, option("--wait", "Show the output, and exit with the status.")] = False,
    priority: Annotated[Text, option("--priority", "Higher starts first.", "N")] = None,
    at: Annotated[Text, option("--at", "Not before this time.", "TIME")] = None,
    delay: Annotated[Text, option("--in", "Not before this has passed.", "DURATION")] = None,
    timeout: Annotated[Text, option("--timeout", "End it after this.", "DURATION")] = None,
    retries: Annotated[Text, option("--retries", "Further attempts after a failure.", "N")] = None,
    retry_delay: Annotated[
        Text, option("--retry-delay", "The wait before a retry.", "DURATION")
    ] = None,
    lock: Annotated[Text, option("--lock", "Take turns with others that name it.", "NAME")] = None,
    pairs: Annotated[
        list[str] | None, option("-o --option", "Any other job option.", "KEY=VALUE")
    ] = None,
    tz: Annotated[
        Text, option("--tz", "The zone of --at; else the scheduler's.", "ZONE", env=True)
    ] = None,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    as_json: flags.Json = False,
) -> None:
    """Queue a one-off task, to run in this directory.

    \b
    Examples:
      pycron submit --wait -- echo 'exactly $these arguments'
      pycron submit --in 10m --retries 3 -- sqlite3 shop.db VACUUM
    """
    if bool(words) == bool(batch):
        raise UsageError("give a command after --, or --batch FILE")
    if at and delay:
        raise UsageError("--at and --in cannot be combined")
    named = {"timeout": timeout, "retries": retries, "retry_delay": retry_delay, "lock": lock}
    written = flags.job_options(pairs or [], priority=priority, **named)
    written["cwd"] = os.path.abspath(written.get("cwd", "."))
    options, now = _checked(read_options(written)), time.time()
    access = Access(state_dir, redis, cluster)
    due, zone = now + read("--in", parse_duration, delay or "0"), _zone(access, tz)
    if at:
        due = max(now, read("--at", parse_moment, at, zone, now, future=True))
    stem, count = f"task-{os.urandom(5).hex()}", 0

    def tasks() -> Iterator[Task]:
        nonlocal count
        for line, command in _commands(words, batch):
            count += 1
            spec = task_spec(command, words or None, written)
            name = f"{stem}.{line}" if batch else stem
            yield Task(name, options.priority, options.lock or "", due, spec)

    last_id, notice = _store(access, tasks(), now)
    if notice:
        print(notice, file=sys.stderr)
    if wait:

        def is_pending(journal: Journal) -> bool:
            return journal.cluster()["waiting_tasks"] > 0 or journal.has_waiting_tasks(stem)

        follower = Follower(last_id, lambda run: run.job.startswith(stem))
        raise wait_for(access, follower, count, as_json, is_pending)
    if as_json:
        render.print_json({"name": stem, "count": count})
    else:
        what = f"{plural(count, 'task')} as {stem}.LINE" if batch else stem
        print(f"Queued {what}" + (f" for {zone.iso(due)}" if due > now else ""))


def _zone(access: Access, named: str | None) -> Zone:
    if not named:
        with contextlib.suppress(PycronError), access.journal() as journal:
            return scheduler_zone(journal)
    return default_zone(named)


def _checked(options: Options) -> Options:
    if misplaced := [key for key in write_options(options) if key in _ONLY_FOR_JOBS]:
        raise UsageError(f"the {misplaced[0]} option is for scheduled jobs, not tasks")
    if not all(url.startswith("env:") for url in options.notify + options.ping):
        hint = "write env:NAME, for a variable that the scheduler has"
        raise UsageError("a task is stored in the journal, so it cannot hold an alert's URL", hint)
    return options


def _commands(words: list[str] | None, batch: str | None) -> Iterator[tuple[int, str]]:
    if words:
        yield 0, shlex.join(words)
        return
    import tempfile

    source: Any = 0 if batch == "-" else batch
    # Read to the end first: a slow pipe must not keep the journal locked.
    with (
        open(source, encoding="utf-8-sig", errors="surrogateescape") as file,
        tempfile.SpooledTemporaryFile(8 << 20, "w+", errors="surrogateescape") as checked,
    ):
        count = 0
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 2), ""), 1):
            if len(line.rstrip("\n")) > MAX_LINE or "\0" in line:
                raise PycronError(f"{batch}:{number}: the line is over 64 KiB, or holds a NUL byte")
            if (command := line.strip()) and command[0] != "#":
                checked.write(f"{number} {command}\n")
                if (count := count + 1) > inbox.MAX_TASKS:
                    raise inbox.QueueFullError
        checked.seek(0)
        for entry in checked:
            place, _, command = entry[:-1].partition(" ")
            yield int(place), command


def _store(access: Access, tasks: Iterator[Task], now: float) -> tuple[int, str | None]:
    """Returns the last run before these, and a notice if nothing will take them yet."""
    tasks = chain(list(islice(tasks, 1)), tasks)  # reads the input before any lock is taken
    last_id, nodes = 0, None
    if access.mirror:
        with contextlib.suppress(PycronError), access.journal() as journal:
            last_id, nodes = journal.last_id(), journal.cluster()["nodes"]
        access.mirror.submit(tasks)
        nodes = nodes or []
    else:
        with access.journal() as journal:
            last_id = journal.last_id()
            if journal.is_live and journal.scheduler().get("cluster"):
                nodes = journal.cluster()["nodes"] or None  # it has not joined yet
        inbox.add(access.writable_folder(), tasks, now)
        try:
            access.ask("tasks", timeout=3)
        except PycronError as error:
            return last_id, f"{error.message}; the task is saved, and waits for `pycron run`"
    if nodes is not None and not any(node["accepts_tasks"] for node in nodes):
        return last_id, "no running node has --accept-tasks; the task is saved, and waits for one"
    return last_id, None
