"""`pycron restart`: replacing the scheduler with the installed version, in the same process.

1. The installed pycron rehearses its start, while the outbox finishes what it is delivering.
2. Every part is quiesced, so that it starts nothing new. It is settled once nothing is half done.
3. The journal and the log catch up, and the process becomes the new scheduler.

Nothing is closed or given up on the way, so any failure only has to let the parts go on.
"""

import os
import time
from collections.abc import Callable, Sequence

from pycron.clock import NEVER, Now
from pycron.control.server import Caller
from pycron.daemon.backend import Backend
from pycron.daemon.decisions import Decisions
from pycron.daemon.handover import Handovers, set_inheritable
from pycron.daemon.replacing import exec_scheduler
from pycron.errors import PycronError
from pycron.log.log import Log
from pycron.model import named
from pycron.model.handover import Successor
from pycron.model.process import Process
from pycron.model.requests import Refusal, Restart
from pycron.model.settings import Settings
from pycron.notify.outbox import Outbox
from pycron.output.output import Output
from pycron.process.helpers import HelperEnding, Helpers
from pycron.process.host import given_variables
from pycron.process.interpreter import REHEARSAL_FLAG
from pycron.process.memory_files import HAS_MEMORY_FILES
from pycron.recording.recorder import Recorder
from pycron.runtime.part import Part
from pycron.runtime.signals import Signals

_REHEARSAL_TIMEOUT = 60
_LONGEST_QUIESCE = 2.0  # seconds that the parts get to settle; jobs due meanwhile start late
_TIME_FOR_ANSWERS = 0.3  # seconds to wait for replies to requests that were already under way
_LOG_TIMEOUT = 0.5
_LOOK_AGAIN_SECONDS = 0.005
_GOES_ON = "the old scheduler goes on running"


class _Attempt:
    """One restart, from its request until the `exec`."""

    def __init__(self, request: Restart, caller: Caller) -> None:
        self.asked_by = request.by
        self.caller = caller
        self.successor: Successor | None = None  # the installed pycron's answer, once it says yes
        self.quiesced_at = NEVER  # when the parts were told to start nothing new
        self.next_step_at = NEVER  # when `Restarter.work` is due; NEVER until the rehearsal passes


