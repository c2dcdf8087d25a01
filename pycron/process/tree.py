"""Finding all the descendants of a process.

Each run has a marker, which its descendants inherit even if they leave its session. A tag is a
marker turned into a number.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from pycron.process.marker import VARIABLE, tag_of, tags_on
from pycron.process.system import processes

_MOST_PASSES = 20
_birth = attrgetter("birth")


class Process(NamedTuple):
    pid: int
    birth: float  # when it began, which tells it from a later process with the same pid


def is_alive(process: Process) -> bool:
    try:
        return processes.birth_and_parent(process.pid)[0] == process.birth
    except processes.GONE_OR_HIDDEN:
        return False


class ProcessTable:
    """Every live process on the machine."""

    def __init__(self) -> None:
        self._by_tag: dict[int, set[Process]] = defaultdict(set)
        self._by_session: dict[int, set[Process]] = defaultdict(set)
        self._by_group: dict[int, set[Process]] = defaultdict(set)
        self._group_of: dict[Process, int] = {}
        self._by_parent: dict[int, set[Process]] = defaultdict(set)
        self._own_group = os.getpgrp()
        seen = {os.getpid()}
        # List the pids until none is new: a process may fork and exit while the list is being read.
        for _ in range(_MOST_PASSES):
            new = set(processes.pids()) - seen
            if not new:
                break
            seen |= new
            for pid in new:
                with contextlib.suppress(*processes.GONE_OR_HIDDEN):
                    self._add(pid)

    def members(self, leader: int, marker: str, known: Iterable[Process] = ()) -> set[Process]:
        """Return a run's processes: by its session, group or marker, and all their descendants.

        `known` are those that an earlier table found. They count for as long as they live, even if
        nothing else ties them to the run any more.
        """
        # The run's first process, `leader`, has given its pid to its session and its group.
        found = self._by_session[leader] | self._by_group[leader] | self._by_tag[tag_of(marker)]
        found.update(filter(is_alive, known))
        frontier = list(found)
        while frontier:
            children = self._by_parent[frontier.pop().pid] - found
            found |= children
            frontier += children
        return found

    def groups_within(self, members: set[Process]) -> set[int]:
        """Return the process groups that hold only these members, and so can be signalled whole."""
        # 0 stands for a group outside this container, and to `killpg` it means our own.
        groups = {self._group_of.get(member, 0) for member in members} - {0, os.getpgrp()}
        return {group for group in groups if self._by_group[group] <= members}

    def first_process(
        self, marker: str, pid: int | None, started_at: float | None
    ) -> Process | None:
        """Find the first process of a run that another scheduler started, if it is still there.

        A pid may have been used again, so the process must also have the run's start or marker.
        """
        marked = self._by_tag[tag_of(marker)]
        if pid is None:  # that scheduler died before it could record the pid
            group_leaders = [each for each in marked if each in self._by_group[each.pid]]
            return min(group_leaders, key=_birth, default=None)
        for process in self._by_group[pid]:  # a run's first process leads its own group
            # Allow two seconds, since the kernel gives its boot time only in whole ones.
            began_with_run = abs(processes.time_of(process.birth) - (started_at or 0)) < 2
            if process.pid == pid and (began_with_run or process in marked):
                return process
        return None

    def any_marked(self, marker: str) -> Process | None:
        """Return the oldest process that carries this marker, if there is one."""
        return min(self._by_tag[tag_of(marker)], key=_birth, default=None)

    def _add(self, pid: int) -> None:
        """File a process under its session, its group, its parent and any run's marker."""
        birth, parent = processes.birth_and_parent(pid)
        process = Process(pid, birth)
        self._by_session[os.getsid(pid)].add(process)
        group = os.getpgid(pid)
        self._group_of[process] = group
        self._by_group[group].add(process)
        self._by_parent[parent].add(process)
        # The scheduler has a run's tag itself while it starts that run, so a child that another
        # thread starts just then inherits it. That child is in our process group, which a run's
        # processes never are, so the tags and markers in our group are ignored.
        if group != self._own_group:
            for tag in tags_on(pid):
                self._by_tag[tag].add(process)
            marker = processes.variables(pid).get(VARIABLE)
            if marker:
                self._by_tag[tag_of(marker)].add(process)
