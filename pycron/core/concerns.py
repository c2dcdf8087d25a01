"""Raises, alerts, reminds of and clears concerns.

A concern is a lasting problem, such as a job that is failing or late. It is stored under its
family: the job's name, or `TASKS` for one-off tasks and the scheduler itself. One that keeps coming
back within the hour is flapping, and stays open until it has been clear for an hour. A guard
concern only notes that a command's own check declined to run, and never alerts. A recovery is the
alert that says that a job is well again.
"""

from collections.abc import Iterable

from pycron.clock import NEVER
from pycron.core.actions import Alert
from pycron.core.core import Core
from pycron.model.concern import MAILED, Concern, Raised, Trouble
from pycron.model.history import Entry, Topic
from pycron.model.job import Job
from pycron.model.options import AlertEvent
from pycron.model.run import SUCCEEDED, TASKS, Cause
from pycron.model.state import LETTERS
from pycron.units import DAY, HOUR

_RETURNS_OF_A_FLAP = 3  # a concern that comes back this often within an hour is flapping


def current(core: Core, family: str, kind: Trouble, subject: str = "") -> Concern | None:
    """Return the concern of this kind whose cause still holds, or None.

    A flapping concern can be open although its cause has gone, and is then not returned.
    """
    known = _known(core, family, (kind, subject))
    return known if known and known.cleared_at is None else None


def raise_or_update(core: Core, concern: Concern, tail: bytes = b"") -> None:
    """Raise a concern, or update the open one of its kind, and alert if an alert is due.

    `tail` is the end of the run's output, for the alert.
    """
    known = _known(core, concern.family, concern.key)
    is_real_one_open = known is not None and known.is_open and not known.is_guard
    if is_real_one_open and concern.is_guard:
        return  # that the command declined to run must not replace a real failure
    if known:
        concern = _merged(core, known, concern)
    is_news = not is_real_one_open and not concern.is_guard
    if is_news:
        raised = Raised(concern.kind, concern.words_for_the_log)
        core.note(Topic.CONCERN, raised.text, concern.job, "warning", concern.run_id)
    _put(core, _alert_if_due(core, concern, tail))


def clear(core: Core, family: str, kind: Trouble, subject: str = "") -> None:
    """Mark a concern's cause as gone, and close the concern unless it is flapping."""
    concern = current(core, family, kind, subject)
    if concern is None:
        return
    concern = concern._replace(cleared_at=core.now)
    _put(core, concern)
    if not concern.is_flapping:
        _close(core, concern)


def clear_guard(core: Core, name: str) -> None:
    """Clear a job's `failing` concern if it only notes that the command declined to run."""
    known = current(core, name, Trouble.FAILING)
    if known and known.is_guard:
        clear(core, name, Trouble.FAILING)


def renew(core: Core, concern: Concern) -> None:
    """Make an open concern alert as if it had just been raised, unless it is flapping."""
    if not concern.is_flapping:
        _put(core, concern._replace(alerted_at=None, reminders=0, acked_until=0))


def send_due_alerts(core: Core, family: str) -> float:
    """Send a family's due alerts and reminders, and drop concerns cleared an hour ago.

    Return when to look again.
    """
    look_at = NEVER
    for concern in core.state.of(family).concerns:
        if concern.cleared_at is not None and core.now >= concern.cleared_at + HOUR:
            _forget(core, concern)
        elif concern.is_open:
            changed = _alert_if_due(core, _end_flapping_if_steady(core, concern))
            if changed != concern:
                _put(core, changed)
            look_at = min(look_at, _next_change(core, changed))
    return look_at


def acknowledge(core: Core, family: str, until: float) -> list[Concern]:
    """Silence a family's open concerns until that time, and return them."""
    found = [each for each in core.state.of(family).concerns if each.is_open]
    for concern in found:
        _put(core, concern._replace(acked_until=until, is_quiet=until > core.now))
    return found


def withdraw(core: Core, concern: Concern) -> None:
    """Drop a concern that was mistaken. No recovery is sent, since nothing was broken."""
    _close(core, concern)
    _forget(core, concern._replace(is_flapping=False))  # or it would be closed a second time
    job_state = core.state.of(concern.family)
    if not any(_alerted_and_open(job_state.concerns)):
        core.state.put_job(job_state._replace(alerted_at=None))


def close_all(core: Core, job: str) -> None:
    """Drop all the concerns of a job that has been removed.

    Their end is logged, but no recovery is sent, since nothing has been mended.
    """
    job_state = core.state.of(job)
    for concern in job_state.concerns:
        if concern.is_open and not concern.is_guard:
            core.note(Topic.CLEARED, f"no longer {concern.kind}: the job was removed", job)
    core.state.put_job(job_state._replace(streak=0, alerted_at=None, waiting_since=None))
    core.state.put_watch(job, concerns=())


