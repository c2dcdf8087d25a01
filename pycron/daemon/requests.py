"""Answering the control socket.

An order is a request that the scheduling core decides on, such as a pause or a trigger. It is given
a ticket, which is a number that comes back with the core's reply.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from pycron.control.server import Caller, Respond
from pycron.core.actions import Reply
from pycron.core.state import State
from pycron.daemon.decisions import Decisions
from pycron.doctor.finding import Checkup, Findings
from pycron.errors import PycronError
from pycron.journal.writer import Writer
from pycron.log.log import Log
from pycron.model.concern import Concern
from pycron.model.orders import Order
from pycron.model.requests import (
    Beats,
    CheckQueue,
    Condition,
    Done,
    GetBeats,
    GetConcerns,
    GetStatus,
    OpenConcerns,
    Reload,
    Reloaded,
    Request,
    Restart,
    Shutdown,
)

_MOST_CONCERNS = 300  # a reply must fit in one message


class Requests:
    """Hands each request to the part that answers it, and each order to the core.

    `reload` and `check_jobs` take time, so they are given a function to call with their reply.
    """

    def __init__(
        self,
        *,
        decisions: Decisions,
        state: State,
        journal: Writer,
        log: Log,
        is_clustered: bool,
        failure: Callable[[], str | None],
        directory_fault: Callable[[], str | None],
        check_queue: Callable[[], None],
        check_jobs: Callable[[Checkup, Callable[[Findings], None]], None],
        reload: Callable[[Callable[[Reloaded], None]], None],
        restart: Callable[[Restart, Caller], None],
        stop: Callable[[Shutdown], None],
    ) -> None:
        self._decisions = decisions
        self._state = state
        self._journal = journal
        self._log = log
        self._is_clustered = is_clustered
        self._failure = failure
        self._directory_fault = directory_fault
        self._check_queue = check_queue
        self._check_jobs = check_jobs
        self._reload = reload
        self._restart = restart
        self._stop = stop
        self._unanswered: dict[int, Respond] = {}  # by ticket
        self._tickets = itertools.count(1)
        decisions.on(Reply, self._send_reply)

    def serve(self, request: Request[Any], respond: Caller) -> None:
        """Answer a request, or hand it to the part that will."""
        self._log.say("debug", f"control request: {request.command}")
        match request:
            case Order():
                ticket = next(self._tickets)
                self._unanswered[ticket] = respond
                self._decisions.send(request.replace(ticket=ticket))
            case GetStatus():
                respond(self._condition())
            case GetConcerns():
                respond(OpenConcerns(self._open_concerns()))
            case GetBeats():
                respond(Beats(self._decisions.backend.last_beats()))
            case CheckQueue():
                self._check_queue()
                respond(Done())
            case Checkup():
                self._check_jobs(request, respond)
            case Reload():
                self._reload(respond)
            case Restart():
                self._restart(request, respond)
            case Shutdown():
                respond(Done())
                self._stop(request)
            case _:
                raise PycronError(f"this scheduler does not answer {request.command}")

    def _condition(self) -> Condition:
        """Return the reply to `GetStatus`: any faults, and how far the journal has been written."""
        journal = self._journal
        has_open_batch = bool(journal.batch)  # records that are not yet flushed to its thread
        return Condition(
            fault=self._failure() or self._directory_fault() or self._decisions.backend.fault,
            journal_fault=journal.fault,
            batches_begun=journal.flushed + 1 if has_open_batch else journal.flushed,
            batches_written=journal.written,
            failure=self._failure(),
        )

    def _open_concerns(self) -> list[Concern]:
        job_states = list(self._state.job_states.values())  # in a cluster, a thread changes them
        found = (each for job_state in job_states for each in job_state.concerns if each.is_open)
        return list(itertools.islice(found, _MOST_CONCERNS))

    def _send_reply(self, reply: Reply) -> None:
        """Send the core's reply to whoever gave the order."""
        respond = self._unanswered.pop(reply.ticket, None)
        if respond:  # in a cluster, the same reply may come twice
            respond(self._flag_if_unrecorded(reply.body))

    def _flag_if_unrecorded(self, body: NamedTuple) -> NamedTuple:
        """Set a reply's `unrecorded` field, if it has one, while the journal is behind.

        The user is then warned that a crash would undo their order. A cluster needs no warning,
        since Redis has recorded the order.
        """
        is_at_risk = self._journal.is_behind and not self._is_clustered
        can_say_so = "unrecorded" in body._fields
        if is_at_risk and can_say_so:
            return body._replace(unrecorded=True)
        return body
