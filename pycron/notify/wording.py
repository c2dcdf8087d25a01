"""Building an alert's body: a title and a message for people, and other keys for programs.

A hook is a user's command, which gets the whole body as JSON. A concern is a lasting problem. An
alert may announce a concern, be a reminder of it, or say that it is over. A concern is flapping if
it keeps clearing and coming back. A machine in a fleet is silent if it has stopped reporting. A run
is suspect if it succeeded, but seems not to have worked.
"""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from pycron.core.actions import Alert
from pycron.model.concern import Trouble
from pycron.model.history import FAILURE_VERBS, describe_outcome
from pycron.model.job import Job, looks_generated
from pycron.model.options import AlertEvent
from pycron.model.run import FAILURES, Run
from pycron.notify.fitting import CHANGES_HEADING, OUTPUT_HEADING
from pycron.schedule.zones import Zone, get_zone
from pycron.shell.shortening import shorten
from pycron.text import decode, one_line, plural, printable
from pycron.units import rough_duration

Body = dict[str, Any]

# The headline for each event, where None is a test alert. In a reminder, {} becomes "still ".
_HEADLINES = {
    AlertEvent.FAILURE: "is {}failing",
    AlertEvent.RECOVERY: "recovered",
    AlertEvent.SUCCESS: "succeeded",
    AlertEvent.LATE: "is {}late",
    AlertEvent.SLOW: "is {}running long",
    AlertEvent.SUSPECT: "may {}be failing unnoticed",
    AlertEvent.STALE: "is {}stale",
    AlertEvent.SCHEDULER: "{}has a fault",
    AlertEvent.SILENT: "is {}silent",
    None: "sent a test alert",
}
_GOOD_NEWS = (AlertEvent.RECOVERY, AlertEvent.SUCCESS)
_MAX_SUMMARY_LINES = 200
_MAX_COMMAND_IN_TITLE = 40
_MAX_COMMAND_IN_MESSAGE = 200


def alert_body(alert: Alert, node: str, web_url: str | None = None) -> Body:
    """Return the alert as a hook gets it. URLs and mail get only its title and its message.

    `node` is this scheduler's name. If the alert is about a run on another node, or about a silent
    machine, it names that node or machine instead.
    """
    run = alert.entry.run if alert.entry else None
    name = alert.job.name if alert.job else None
    machine = _silent_machine(alert)
    node = (run and run.node) or machine or node
    if machine:
        title = f"machine {machine} {_headline(alert)}"
    else:
        title = f"{_subject(alert.job)} {_headline(alert)} on {node}"
    zone = alert.job.zone if alert.job else get_zone("UTC")
    output = printable(decode(alert.tail))
    url = f"{web_url}/runs/{run.id}" if web_url and run and run.id else None
    return {
        "event": alert.event or "test",
        "job": name,
        "node": node,
        "run": run and run.id,
        "url": url,
        "state": run and run.state,
        "reason": str(run.reason) if run and run.reason else None,
        "exit_code": run and run.exit.code,
        "attempt": run and run.attempt,
        "scheduled_at": zone.iso(run.scheduled_at) if run else None,
        "duration": run and run.duration,
        "failures": alert.failures,
        "output": output,
        "concern": alert.concern and alert.concern.to_json(zone),
        "changes": list(alert.changes),
        "title": title,
        "message": _message(alert, run, node, zone, output, url),
    }


def _silent_machine(alert: Alert) -> str | None:
    """Return the name of the silent machine that the alert is about, or None for other alerts."""
    concern = alert.concern
    return concern.subject if concern and concern.kind is Trouble.SILENT else None


def _subject(job: Job | None) -> str:
    """Name what the alert is about. A generated name says little, so the command is added."""
    if job and looks_generated(job.name):
        return f"{job.name} ({shorten(one_line(job.shown_command), _MAX_COMMAND_IN_TITLE)})"
    return job.name if job else "pycron"


def _job_lines(job: Job) -> Iterator[str]:
    """Yield the job's name. A generated name says little, so add the command and description."""
    yield f"Job: {job.name}"
    if looks_generated(job.name):
        yield f"Command: {shorten(one_line(job.shown_command), _MAX_COMMAND_IN_MESSAGE)}"
        if job.options.description:
            yield f"About: {one_line(job.options.description)[:_MAX_COMMAND_IN_MESSAGE]}"


def summary(bodies: Sequence[Body]) -> Body:
    """Return several alerts as one, with an entry for each and the event of the worst."""
    if len(bodies) == 1:
        return bodies[0]
    lines = [_summary_entry(body) for body in bodies[:_MAX_SUMMARY_LINES]]
    if len(bodies) > _MAX_SUMMARY_LINES:
        lines.append(f"and {len(bodies) - _MAX_SUMMARY_LINES} more")
    worst = max(bodies, key=_severity)
    concern = worst.get("concern") or {}
    if concern.get("kind") == Trouble.SILENT:
        source = "about the fleet"
        advice = "Next: pycron fleet"
    else:
        source = f"from pycron on {worst['node']}"
        advice = "Next: pycron status"
    return {
        "event": worst["event"],
        "title": f"{len(bodies)} more alerts {source}",
        "message": "\n".join([advice, *lines]),
    }


