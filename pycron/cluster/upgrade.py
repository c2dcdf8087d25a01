"""Taking over from the first release, whose keys have no format in their names.

The handover is one commit in the old keys, repeated whenever an old node has written there. It
adds a member that never dies and whose crontab is the newest, so old nodes claim no more slots. It
takes away all that waits. And it marks their live runs, so that they finish those and record the
endings, but start no follower, nor a job's retry. Its log entry carries what was taken; the core
inherits that, and the endings that follow, through an ordinary commit in today's keys.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pycron.cluster import first_layout as old
from pycron.cluster import scripts
from pycron.cluster.connection import Connection, LogEntry, Position, parse_position
from pycron.cluster.first_layout import Old
from pycron.cluster.members import Member, Pulse
from pycron.cluster.queue import scored
from pycron.cluster.store import Store
from pycron.core.actions import Decision
from pycron.core.events import Inherit, InheritedRunEnded
from pycron.model.job import Listing
from pycron.model.run import FOREVER, Run
from pycron.model.state import Records
from pycron.model.task import Task

_AUTHOR = "upgraded"
_NAME = "(upgraded nodes)"
_IMMORTAL = [_NAME, 0, 0, [], False, 1, FOREVER, 0, "UTC", FOREVER, 0, False]
_HANDED_OVER = 2  # as a run's `spoiled`, which keeps an old node from starting its followers
_NO_SUCH_DIGEST = 1  # which keeps it from starting a retry
_IDS_LEFT_TO_OLD_NODES = 100_000
_TASKS_AT_ONCE = 5000
_SECONDS_BETWEEN_LOOKS = 10  # while no old node is about


class Inheritance(NamedTuple):
    work: Inherit
    endings: list[InheritedRunEnded]
    through: int  # the last second that old nodes claimed slots for
    position: Position


class Upgrade:
    def __init__(
        self, connection: Connection, store: Store, cursor: Position, *, is_node: bool = False
    ) -> None:
        self._connection, self._is_node = connection, is_node
        self._keys = [*map(connection.key, scripts.KEYS), *store.queue.keys]
        self.cursor = cursor  # how much of the old log is in this machine's journal
        self._settled: Position = (0, 0)  # all that waited up to here has been taken
        self._look_at = self._vouch_at = 0.0

    def follow(
        self, pulse: Pulse, emit: Callable[[Decision], None], stopping: Iterable[Run] = ()
    ) -> Pulse:
        """Pass on the old nodes' history and take their work. The pulse comes back with them."""
        if self._is_node and 0 < self._look_at - pulse.time <= _SECONDS_BETWEEN_LOOKS:
            return pulse
        version, members, newest, tasks = self._connection.run(scripts.SURVEY, self._keys)
        nodes = _nodes_in(members)
        for decision in self._history(parse_position(newest)):
            emit(decision)
        self._settled = parse_position(newest)
        stops = {run.id: str(run.stop_requested) for run in stopping if run.owner in nodes}
        has_company = any(pulse.time - beat < _SECONDS_BETWEEN_LOOKS for beat, _ in nodes.values())
        has_news = tasks or stops or not version.startswith(_AUTHOR)
        if self._is_node and (has_news or (has_company and pulse.time >= self._vouch_at)):
            self._settled = self._hand_over(stops)
            self._vouch_at = pulse.time + _SECONDS_BETWEEN_LOOKS
        if not (tasks or has_company):
            self._look_at = pulse.time + _SECONDS_BETWEEN_LOOKS
        waiting = pulse.waiting_tasks + tasks
        return pulse._replace(nodes={**pulse.nodes, **nodes}, waiting_tasks=waiting)

    def inheritance(self, after: Position | None) -> Inheritance | None:
        """What the cluster has not yet taken over, given how far it has got."""
        if after is not None and after >= self._settled:
            return None
        if after is None:
            notes = self._connection.call("HGET", self._connection.key("state"), _AUTHOR)
            after = parse_position(json.loads(notes)["began_after"]) if notes else self._settled
        work, ended, through = Inherit(runs=[], job_states=[], pauses={}, next_id=0), [], 0
        for entry in self._entries(after, self._settled):
            if entry.kind == "change" and entry.author == _AUTHOR:
                taken = json.loads(entry.body)["taken"]
                work, through = _with_more(work, taken), taken["through"]
                ended += taken["last_runs"]
            elif entry.kind == "change":
                ended += filter(_is_handed_over, old.ended_runs(entry))
        endings = [InheritedRunEnded(old.as_run(run)) for run in ended]
        return Inheritance(work=work, endings=endings, through=through, position=self._settled)

    def state(self) -> tuple[Records, list[Listing]]:
        """For a reader, while no node has been upgraded."""
        stored = _as_dict(self._connection.call("HGETALL", self._connection.key("state")))
        runs = old.stored(stored, "last:", "run") + old.stored(stored, "run:", "run")
        job_states = list(map(old.as_job_state, old.stored(stored, "job:", "job")))
        jobs = json.loads(self._connection.call("GET", self._connection.key("jobs")) or "[]")
        listings = [Listing(**old.by_name("listing", listing)) for listing in jobs]
        return old.as_records(runs)._replace(job_states=job_states), listings

    def _history(self, until: Position) -> Iterator[Decision]:
        for entry in self._entries(self.cursor, until):
            if entry.kind == "output":
                yield Decision(output=list(map(old.as_output, json.loads(entry.body))))
            elif entry.kind == "change":
                runs = [run for run in old.ended_runs(entry) if not _is_handed_over(run)]
                yield Decision(records=old.as_records(runs))
            self.cursor = entry.id

    def _hand_over(self, stops: Mapping[int, str]) -> Position:
        """Old nodes wait from the first script until the second, so they cannot starve it."""
        run, position = self._connection.run, None
        member = f"{FOREVER:.0f} {json.dumps({'member': _IMMORTAL})}"
        while not position:
            flat, newest, waiting = run(scripts.BEGIN_HANDOVER, self._keys, _AUTHOR, _TASKS_AT_ONCE)
            change = json.dumps(_handover(_as_dict(flat), newest, stops))
            rows = (json.loads(each.split("\t", 2)[2]) for each in waiting)
            tasks = scored((Task(**old.by_name("task", row)) for row in rows), time.time())
            orders = _AUTHOR, change, member, json.dumps(waiting), *tasks
            position = run(scripts.HAND_OVER, self._keys, *orders)
        return parse_position(position)

    def _entries(self, after: Position, until: Position) -> Iterator[LogEntry]:
        log = self._connection.key("log")
        while after < until and (entries := self._connection.read(log, after)):
            yield from (entry for entry in entries if entry.id <= until)
            after = entries[-1].id


