"""Draws a job's pipeline as a tree, with a run for each step.

A step is a job in the pipeline. It may run `after` other jobs, or `need` them to have succeeded. A
head runs after none. A slot is one time at which a job was due. A run's verdict is its state, or a
truer word such as "suspect" for a success that seems not to have worked.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.runs import RunView, verdict_of, view_of
from pycron.client.queries.standings import slot_at
from pycron.journal.reader import Journal
from pycron.model.graph import Graph
from pycron.model.run import Run

_MOST_STEPS = 40
_MOST_SLOTS = 1200
_SLOTS_OFFERED = 7


class Step(NamedTuple):
    """Holds one line of the tree. A job is drawn once, under the last job that it waits for."""

    job: str
    branch: str  # the lines that lead to it
    after: list[str]
    needs: list[str]
    last: RunView | None

    def to_json(self) -> dict[str, Any]:
        last = self.last and self.last.to_json()
        return {"job": self.job, "after": self.after, "needs": self.needs, "last": last}


class Tree(NamedTuple):
    """Holds the lines of a drawn pipeline, and how many steps were left out."""

    steps: Sequence[Step] = ()
    unlisted: int = 0  # how many steps were left out, being farthest from the job asked about


class SlotView(NamedTuple):
    """Shows one slot on its way through a pipeline. A job on its own is a pipeline of one step."""

    at: float | None
    steps: Sequence[Step]  # each with its last run for that slot
    unlisted: int
    nearby: list[tuple[float, str | None]]  # times, oldest first, with the job's own verdicts


def graph_of(journal: Journal) -> Graph:
    """Build the graph of the loaded jobs. Without a pipeline, it costs one query."""
    linked = journal.jobs.linked()
    return Graph.of_listings(linked, journal.jobs.names() if linked else ())


def dependants_of(connection: Connection, name: str) -> list[str]:
    """List the jobs that follow or need this one."""
    graph = graph_of(connection.journal)
    return list(dict.fromkeys([*graph.followers(name), *graph.needers(name)]))


def tree_around(connection: Connection, name: str) -> Tree:
    """Draw a job's pipeline, with each step's latest run. A lone job gets an empty tree."""
    journal = connection.journal
    graph = graph_of(journal)
    if len(graph.connected(name)) == 1:
        return Tree()
    return _tree(connection, graph, name, journal.latest)


def slot_view(connection: Connection, name: str, at: float | None) -> SlotView | None:
    """Draw the pipeline with each step's run for the slot `at`, by default the latest.

    The view also lists the slots around that one, for the user to pick from. Return None for a job
    that has no pipeline, and has had no slot.
    """
    journal = connection.journal
    graph = graph_of(journal)
    outcomes = _outcomes(journal, name)
    # A slot may have stopped on its way down to this job, so its heads' slots are offered too.
    heads = [head for head in graph.roots(name)[:_MOST_STEPS] if head != name]
    all_times = set(outcomes)
    for head in heads:
        all_times.update(_outcomes(journal, head))
    times = sorted(all_times)
    chosen = times[-1] if at is None and times else at
    tree = _tree(connection, graph, name, lambda job: _last_run(journal, job, chosen))
    if chosen is None and len(tree.steps) == 1:
        return None
    nearby = [
        (each, _verdict_at(journal, name, each, outcomes.get(each)))
        for each in _times_around(times, chosen or 0)
    ]
    return SlotView(chosen, tree.steps, tree.unlisted, nearby)


def _verdict_at(journal: Journal, name: str, at: float, outcome: str | None) -> str | None:
    """Return the word to show for a slot that has this outcome.

    If the slot's run ended with that outcome, use the run's verdict, which may be more exact.
    """
    run = _last_run(journal, name, at)
    return verdict_of(run) if run and run.state == outcome else outcome


def _times_around(times: list[float], at: float) -> list[float]:
    """Return a few neighbours from these sorted times, with `at` as near the middle as can be."""
    centred_start = bisect_left(times, at) - _SLOTS_OFFERED // 2
    last_start = len(times) - _SLOTS_OFFERED
    start = max(0, min(centred_start, last_start))
    return times[start : start + _SLOTS_OFFERED]


def _outcomes(journal: Journal, name: str) -> dict[float, str | None]:
    """Map the times of a job's slots to their outcomes.

    Of a series of slots that did not run, only the first and the last are included.
    """
    outcomes: dict[float, str | None] = {}
    for first, last, _, outcome in journal.slots.passed_over(name, _MOST_SLOTS):
        outcomes[first] = outcome
        outcomes[last] = outcome
    outcomes.update(journal.slots.outcomes(name, _MOST_SLOTS))
    return outcomes


def _last_run(journal: Journal, name: str, at: float | None) -> Run | None:
    """Pick the one run to show for a job's slot, which may have several shards and retries.

    The aim is the run that best explains the slot. Prefer a run that is still going, then a run
    whose state is the slot's outcome, then a suspect run, and then the newest.
    """
    slot = None if at is None else slot_at(journal, name, at)
    if slot is None:
        return None
    # A skipped or missed slot has no runs, but the journal presents the slot itself as a run that
    # has the slot's id.
    runs = journal.runs_by_id(journal.slots.runs_of([slot.id]) or [slot.id])

    def preference(run: Run) -> tuple[bool, bool, bool, int]:
        is_going = run.ended_at is None
        decided_outcome = run.state == slot.outcome
        is_suspect = bool(run.warning)
        return is_going, decided_outcome, is_suspect, run.id

    return max(runs, key=preference, default=None)


def _tree(
    connection: Connection, graph: Graph, name: str, run_of: Callable[[str], Run | None]
) -> Tree:
    """Draw the pipeline around a job. `run_of` picks the run to show for each step."""
    linked = graph.connected(name)  # nearest first, so that the farthest are the ones left out
    position = {each: index for index, each in enumerate(graph.names)}  # in the crontab
    shown = sorted(linked[:_MOST_STEPS], key=lambda each: position.get(each, 0))
    children: dict[str | None, list[str]] = defaultdict(list)  # the top jobs are under None
    for each in shown:
        parents = [job for job in graph.needs(each) + graph.parents(each) if job in shown]
        drawn_under = parents[-1] if parents else None  # a tree allows only one parent
        children[drawn_under].append(each)
    steps = []
    for each, branch in _branches(children, None, ""):
        last = run_of(each)
        view = last and view_of(connection, last)
        steps.append(Step(each, branch, list(graph.parents(each)), list(graph.needs(each)), view))
    return Tree(steps, len(linked) - len(shown))


def _branches(
    children: Mapping[str | None, list[str]], parent: str | None, indent: str
) -> Iterable[tuple[str, str]]:
    """Yield each job below `parent`, depth first, with the tree lines to print before it."""
    for name in children[parent]:
        if not parent:
            fork, stem = "", ""
        elif name == children[parent][-1]:
            fork, stem = "└ ", "  "
        else:
            fork, stem = "├ ", "│ "
        yield name, indent + fork
        yield from _branches(children, name, indent + stem)
