"""Did it really do what its exit status says? False successes, and guards that said no."""

import re
import zlib
from collections.abc import Sequence

from pycron.model.job import Job
from pycron.model.output import SHELL_COMPLAINT
from pycron.model.run import FAILED, Run
from pycron.model.state import JobState

SILENT_SUCCESSES = 5
_GUARD = re.compile(
    r"\s*(?:(?:test|\[\[?|command\s+-v)\s[^;|&]*(?:[0-9]?>&[0-9][^;|&]*)?(?:&&|$|\|\|\s*exit\b)"
    r"|(?:\S*/)?flock\s+(?:-\S+\s+)*?(?:-[a-z]*n[a-z]*|--nonblock|--nb)\s)"
)


def doubtful_lines(job: Job, job_state: JobState, stderr: Sequence[str]) -> list[str]:
    """What a successful run wrote to stderr that says part of it failed, the surest first."""
    accepted = job_state.watched.accepted
    lines = [line for line in stderr if fingerprint(line) not in accepted]
    complaints = [line for line in lines if SHELL_COMPLAINT.match(line)]
    hides_failures = not job.program and not job.call and bool(re.search("[|;]", job.command))
    is_unusual = hides_failures and job_state.silent_successes >= SILENT_SUCCESSES
    return complaints or (lines if is_unusual else [])


def fingerprint(line: str) -> int:
    return zlib.crc32(re.sub("[0-9]+", "0", line).encode())


def is_guards_refusal(job: Job, run: Run) -> bool:
    is_silent_no = run.state is FAILED and run.exit.code == 1 and not run.exit.output_bytes
    return is_silent_no and not run.reason and bool(_GUARD.match(job.command))
