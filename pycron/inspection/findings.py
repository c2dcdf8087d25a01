"""Inspects a run's log files and products, for signs that it did not work.

A job's products are the files that its `produces` option names. Files are marked before the run,
which notes how they stand, and inspected after it. An `Inspection` and its `Findings` can both
cross a pipe as JSON, so bytes are held in them as Latin-1 text.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pycron.inspection import logs, products
from pycron.inspection.logs import Mark
from pycron.masking.spans import secret_forms_in
from pycron.model.error_lines import MAX_LINE_LENGTH, MAX_LINES, ErrorScanner
from pycron.model.line_shapes import shape_of
from pycron.model.reason import Reason
from pycron.shell.redirects import LogFile
from pycron.text import decode

_MOST_SECRETS = 100  # of one log; each makes the masking slower, and that is done on the loop


class WatchedLog(NamedTuple):
    """Names a log file that a command redirects to, and says how it stood before the run."""

    file: LogFile
    before: Mark | None = None
    fault: str | None = None  # why it could not be marked


class Inspection(NamedTuple):
    """Says what to look at when a run has ended. `mark` fills in how the files were before it."""

    logs: tuple[WatchedLog, ...] = ()
    most_kept: int = 0  # bytes of each log
    produces: str | None = None
    products_before: Sequence[int] = ()  # a fingerprint of each file that was there
    products_fault: str | None = None  # why they could not be marked
    pattern: str | None = None  # the job's own `error-pattern`, if it has one
    printed: str = ""  # the run's stdout and stderr as Latin-1, for that pattern
    secret_names: Sequence[str] = ()  # the job's `secrets` option

    def given_up(self, cause: str) -> "Inspection":
        """Return a copy that touches no file, and reports this cause for each one instead."""
        unread = tuple(WatchedLog(each.file, fault=cause) for each in self.logs)
        return self._replace(logs=unread, products_fault=cause)


class LogFindings(NamedTuple):
    """Holds what a run added to one log file, and the lines of it that read as errors."""

    path: str
    kept: str = ""  # as Latin-1; empty if the file may be data, such as a dump, and not a log
    errors: Sequence[str] = ()
    may_be_old: bool = False  # some of the text may be from before the run
    fault: str | None = None  # why it could not be read
    secrets: Sequence[str] = ()  # that the text itself gives away, as in `DB_PASSWORD=value`


class Findings(NamedTuple):
    """Holds what an inspection found. None of it is masked yet."""

    logs: tuple[LogFindings, ...] = ()
    printed_errors: Sequence[str] = ()  # the lines of output that match the job's own pattern
    produced: int | None = None  # the size of the products, in bytes
    not_produced: Reason | None = None
    unchecked: str | None = None  # why the products could not be looked at


def mark(inspection: Inspection, *, may_read: bool) -> Inspection:
    """Return the inspection with the files' present state noted, just before a run starts.

    `inspect` can then tell what the run has written. `may_read` is false for another user's job,
    whose files must not be opened with the scheduler's rights.
    """
    marked = tuple(_mark_log(each.file, may_read) for each in inspection.logs)
    inspection = inspection._replace(logs=marked)
    if not inspection.produces or inspection.products_fault:
        return inspection
    try:
        return inspection._replace(products_before=products.mark_products(inspection.produces))
    except OSError as error:
        return inspection._replace(products_fault=error.strerror)


def _mark_log(file: LogFile, may_read: bool) -> WatchedLog:
    try:
        return WatchedLog(file, logs.mark_log(file.path, may_read=may_read))
    except OSError as error:
        return WatchedLog(file, fault=error.strerror)


def bytes_to_read(inspection: Inspection) -> int | None:
    """Return about how many bytes `inspect` would read from the logs, or None if none has changed.

    This opens no file. The scheduler uses it to choose between a thread and a separate process.
    """
    sizes = []
    for log in inspection.logs:
        if not log.before:  # it could not be marked, and so will not be read
            continue
        try:
            sizes.append(logs.bytes_to_read(log.before, is_truncated=log.file.is_truncated))
        except OSError:  # count it as changed, so that `inspect` meets the error and reports it
            sizes.append(0)
    changed = [size for size in sizes if size is not None]
    return sum(changed) if changed else None


def inspect(inspection: Inspection) -> Findings:
    """Return what a run that has ended wrote to its logs, any errors, and its products' size.

    Its printed output is searched here only for the job's own `error-pattern`.
    """
    found = Findings(logs=tuple(_inspect_log(each, inspection) for each in inspection.logs))
    if inspection.pattern:
        printed = inspection.printed.encode("latin-1")
        found = found._replace(printed_errors=_errors_in(printed, inspection.pattern))
    if not inspection.produces:
        return found
    return _with_products(found, inspection.produces, inspection)


def _with_products(found: Findings, produces: str, inspection: Inspection) -> Findings:
    """Return the findings with one of three fields set, for the files that match `produces`.

    `produced` is their size, `not_produced` says why the run has failed to write them, and
    `unchecked` says why they could not be looked at.
    """

    def unchecked(fault: str | None) -> Findings:
        return found._replace(unchecked=f"{produces} could not be looked at: {fault}")

    if inspection.products_fault:
        return unchecked(inspection.products_fault)
    try:
        size_or_reason = products.measure_products(produces, inspection.products_before)
    except OSError as error:
        return unchecked(error.strerror)
    if isinstance(size_or_reason, int):
        return found._replace(produced=size_or_reason)
    return found._replace(not_produced=size_or_reason)


def _inspect_log(log: WatchedLog, inspection: Inspection) -> LogFindings:
    """Read what the run added to a log, and find the errors and the secrets in it."""
    path = log.file.path
    if not log.before:
        return LogFindings(path, fault=log.fault)
    try:
        added = logs.read_added(log.before, is_truncated=log.file.is_truncated)
    except OSError as error:
        return LogFindings(path, fault=error.strerror)
    errors = _errors_in(added.data, inspection.pattern) if added.data else []
    # A file that stdout overwrites may be a dump or the like, so only its errors are kept.
    kept = b"" if log.file.may_be_data else logs.both_ends(added.data, inspection.most_kept)
    secrets = _named_secrets("\n".join([*errors, decode(kept)]), inspection.secret_names)
    return LogFindings(
        path,
        kept=kept.decode("latin-1"),
        errors=errors,
        may_be_old=added.may_be_old,
        secrets=secrets,
    )


def _named_secrets(text: str, secret_names: Sequence[str]) -> list[str]:
    """Return the secrets in a text: values beside a secret's name, and passwords in URLs.

    A job may load secrets that pycron knows nothing of, and print them to its own log. The values
    returned here are masked before the text is stored or sent in an alert.
    """
    found = dict.fromkeys(secret_forms_in(text, secret_names))
    return list(found)[:_MOST_SECRETS]


def _errors_in(data: bytes, pattern: str | None) -> list[str]:
    """Return the lines that match a pattern or, with no pattern, that read as errors.

    Of lines with the same shape, which differ only in such things as numbers, the first is kept.
    """
    if pattern is None:
        scanner = ErrorScanner()
        scanner.add(data)
        return scanner.lines()
    by_shape: dict[str, str] = {}
    distinct_lines = dict.fromkeys(decode(data).splitlines())
    for line in filter(re.compile(pattern).search, distinct_lines):
        shortened = line[:MAX_LINE_LENGTH]
        by_shape.setdefault(shape_of(shortened), shortened.strip())
        if len(by_shape) == MAX_LINES:
            break
    return list(by_shape.values())