def _severity(body: Body) -> int:
    """Rank an alert: a failure is the worst, and good news the least."""
    if body["event"] in _GOOD_NEWS:
        return 0
    return 2 if body["event"] == AlertEvent.FAILURE else 1


def _summary_entry(body: Body) -> str:
    """Return the alert's title and reason, and below them the last line of its output."""
    concern = body.get("concern")
    reason = concern["reason"] if concern else body["reason"]
    title = body["title"].removesuffix(f" on {body['node']}")
    headline = one_line(f"{title}: {reason}" if reason else title)[:300]
    output = body["output"].strip()
    if not output or body["event"] in _GOOD_NEWS:
        return headline
    return f"{headline}\n  {one_line(output.splitlines()[-1].strip())[:200]}"


def _message(
    alert: Alert, run: Run | None, node: str, zone: Zone, output: str, url: str | None
) -> str:
    """Return the alert's text: lines of facts, then any changes, then the end of the output."""
    lines = list(_job_lines(alert.job)) if alert.job else []
    lines += _reason_lines(alert, run)
    lines.append(f"Node: {node}")
    if run:
        lines += _run_lines(alert, run, zone)
    if alert.concern:
        # In the first alert about a run, the run's own time already says when the problem began.
        is_first_about_run = run and not alert.concern.reminders
        if not is_first_about_run:
            lines.append(f"Since: {zone.iso(alert.concern.since)}")
    lines += _advice_lines(alert, run)
    if url:
        lines.append(f"Link: {url}")
    message = "\n".join(lines)
    if alert.changes:
        message += CHANGES_HEADING + "\n".join(f"- {one_line(each)}" for each in alert.changes)
    if output.strip():
        message += OUTPUT_HEADING + output.rstrip()
    return message


def _headline(alert: Alert) -> str:
    """Return what happened, as the words that follow the subject, such as "is still late"."""
    concern = alert.concern
    is_reminder = bool(concern and concern.reminders)
    still = "still " if is_reminder else ""
    if _is_about_flapping(alert):
        return f"is {still}flapping"
    if alert.entry and alert.event is AlertEvent.FAILURE and not is_reminder:
        return FAILURE_VERBS.get(alert.entry.run.state, "failed")
    if alert.event is AlertEvent.MISSED:
        count = alert.entry.size if alert.entry else 1  # one entry may stand for many missed runs
        return f"missed {plural(count, 'run')}"
    return _HEADLINES[alert.event].format(still)


def _is_about_flapping(alert: Alert) -> bool:
    is_flapping = alert.concern is not None and alert.concern.is_flapping
    return is_flapping and alert.event is not AlertEvent.RECOVERY


def _reason_lines(alert: Alert, run: Run | None) -> Iterator[str]:
    """Yield a line that says what the problem is, or for a recovery what the problem was.

    A plain failure gets no such line, since the line with the run's status will say the same.
    """
    concern = alert.concern
    if not concern:
        return
    is_plain_failure = run and alert.event is AlertEvent.FAILURE and not concern.is_flapping
    if alert.event is AlertEvent.RECOVERY:
        yield f"Over: {one_line(str(concern.reason))}"
    elif not is_plain_failure:
        yield f"Reason: {one_line(concern.words)}"


def _run_lines(alert: Alert, run: Run, zone: Zone) -> Iterator[str]:
    """Yield the lines that describe the run."""
    # For a suspect run, the line with the reason has already given the outcome.
    outcome = "" if alert.event is AlertEvent.SUSPECT else describe_outcome(run)
    yield f"Status: {run.state} ({outcome})" if outcome else f"Status: {run.state}"
    if run.duration is not None:
        yield f"Duration: {rough_duration(run.duration)}"
    yield f"Scheduled: {zone.iso(run.scheduled_at)}"
    ends_failures = alert.failures > 0 and alert.event is AlertEvent.RECOVERY
    if alert.failures > 1 or ends_failures:
        yield f"Failures in a row: {alert.failures}"


def _advice_lines(alert: Alert, run: Run | None) -> Iterator[str]:
    """Yield the closing lines, which give the command to run next."""
    event = alert.event
    is_about_schedule = event in (AlertEvent.LATE, AlertEvent.STALE, AlertEvent.MISSED)
    if _is_about_flapping(alert):
        yield "Until an hour passes clean, there is only a daily reminder."
    if _silent_machine(alert):
        yield "Next: pycron fleet"
    elif not alert.job or not event:  # the scheduler's own alert, or a test
        yield "Next: pycron status"
    elif not run or not run.id or is_about_schedule:  # there is no output to look at
        end_of_flags = "-- " if alert.job.name.startswith("-") else ""
        yield f"Next: pycron why {end_of_flags}{shlex.quote(alert.job.name)}"
    elif event is AlertEvent.FAILURE and run.state not in FAILURES:
        # The job failed, but its last retry did not: it was skipped, for example.
        yield f"That was a retry. What failed: pycron logs --run {_first_attempt_id(run)}"
    else:
        yield f"Next: pycron logs --run {run.id}"


def _first_attempt_id(retry: Run) -> int:
    """Return the id of the first attempt at the work that `retry` repeats.

    `retry.slot` is the id of the first run for that scheduled time. If the work is split into
    shards, their first attempts have consecutive ids, starting at `retry.slot`.
    """
    return retry.slot + (retry.shard or 0)
