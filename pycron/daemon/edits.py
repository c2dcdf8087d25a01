"""What a reload changed in the jobs, in words for `pycron events`."""

from collections.abc import Iterable
from operator import attrgetter

from pycron.model.changes import compare_variables, describe_edit, describe_variables
from pycron.model.job import Job, looks_generated
from pycron.shell.shortening import shorten
from pycron.text import one_line, plural

_LONGEST_COMMAND = 200
_all_but_variables = attrgetter(
    "name", "trigger", "zone.name", "command", "options", "stdin", "call"
)


def describe_removed(job: Job) -> str:
    """Quote a removed job's command if its name was generated, and so tells people nothing."""
    if not looks_generated(job.name):
        return ""
    return f"its command was `{shorten(one_line(job.shown_command), _LONGEST_COMMAND)}`"


class Edits:
    """Compares the old and the new version of each job that a reload kept.

    Many jobs share a variable, so changes to variables are gathered, and told once.
    """

    def __init__(self, versions: Iterable[tuple[Job, Job]]) -> None:
        """Compare each `(old, new)` pair of versions of a job."""
        # The pairs that differ in more than their variables, by the job's new name.
        self._edited: dict[str, tuple[Job, Job]] = {}
        self._variables: dict[str, set[str]] = {}  # changed variables' names, by how they changed
        self._jobs_with_changed_variables: list[str] = []
        # Jobs share their sets of variables, so each pair of sets is compared only once.
        differs_by_ids: dict[tuple[int, int], bool] = {}
        for old, new in versions:
            if _all_but_variables(old) != _all_but_variables(new):
                self._edited[new.name] = old, new
            ids = id(old.variables), id(new.variables)
            if ids not in differs_by_ids:
                differs_by_ids[ids] = self._gather_variables(old, new)
            if differs_by_ids[ids]:
                self._jobs_with_changed_variables.append(new.name)

    def _gather_variables(self, old: Job, new: Job) -> bool:
        """Keep the names of the variables that differ, and return whether there are any."""
        groups = compare_variables(dict(old.variables), dict(new.variables))
        for how, names in groups.items():
            self._variables.setdefault(how, set()).update(names)
        return bool(groups)

    def is_unchanged(self, job: Job) -> bool:
        """Return whether the reload left a job as it was, apart from its variables."""
        return job.name not in self._edited

    def of_job(self, name: str) -> str:
        """Say what changed in a job. It is empty if nothing did, or only its variables."""
        return "; ".join(describe_edit(*self._edited[name])) if name in self._edited else ""

    def of_variables(self) -> tuple[str, str] | None:
        """Describe all the changed variables in one note, or return None if none has changed.

        The result is `(text, job's name)`. The name is empty if several jobs are affected.
        """
        jobs = self._jobs_with_changed_variables
        if not jobs:
            return None
        what = "; ".join(describe_variables(self._variables))
        if len(jobs) == 1:
            return f"changed by a reload: {what}", jobs[0]
        return f"changed by a reload, for {plural(len(jobs), 'job')}: {what}", ""
