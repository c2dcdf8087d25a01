"""Finding the loaded jobs that may write to the same file as a run, without parsing them all.

When a run's log file is read, those jobs' secrets must be masked in it too.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from pycron.environment import Environments, Prepared
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.process import Process

# The last part of each path that output is redirected to, as it is written.
_FILE_NAME = re.compile(r""">\s*+(?:[^\s;&|<>()/]*+/)*+["']?([^\s;&|<>()/"']++)""")
_MOST_AT_ONCE = 50  # each takes a fraction of a millisecond on the loop


class LogSharers:
    """Finds the jobs that redirect output to a file with the same name as another job's file.

    Only the last part of each path is compared, which is cheap but may find too many jobs.
    """

    def __init__(
        self,
        jobs: Callable[[], Mapping[str, Job]],
        environments: Environments,
        path_of: Callable[[Process], str],
    ) -> None:
        self._jobs = jobs
        self._environments = environments
        self._path_of = path_of  # gives the directory that a process starts in
        self._indexed_jobs: Mapping[str, Job] | None = None  # what `_by_file_name` was built from
        # The jobs that write to a file of each name, less those that `take_new` has dealt with.
        self._by_file_name: dict[str, list[Job]] = {}

    def take_new(self, job: Job) -> Iterator[tuple[Job, Prepared, str]]:
        """Yield `(other job, its process, its directory)` for jobs that may share `job`'s files.

        The caller wants their secrets, so jobs that have turned masking off are left out. The
        caller remembers the secrets, so for each file name a job is yielded only once until the
        next reload. One call takes at most `_MOST_AT_ONCE` jobs for a file name, so as not to hold
        up the loop, and leaves the rest for later calls.
        """
        has_reloaded = self._indexed_jobs is not self._jobs()  # each load makes a new mapping
        if has_reloaded:
            self._index()
        for name in _file_names(job):
            waiting = self._by_file_name.get(name, [])
            taken = [other for other in waiting[:_MOST_AT_ONCE] if other is not job]
            del waiting[:_MOST_AT_ONCE]
            for other in taken:
                try:
                    prepared = self._environments.prepare_command(other, other.command)
                except (OSError, PycronError):  # such as an env-file that only another node has
                    continue
                yield other, prepared, self._path_of(prepared.process)

    def _index(self) -> None:
        """Group the loaded jobs that mask their output by the names of the files they write to."""
        self._indexed_jobs = self._jobs()
        self._by_file_name = defaultdict(list)
        for job in self._indexed_jobs.values():
            if job.options.mask:
                for name in _file_names(job):
                    self._by_file_name[name].append(job)


def _file_names(job: Job) -> set[str]:
    """Return the names, without folders, of the files that a command redirects output to."""
    return set(_FILE_NAME.findall(job.command)) - {"null"}  # of /dev/null
