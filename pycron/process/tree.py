"""Finding all the descendants of a process."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable

# Not on first use: by the time that a run must be ended, an upgrade may have taken the files away.
import psutil
from psutil import Process

from pycron.process.marker import VARIABLE, tag_of, tags_on

_GONE_OR_HIDDEN = (psutil.Error, ProcessLookupError, PermissionError)
_MOST_PASSES = 20


def is_alive(process: Process) -> bool:
    try:
        return process.is_running() and not _is_dead(process)
    except psutil.Error:
        return False


def _is_dead(process: Process) -> bool:
    """One whose main thread has exited reads as a zombie, though its other threads run on."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


class Census:
    """Every live process on the machine."""

    def __init__(self) -> None:
        self._by_tag: dict[int, set[Process]] = defaultdict(set)
        self._by_session: dict[int, set[Process]] = defaultdict(set)
        self._by_group: dict[int, set[Process]] = defaultdict(set)
        self._group_of: dict[Process, int] = {}
        self._by_parent: dict[int, set[Process]] = defaultdict(set)
        self._own_group = os.getpgrp()
        seen = {os.getpid()}
        # One that forks and exits during a pass leaves a child that was not on the list.
        for _ in range(_MOST_PASSES):
            if not (new := set(psutil.pids()) - seen):
                break
            seen |= new
            for pid in new:
                with contextlib.suppress(*_GONE_OR_HIDDEN):
                    self._count(Process(pid))

    def members(self, leader: int, marker: str, known: Iterable[Process] = ()) -> set[Process]:
        found = self._by_session[leader] | self._by_group[leader] | self._by_tag[tag_of(marker)]
        found.update(filter(is_alive, known))
        frontier = list(found)
        while frontier:
            children = self._by_parent[frontier.pop().pid] - found
            found |= children
            frontier += children
        return found

    def groups_within(self, members: set[Process]) -> set[int]:
        """The process groups that have nobody else in them."""
        # 0 stands for a group outside this container, and to `killpg` it means our own.
        groups = {self._group_of.get(member, 0) for member in members} - {0, os.getpgrp()}
        return {group for group in groups if self._by_group[group] <= members}

    def first_process(
        self, marker: str, pid: int | None, started_at: float | None
    ) -> Process | None:
        """The top of a tree that another scheduler started, if it is still there."""
        marked = self._by_tag[tag_of(marker)]
        if pid is None:  # that scheduler died before it could record the pid
            leaders = [each for each in marked if each in self._by_group[each.pid]]
            return min(leaders, key=_start_of, default=None)
        for process in self._by_group[pid]:
            # The kernel gives start times relative to a boot time in whole seconds.
            same_start = abs(_start_of(process) - (started_at or 0)) < 2
            if process.pid == pid and (same_start or process in marked):
                return process
        return None

    def any_marked(self, marker: str) -> Process | None:
        return min(self._by_tag[tag_of(marker)], key=_start_of, default=None)

    def _count(self, process: Process) -> None:
        if _is_dead(process):
            return
        session = os.getsid(process.pid)
        self._by_session[session].add(process)
        group = self._group_of[process] = os.getpgid(process.pid)
        self._by_group[group].add(process)
        self._by_parent[process.ppid()].add(process)
        # No run is in our group, but another thread's child may have been born under its tag.
        if group != self._own_group:
            for tag in tags_on(process.pid):
                self._by_tag[tag].add(process)
            if marker := process.environ().get(VARIABLE):
                self._by_tag[tag_of(marker)].add(process)


def _start_of(process: Process) -> float:
    try:
        return process.create_time()
    except psutil.Error:
        return float("inf")
