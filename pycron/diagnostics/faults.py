"""Gathering what is wrong with the scheduler itself, for the core to make concerns of."""

from collections.abc import Callable, Mapping

from pycron.config.load import Loaded
from pycron.core.events import Event, Faults
from pycron.model.concern import Fault
from pycron.runtime.part import EverySecond
from pycron.text import valid

Source = Callable[[], Mapping[str, Fault]]
# A deploy that swaps a folder takes its paths away for a moment.
SWAP_SECONDS = 3
_MOST_FILES = 20


class FaultReport(EverySecond):
    def __init__(self, send: Callable[[Event], None]) -> None:
        super().__init__(self.report)
        self._send = send
        self.sources: list[Source] = []
        self._reported: dict[str, Fault] | None = None

    def watch(self, subject: str, text_of: Callable[[], str | None], patience: float = 0) -> None:
        self.sources.append(lambda: {subject: Fault(text, patience)} if (text := text_of()) else {})

    def report(self) -> None:
        faults = {key: fault for source in self.sources for key, fault in source().items()}
        if faults != self._reported:
            self._reported = faults
            self._send(Faults(faults))


def faults_of_files(loaded: Loaded) -> dict[str, Fault]:
    """One for each file: its first error, or why it is not read."""
    faults: dict[str, Fault] = {}
    for error in loaded.errors:
        text = valid(str(error).partition("\n")[0].replace(": error: ", ": ", 1))
        faults.setdefault(valid(error.file), Fault(text, 0 if error.line else SWAP_SECONDS))
    for skipped in loaded.skipped:
        if not skipped.is_harmless:
            text = valid(f"{skipped.path} is skipped: {skipped.reason}")
            faults.setdefault(valid(skipped.path), Fault(text, SWAP_SECONDS))
    return {f"file {path}": faults[path] for path in list(faults)[:_MOST_FILES]}
