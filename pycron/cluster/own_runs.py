"""Tracks the runs that are alive on one node, and corrects the shared state where it disagrees.

A run is open while it is queued or running. Its owner is the token that identifies its node. A run
is given up when others end it in the shared state, having taken its node for dead. If it is alive
after all, its node asks for it back with a `Reclaim`, here called a claim. A resync replaces the
node's copy of the state with a snapshot from Redis.
"""

from collections.abc import Mapping, Sequence

from pycron.core.events import Ended, Event, Load, Reclaim, Refused
from pycron.core.overlaps import with_rivals
from pycron.core.state import State
from pycron.model.reason import Why
from pycron.model.renaming import Renaming
from pycron.model.run import OPEN, RUNNING
from pycron.model.slot import Slot
from pycron.model.state import Records, Rename


class OwnRuns:
    """Follows every commit's effect on one node's runs. `state` is that node's copy."""

    def __init__(self, state: State, token: str) -> None:
        self._state = state
        self._token = token
        # The runs that are alive here, and those of them that the shared state has given up.
        # Both map a run's id to the event that would claim it back.
        self._alive_here: dict[int, Reclaim] = {}
        self._given_up: dict[int, Reclaim] = {}
        # The runs that the last snapshot has as running here. Some may never have started.
        self._stored_as_running_here: list[int] = []

    def note_surviving_run(self, run_id: int) -> None:
        """List a run that outlived this machine's last scheduler as alive here.

        It can then be claimed back if the cluster has given it up. Call this before the first
        resync, while this copy still has the run.
        """
        run = self._state.runs.get(run_id)
        if run:
            self._alive_here[run_id] = Reclaim(run, self._state.slots[run.slot])

    def note_ended_run(self, claim: Reclaim) -> None:
        """List a run that ended under this machine's last scheduler, so it can be claimed back.

        Call this before the first resync. The ending must follow as an event of its own.
        """
        self._alive_here[claim.run.id] = claim._replace(ended=None)

    def with_corrections(self, events: Sequence[Event]) -> list[Event]:
        """Return the events, plus those that put right the shared state's view of these runs."""
        events = [*self._refusals_of_unstarted_runs(), *events]
        return _insert_reclaims(events, self._reclaims_needed(events))

    def _refusals_of_unstarted_runs(self) -> list[Refused]:
        """Return events that requeue the runs that Redis has as running here, but never started.

        That happens when this node never learns that its commit of the start got through.
        """
        return [
            Refused(run_id, Why.UNCONFIRMED())
            for run_id in self._stored_as_running_here
            if run_id not in self._alive_here
        ]

    def _reclaims_needed(self, events: Sequence[Event]) -> list[Reclaim]:
        """Return a claim for each of this node's runs that the shared state no longer gives it.

        The core would ignore an `Ended` event for a run that has been given up. So if `events` has
        the run's ending, that ending is attached to the run's claim.
        """
        reclaims = dict(self._given_up)
        for event in events:
            if not (isinstance(event, Ended) and event.run in self._alive_here):
                continue
            stored = self._state.runs.get(event.run)
            is_still_ours = stored and stored.owner == self._token
            if event.run in reclaims:
                reclaims[event.run] = reclaims[event.run]._replace(ended=event)
            elif not is_still_ours:
                claim = self._alive_here[event.run]
                was_turned_down = claim.run.state is not RUNNING  # an earlier claim of it failed
                reclaims[event.run] = claim._replace(is_overtaken=was_turned_down, ended=event)
        return list(reclaims.values())

    def after_own_commit(
        self, events: Sequence[Event], changes: Records, slots: Mapping[int, Slot]
    ) -> None:
        """Update the lists of runs that are alive here, and given up, after this node's commit.

        If the core turns down the claim of a run, the run's process may still be going. So the run
        stays in `_alive_here` until that process ends, but with the ended state that other nodes
        gave it. `slots` has the slots of the open runs in `changes`, by id.
        """
        for event in events:
            if isinstance(event, Reclaim):
                run_id = event.run.id
                self._given_up.pop(run_id, None)
                if run_id in self._alive_here:
                    latest = next((run for run in changes.runs if run.id == run_id), event.run)
                    self._alive_here[run_id] = event._replace(run=latest)
            elif isinstance(event, Ended | Refused):
                self._alive_here.pop(event.run, None)
        self._rename_reclaims(changes.renames)
        for run in changes.runs:
            if run.state is RUNNING and run.owner == self._token:
                self._alive_here[run.id] = Reclaim(run, slots[run.slot])
        self._stored_as_running_here = []  # the commit has handed back those that never started

    def after_others_commit(self, changes: Records) -> None:
        """Plan to claim back the runs that are alive here, but that another's commit has ended."""
        self._rename_reclaims(changes.renames)
        for run in changes.runs:
            if run.id in self._alive_here and run.state not in OPEN:
                self._given_up[run.id] = self._alive_here[run.id]._replace(run=run)
        if self._given_up:
            self._refresh_reclaims(changes)

    def _refresh_reclaims(self, changes: Records) -> None:
        """Give each planned claim its slot as it now stands, and any new rivals.

        Rivals are runs that have started since, and should not run beside the claimed one. The
        core needs both to decide whether the run may go on.
        """
        slots = {slot.id: slot for slot in changes.slots}
        for run_id, claim in self._given_up.items():
            slot = slots.get(claim.run.slot, claim.slot)
            self._given_up[run_id] = with_rivals(claim._replace(slot=slot), changes.runs)

    def _rename_reclaims(self, renames: Sequence[Rename]) -> None:
        """Apply jobs' renames to the claims kept for this node's runs.

        The claims are not in the shared state, so they would otherwise keep the jobs' old names.
        """
        for renaming in Renaming.in_steps(renames):
            for claims in (self._alive_here, self._given_up):
                for run_id, claim in claims.items():
                    claims[run_id] = claim._replace(
                        run=renaming.run(claim.run),
                        slot=renaming.slot(claim.slot),
                        rivals=tuple(map(renaming.run, claim.rivals)),
                    )

    def after_snapshot(self, stored: Records) -> None:
        """Note where a snapshot that has just been loaded disagrees with what is alive here."""
        self._stored_as_running_here = [
            run.id for run in stored.runs if run.state is RUNNING and run.owner == self._token
        ]
        for run_id, claim in self._alive_here.items():
            if run_id not in self._state.runs:
                self._given_up.setdefault(run_id, claim)


def _insert_reclaims(events: Sequence[Event], reclaims: Sequence[Reclaim]) -> list[Event]:
    """Return the events with these claims among them, in the order that the core needs.

    The claim of a live run goes first. The claim of an ended run goes after the last `Load`, since
    the core needs the job's options to decide what follows the ending, such as a retry.
    """
    load_indexes = [index for index, event in enumerate(events) if isinstance(event, Load)]
    after_loads = load_indexes[-1] + 1 if load_indexes else 0
    alive = [reclaim for reclaim in reclaims if not reclaim.ended]
    ended = [reclaim for reclaim in reclaims if reclaim.ended]
    return [*alive, *events[:after_loads], *ended, *events[after_loads:]]
