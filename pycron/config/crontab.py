"""Reads one crontab, line by line.

A directive is a comment that sets options: `# pycron:` for the next job, or `# pycron-defaults:`
for all later ones. The options of the first kind are "pending" until their job's line is read.
A dialect is the way in which one cron reads a crontab. A system crontab has a user column between
each schedule and its command, and a user's own crontab has none.
"""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pycron.config import doubts
from pycron.config.accounts import could_be_user, is_user_column
from pycron.config.builder import Builder
from pycron.config.lines import split_input, split_schedule, split_word
from pycron.config.problems import MAX_ERRORS
from pycron.config.sender import REFERENCE
from pycron.config.variables import ANY_ASSIGNMENT, ASSIGNMENT, Variables, may_hold_comment, unquote
from pycron.errors import PycronError
from pycron.masking.spans import without_secrets
from pycron.model.job import Job
from pycron.model.options import OPTIONS, MailOn, add_option, read_option
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import get_zone
from pycron.shell.quoting import is_continued
from pycron.text import valid

MAX_LINE = 64 << 10
_MAX_ERRORS_PER_LINE = 10  # each one quotes the line
_DIRECTIVE = re.compile(r"#\s*pycron(?P<defaults>-defaults?)?\s*:(?P<options>.*)", re.IGNORECASE)
_ANSIBLE_MARK = "#Ansible: "  # its cron module writes this, and the name, above each job
_STRAY_OPTIONS = re.compile(r"#[ \t]{0,9}pycron(?:-defaults?)?[ \t:]{1,9}([\w-]+)=")
_QUOTING = re.compile(r"""["'\\]""")
_BARE_BACKSLASH = re.compile(r"""error[-_]pattern=[^\s"'\\]*+\\""")
# The start of a line that may be a mistyped variable, such as `TOKEN: abc`.
_NAME_THEN_MORE = re.compile(r"(?:export +)?[A-Za-z]\w*+\W(?=.)")
_BEFORE_SECRET = re.compile(r"notify(?![-_](?:on|after)=)[^\s=:]{0,40}=|ping[^\s=:]{0,40}=|://")


