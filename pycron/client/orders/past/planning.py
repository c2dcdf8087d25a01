"""What a rerun and a backfill both ask of the journal."""

from collections.abc import Callable, Sequence

from pycron.client.connection import Connection
from pycron.client.queries.jobs import JobView, view_job
from pycron.client.queries.pruned import pruned
from pycron.errors import NotFoundError, PycronError
from pycron.journal.reader import Journal
from pycron.model import named
from pycron.model.graph import Graph
from pycron.model.pipeline import Backfill, Journey
from pycron.model.run import RunState

_MOST_BYTES = 400_000  # it must fit in one request


def loaded_job(connection: Connection, name: str) -> JobView:
    if (job := view_job(connection, name)) is None:
        raise NotFoundError(f"no loaded job is named '{name}'", "`pycron ls` lists the jobs")
    return job


def downstream(graph: Graph, origin: str, goes_on: Callable[[str], bool]) -> set[str]:
    """The origin, and the jobs that its slot reaches through those that `goes_on` accepts."""
    left, seen, reached = [origin], {origin}, set()
    while left:
        reached.add(name := left.pop())
        new = [each for each in graph.followers(name) if each not in seen]
        seen.update(new)
        left += filter(goes_on, new)
    return reached


def joined_with(graph: Graph, origin: str, reached: set[str]) -> list[str]:
    """The other jobs that the joins among those follow."""
    return sorted(
        {parent for name in reached - {origin} for parent in graph.parents(name)} - reached
    )


def forgotten_before(journal: Journal, name: str, states: Sequence[RunState]) -> float:
    """A slot before this may have had a run in one of those states, of which no record is left."""
    job_state, skipped = journal.job_state(name), RunState.SKIPPED
    is_pruned = pruned(journal, job_state, [each for each in states if each is not skipped]).runs
    if is_pruned or (skipped in states and job_state.skipped > journal.slots.skips_kept(name)):
        return journal.slots.whole_from(name)
    return 0


def check_size(record: Backfill | Journey, hint: str) -> None:
    if len(named.dumps(record)) > _MOST_BYTES:
        raise PycronError("that needs more history than one request can carry", hint)
