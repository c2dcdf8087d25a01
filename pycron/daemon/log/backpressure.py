"""Making runs wait for the log, but each for only a second in all if its reader is slow."""

from pycron.daemon.log.logfile import PATIENCE, LogFile


class Delay:
    """How long a slow reader has held one run up."""

    seconds = 0.0


class Backpressure:
    """Waiting runs can only be let go all together, so that happens when any one must be."""

    def __init__(self) -> None:
        self._waiting: dict[Delay, tuple[LogFile, float]] = {}
        # Until the runs that were let go are read again, a new wait would hold them too.
        self.is_letting_go = False

    def hold(self, delay: Delay, file: LogFile) -> bool:
        """Whether the run is to wait."""
        if self.is_letting_go or delay.seconds >= PATIENCE or not file.is_worth_waiting_for():
            return False
        self._waiting.setdefault(delay, (file, file.lateness()))
        return True

    def is_holding(self) -> bool:
        delays = {
            delay: 0 if file.is_file else max(0, delay.seconds + file.lateness() - since)
            for delay, (file, since) in self._waiting.items()
        }
        if not delays:
            return False
        files = {file for file, _ in self._waiting.values()}
        if max(delays.values()) < PATIENCE and all(file.is_worth_waiting_for() for file in files):
            return True
        for delay, seconds in delays.items():
            delay.seconds = seconds
        self._waiting, self.is_letting_go = {}, True
        return False