class CrontabReader:
    """Reads a crontab's lines into a `Builder`, keeping the variables and defaults so far."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._report = builder.report
        self._source = builder.source
        self._context = builder.context
        self._dialect = builder.context.dialect
        self._assignment = ANY_ASSIGNMENT if self._dialect.any_variable_name else ASSIGNMENT
        self._defaults = builder.defaults
        self._read_option = lru_cache(maxsize=256)(read_option)
        self._zones_seen: set[str] = set()  # so that each zone is checked and warned of only once
        # For each variable, the number and the value of every line that sets it. The variables
        # that every crontab starts with count as set at line 0.
        inherited = self._context.environment
        self._assignments = {name: [(0, value)] for name, value in inherited.items()}
        self._variables = self._variables_at(0)
        # The `# pycron:` lines just read, which wait for their job: their options, the number of
        # the first line (0 if there are none), and whether any of them had an error.
        self._pending: dict[str, Any] = {}
        self._pending_line = 0
        self._pending_is_broken = False
        self._ansible_name = ""  # from an `#Ansible:` comment, for the next job's description

    def read(self, text: str) -> None:
        """Add every job of the text to the builder. A bad line is reported, and reading goes on."""
        if self._dialect.whole_file_variables:
            self._apply_last_zone(text)
        report = self._report
        for number, line in self._lines(text):
            report.line = number
            report.text = line
            report.secret_names = self._defaults.secrets
            report.variables = {}
            try:
                self._read_line(line)
            except PycronError as error:
                report.error(error)
                if report.errors >= MAX_ERRORS:
                    report.text = ""  # this last error is not about the line
                    raise PycronError(f"gave up after {MAX_ERRORS} errors") from None
            self._builder.check_count()
        self._discard_pending()

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, joining continued lines if the dialect does.

        Blank lines are dropped, except directly after a `# pycron:` or `#Ansible:` comment. A blank
        line there cancels the comment, so the caller must see it.
        """
        continued: list[str] = []  # the lines so far that ended in a backslash, without it
        # Not `split`: a list of every line would leave its memory with a long-lived process.
        for number, found in enumerate(re.finditer(r"[^\n]*+\n?", text), 1):
            raw_line = found[0]
            line = raw_line.lstrip("\ufeff").strip()
            ends_in_backslash = self._dialect.joins_lines and line.endswith("\\")
            if ends_in_backslash and (continued or line[0] != "#"):  # a comment is never continued
                continued.append(raw_line.rstrip()[:-1])
            elif continued:
                first_number = number - len(continued)
                yield first_number, ("".join(continued) + raw_line).strip()
                continued = []
            elif line or self._pending_line or self._ansible_name:
                yield number, line

    def _read_line(self, line: str) -> None:
        """Read one line as a comment, a directive, a variable or a job."""
        may_be_too_long = len(line) > MAX_LINE // 4  # a character takes up to four bytes
        if may_be_too_long and len(line.encode(errors="replace")) > MAX_LINE:
            self._report.text = ""
            raise PycronError("the line is longer than the limit of 64 KiB", "move it to a script")
        if not line or line[0] == "#":
            self._read_comment(line)
            return
        assignment = self._assignment.fullmatch(line)
        if assignment:
            self._discard_pending()
            self._read_variable(assignment["name"], assignment["value"])
            return
        overrides = self._pending
        has_good_options = not self._pending_is_broken
        if self._ansible_name:
            overrides.setdefault("description", self._ansible_name)
        self._clear_pending()
        self._mask_secrets_in_errors(overrides)
        if line != "-":  # a lone dash is left to be reported as a bad schedule
            line = line.removeprefix("-")  # cronie's sign for "keep out of syslog", ignored here
        self._read_job(line, overrides, keep=has_good_options)

    def _read_comment(self, line: str) -> None:
        """Read a comment or a blank line: a directive, Ansible's name for a job, or mere text.

        Pending options must stand directly above their job, so most comments and blank lines
        discard them. They survive only Ansible's name and a further `# pycron:` line.
        """
        if line.startswith(_ANSIBLE_MARK):
            name = line.removeprefix(_ANSIBLE_MARK).strip()
            is_unnamed = name == "None"  # as Ansible writes for a job with no name
            self._ansible_name = "" if is_unnamed else without_secrets(valid(name))
            return
        directive = _DIRECTIVE.fullmatch(line)
        if not directive:
            self._discard_pending()
            near_miss = _STRAY_OPTIONS.match(line)  # such as `# pycron timeout=5m`
            if near_miss:
                hint = "write a colon after the name: # pycron: KEY=VALUE"
                self._warn_if_option(near_miss[1], hint)
        elif directive["defaults"]:
            self._discard_pending()
            self._read_defaults(directive["options"])
        else:
            self._read_pending_options(directive["options"])

    def _read_defaults(self, text: str) -> None:
        """Apply the options of a `# pycron-defaults:` line to all later jobs."""
        values: dict[str, Any] = {}
        self._read_options_into(values, text, is_default=True)
        self._defaults = self._defaults._replace(**values)

    def _read_pending_options(self, text: str) -> None:
        """Keep the options of a `# pycron:` line for the next job."""
        errors_before = self._report.errors
        self._read_options_into(self._pending, text, is_default=False)
        self._pending_line = self._pending_line or self._report.line
        if self._report.errors > errors_before:
            self._pending_is_broken = True

    def _read_options_into(self, values: dict[str, Any], text: str, *, is_default: bool) -> None:
        """Parse a directive's `key=value` words into `values`, and report those that are wrong."""
        self._hide_urls_in_errors()
        self._mask_secrets_in_errors(values)
        errors: list[PycronError] = []
        for word in self._split_options(text):
            try:
                self._add_option(values, word, is_default=is_default)
            except PycronError as error:
                errors.append(error)
                if len(errors) >= _MAX_ERRORS_PER_LINE:
                    break
        # The errors were held back, since a later word may be `secrets=`, which says what to mask.
        self._mask_secrets_in_errors(values)
        for each in errors:
            self._report.error(each)

    def _add_option(self, values: dict[str, Any], word: str, *, is_default: bool) -> None:
        """Parse one `key=value` word, and add the option to `values`."""
        key, has_value, value = word.partition("=")
        if not has_value or not key.replace("-", "_").isidentifier():
            raise PycronError("an option is key=value", 'quote blanks: key="two words"', word)
        if is_default and key == "name":
            raise PycronError("a name cannot be a default", "use '# pycron: name=...'", key)
        add_option(values, *self._read_option(key, value))

    def _warn_if_option(self, key: str, hint: str) -> None:
        """If `key` is a real option, warn that it has no effect where it was written."""
        if key in OPTIONS:
            self._hide_urls_in_errors()
            self._report.warn("these options have no effect", hint, f"{key}=")

    def _mask_secrets_in_errors(self, overrides: dict[str, Any]) -> None:
        """Give the report what it needs to mask the secrets of a job with these options."""
        self._report.secret_names = overrides.get("secrets", self._defaults.secrets)
        self._report.variables = self._variables

    def _hide_urls_in_errors(self) -> None:
        """Make errors quote the current line only up to its first URL or alert target.

        The rest is shown as `***`, since a URL or a target may hold a secret.
        """
        found = _BEFORE_SECRET.search(self._report.text)
        if found:
            self._report.text = self._report.text[: found.end()] + "***"

    def _split_options(self, text: str) -> list[str]:
        """Split a directive into words as a shell would. If its quoting is bad, report that."""
        if _BARE_BACKSLASH.search(text):
            hint = "put the pattern in single quotes"
            self._report.error(PycronError("error-pattern would lose its backslashes", hint))
        try:
            return shlex.split(text) if _QUOTING.search(text) else text.split()
        except ValueError as error:
            self._report.error(PycronError(f"cannot read the options: {str(error).lower()}"))
            return []

    def _discard_pending(self) -> None:
        """Forget the pending options. If there were any, warn that no job followed them."""
        if self._pending_line:
            hint = "put them directly above the job's line"
            self._report.warn_of_line(self._pending_line, "these options apply to no job", hint)
        self._clear_pending()

    def _clear_pending(self) -> None:
        self._pending = {}
        self._pending_line = 0
        self._pending_is_broken = False
        self._ansible_name = ""

    def _variables_at(self, line: int) -> Variables:
        """Return the variables that a job at that line gets."""
        if self._dialect.whole_file_variables:  # variables set below the job reach it too
            line = sys.maxsize
        return Variables(self._assignments, line)

    def _apply_last_zone(self, text: str) -> None:
        """Set the zone from the file's last CRON_TZ, before any line is read.

        This is for a dialect in which a variable also covers the jobs above it.
        """
        values = re.findall(r"(?m)^[^\S\n]*CRON_TZ\s*=(.*)", text)
        if values:
            with suppress(PycronError):  # a bad zone is reported when its own line is read
                self._set_zone(unquote(values[-1].strip()))

    def _set_zone(self, name: str) -> None:
        """Make a zone the default of later jobs. An empty name means the scheduler's zone."""
        self._defaults = self._defaults._replace(tz=get_zone(name).name if name else None)

    def _read_variable(self, name: str, written: str) -> None:
        """Record a variable for later jobs, apply its effect on options, and warn of mistakes."""
        report = self._report
        dialect = self._dialect
        report.text = f"{name}=..."  # a value may be a secret
        doubts.check_for_job_in_value(name, written, report)
        if dialect.only_variables and name not in dialect.only_variables:
            report.warn(f"{dialect.name} ignores {name}", f"set it in the command: {name}=... CMD")
            return
        value = unquote(written)
        if name == "CRON_TZ":
            self._read_cron_tz(value)
        elif name == "RANDOM_DELAY":
            self._read_random_delay(value)
        elif name == "TZ":
            self._warn_if_other_zone(value)
        elif name == "USER" and dialect.name == "supercronic":
            hint = "to change a job's user, write '# pycron: user=NAME' above it"
            report.warn(f"processes will NOT be spawned as USER={value}", hint)
        self._check_value(name, written)
        self._assignments.setdefault(name, []).append((report.line, value))
        self._variables = self._variables_at(report.line)

    def _read_cron_tz(self, zone: str) -> None:
        """Apply CRON_TZ to the schedules of later jobs, or warn that this dialect ignores it."""
        if not self._dialect.reads_cron_tz:
            hint = "write '# pycron-defaults: tz=ZONE'"
            self._report.warn(f"{self._dialect.name} ignores CRON_TZ", hint)
        elif self._dialect.whole_file_variables:
            get_zone(zone or "UTC")  # raises if unknown; `_apply_last_zone` has set the zone
        else:
            self._set_zone(zone)

    def _read_random_delay(self, minutes: str) -> None:
        """Make RANDOM_DELAY the `jitter` of later jobs, or warn that this dialect ignores it."""
        if not self._dialect.reads_random_delay:
            message = f"to {self._dialect.name}, RANDOM_DELAY is an ordinary variable"
            self._report.warn(message, "for a delay, write '# pycron-defaults: jitter=DURATION'")
            return
        if not re.fullmatch("[0-9]{0,4}", minutes) or int(minutes or 0) > 1440:
            raise PycronError("RANDOM_DELAY is a number of minutes, from 0 to 1440")
        seconds = int(minutes or 0) * 60.0
        self._defaults = self._defaults._replace(jitter=seconds or None)

    def _check_value(self, name: str, written: str) -> None:
        """Warn of a `$` or `#` in a variable's value, and of a bad MAILFROM.

        People expect a shell to read the line, but cron takes both signs as part of the value.
        """
        report = self._report
        value = unquote(written)
        # The exception: cronie does fill in `$NAME` in MAILTO and MAILFROM.
        is_expanded = self._dialect.expands_addresses and name in ("MAILTO", "MAILFROM")
        expects_expansion = re.search(r"\$[A-Za-z_{(]", value) and not written.startswith("'")
        if expects_expansion and not is_expanded:
            report.warn(f"the $ in {name} is not expanded", "write the value out in full")
        if may_hold_comment(written):
            report.warn(f"the # is part of {name}, not a comment", "give comments their own line")
        if is_expanded:
            value = REFERENCE.sub("x", value)  # so `$USER@host` is checked as `x@host`
        doubts.check_variable(name, value, report)

    def _warn_if_other_zone(self, value: str) -> None:
        """Warn if TZ names another zone than the one that the schedules use."""
        machines_zone = None if self._context.elsewhere else self._context.zone.name
        zone = self._defaults.tz or machines_zone
        if zone and zone != value:
            hint = "to move the schedules too, set CRON_TZ"
            self._report.warn(f"TZ reaches only the jobs; their schedules stay in {zone}", hint)

    def _read_job(self, line: str, overrides: dict[str, Any], *, keep: bool) -> None:
        """Build and check the job of one line, and add it if `keep` is true.

        `overrides` are the options from the directives above the line. `keep` is false if those
        directives had an error. The job is then read only so that its own errors are reported too.
        """
        name = overrides.pop("name", None)
        if name:
            self._builder.expect(name)
        # `split_schedule` raises for a line like `TOKEN: abc`. That error must not quote the value.
        mistyped_variable = _NAME_THEN_MORE.match(line)
        if mistyped_variable:
            self._report.text = mistyped_variable[0] + "..."
        trigger, rest = split_schedule(line)
        self._report.text = line  # it is a job, so later errors may quote all of it
        try:
            command, stdin = self._read_command(rest, overrides)
        except PycronError:
            # If the schedule lacks a field, it has swallowed the next word, and the command only
            # looks wrong. So parse the schedule, and let its error be raised instead if it has one.
            parse_schedule(trigger, self._context.zone, "", self._dialect.syntax)
            raise
        options = self._defaults._replace(**overrides) if overrides else self._defaults
        job = self._builder.build(
            name, trigger, command, options, self._variables, stdin, own_keys=overrides
        )
        self._warn_of_likely_mistakes(job)
        if keep:
            self._builder.add(job, is_named=name is not None)

    def _warn_of_likely_mistakes(self, job: Job) -> None:
        """Warn of a `%` that cuts the command, an odd zone, pasted text or misplaced options."""
        is_own_dialect = self._dialect.percent == "unless-quoted"
        if job.stdin and is_own_dialect:
            self._warn_of_percent(job)
        if job.zone.name not in self._zones_seen:
            self._zones_seen.add(job.zone.name)
            doubts.check_zone(job.zone.name, self._report)
        doubts.check_command(job.command, self._report)
        stray = _STRAY_OPTIONS.search(job.command)
        if stray:
            self._warn_if_option(stray[1], "put them on their own line, above the job")

    def _warn_of_percent(self, job: Job) -> None:
        """Warn that a `%` has split the line into a command and its input, and show the two."""
        hint = "for a percent sign, write \\%"
        # Show the two parts only if the line has no secret. The `%` may have cut a secret in two,
        # and the masking would recognise neither half.
        is_safe_to_show = not self._report.secret_spans_in_line()
        if is_safe_to_show:
            hint = f"command: {job.command}\ninput: {job.stdin!r}\n{hint}"
        self._report.warn("% ends the command, and the rest is its input", hint, "%")

    def _read_command(self, text: str, overrides: dict[str, Any]) -> tuple[str, str | None]:
        """Return the command and its input, from the text after the schedule.

        A user column, or a leading `-n` (mail only on failure), is taken off and recorded in
        `overrides`.
        """
        word, after = split_word(text)
        if self._source.system and text:
            if not could_be_user(word):
                raise PycronError(f"'{word}' is not a user", "add one after the schedule", word)
            if overrides.setdefault("user", word) != word:
                raise PycronError("the user option and the user column disagree", None, word)
            text = after
        elif after and self._is_user(word):
            text = self._read_stray_user(text, overrides)
        if text.startswith(("-n ", "-n\t")):
            overrides["mail_on"] = MailOn.FAILURE
            _, text = split_word(text)
        if is_continued(text):
            raise PycronError(
                "the line ends in \\, but cron has no continuation lines", "join them"
            )
        command, stdin = split_input(text, self._dialect)
        if not command or command[0] == "#":
            raise PycronError("the job has no command", "add one after the schedule")
        return command, stdin

    def _is_user(self, word: str) -> bool:
        """Tell whether a command's first word looks like a user column."""
        if self._context.elsewhere:
            return word == "root"  # the one account that every machine has
        return is_user_column(word, self._variables)

    def _read_stray_user(self, text: str, overrides: dict[str, Any]) -> str:
        """Return the command to run, for a line with a user column in a file that should have none.

        Such a line was probably copied from a system crontab. `root` is never a program, so it is
        accepted in a user's own crontab and refused elsewhere. Any other name may be a program's,
        so it stays in the command, and gets at most a warning.
        """
        user, command = split_word(text)
        is_users_crontab = bool(self._source.owner)
        if user == "root" and is_users_crontab:
            # Many container images install one file both with `crontab` and in /etc/cron.d.
            overrides["user"] = user
            return command
        if is_users_crontab:
            hint = "a user's crontab has no user column; that is for /etc/cron.d"
        else:
            hint = "pass --system if this file has a user column"
        if user == "root":
            raise PycronError("'root' is a user, not a command", hint, user)
        is_followed_by_flag = command[0] == "-"  # so it is most likely a program after all
        if not is_followed_by_flag:
            self._report.warn(f"'{user}' is a user, but here it is run as a command", hint, user)
        return text
