"""Running one job in the foreground, exactly as the scheduler would, but with no scheduler."""

import os
import signal
import time
from collections.abc import Callable

from pycron.core import policies
from pycron.core.events import Ended
from pycron.core.timeouts import Timeouts
from pycron.daemon import signals
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.run import KILLED, RUNNING, Run
from pycron.process.environment import Environments, run_variables
from pycron.process.poller import Poller
from pycron.process.spawn import Launcher
from pycron.process.supervisor import Supervisor


class _Relay:
    whole_lines = False

    def __init__(self, write: Callable[[int, bytes], None]) -> None:
        self._write = write

    def output(self, run: Run, job: Job, stream: int, data: bytes) -> None:
        self._write(stream, data)

    def is_congested(self) -> bool:
        return False


def run_once(job: Job, write: Callable[[int, bytes], None]) -> tuple[Run, Ended]:
    poller, timeouts, environments = Poller(), Timeouts(), Environments(keep_env=False)
    environments.hide_secrets_of(job)
    received = signals.listen(poller)
    supervisor = Supervisor(poller, Launcher(environments), _Relay(write))
    now, node = time.time(), os.uname().nodename
    run = Run(
        0, job.name, RUNNING, now, "manual", owner=os.urandom(8).hex(), node=node, started_at=now
    )
    endings: list[Ended] = []
    try:
        supervisor.start(run, job, run_variables(run, job), lambda ended, _: endings.append(ended))
    except OSError as error:
        raise PycronError(f"cannot start {job.name}: {error.filename}: {error.strerror}") from None
    timeouts.start(run.id, job.options.timeout, time.monotonic())
    while not endings:
        poller.poll(min(1, max(0, timeouts.deadline() - time.monotonic())))
        for stop in timeouts.expired(time.monotonic()):
            supervisor.stop(*stop)
        while received:
            if (number := received.popleft()) in (*signals.STOP, signal.SIGHUP):
                supervisor.stop(run.id, KILLED, f"stopped by {signal.Signals(number).name}")
        supervisor.reap()
    return policies.concluded(run, job.options, endings[0]), endings[0]
