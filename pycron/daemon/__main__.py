"""The scheduler process. `launch.become_scheduler` starts it, and so does a restart.

After a restart it is given a handover: the live runs and descriptors of the one that it replaces.
"""

import gc
import os
import sys

from pycron.daemon import detach, title
from pycron.daemon.assembly import Assembly
from pycron.daemon.handover import last_good_texts, receive
from pycron.daemon.loop import Loop
from pycron.daemon.pidfile import PidFile
from pycron.daemon.reload import Reloader
from pycron.daemon.replacing import read_given
from pycron.errors import PycronError, format_error
from pycron.journal.ownership import Ownership
from pycron.journal.schema import check_sqlite
from pycron.log import strays
from pycron.log.log import Log
from pycron.model.handover import Handover
from pycron.model.settings import Settings
from pycron.runtime import early_signals


def _start(settings: Settings, handover: Handover | None) -> Loop | None:
    """Load the jobs, build the scheduler and return its loop, ready to run.

    If errors in the crontabs forbid a start, print them and return None.
    """
    gc.disable()  # loading makes many objects and no garbage
    check_sqlite()
    reloader = Reloader(settings)
    if handover:
        first = reloader.load_after_restart(last_good_texts(handover))
    else:
        first = reloader.first_load()
        if any(reloader.prevents_start(error) for error in first.loaded.errors):
            _print_why_not_starting("\n".join(str(problem) for problem in first.loaded.problems))
            return None
    must_detach = settings.detach and not handover  # after a restart, it has detached already
    to_parent = detach.fork_away() if must_detach else None
    settings, ownership = _lock_state_directory(settings)
    if ownership and settings.title:
        # Other commands would find the state directory in our command line, but the title for `ps`
        # has overwritten that. So publish the directory in another way.
        ownership.announce()
    pid_file = PidFile(settings)
    log_class = _log_class(settings)
    jobs_log, scheduler_log = detach.open_log_files(settings)
    log = log_class(settings, reloader.loader.zone, jobs_log, scheduler_log)
    assembly = Assembly(settings, log, reloader, ownership, pid_file, handover)
    assembly.begin(first, handover)
    log.flush()
    if to_parent is not None:
        detach.release_parent(to_parent)
    gc.freeze()  # what is loaded now stays, so the garbage collector need not look at it again
    gc.set_threshold(20_000)  # collect seldom: a burst of runs makes objects, not garbage
    gc.enable()
    return assembly.loop


def _log_class(settings: Settings) -> type[Log]:
    if settings.log_style != "supercronic":
        return Log
    from pycron.log.supercronic import SupercronicLog  # its imports take a megabyte

    return SupercronicLog


def _print_why_not_starting(why: str) -> None:
    """Print why the scheduler cannot start."""
    early_signals.unblock_stops()  # the print may block if nobody reads, and TERM must work then
    print(why, file=sys.stderr)


def _lock_state_directory(settings: Settings) -> tuple[Settings, Ownership | None]:
    """Lock the state directory, and return the settings to go on with and the lock, if any.

    If its files cannot be opened, jobs run with no journal, and the settings get a warning.
    """
    try:
        return settings, Ownership(settings.state_dir) if settings.state_dir else None
    except OSError as error:
        warning = f"cannot lock {settings.state_dir}: {error.strerror}; nothing is recorded"
        return settings._replace(state_dir=None, state_warning=warning), None


def _open_standard_descriptors() -> None:
    """Open /dev/null on any of 0, 1 and 2 that is closed, or the next file would take its place."""
    for descriptor in range(3):
        try:
            os.set_inheritable(descriptor, True)
        except OSError:  # it is closed; `open` takes the lowest free number, which is this one
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


def _serve(settings: Settings, handover: Handover | None) -> int:
    """Run the scheduler until it is stopped. Return an exit status only if it cannot start."""
    if settings.directory:
        os.environ["PWD"] = settings.directory
    _open_standard_descriptors()
    title.show(settings.program, settings.title)
    try:
        strays.capture(settings)  # what Python itself would print, such as a warning
        loop = _start(settings, handover)
    except PycronError as error:
        _print_why_not_starting(format_error(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    if loop is None:
        return 1
    loop.run()
    # Everything is written; a thread stuck on a dead pipe or disk must not hold up the exit.
    os._exit(0)


if __name__ == "__main__":
    given, handed_over = read_given(int(sys.argv[1]))
    sys.exit(_serve(given, receive(handed_over) if handed_over else None))
