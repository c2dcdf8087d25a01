"""Turning the passing of time into runs, so that every slot gets one run or one reason."""

import math
import zlib
from collections.abc import Mapping

from pycron.core import policies, requests, runs
from pycron.core.actions import Announce
from pycron.core.desk import Desk
from pycron.core.policies import DOWNTIME, Gap
from pycron.model.job import Job, hold_until
from pycron.model.run import FOREVER, MISSED, QUEUED, SKIPPED, Standing
from pycron.schedule.triggers import After, Delay, Schedule, anchored
from pycron.units import rough_duration


def claim_due(desk: Desk, gap: Gap) -> None:
    board = desk.board
    for due, name in board.slots.pop_due(desk.now):
        standing, job = board.standings.get(name), desk.jobs.get(name)
        if job and standing and standing.due == due:
            _claim(desk, job, standing, gap)


def _claim(desk: Desk, job: Job, standing: Standing, gap: Gap) -> None:
    board, second, first = desk.board, int(desk.now), standing.due or 0
    if isinstance(job.schedule, Delay):
        board.put_standing(standing._replace(mark=second, due=None))
        if not board.runs_of(job.name):
            runs.enqueue(desk, job, first if desk.now - first <= 1 else desk.now, "schedule")
        return
    schedule, slot = anchored(job.schedule, standing.hold), int(first)
    if second - slot > gap.patience:
        board.put_standing(standing._replace(mark=second, due=schedule.next_after(second)))
        if (unpaused := _skip_paused(desk, job, schedule, slot)) is not None:
            _lapse(desk, job, schedule, unpaused, gap)
        return
    # One slot at a time: if the next is due too, it is back on the timetable at once.
    board.put_standing(standing._replace(mark=slot, due=schedule.next_after(slot)))
    if slot < standing.hold:
        runs.pass_over(desk, job, SKIPPED, "the initial delay had not passed", slot)
    else:
        runs.enqueue(desk, job, slot, "schedule")


def _skip_paused(desk: Desk, job: Job, schedule: Schedule, first: int) -> int | None:
    """Record the slots since `first` that a pause covered, and return the first past one left."""
    until = desk.board.standing(job.name).paused_until
    if until is None:
        return first
    end = min(int(desk.now), math.ceil(until) - 1)
    if last := schedule.latest(first - 1, end):
        count = schedule.count(first - 1, end)
        runs.pass_over(desk, job, SKIPPED, runs.PAUSED, first, count, last)
    if until <= desk.now:
        requests.set_pause(desk, job.name, None)
    following = schedule.next_after(max(end, first - 1))
    return following if following is not None and following <= desk.now else None


def _lapse(desk: Desk, job: Job, schedule: Schedule, first: int, gap: Gap) -> None:
    """Account for every slot from `first` until now, in work that does not grow with them."""
    second, options = int(desk.now), job.options
    total, last = schedule.count(first - 1, second), schedule.latest(first - 1, second) or first
    late, allowed = [], policies.slots_to_catch_up(options, gap, schedule.fixed, second - last)
    for _ in range(min(total, allowed)):
        late.append(last)
        last = schedule.latest(first - 1, last - 1) or first
    if total > len(late):
        runs.pass_over(desk, job, MISSED, gap.reason, first, total - len(late), last)
    cause = "schedule" if options.catch_up == "none" else "catch-up"
    delay = (options.initial_delay or 0) if gap is DOWNTIME else 0
    for slot in reversed(late):
        runs.enqueue(desk, job, slot, cause, delay)


def load(desk: Desk, jobs: Mapping[str, Job]) -> None:
    desk.jobs, desk.followers = jobs, {}
    for job in jobs.values():
        if isinstance(job.schedule, After) and job.options.enabled:
            desk.followers.setdefault(job.schedule.job, []).append(job)
    desk.board.ready.rebuild()
    for run in desk.board.runs.values():
        if run.not_before is not None:  # its time may have come while this node lacked the job
            desk.board.delays.add(run.not_before, run.id)


