"""Answering the control socket."""

import itertools
from collections.abc import Callable

from pycron.control import protocol
from pycron.control.server import Respond
from pycron.core.actions import Reply
from pycron.daemon.service import Service
from pycron.daemon.tasks import TaskFeed
from pycron.diagnostics.checkups import Checkups
from pycron.model import named

_MOST_CONCERNS = 300  # a reply must fit in one message


class Requests:
    def __init__(
        self,
        service: Service,
        feed: TaskFeed,
        reload: Callable[[Respond], None],
        checkups: Checkups,
        stop: Callable[[protocol.Message], None],
    ) -> None:
        self._checkups, self._stop = checkups, stop
        self._service, self._feed, self._reload = service, feed, reload
        self._unanswered: dict[int, Respond] = {}
        self._tickets = itertools.count(1)
        service.decisions.on(Reply, self._reply)

    def serve(self, request: protocol.Message, respond: Respond) -> None:
        service = self._service
        service.log.say("debug", f"control request: {request['command']}")
        match request["command"]:
            case "status":
                fault = (
                    service.failure or service.directory.fault or service.decisions.backend.fault
                )
                respond({"fault": fault, "journal_fault": service.journal.fault})
            case "concerns":  # for when the journal is behind
                held = (each.concerns for each in list(service.scheduler.state.job_states.values()))
                still_open = (each for each in itertools.chain(*held) if each.is_open)
                first = itertools.islice(still_open, _MOST_CONCERNS)
                respond({"concerns": list(map(named.dumps, first))})
            case "tasks":
                self._feed.poke()
                respond({})
            case "doctor":
                self._checkups.answer(respond)
            case "reload":
                self._reload(respond)
            case "stop":
                respond({})
                self._stop(request)
            case _:
                self._unanswered[ticket := next(self._tickets)] = respond
                service.decisions.send(protocol.to_event(ticket, request))

    def _reply(self, reply: Reply) -> None:
        # A commit that Redis confirms late may repeat an answer.
        if respond := self._unanswered.pop(reply.ticket, None):
            is_at_risk = self._service.journal.is_behind and not self._service.settings.redis
            respond(reply.body | {"unrecorded": True} if is_at_risk else reply.body)
