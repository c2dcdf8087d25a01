"""The last stage of a run: from its exit until the core's verdict has been logged and mailed.

The core judges a run by its exit and by its evidence: any signs, in its output and files, that it
did not work. A run's values are what it wrote to PYCRON_OUTPUT for the jobs that follow it.
"""

import time
from collections.abc import Callable
from functools import partial

from pycron.core.actions import Report
from pycron.core.endings import judge
from pycron.core.events import Ended
from pycron.core.lookahead import time_to_wait
from pycron.daemon.decisions import Decisions
from pycron.errors import PycronError
from pycron.log.log import Log
from pycron.model.evidence import NO_EVIDENCE, Evidence
from pycron.model.reason import Why
from pycron.model.run import FAILED, SUCCEEDED
from pycron.notify.notifier import Notifier
from pycron.output.collector import Collector
from pycron.output.output import Output
from pycron.output.run_output import RunOutput
from pycron.output.values import ValuesFile, parse_values
from pycron.text import one_line


class Endings:
    """Gathers the evidence on each run that has ended, tells the core, and reports its verdict.

    `is_in_burst` tells whether other runs are waiting to start.
    """

    def __init__(
        self,
        *,
        decisions: Decisions,
        output: Output,
        collector: Collector,
        notifier: Notifier,
        log: Log,
        is_in_burst: Callable[[], bool],
    ) -> None:
        self._decisions = decisions
        self._output = output
        self._collector = collector
        self._notifier = notifier
        self._log = log
        self._is_in_burst = is_in_burst
        # The output of each ended run, by the run's id. It is mailed once the core has judged it.
        self._awaiting_verdict: dict[int, RunOutput] = {}
        self.count = 0  # how many runs are being inspected
        # Set when one of this node's runs gets its verdict. `Runner` reads and clears it, to notice
        # that the scheduler has just become idle.
        self.has_reported = False

    def inspect(self, output: RunOutput, ended: Ended, values: ValuesFile | None) -> None:
        """Have a run's output and files inspected, and then tell the core how the run ended."""
        self.count += 1
        self._collector.ended(output, ended.exit, partial(self._inspected, output, ended, values))

    def fail_to_start(self, output: RunOutput, cause: str) -> None:
        """Tell the core that a run has failed because its process could not be started."""
        run = output.run
        self._awaiting_verdict[run.id] = output
        if output.job.options.mask:
            cause = output.secrets.masked(cause)
        reason = Why.CANNOT_START(error=one_line(cause))
        now = time.time()
        at = now + time_to_wait(run, now)  # the core decides early, but no run ends before its slot
        self._decisions.send(Ended(run=run.id, job=output.job, at=at, reason=reason))

    def report(self, report: Report) -> None:
        """Log the core's verdict on a run, and send the mail that was waiting for it."""
        self._log.finished(report.entry, report.job)
        output = self._awaiting_verdict.pop(report.entry.run.id, None)
        if output:  # there is none for a run that was skipped, for example
            self.has_reported = True
            self._notifier.ended(report.entry.run, output.job, output.take_for_mail())

    def _inspected(
        self,
        output: RunOutput,
        ended: Ended,
        values: ValuesFile | None,
        evidence: Evidence,
        logged: bytes,
    ) -> None:
        """Complete a run's ending with what its inspection found, and send it to the core.

        `logged` is what the run wrote to log files that its command redirects to.
        """
        self.count -= 1
        if evidence is not NO_EVIDENCE:
            ended = ended._replace(evidence=evidence)
        if logged:
            ended = self._with_logged_text(ended, output, logged)
        if values:
            ended = _with_values(ended, values, output)
        # Another node has this run now, so no verdict on it may ever come here.
        was_taken_over = ended.reason is not None and ended.reason.why is Why.TAKEN_OVER
        if not was_taken_over:
            self._awaiting_verdict[ended.run] = output
        # While other runs wait to start, endings are deferred so that the starts go first. A job
        # with retries is the exception: if a crash lost its ending, the run would be retried.
        if self._is_in_burst() and not output.job.options.retries:
            self._decisions.defer(ended)
        else:
            self._decisions.send(ended)

    def _with_logged_text(self, ended: Ended, output: RunOutput, logged: bytes) -> Ended:
        """Append text from a run's log files to its stored output, and update the ending to match.

        `printed_tail` keeps the end of what the run itself printed, without that text.
        """
        self._output.add_from_log_files(output, logged)
        status = ended.exit._replace(output_bytes=output.stored.total)
        return ended._replace(exit=status, tail=output.stored.tail, printed_tail=ended.tail)


def _with_values(ended: Ended, file: ValuesFile, output: RunOutput) -> Ended:
    """Add the NAME=value pairs that a run wrote to PYCRON_OUTPUT to its ending, and close the file.

    Later jobs depend on them, so a file that cannot be used turns a success into a failure.
    """
    options = output.job.options
    try:
        data = file.read()
        values = parse_values(data, output.find_secrets(), options) if data else None
        return ended._replace(outputs=values or None)
    except PycronError as error:
        state, _ = judge(options, ended)
        if state is not SUCCEEDED:  # it did not succeed anyway, and that reason says more
            return ended
        return ended._replace(verdict=FAILED, reason=Why.BAD_OUTPUT(error=str(error)))
    finally:
        file.close()