def adopt(desk: Desk, floor: int, after_downtime: bool) -> None:
    """Make the board agree with the loaded jobs."""
    board = desk.board
    board.rebuild_slots()
    if after_downtime and board.standings:
        behind = max(standing.mark for standing in board.standings.values()) - desk.now
        if behind > policies.SMALL_STEP_BACK:
            follow_clock_back(desk, behind)
            if not desk.view.peers:
                shift_delays(desk, -behind)
    for job in desk.jobs.values():
        standing, signature = board.standings.get(job.name), _signature(job)
        if standing is None:
            board.put_standing(_begin(desk, job, Standing(job.name, signature, floor, floor)))
        elif standing.signature != signature:
            if after_downtime and standing.due is not None and standing.due <= floor:
                reason = f"{DOWNTIME.reason}, and the schedule has changed since"
                runs.pass_over(desk, job, MISSED, reason, standing.due)
                standing = board.standing(job.name)
            mark = max(floor, standing.mark)
            fresh = standing._replace(signature=signature, since=floor, mark=mark, due=None)
            board.put_standing(_begin(desk, job, fresh))
        elif after_downtime:
            _resume(desk, job, standing)
    _retire_the_rest(desk)


def _signature(job: Job) -> int:
    timing = f"{job.trigger} {job.zone.name} {job.origin.dialect} {job.options.initial_delay}"
    return zlib.crc32(timing.encode()) << 1 | job.options.enabled or 1


def _begin(desk: Desk, job: Job, standing: Standing) -> Standing:
    delay = job.options.initial_delay
    hold = hold_until(delay, desk.now)
    due: float | None = None
    if not isinstance(job.schedule, Delay):
        due = anchored(job.schedule, hold).next_after(standing.mark)
    elif not desk.board.runs_of(job.name):
        remaining = min((standing.due or 0) - desk.now, job.schedule.seconds)
        due = desk.now + max(delay or 0, remaining)
    return standing._replace(due=due if job.options.enabled else None, hold=hold)


def _resume(desk: Desk, job: Job, standing: Standing) -> None:
    if not isinstance(job.schedule, Delay) and (standing.due or FOREVER) <= desk.now:
        _claim(desk, job, standing, DOWNTIME)
    standing = desk.board.standing(job.name)
    if standing.hold:
        standing = standing._replace(mark=max(standing.mark, int(desk.now)))
    if (begun := _begin(desk, job, standing)) != standing:
        desk.board.put_standing(begun)


def _retire_the_rest(desk: Desk) -> None:
    board = desk.board
    for standing in [each for each in board.standings.values() if each.job not in desk.jobs]:
        if standing.signature:
            board.put_standing(standing._replace(signature=0, due=None))
    for run in [run for run in board.runs.values() if run.state == QUEUED and not run.task]:
        if run.job not in desk.jobs:
            runs.cancel(desk, run, "cancelled: a reload removed the job", SKIPPED)
        elif not desk.jobs[run.job].options.enabled and run.cause != "manual":
            runs.cancel(desk, run, "cancelled: a reload disabled the job", SKIPPED)


def follow_clock_back(desk: Desk, seconds: float) -> None:
    if desk.view.peers and seconds <= policies.CORRECTION:
        return  # one node's clock must never reopen a slot that the cluster has claimed
    if seconds > policies.CORRECTION:
        desk.actions.append(Announce(f"the clock was corrected, {rough_duration(seconds)} back"))
    second = int(desk.now)
    for standing in [each for each in desk.board.standings.values() if each.mark > second]:
        job = desk.jobs.get(standing.job)
        if policies.follows_clock_back(seconds, fixed=job is None or job.schedule.fixed):
            hold = standing.hold and standing.hold - round(seconds)
            standing = standing._replace(mark=second, since=min(standing.since, second), hold=hold)
            if job and job.options.enabled and not isinstance(job.schedule, Delay):
                standing = standing._replace(due=anchored(job.schedule, hold).next_after(second))
            desk.board.put_standing(standing)


def shift_delays(desk: Desk, seconds: float) -> None:
    """Waits are stored as wall times but measured in real time, so they move with a step."""
    board = desk.board
    for run in list(board.runs.values()):
        if run.not_before is not None:
            board.put_run(run._replace(not_before=run.not_before + seconds))
    for standing in list(board.standings.values()):
        job, moved = desk.jobs.get(standing.job), standing
        if job and isinstance(job.schedule, Delay) and standing.due is not None:
            moved = moved._replace(due=standing.due + seconds)
        if standing.paused_until is not None and standing.paused_until < FOREVER:
            moved = moved._replace(paused_until=standing.paused_until + seconds)
        if moved is not standing:
            board.put_standing(moved)
