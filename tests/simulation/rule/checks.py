"""What must hold between the model and the concerns that the core has raised."""

from pycron.model.concern import Trouble
from tests.simulation.world import UTC


class BrokenRuleError(AssertionError):
    def __init__(self, kind, job, at=None):
        super().__init__(f"{kind}: {job}" + (f" at {clock(at)}" if at else ""))
        self.kind, self.job = kind, job


def clock(at):
    return f"{UTC.local(int(at)):%d %H:%M:%S}"


def check_nothing_is_silent(model, named):
    """`named` has the jobs that have a concern, or are listed under another's."""
    for name in sorted(model.jobs.keys() - named):
        for at, why in model.overdue(name):
            raise BrokenRuleError(f"silent about {why}", name, at)


def check_no_false_alarm(model, concerns):
    for concern in concerns:
        is_about_a_slot = concern.kind in (Trouble.FAILING, Trouble.LATE) and not concern.subject
        if is_about_a_slot and not concern.is_flapping and not model.may_worry(concern.job):
            raise BrokenRuleError(f"{concern.kind} for {concern.reason.why.code}", concern.job)