def _as_dict(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _nodes_in(flat: Sequence[str]) -> dict[str, tuple[float, Member]]:
    nodes = {}
    for token, stamped in _as_dict(flat).items():
        beat, _, report = stamped.partition(" ")
        if token != _AUTHOR:
            fields = old.by_name("member", json.loads(report)["member"])
            nodes[token] = float(beat), Member(**fields, is_old=True)
    return nodes


def _handover(stored: dict[str, str], newest: str, stops: Mapping[int, str]) -> Old:
    """A change in the old layout. Old nodes pass over `taken`, and over the field of notes."""
    head = old.by_name("head", json.loads(stored.get("head", '["", 0, 0, 0]')))
    head["version"] = f"{_AUTHOR}.{os.urandom(8).hex()}"
    jobs, runs = old.stored(stored, "job:", "job"), old.stored(stored, "run:", "run")
    pauses = {job["job"]: job["paused_until"] for job in jobs if job["paused_until"]}
    running = [run["id"] for run in runs if run["state"] == "running"]
    notes = {"began_after": newest, "pauses": pauses, "running": running}
    before = json.loads(stored.get(_AUTHOR, "null"))
    taken = {
        "runs": runs,
        "last_runs": old.stored(stored, "last:", "run"),
        "jobs": jobs,
        "pauses": {},
        "next_id": head["next_id"] and head["next_id"] + _IDS_LEFT_TO_OLD_NODES,
        "through": head["through"],
    }
    to_stop = [run | {"stop_requested": stops[run["id"]]} for run in runs if run["id"] in stops]
    if before:  # only what has changed since
        notes["began_after"], known = before["began_after"], set(before["running"])
        runs = [run for run in runs if run["id"] not in known]
        changed = {job: pauses.get(job) for job, _ in pauses.items() ^ before["pauses"].items()}
        taken |= {"runs": runs, "last_runs": [], "jobs": [], "pauses": changed}
    fields = {"version": head["version"], "head": old.by_position(head), _AUTHOR: json.dumps(notes)}
    for job in [job for job in jobs if job["due"] is not None]:
        fields[f"job:{job['job']}"] = old.by_position(job | {"due": None})
    # Once no upgraded node renews this, it is overdue, and so the old `health` fails.
    sign_of_life = [_NAME, 0, 0, 0, time.time(), 0, None, *[0] * 8, None, None, None, ""]
    fields[f"job:{_NAME}"] = json.dumps(sign_of_life)
    orders = _with_runs_taken(fields, runs + to_stop)
    return {"parent": stored.get("version", ""), **orders, "taken": taken}


def _with_runs_taken(fields: dict[str, str], runs: list[Old]) -> Old:
    closed = {}
    for run in runs:
        key, marked = f"run:{run['id']}", run | {"spoiled": _HANDED_OVER}
        if run["state"] == "running":
            fields[key] = old.by_position(marked | {"digest": run["digest"] and _NO_SUCH_DIGEST})
        else:
            ending = {"reason": "handed over to the upgraded nodes", "ended_at": time.time()}
            closed[key] = old.by_position(marked | ending | {"state": "skipped"})
    flat = [text for pair in fields.items() for text in pair]
    return {"set": flat, "delete": list(closed), "others": list(closed.values()), "admitted": []}


def _with_more(work: Inherit, taken: Old) -> Inherit:
    return Inherit(
        runs=[*work.runs, *((old.as_slot(run), old.as_run(run)) for run in taken["runs"])],
        job_states=[*work.job_states, *map(old.as_job_state, taken["jobs"])],
        pauses={**work.pauses, **taken["pauses"]},
        next_id=max(work.next_id, taken["next_id"]),
    )


def _is_handed_over(run: Old) -> bool:
    return bool(run["spoiled"] == _HANDED_OVER)
