"""Making runs wait for the log, but each for only a second in all if its reader is slow."""

from pycron.log.logfile import MAX_LATENESS, LogFile


class Holdup:
    """How long a slow reader has held one run up."""

    seconds = 0.0


class Backpressure:
    """Waiting runs can only be let go all together, so that happens when any one must be."""

    def __init__(self) -> None:
        self._waiting: dict[Holdup, tuple[LogFile, float]] = {}
        # Until the runs that were let go are read again, a new wait would hold them too.
        self.is_letting_go = False

    def hold(self, holdup: Holdup, file: LogFile) -> bool:
        """Whether the run is to wait."""
        if self.is_letting_go or holdup.seconds >= MAX_LATENESS or not file.is_worth_waiting_for():
            return False
        self._waiting.setdefault(holdup, (file, file.lateness()))
        return True

    def is_holding(self) -> bool:
        holdups = {
            holdup: 0 if file.is_file else max(0, holdup.seconds + file.lateness() - since)
            for holdup, (file, since) in self._waiting.items()
        }
        if not holdups:
            return False
        files = {file for file, _ in self._waiting.values()}
        if max(holdups.values()) < MAX_LATENESS and all(
            file.is_worth_waiting_for() for file in files
        ):
            return True
        for holdup, seconds in holdups.items():
            holdup.seconds = seconds
        self._waiting, self.is_letting_go = {}, True
        return False
