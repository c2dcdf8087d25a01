"""The scheduler process. `launch.become_scheduler` starts it."""

import gc
import json
import os
import signal
import sys
import threading
from functools import partial

from pycron.daemon import detach, title
from pycron.daemon.lifetime import Lifetime
from pycron.daemon.loop import Loop
from pycron.daemon.pidfile import PidFile
from pycron.daemon.reload import Reloader
from pycron.daemon.service import Service
from pycron.errors import PycronError, format_error
from pycron.journal.ownership import Ownership
from pycron.journal.schema import check_sqlite
from pycron.log import strays
from pycron.log.log import Log
from pycron.model.settings import Settings


def _start(settings: Settings) -> Loop | None:
    gc.disable()  # loading makes many objects and no garbage
    check_sqlite()
    reloader = Reloader(settings)
    first = reloader.first_load()
    loaded = first.loaded
    is_tolerant = reloader.loader.dialect.survives_bad_lines
    if any(
        not is_tolerant or (error.file in settings.paths and not error.line)
        for error in loaded.errors
    ):
        _refuse("\n".join(str(problem.masked()) for problem in loaded.problems))
        return None
    announce = detach.fork_away() if settings.detach else None
    settings, ownership = _own_state(settings)
    if ownership and settings.title:
        ownership.announce()
    pid_file = PidFile(settings)
    log = _log_style(settings)(settings, reloader.loader.zone, *detach.open_log_files(settings))
    service = Service(settings, log, reloader.loader.defaults, ownership)
    _watch_threads(service)
    lifetime = Lifetime(service, reloader, ownership, pid_file)
    lifetime.begin(first)
    log.flush()
    if announce is not None:
        detach.release_caller(announce)
    gc.freeze()
    gc.set_threshold(20_000)  # a burst makes thousands of records, and no garbage either
    gc.enable()
    return lifetime.loop


def _log_style(settings: Settings) -> type[Log]:
    if settings.log_style != "supercronic":
        return Log
    from pycron.log.supercronic import SupercronicLog  # its imports take a megabyte

    return SupercronicLog


def _refuse(why: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # nobody may be reading, and TERM must work
    print(why, file=sys.stderr)


def _own_state(settings: Settings) -> tuple[Settings, Ownership | None]:
    try:
        return settings, Ownership(settings.state_dir) if settings.state_dir else None
    except OSError as error:
        warning = f"cannot lock {settings.state_dir}: {error.strerror}; nothing is recorded"
        return settings._replace(state_dir=None, state_warning=warning), None


def _watch_threads(service: Service) -> None:
    """What goes wrong on any thread fails the health check, like what goes wrong on the loop."""

    def report(error: BaseException | None) -> None:
        if isinstance(error, Exception):
            service.poller.post(partial(service.report_failure, error))

    threading.excepthook = lambda death: report(death.exc_value)


def _serve(settings: Settings) -> int:
    """Run the scheduler until it is stopped. Return an exit status only if it cannot start."""
    if settings.directory:
        os.environ["PWD"] = settings.directory
    for descriptor in range(3):  # a closed one would be handed to the next file opened
        try:
            os.set_inheritable(descriptor, True)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    title.show(settings.program, settings.title)
    try:
        strays.capture(settings)
        loop = _start(settings)
    except PycronError as error:
        _refuse(format_error(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    if loop is None:
        return 1
    loop.run()
    # Everything is written; a thread stuck on a dead pipe or disk must not hold up the exit.
    os._exit(0)


if __name__ == "__main__":
    with open(int(sys.argv[1])) as handed_over:
        given = Settings(*json.load(handed_over))
    sys.exit(_serve(given))