class Restarter(Part):
    """Carries out a restart. It decides when, and `Handovers` says what is handed over."""

    def __init__(
        self,
        settings: Settings,
        *,
        parts: Callable[[], Sequence[Part]],
        handovers: Handovers,
        decisions: Decisions,
        output: Output,
        outbox: Outbox,
        helpers: Helpers,
        recorder: Recorder,
        signals: Signals,
        log: Log,
    ) -> None:
        self._settings = settings
        self._parts = parts
        self._handovers = handovers
        self._decisions = decisions
        self._backend: Backend = decisions.backend
        self._output = output
        self._outbox = outbox
        self._helpers = helpers
        self._recorder = recorder
        self._signals = signals
        self._log = log
        self._attempt: _Attempt | None = None
        self._is_stopping = False

    def on_request(self, request: Restart, caller: Caller) -> None:
        """Begin a restart, or raise the reason why there can be none."""
        if reason := self._why_not():
            raise PycronError(f"cannot restart: {reason}")
        attempt = _Attempt(request, caller)
        self._rehearse(attempt)
        self._attempt = attempt
        self._outbox.quiesce(True)  # it finishes its deliveries during the rehearsal

    def deadline(self, now: Now) -> float:
        return self._attempt.next_step_at if self._attempt else NEVER

    def work(self, now: Now) -> None:
        """Take the next step of a restart whose rehearsal has passed. Any error cancels it."""
        attempt = self._attempt
        assert attempt and attempt.successor
        attempt.next_step_at = now.monotonic + _LOOK_AGAIN_SECONDS
        try:
            if attempt.quiesced_at == NEVER:
                self._quiesce_once_delivered(attempt, now.monotonic)
            else:
                self._exec_once_settled(attempt, attempt.successor, now.monotonic)
        except (OSError, PycronError) as error:
            self._give_up(getattr(error, "strerror", None) or str(error))
        except Exception as error:
            self._give_up(f"an error in pycron: {error!r}")
            raise

    def stop(self, now: Now) -> None:
        self._is_stopping = True
        if self._attempt:
            self._give_up("the scheduler is stopping", hint=None)

    def _why_not(self) -> str | None:
        """Return why a restart cannot begin now, or None if it can."""
        if self._is_stopping:
            return "the scheduler is stopping"
        if self._attempt:
            return "another restart is under way"
        if not HAS_MEMORY_FILES:  # what is handed over holds secrets, and must not reach a disk
            return "this system lacks Linux's memfd_create; stop the scheduler, and start it again"
        return self._recorder.journal.fault or self._backend.fault

    def _rehearse(self, attempt: _Attempt) -> None:
        """Start the installed pycron as a helper, to ask whether it could take over."""
        answer = bytearray()
        variables = given_variables()
        process = Process(
            argv=[*self._settings.command, REHEARSAL_FLAG],
            variables={os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
            stdin=named.dumps(self._handovers.rehearsal()).encode(),
        )

        def ended(ending: HelperEnding) -> None:
            if self._attempt is attempt:  # unless it was given up meanwhile
                self._take_answer(attempt, ending.failure, bytes(answer))

        try:
            self._helpers.start(process, ended, timeout=_REHEARSAL_TIMEOUT, on_stdout=answer.extend)
        except OSError as error:
            cause = f"{process.argv[0]} cannot be started: {error.strerror}"
            raise PycronError(f"cannot restart: {cause}", _GOES_ON) from None

    def _take_answer(self, attempt: _Attempt, failure: str | None, answer: bytes) -> None:
        """Let the restart go ahead if the rehearsal passed, and give it up otherwise."""
        try:
            successor = named.loads(Successor, answer.decode())
        except (ValueError, TypeError, AttributeError):
            self._give_up(f"the installed pycron does not start: {failure or 'it gave no answer'}")
            return
        if successor.refusal:
            hint = f"{successor.hint}; {_GOES_ON}" if successor.hint else _GOES_ON
            self._give_up(f"pycron {successor.version} would not start: {successor.refusal}", hint)
        else:
            attempt.successor = successor
            attempt.next_step_at = 0

    def _quiesce_once_delivered(self, attempt: _Attempt, now: float) -> None:
        """Tell every part to start nothing new, but only once the outbox has finished sending.

        A delivery may take half a minute, and jobs must go on starting meanwhile.
        """
        if self._outbox.is_settled():
            attempt.quiesced_at = now
            for part in self._parts():
                part.quiesce(True)

    def _exec_once_settled(self, attempt: _Attempt, successor: Successor, now: float) -> None:
        """Become the new scheduler if no part has work half done, and otherwise return.

        Raise an error if the parts take too long to settle, since no job can start meanwhile.
        """
        parts = self._parts()
        waited = now - attempt.quiesced_at
        if waited > _LONGEST_QUIESCE:
            busy = "it is too busy starting and recording runs; try again"
            raise PycronError(self._recorder.journal.fault or self._backend.fault or busy)
        owes_a_reply = waited < _TIME_FOR_ANSWERS and any(part.is_answering() for part in parts)
        if owes_a_reply or not self._is_settled():
            return
        try:
            if self._write_everything():
                self._become(successor, attempt)
        finally:  # reached only if there was no `exec`, so undo the freeze of `_write_everything`
            self._backend.thaw()

    def _is_settled(self) -> bool:
        return all(part.is_settled() for part in self._parts())

    def _write_everything(self) -> bool:
        """Bring Redis, the journal and the log up to date. Return whether that could be done.

        The loop does not turn from here to the `exec`, so nothing new comes in.
        """
        self._output.save_all()
        if not self._backend.freeze(_LONGEST_QUIESCE / 4):
            return False
        self._decisions.decide()  # carries out what was decided up to the freeze
        if not (self._is_settled() and self._recorder.write_all(_LONGEST_QUIESCE)):
            return False
        self._log.drain(time.monotonic() + _LOG_TIMEOUT)
        return True

    def _become(self, successor: Successor, attempt: _Attempt) -> None:
        """Replace this process with its successor. Only an error returns from here."""
        handover = self._handovers.hand_over(attempt.asked_by, attempt.caller)
        text = named.dumps(handover)
        with self._signals.left_pending():  # a signal that comes now waits for the successor
            try:
                set_inheritable(handover, True)
                exec_scheduler(successor.argv, self._settings, given_variables(), text)
            finally:  # the `exec` failed, and jobs must not inherit these
                set_inheritable(handover, False)

    def _give_up(self, reason: str, hint: str | None = _GOES_ON) -> None:
        """Abandon the restart, let the parts go on, and tell whoever asked for it why."""
        attempt = self._attempt
        self._attempt = None
        assert attempt
        for part in self._parts():
            part.quiesce(False)
        self._recorder.note("warning", f"the restart by {attempt.asked_by} failed: {reason}")
        attempt.caller(Refusal(f"cannot restart: {reason}", hint))
