"""The client. Each method imports its own module, so that a command loads only what it uses."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pycron.client.questions import Questions
from pycron.model.requests import Reload, Reloaded
from pycron.model.run import FOREVER

if TYPE_CHECKING:
    from pycron.client.orders import Acked, Killed, Paused, Triggered
    from pycron.client.past.backfill import Plan
    from pycron.client.tasks import Lines, Submitted
    from pycron.model.pipeline import Backfill


class Client(Questions):
    """Every question about one scheduler or cluster, and every order to it.

    The questions within a `with` share one opening of the journal, with no transaction. The next
    `with` opens it afresh, and so sees a journal that was replaced or a scheduler that has gone.
    Questions take a job's whole name. Orders also take a unique start of it, unless `exact`.
    """

    def trigger(self, job: str, *, exact: bool = False) -> Triggered:
        from pycron.client import orders

        return orders.trigger(self._connection, job, exact)

    def rerun(
        self, run_id: int, *, only: bool = False, awaited: bool = False
    ) -> Triggered | Submitted:
        """That run's slot again. A task is submitted again."""
        from pycron.client.past import rerun

        return rerun.rerun(self._connection, self.run(run_id).stored, only, awaited)

    def backfill(
        self,
        job: str,
        since: float,
        until: float | None = None,
        *,
        redo: bool = False,
        parallel: int = 1,
        dry_run: bool = False,
    ) -> Plan:
        """It takes a job's whole name, and includes both ends."""
        from pycron.client.past import backfill

        plan = backfill.plan(self._connection, job, since, until, redo, parallel)
        if not dry_run:
            backfill.start(self._connection, plan)
        return plan

    def watch_backfill(self, plan: Plan) -> Iterator[Backfill]:
        from pycron.client.past import backfill

        return backfill.watch(self._connection, plan)

    def kill(self, text: str, *, exact: bool = False) -> Killed:
        """A job, a task or a batch; unless `exact`, also a run by its number."""
        from pycron.client import orders

        return orders.kill(self._connection, orders.kill_target(self._connection, text, exact))

    def kill_run(self, run_id: int) -> Killed:
        from pycron.client import orders

        return orders.kill(self._connection, self.run(run_id).id)

    def pause(self, job: str | None, seconds: float | None, *, exact: bool = False) -> Paused:
        """With no job, everything; with no length, until `resume`."""
        from pycron.client import orders

        until = FOREVER if seconds is None else time.time() + seconds
        return orders.set_pause(self._connection, job, until, exact)

    def resume(self, job: str | None, *, exact: bool = False) -> Paused:
        from pycron.client import orders

        return orders.set_pause(self._connection, job, None, exact)

    def ack(self, job: str | None, seconds: float | None, *, exact: bool = False) -> Acked:
        """With no job, the scheduler's own concerns; with no length, until they clear."""
        from pycron.client import orders

        until = FOREVER if seconds is None else time.time() + seconds
        return orders.ack(self._connection, job, until, exact)

    def reload(self) -> Reloaded:
        return self._connection.ask(Reload())

    def stop(self, at_once: bool = False, patience: float | None = None) -> None:
        """Returns when the scheduler has gone."""
        from pycron.client import orders

        orders.stop(self._connection, at_once, patience)

    def submit(
        self,
        program: Sequence[str] | None,
        batch: Lines,
        options: Mapping[str, Any],
        due: float,
        *,
        awaited: bool = False,
    ) -> Submitted:
        """One task that runs `program`, or else one for each line of `batch`."""
        from pycron.client import tasks

        return tasks.submit(self._connection, program, batch, options, due, awaited)
