"""Adjusts the jobs' states when the wall clock jumps.

A slot is one time at which a job is due, and it is claimed once it has been run or passed over. In
a job's state, `mark` is the last second claimed, `since` is when its schedule was loaded, `created`
is when the job was first loaded, and `hold` is the end of its initial delay. Its ledger records
what became of its slots. A pipeline's heads are the jobs at its top, whose slots the others follow.
"""

from pycron.core import moves, standings
from pycron.core.actions import Announce
from pycron.core.core import Core
from pycron.core.due import CLOCK_CORRECTION
from pycron.model.job import Job
from pycron.model.run import FOREVER
from pycron.model.state import JobState
from pycron.schedule.triggers import Delay
from pycron.units import DAY, rough_duration

SMALL_STEP_BACK = 60  # seconds; no job is rewound for a step of up to this
_FIRST_SETTING = 7 * DAY  # a longer step ahead may be the first setting of a new machine's clock


def follow_clock_back(core: Core, seconds: float) -> None:
    """Rewind the jobs after the clock went back, so that they run in the time that is repeated.

    As in cron, a job with fixed times, such as `30 2 * * *`, must not run twice because of a modest
    step. It is rewound only if the step is over three hours. Other jobs are rewound if the step is
    over a minute, since they would otherwise not run until the clock had caught up.
    """
    if seconds > CLOCK_CORRECTION:
        core.actions.append(Announce(f"the clock was corrected, {rough_duration(seconds)} back"))
    elif core.view.peers:
        return  # one node's clock must never reopen a slot that the cluster has claimed
    second = int(core.now)
    claimed_ahead = [each for each in core.state.job_states.values() if each.mark > second]
    for job_state in claimed_ahead:
        job = core.jobs.get(job_state.job)
        has_fixed_times = job is None or job.schedule.is_fixed_time
        longest_ignored = CLOCK_CORRECTION if has_fixed_times else SMALL_STEP_BACK
        if seconds > longest_ignored:
            _rewind(core, job, job_state, seconds)
    _forget_the_future(core)


def _rewind(core: Core, job: Job | None, job_state: JobState, seconds: float) -> None:
    """Make a job's slots after the present unclaimed again, and set its timer for the first."""
    second = int(core.now)
    delay_end = job_state.hold - round(seconds) if job_state.hold else 0  # moves with the clock
    rewound = job_state._replace(mark=second, since=min(job_state.since, second), hold=delay_end)
    # The timer of an `@delay` job is a length of time, which `shift_delays` looks after.
    if job and job.options.enabled and not isinstance(job.schedule, Delay):
        schedule = moves.unclaimed_schedule(job, rewound)
        rewound = moves.advanced(core, job, rewound, schedule, job.calendar.due_through(second))
    core.state.put_job(rewound)


def _forget_the_future(core: Core) -> None:
    """Clear from the jobs' states what now lies in the future, after the clock went back.

    A job whose `created` is in the future counts as created now. Otherwise its coming slots would
    seem to be from before it existed, and failing or missing them would not matter. The ledgers of
    rewound pipelines drop the slots that will come again.
    """
    second = int(core.now)
    for name, job_state in list(core.state.job_states.items()):
        if job_state.created > second:
            core.state.put_job(job_state._replace(created=second))
        # `_rewind` has left a rewound head's mark at this very second.
        was_rewound = any(core.state.of(head).mark == second for head in core.graph.roots(name))
        if job_state.ledger and was_rewound:
            standings.forget_after(core, name, second)


def follow_clock_ahead(core: Core, seconds: float) -> None:
    """Treat the jobs that have never run as created now, if the clock jumped over a week ahead.

    A machine may first boot in 1970. Its jobs did not exist then, so they have missed nothing
    since.
    """
    if seconds > _FIRST_SETTING:
        for job_state in list(core.state.job_states.values()):
            if job_state.is_loaded and not job_state.has_run:
                core.state.put_job(job_state._replace(created=int(core.now) - 1))


def shift_delays(core: Core, seconds: float) -> None:
    """Move retry waits, `@delay` timers and timed pauses by a step of the clock.

    They are stored as wall times, but are meant as lengths of real time.
    """
    state = core.state
    for run in list(state.runs.values()):
        if run.not_before is not None and run.not_before < FOREVER:
            state.put_run(run._replace(not_before=run.not_before + seconds))
    for job_state in list(state.job_states.values()):
        job = core.jobs.get(job_state.job)
        moved = job_state
        if job and isinstance(job.schedule, Delay) and job_state.due is not None:
            moved = moved._replace(due=job_state.due + seconds)
        if job_state.paused_until and job_state.paused_until < FOREVER:
            moved = moved._replace(paused_until=job_state.paused_until + seconds)
        if moved is not job_state:
            state.put_job(moved)