def recover(core: Core, job: Job, entry: Entry | None, streak: int, tail: bytes = b"") -> bool:
    """Send a recovery if the job has alerted and all is well again. Return whether it was sent.

    `entry` is the run that mended it, and `streak` is how many failures in a row came before.
    """
    job_state = core.state.of(job.name)
    if job_state.alerted_at is None or any(_alerted_and_open(job_state.concerns)):
        return False
    core.state.put_job(job_state._replace(alerted_at=None))
    return alert(core, Alert(AlertEvent.RECOVERY, entry, job, streak, tail))


def alert(core: Core, message: Alert) -> bool:
    """Queue an alert, unless its job has no target or does not want it. Return whether queued.

    The scheduler's own alerts are always queued, since the core does not know their targets.
    """
    job = message.job
    if job:
        # A MAILTO is a target only for events, such as `late`, that cron's own mail leaves out.
        is_mailed = message.event in MAILED and job.variables.get("MAILTO")
        has_target = job.options.notify or job.options.notify_command or is_mailed
        if not (has_target and message.event in job.options.notify_on):
            return False
    core.actions.append(message)
    return True


def _known(core: Core, family: str, key: tuple[Trouble, str]) -> Concern | None:
    """Return the stored concern with this kind and subject, even if it has been cleared."""
    return next((each for each in core.state.of(family).concerns if each.key == key), None)


def _put(core: Core, concern: Concern) -> None:
    """Store a concern in place of the one with the same kind and subject."""
    by_key = {each.key: each for each in core.state.of(concern.family).concerns}
    if by_key.get(concern.key) != concern:
        by_key[concern.key] = concern
        core.state.put_watch(concern.family, concerns=tuple(by_key.values()))


def _merged(core: Core, known: Concern, fresh: Concern) -> Concern:
    """Return the newly raised concern `fresh`, with what it inherits from the stored `known`.

    If neither is a guard concern, an open `known` carries on with the new facts, and a closed
    `known` counts towards flapping. If `known` is an open guard concern, `fresh` inherits its
    acknowledgement, and also its start time if both are guard concerns. In any other case `fresh`
    inherits nothing.
    """
    if known.is_guard and known.is_open:
        since = known.since if fresh.is_guard else fresh.since
        return fresh._replace(acked_until=known.acked_until, since=since)
    if known.is_guard or fresh.is_guard:
        return fresh
    if known.is_open:
        return _updated(core, known, fresh)
    return _reopened(core, known, fresh)


def _updated(core: Core, known: Concern, fresh: Concern) -> Concern:
    """Return an open concern with the latest facts. It keeps its start and its alerts so far."""
    has_flapped_back = known.cleared_at is not None  # only a flapping one stays open once cleared
    if has_flapped_back:
        known = known._replace(returns=(core.now,))  # it stops flapping after an hour unchanged
    return known._replace(
        cleared_at=None,
        reason=fresh.reason,
        entry=fresh.entry,
        witnesses=fresh.witnesses,
        lesson=fresh.lesson,
    )


def _reopened(core: Core, closed: Concern, fresh: Concern) -> Concern:
    """Return a concern that has come back, marked as flapping if it often has within the hour."""
    an_hour_ago = core.now - HOUR
    # Whoever runs a job by hand is trying things out, and wants to hear of each result.
    is_by_hand = fresh.entry is not None and fresh.entry.run.cause in (Cause.MANUAL, Cause.RERUN)
    if is_by_hand or (closed.cleared_at or 0) <= an_hour_ago:
        return fresh
    recent_returns = [at for at in closed.returns if at > an_hour_ago]
    returns = (*recent_returns, core.now)
    return fresh._replace(returns=returns, is_flapping=len(returns) >= _RETURNS_OF_A_FLAP)


def _end_flapping_if_steady(core: Core, concern: Concern) -> Concern:
    """Return the concern, no longer marked as flapping if its cause has stayed for an hour."""
    has_stayed = concern.cleared_at is None and _steady_at(concern) <= core.now
    return concern._replace(is_flapping=False, returns=(), reminders=0) if has_stayed else concern


def _steady_at(concern: Concern) -> float:
    """Return when a flapping concern will have gone an hour unchanged, or NEVER for others."""
    if not concern.is_flapping:
        return NEVER
    last_change = concern.cleared_at or concern.returns[-1]
    return last_change + HOUR


def _close(core: Core, concern: Concern) -> None:
    """Log that a concern is over.

    A concern about the scheduler itself gets its recovery here. A job gets its recovery from
    `recover`, once all its concerns are over. A task's concern is removed from the state at once,
    since it cannot come back and flap.
    """
    is_schedulers_own = concern.job is None
    if not concern.is_guard:
        what = f"over: {concern.reason}" if is_schedulers_own else f"no longer {concern.kind}"
        core.note(Topic.CLEARED, what, concern.job)
    if is_schedulers_own and concern.alerted_at is not None:
        alert(core, Alert(AlertEvent.RECOVERY, entry=None, job=None, concern=concern))
    elif concern.is_of_task:
        _forget(core, concern)


