"""The jobs that a scheduler has loaded."""

import json
from collections.abc import Iterable, Mapping

from pycron.core.core import Node
from pycron.core.events import Load
from pycron.daemon.decisions import Decisions
from pycron.environment import Environments
from pycron.journal.writer import Writer
from pycron.model.handover import SavedJob
from pycron.model.job import Job
from pycron.model.options import Options, restore_options, write_options
from pycron.model.task import task_job
from pycron.notify.alerts import Alerts


class JobTable:
    """Holds the loaded jobs, and tells the core and the other parts when they are replaced."""

    def __init__(
        self,
        *,
        decisions: Decisions,
        journal: Writer,
        alerts: Alerts,
        environments: Environments,
        node: Node,
        task_defaults: Options,
    ) -> None:
        self._decisions = decisions
        self._journal = journal
        self._alerts = alerts
        self._environments = environments
        self._node = node
        self._task_defaults = task_defaults
        self._jobs: Mapping[str, Job] = {}
        # Maps old names to new ones, for the jobs that were renamed before this scheduler started.
        self.new_names: Mapping[str, str] = {}

    def current(self) -> Mapping[str, Job]:
        """Return the jobs by name. A load makes a new mapping, so any thread may keep this one."""
        return self._jobs

    def named(self, name: str, task: str | None) -> Job:
        """Return the loaded job of this name, or else a job that is made up for it.

        A one-off task is never loaded, so its job is built from `task`, which is its JSON. Without
        that, the result is an empty placeholder, as for a job that has been removed.
        """
        # A node that refuses tasks must not run a command from a task's options either.
        spec = task if self._node.accepts_tasks else None
        return self._jobs.get(name) or task_job(name, spec, self._task_defaults)

    def formerly_named(self, name: str, task: str | None) -> Job:
        """Return the job that had this name under an earlier scheduler, following any renames.

        An alert that was left undelivered knows its job only by that name. See `named` for `task`.
        """
        seen = set()  # renames may go round in a circle
        while name in self.new_names and name not in self._jobs and name not in seen:
            seen.add(name)
            name = self.new_names[name]
        return self.named(name, task)

    def restore(self, saved: SavedJob) -> Job:
        """Rebuild the version of a job that `save_job` described before a restart.

        What was not saved comes from the job of that name that is loaded now.
        """
        return self.named(saved.name, None)._replace(
            trigger=saved.trigger,
            command=saved.command,
            options=restore_options(saved.options),
            origin=saved.origin,
            variables=saved.variables,
        )

    def load(self, load: Load, others: Iterable[Job]) -> None:
        """Replace the jobs with those of `load`.

        `others` are further jobs that need not run here, such as another node's. They are given
        only so that the variables which hold their alerts' URLs are kept from every run as well.
        """
        self._jobs = load.jobs
        self._journal.batch.jobs = load.jobs
        self._alerts.load(load.jobs)
        self._environments.reset([*load.jobs.values(), *others])
        self._decisions.send(load)


def save_job(job: Job) -> SavedJob:
    """Describe a job for a restart, so that a run keeps the version that it began with."""
    options = json.dumps(write_options(job.options))
    return SavedJob(job.name, job.trigger, job.command, options, job.origin, dict(job.variables))
