"""Turns the scheduler's own faults into concerns, which are lasting problems that send alerts.

They are stored in the state named `TASKS`, each under its subject, which says what is at fault. In
a cluster, nodes with the same fault share one concern. Its witnesses are the tokens of the nodes
that have the fault, and it clears when no live node does.
"""

from collections.abc import Mapping

from pycron.clock import NEVER
from pycron.core import concerns
from pycron.core.core import Core
from pycron.model.concern import Concern, Fault, Trouble
from pycron.model.reason import Why
from pycron.model.run import FOREVER, TASKS

# A node that has gone may be restarting, and still have its fault.
_RESTART_SECONDS = 60


class FaultWatch:
    """Keeps the scheduler's concerns in step with the faults that this node reports."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # This node's faults, by subject. It is None until the first report, so that no stored
        # concern is cleared before this node knows whether it still has the fault.
        self._faults: Mapping[str, Fault] | None = None
        self._seen_since: dict[str, float] = {}  # when this node first had each fault, by subject
        # By subject, when this node found that all the nodes with that fault had gone. They may be
        # restarting, so their concern is cleared only `_RESTART_SECONDS` later.
        self._unwitnessed_since: dict[str, float] = {}
        self.deadline = NEVER  # when `review` must next be called

    def set_faults(self, faults: Mapping[str, Fault]) -> None:
        """Replace this node's faults, keeping the time at which each was first seen."""
        self._faults = faults
        self._seen_since = {each: self._seen_since.get(each, self._core.now) for each in faults}

    def review(self) -> None:
        """Raise a concern for each of this node's faults, and withdraw from any others."""
        core = self._core
        self.deadline = NEVER
        if self._faults is None:
            return
        for subject, fault in self._faults.items():
            self._witness(subject, fault)
        for concern in core.state.of(TASKS).concerns:
            is_current = concern.kind is Trouble.SCHEDULER and concern.cleared_at is None
            if is_current and concern.subject not in self._faults:
                self._withdraw(concern)

    def _witness(self, subject: str, fault: Fault) -> None:
        """Raise a concern for a fault of this node, or join the one that is raised already.

        A new fault must first last for its `delay`, so that a passing one alerts nobody.
        """
        core = self._core
        token = core.node.token
        since = self._seen_since[subject]
        known = concerns.current(core, TASKS, Trouble.SCHEDULER, subject)
        if not known and core.now < since + fault.delay:
            self.deadline = min(self.deadline, since + fault.delay)
            return
        witnesses = self._live_witnesses(known)
        if token not in witnesses:
            witnesses.append(token)
        # Only the first witness sets the wording, or two would overwrite each other for ever.
        reason = known.reason if known and witnesses[0] != token else Why.FAULT(fault=fault.text)
        is_unchanged = known and known.reason == reason and known.witnesses == tuple(witnesses)
        if is_unchanged:
            return
        # An infinite delay is cut to FOREVER, which can be stored.
        alert_after = min(core.now + fault.alert_delay, FOREVER) if fault.alert_delay else 0
        concern = Concern(
            kind=Trouble.SCHEDULER,
            job=None,
            reason=reason,
            since=since,
            subject=subject,
            witnesses=tuple(witnesses),
            alert_after=alert_after,
        )
        concerns.raise_or_update(core, concern)

    def _withdraw(self, concern: Concern) -> None:
        """Take this node off a concern's witnesses, and clear the concern if none is left.

        If all the witnesses were other nodes that have since gone, the concern is kept for another
        minute. Those nodes may be restarting, and still have the fault.
        """
        core = self._core
        token = core.node.token
        subject = concern.subject
        others = tuple(each for each in self._live_witnesses(concern) if each != token)
        if others:
            self._unwitnessed_since.pop(subject, None)
            if token in concern.witnesses:
                concerns.raise_or_update(core, concern._replace(witnesses=others))
            return
        was_seen_only_by_others = core.view.peers and token not in concern.witnesses
        if was_seen_only_by_others:
            given_up_at = self._unwitnessed_since.setdefault(subject, core.now) + _RESTART_SECONDS
            if core.now < given_up_at:
                self.deadline = min(self.deadline, given_up_at)
                return
        self._unwitnessed_since.pop(subject, None)
        concerns.clear(core, TASKS, Trouble.SCHEDULER, subject)

    def _live_witnesses(self, concern: Concern | None) -> list[str]:
        alive = {peer.token for peer in self._core.view.peers} | {self._core.node.token}
        return [token for token in concern.witnesses if token in alive] if concern else []