def _forget(core: Core, concern: Concern) -> None:
    """Remove a concern from the state.

    A flapping concern has been kept open until now, so it is also closed here. Its job then gets a
    recovery, if the job's last run succeeded.
    """
    job_state = core.state.of(concern.family)
    others = tuple(each for each in job_state.concerns if each.key != concern.key)
    core.state.put_watch(concern.family, concerns=others)
    if concern.is_flapping:
        _close(core, concern)
        job = core.jobs.get(concern.family)
        if job and job_state.recent.endswith(LETTERS[SUCCEEDED]):
            recover(core, job, entry=None, streak=0)


def _alerted_and_open(concerns: Iterable[Concern]) -> Iterable[Concern]:
    return (each for each in concerns if each.is_open and each.alerted_at is not None)


def _is_quiet(core: Core, concern: Concern, job: Job | None) -> bool:
    """Return whether a concern must not alert.

    Guard concerns and acknowledged concerns are quiet. So are the concerns of a paused or disabled
    job, except `stale`: that alert is how the user learns of a forgotten pause.
    """
    if concern.is_guard or concern.acked_until > core.now:
        return True
    if job is None or concern.kind is Trouble.STALE or concern.family == TASKS:
        return False
    return core.is_paused(job.name) or not job.options.enabled


def _job_of(core: Core, concern: Concern) -> Job | None:
    """Return the job or task that a concern is about, or None if there is none loaded."""
    if concern.entry and concern.entry.run.slot in core.state.slots:
        return core.job_of(concern.entry.run)
    return core.jobs.get(concern.job or "")


def _alert_time(core: Core, concern: Concern, job: Job | None) -> float:
    """Return when a concern's first alert or next reminder is due, or NEVER.

    Reminders come after 1, 2, 4 ... hours and then daily. A flapping concern has alerted several
    times already, so its reminders are daily from the start.
    """
    is_job_missing = job is None and concern.job  # the scheduler's own concerns name no job
    if concern.is_quiet or is_job_missing:
        return NEVER
    if concern.alerted_at is None:
        return _first_alert_time(core, concern, job)
    if concern.cleared_at is not None or concern.is_of_task:  # neither gets reminders
        return NEVER
    if concern.is_flapping:
        return concern.alerted_at + DAY
    doublings = min(concern.reminders, 5)  # five already make it over a day
    interval: int = HOUR * 2**doublings
    return concern.alerted_at + min(interval, DAY)


def _first_alert_time(core: Core, concern: Concern, job: Job | None) -> float:
    """Return when a concern first alerts, or NEVER while `notify-after` wants more failures."""
    if job and concern.kind is Trouble.LATE:
        return _first_late_alert(core, concern, job)
    if job and concern.kind is Trouble.FAILING:
        failures_in_a_row = core.state.of(job.name).streak
        if failures_in_a_row < job.options.notify_after:
            return NEVER
    return concern.alert_after


def _first_late_alert(core: Core, concern: Concern, job: Job) -> float:
    """Return when a `late` concern first alerts.

    If the job has been resumed since it became late, it first gets another `late-after` to run.
    """
    # The state named `TASKS` holds the pause of everything.
    resumed_at = max(core.state.of(name).pause_set_at for name in (job.name, TASKS))
    if concern.since < resumed_at <= core.now:
        return max(concern.alert_after, resumed_at + job.options.late_after)
    return concern.alert_after


def _alert_if_due(core: Core, concern: Concern, tail: bytes = b"") -> Concern:
    """Send a concern's alert or reminder if it is due, and return the updated concern."""
    job = _job_of(core, concern)
    concern = concern._replace(is_quiet=_is_quiet(core, concern, job))
    if _alert_time(core, concern, job) > core.now:
        return concern
    is_unwanted = job and concern.kind.event not in job.options.notify_on
    # Stop here if the job does not want this alert, unless the concern is `failing`. That must be
    # marked as alerted even though `alert` will drop the message, so that a job with only
    # `notify-on=recovery` still gets its recovery.
    if is_unwanted and concern.kind is not Trouble.FAILING:
        return concern
    is_reminder = concern.alerted_at is not None
    reminders = concern.reminders + 1 if is_reminder else concern.reminders
    concern = concern._replace(alerted_at=core.now, reminders=reminders)
    job_state = core.state.of(concern.family)
    streak = job_state.streak if concern.family != TASKS else 0
    alert(core, Alert(concern.kind.event, concern.entry, job, streak, tail, concern))
    if concern.family != TASKS:
        core.state.put_job(job_state._replace(alerted_at=core.now))  # a recovery is now owed
    return concern


def _next_change(core: Core, concern: Concern) -> float:
    """Return when to look at a concern again, or NEVER if nothing is pending.

    That is the soonest of its next alert, the end of its acknowledgement, and the end of its
    flapping.
    """
    alert_at = _alert_time(core, concern, _job_of(core, concern))
    times = concern.acked_until, _steady_at(concern), alert_at
    return min((at for at in times if at > core.now), default=NEVER)
