"""The model of the rule for undone work, beside a cluster."""

from pycron.cluster import records
from pycron.schedule.parse import parse_schedule
from pycron.schedule.triggers import After
from tests.simulation import scenes
from tests.simulation.rule.checks import check_no_false_alarm, check_nothing_is_silent
from tests.simulation.rule.model import Model

# After this long without trouble, the nodes have made every decision that was due.
CALM_SECONDS = 3
FAR_AHEAD = 30


class Rule:
    """Tells the model what the store accepts, and compares it with the concerns there."""

    def __init__(self, world):
        self._world, self._timeline = world, world.timeline
        self.model = Model(slack=CALM_SECONDS)
        self.job_states = {}
        self._crontab = None  # the digest of the one in force
        self._is_misled = False  # a lone node with a fast clock has filled slots of the future

    @property
    def concerns(self):
        held = (each for job_state in self.job_states.values() for each in job_state.concerns)
        return [concern for concern in held if concern.is_open]

    def committed(self, body, outlook):
        if self._world.faults.has_lost_writes:
            return  # with Redis's log go the records that the model reads
        change = records.decode_change(body)
        far_ahead = self._timeline.now + FAR_AHEAD
        self._is_misled |= any(slot.scheduled_at > far_ahead for slot in change.records.slots)
        if self._is_misled:
            return
        self.model.tick(self._timeline.now)
        if change.head.crontab != self._crontab:
            self._crontab = change.head.crontab
            names = dict(change.records.renames)
            if names:
                old = self.model.jobs
                self.model.rename(
                    names, {names.get(name, name): _renamed(names, old[name]) for name in old}
                )
            self.model.load(outlook.jobs)
        self.model.store(change.records)
        self.model.settle()
        self.job_states.update((each.job, each) for each in change.records.job_states)
        for each in change.records.job_states:
            self.model.pauses[each.job or None] = each.paused_until or 0
        if self._is_calm():
            check_nothing_is_silent(self.model, scenes.named_by_concerns(self))
            check_no_false_alarm(self.model, self.concerns)

    def _is_calm(self):
        """Return whether every node is well, and has the true time and the crontab in force."""
        since = self._timeline.now - CALM_SECONDS
        return all(
            machine.is_well_since(since) and not machine.skew and machine.jobs is self.model.jobs
            for machine in self._world.machines
        )


def _renamed(names, job):
    if not isinstance(job.schedule, After):
        return job
    steps = ",".join(names.get(step, step) for step in job.schedule.jobs)
    trigger = f"@after {steps}"
    return job._replace(trigger=trigger, schedule=parse_schedule(trigger, job.zone, "").schedule)
