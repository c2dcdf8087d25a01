"""The one way in for every reader: a journal to query, and a scheduler to ask."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pycron.errors import HOW_TO_START, NotFoundError, PycronError, suggest
from pycron.journal import location
from pycron.journal.reader import Journal
from pycron.model.settings import check_cluster
from pycron.schedule.zones import Zone, default_zone, get_zone
from pycron.text import valid

if TYPE_CHECKING:
    from pycron.cluster.mirror import Mirror


class Access:
    def __init__(
        self, state_dir: str | None = None, redis: str | None = None, cluster: str | None = None
    ) -> None:
        self.named_dir = state_dir
        self.folder = location.locate(state_dir)
        self.mirror: Mirror | None = None
        # In a node's own container the variables are set too, and its journal knows more.
        if redis and not (redis == os.environ.get("PYCRON_REDIS") and self._is_node_of(cluster)):
            name = check_cluster(cluster)
            from pycron.cluster import mirror

            self.mirror = mirror.Mirror(redis, name, location.own_folder(self.writable_folder()))

    def _is_node_of(self, cluster: str | None) -> bool:
        with self.journal() as journal:
            return journal.is_live and journal.scheduler().get("cluster") == (cluster or "")

    def writable_folder(self) -> str:
        if self.folder and os.path.isdir(self.folder) and os.access(self.folder, os.W_OK):
            return self.folder
        self.folder, warning = location.prepare(self.named_dir)
        if self.folder is None:
            raise PycronError(str(warning).partition(":")[0], "pass --state-dir")
        return self.folder

    def journal(self) -> Journal:
        if self.mirror:
            self.mirror.sync()
            return Journal.open(self.mirror.folder, is_live=True)
        return Journal.open(self.folder)

    def existing_journal(self) -> Journal:
        if (journal := self.journal()).exists:
            return journal
        with journal:
            place = f" in {journal.folder}" if journal.folder else ""
            raise PycronError(f"no scheduler has run yet{place}", HOW_TO_START)

    def ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        from pycron.control import client

        if self.mirror:
            return self.mirror.ask(command, **arguments)
        return client.ask(self.folder, command, **arguments)

    def job_name(self, text: str) -> str:
        """For commands that act: with no journal to consult, the scheduler judges the name."""
        try:
            with self.journal() as journal:
                if journal.job_count() or journal.last_id():
                    return resolve_job(journal, text)
        except NotFoundError:
            if self.mirror or location.is_owned(self.folder or ""):
                raise
        except PycronError:
            if self.mirror:
                raise
        return valid(text)


def resolve_job(journal: Journal, text: str) -> str:
    """A job by its name, or by any prefix that only one job has."""
    text = valid(text)
    if journal.knows(text):
        return text
    names = journal.names_starting(text, 6) if text else []
    return pick_name(text, names or (job.name for job in journal.jobs(limit=2000)))


def pick_name(text: str, names: Iterable[str]) -> str:
    known = list(names)
    if text in known:
        return text
    matches = [name for name in known if text and name.startswith(text)]
    if len(matches) > 1:
        shown = ", ".join(matches[:5]) + ", ..." * (len(matches) > 5)
        raise NotFoundError(f"'{text}' could be any of: {shown}", "type more of the name")
    if not matches:
        stems = {name.rpartition("-")[0]: name for name in known}
        hint = suggest(text, known) or suggest(text, stems) or "`pycron ls` lists the jobs"
        raise NotFoundError(f"no job is named '{text}'", hint)
    return matches[0]


def scheduler_zone(journal: Journal) -> Zone:
    name = journal.scheduler().get("timezone")
    return get_zone(name) if name else default_zone()
