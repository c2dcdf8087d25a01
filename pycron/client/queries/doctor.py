"""Checks whether jobs will work where they run, for `pycron doctor`."""

import os
import time
from typing import Any

from pycron.client.connection import Connection
from pycron.config.load import Loader
from pycron.doctor.finding import Checkup, Finding, missing_alert_target
from pycron.doctor.jobs import examine
from pycron.doctor.state import check_state
from pycron.errors import with_hint
from pycron.journal import location
from pycron.model.settings import Settings, check_cluster
from pycron.text import valid


def examine_scheduler(connection: Connection, *, resolves_calls: bool = False) -> list[Finding]:
    """Ask the running scheduler to check its jobs. Return its findings and its files' errors.

    With `resolves_calls`, the check imports the module of each job that calls a Python function.
    """
    reply = connection.ask(Checkup(resolves_calls))
    load_errors = [Finding("error", text) for text in connection.scheduler.errors]
    return load_errors + reply.findings


def examine_files(settings: Settings) -> list[Finding]:
    """Check crontab files directly, as a scheduler started from this shell would see them.

    It reports errors in the files, jobs that would not work, a lack of alerts, and trouble with
    Redis or the state directory.
    """
    loaded = Loader(settings).load(int(time.time()))
    findings = [
        Finding("error", each.message, each.hint, file=each.file, line=each.line)
        for each in loaded.errors
    ]
    for each in loaded.skipped:  # files that were not read
        if not each.is_harmless:
            findings.append(Finding("warning", f"skipped: {each.reason}", file=each.path))
    jobs = [job for job in loaded.jobs.values() if job.options.enabled]
    findings += examine(jobs, keep_env=settings.keep_env, has_mailer=False, resolves_calls=True)
    has_default_alerts = os.environ.get("PYCRON_NOTIFY") or os.environ.get("PYCRON_NOTIFY_COMMAND")
    if jobs and not has_default_alerts:
        findings += missing_alert_target(jobs)
    if settings.redis:
        cluster = check_cluster(settings.cluster)
        from pycron.doctor.shared_store import check_redis

        findings += check_redis(settings.redis, cluster)
    return findings + check_state(location.locate(settings.state_dir))


def findings_json(findings: list[Finding]) -> dict[str, Any]:
    """Return the findings for JSON, with the notes apart from the problems."""
    notes = [each.message for each in findings if each.severity == "note"]
    report = {"problems": [_finding_json(each) for each in findings if each.severity != "note"]}
    return {**report, "notes": notes} if notes else report


def _finding_json(finding: Finding) -> dict[str, Any]:
    message = valid(with_hint(finding.message, finding.hint))
    place = {"file": valid(finding.file) or None, "line": finding.line, "job": finding.job}
    return {**place, "severity": finding.severity, "message": message}
