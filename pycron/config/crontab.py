"""Reading one crontab.

A directive is a comment that sets options: `# pycron:` for the next job, or `# pycron-defaults:`
for all later ones. The options of the first kind are "pending" until their job's line is read.
"""

import re
import shlex
import sys
from collections.abc import Iterator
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
from pycron.masking.spans import find_secrets, without_secrets
from pycron.model.options import OPTIONS, MailOn, add_option, read_option
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import get_zone
from pycron.shell.quoting import is_continued
from pycron.text import valid

MAX_LINE = 64 << 10
_MOST_ERRORS_A_LINE = 10  # each one quotes the line
_DIRECTIVE = re.compile(r"#\s*pycron(-defaults?)?\s*:(.*)", re.IGNORECASE)
_ANSIBLE_MARK = "#Ansible: "  # its cron module writes this, and the name, above each job
_STRAY_OPTIONS = re.compile(r"#[ \t]{0,9}pycron(?:-defaults?)?[ \t:]{1,9}([\w-]+)=")
_QUOTING = re.compile(r"""["'\\]""")
_BARE_BACKSLASH = re.compile(r"""error[-_]pattern=[^\s"'\\]*+\\""")
_NAME_THEN_MORE = re.compile(r"(?:export +)?[A-Za-z]\w*+\W(?=.)")
_BEFORE_SECRET = re.compile(r"notify(?![-_](?:on|after)=)[^\s=:]{0,40}=|ping[^\s=:]{0,40}=|://")


class CrontabReader:
    """Reads a crontab's lines into a `Builder`, keeping the variables and defaults so far."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._report = builder, builder.report
        self._source, self._context = builder.source, builder.context
        self._dialect = builder.context.dialect
        self._assignment = ANY_ASSIGNMENT if self._dialect.any_variable_name else ASSIGNMENT
        self._defaults = builder.defaults
        self._read_option = lru_cache(maxsize=256)(read_option)
        self._zones_seen: set[str] = set()
        self._history = {name: [(0, value)] for name, value in self._context.environment.items()}
        self._variables = self._variables_at(0)
        # The `# pycron:` lines just read: their options, and where they began.
        self._pending: dict[str, Any] = {}
        self._pending_line = 0
        self._pending_is_broken = False
        self._ansible_name = ""  # from the comment just read

    def read(self, text: str) -> None:
        """Add every job of the text to the builder. A bad line is reported, and reading goes on."""
        if self._dialect.whole_file_variables:
            self._read_zone_ahead(text)
        report = self._report
        for report.line, line in self._lines(text):
            report.text = line
            try:
                self._read_line(line)
            except PycronError as error:
                report.error(error)
                if report.errors >= MAX_ERRORS:
                    report.text = ""
                    raise PycronError(f"gave up after {MAX_ERRORS} errors") from None
            self._builder.check_count()
        self._drop_pending()

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, joining continued lines if the dialect does.

        A blank line is yielded only if there are pending options or an Ansible name for it to
        cancel.
        """
        held: list[str] = []
        # Not `split`: a list of every line would leave its memory with a long-lived process.
        for number, found in enumerate(re.finditer(r"[^\n]*+\n?", text), 1):
            line = found[0].lstrip("\ufeff").strip()
            if self._dialect.joins_lines and line.endswith("\\") and (held or line[0] != "#"):
                held.append(found[0].rstrip()[:-1])
            elif held:
                yield number - len(held), ("".join(held) + found[0]).strip()
                held = []
            elif line or self._pending_line or self._ansible_name:
                yield number, line

    def _read_line(self, line: str) -> None:
        """Read one line as a comment, a directive, a variable or a job."""
        if len(line) > MAX_LINE // 4 and len(line.encode(errors="replace")) > MAX_LINE:
            self._report.text = ""
            raise PycronError("the line is longer than the limit of 64 KiB", "move it to a script")
        if line.startswith(_ANSIBLE_MARK):
            name = line.removeprefix(_ANSIBLE_MARK).strip()
            self._ansible_name = "" if name == "None" else without_secrets(valid(name))
        elif not line or line[0] == "#":
            directive = _DIRECTIVE.fullmatch(line)
            if not directive or directive[1]:
                self._drop_pending()
            if directive:
                self._read_directive(directive[2], for_later_lines=bool(directive[1]))
            elif stray := _STRAY_OPTIONS.match(line):
                self._warn_if_option(stray[1], "write a colon after the name: # pycron: KEY=VALUE")
        elif assignment := self._assignment.fullmatch(line):
            self._drop_pending()
            self._read_variable(assignment[2], assignment[3])
        else:
            overrides, is_broken = self._pending, self._pending_is_broken
            if self._ansible_name:
                overrides.setdefault("description", self._ansible_name)
            self._clear_pending()
            self._read_job(line.removeprefix("-") or line, overrides, keep=not is_broken)

    def _read_directive(self, text: str, *, for_later_lines: bool) -> None:
        """Read `key=value` words into the defaults, or into the next job's pending options."""
        self._hide_urls()
        errors = self._report.errors
        values = {} if for_later_lines else self._pending
        for word in self._split_options(text):
            key, has_value, value = word.partition("=")
            try:
                if not has_value or not key.replace("-", "_").isidentifier():
                    raise PycronError(
                        "an option is key=value", 'quote blanks: key="two words"', word
                    )
                if for_later_lines and key == "name":
                    raise PycronError("a name cannot be a default", "use '# pycron: name=...'", key)
                add_option(values, *self._read_option(key, value))
            except PycronError as error:
                self._report.error(error)
                if self._report.errors - errors >= _MOST_ERRORS_A_LINE:
                    break
        if for_later_lines:
            self._defaults = self._defaults._replace(**values)
        else:
            self._pending_line = self._pending_line or self._report.line
            self._pending_is_broken |= self._report.errors > errors

    def _warn_if_option(self, key: str, hint: str) -> None:
        """Warn that a misplaced `key=` has no effect, if it names a real option."""
        if key in OPTIONS:
            self._hide_urls()
            self._report.warn("these options have no effect", hint, f"{key}=")

    def _hide_urls(self) -> None:
        """Cut the line that errors quote at its first URL or alert target, which may be secret."""
        if found := _BEFORE_SECRET.search(self._report.text):
            self._report.text = self._report.text[: found.end()] + "***"

    def _split_options(self, text: str) -> list[str]:
        """Split a directive into words as a shell would.

        Bad quoting is reported, and gives none.
        """
        if _BARE_BACKSLASH.search(text):
            hint = "put the pattern in single quotes"
            self._report.error(PycronError("error-pattern would lose its backslashes", hint))
        try:
            return shlex.split(text) if _QUOTING.search(text) else text.split()
        except ValueError as error:
            self._report.error(PycronError(f"cannot read the options: {str(error).lower()}"))
            return []

    def _drop_pending(self) -> None:
        """Discard the pending options, with a warning that no job followed them."""
        if self._pending_line:
            report = self._report
            place, (report.line, report.text) = (report.line, report.text), (self._pending_line, "")
            report.warn("these options apply to no job", "put them directly above the job's line")
            report.line, report.text = place
        self._clear_pending()

    def _clear_pending(self) -> None:
        self._pending, self._pending_line, self._pending_is_broken = {}, 0, False
        self._ansible_name = ""

    def _variables_at(self, line: int) -> Variables:
        """Return the variables that a job at that line gets."""
        return Variables(self._history, sys.maxsize if self._dialect.whole_file_variables else line)

    def _read_zone_ahead(self, text: str) -> None:
        """Apply the file's last CRON_TZ first, for dialects in which it covers the whole file."""
        for value in re.findall(r"(?m)^[^\S\n]*CRON_TZ\s*=(.*)", text)[-1:]:
            try:
                self._set_zone(unquote(value.strip()))
            except PycronError:
                return  # reported when the line itself is read

    def _set_zone(self, name: str) -> None:
        self._defaults = self._defaults._replace(tz=get_zone(name).name if name else None)

    def _read_variable(self, name: str, written: str) -> None:
        """Record a variable for later jobs, apply its effect on options, and warn of mistakes."""
        report, dialect, value = self._report, self._dialect, unquote(written)
        report.text = f"{name}=..."  # a value may be a secret
        doubts.check_for_job(name, written, report)
        if name not in (dialect.only_variables or [name]):
            report.warn(f"{dialect.name} ignores {name}", f"set it in the command: {name}=... CMD")
            return
        if name == "CRON_TZ" and not dialect.reads_cron_tz:
            report.warn(f"{dialect.name} ignores CRON_TZ", "write '# pycron-defaults: tz=ZONE'")
        elif name == "CRON_TZ" and not dialect.whole_file_variables:
            self._set_zone(value)
        elif name == "CRON_TZ":
            get_zone(value or "UTC")
        elif name == "RANDOM_DELAY" and not dialect.reads_random_delay:
            hint = "for a delay, write '# pycron-defaults: jitter=DURATION'"
            report.warn(f"to {dialect.name}, RANDOM_DELAY is an ordinary variable", hint)
        elif name == "RANDOM_DELAY":
            if not re.fullmatch("[0-9]{0,4}", value) or int(value or 0) > 1440:
                raise PycronError("RANDOM_DELAY is a number of minutes, from 0 to 1440")
            self._defaults = self._defaults._replace(jitter=int(value or 0) * 60.0 or None)
        elif name == "USER" and dialect.name == "supercronic":
            hint = "to change a job's user, write '# pycron: user=NAME' above it"
            report.warn(f"processes will NOT be spawned as USER={value}", hint)
        elif name == "TZ":
            self._warn_if_other_zone(value)
        is_expanded = dialect.expands_addresses and name in ("MAILTO", "MAILFROM")
        if re.search(r"\$[A-Za-z_{(]", value) and written[0] != "'" and not is_expanded:
            report.warn(f"the $ in {name} is not expanded", "write the value out in full")
        if may_hold_comment(written):
            report.warn(f"the # is part of {name}, not a comment", "give comments their own line")
        doubts.check_variable(name, REFERENCE.sub("x", value) if is_expanded else value, report)
        self._history.setdefault(name, []).append((report.line, value))
        self._variables = self._variables_at(report.line)

    def _warn_if_other_zone(self, value: str) -> None:
        """Warn if TZ names another zone than the one that the schedules use."""
        machines_zone = None if self._context.elsewhere else self._context.zone.name
        zone = self._defaults.tz or machines_zone
        if zone and zone != value:
            hint = "to move the schedules too, set CRON_TZ"
            self._report.warn(f"TZ reaches only the jobs; their schedules stay in {zone}", hint)

    def _read_job(self, line: str, overrides: dict[str, Any], *, keep: bool) -> None:
        """Build and check the job of one line, and add it if `keep` is true.

        `overrides` are the options from the directives above the line.
        """
        if name := overrides.pop("name", None):
            self._builder.expect(name)
        if mistyped := _NAME_THEN_MORE.match(line):  # most likely a variable, and maybe a secret
            self._report.text = mistyped[0] + "..."
        trigger, rest = split_schedule(line)
        self._report.text = line
        try:
            command, stdin = self._read_command(rest, overrides)
        except PycronError:
            # A bad schedule is the likelier cause, so it goes first.
            parse_schedule(trigger, self._context.zone, "", self._dialect.syntax)
            raise
        options = self._defaults._replace(**overrides) if overrides else self._defaults
        job = self._builder.build(
            name, trigger, command, options, self._variables, stdin, overrides
        )
        if stdin and self._dialect.percent == "unless-quoted":
            # A secret that is cut in two could no longer be found in either part.
            parts = "" if find_secrets(line) else f"command: {command}\ninput: {stdin!r}\n"
            hint = f"{parts}for a percent sign, write \\%"
            self._report.warn("% ends the command, and the rest is its input", hint, "%")
        if job.zone.name not in self._zones_seen:
            self._zones_seen.add(job.zone.name)
            doubts.check_zone(job.zone.name, self._report)
        doubts.check_command(command, self._report)
        if stray := _STRAY_OPTIONS.search(command):
            self._warn_if_option(stray[1], "put them on their own line, above the job")
        if keep:
            self._builder.add(job, is_named=name is not None)

    def _read_command(self, text: str, overrides: dict[str, Any]) -> tuple[str, str | None]:
        """Return the command and its input, from the text after the schedule.

        A user column or a leading `-n` is taken off, and recorded in `overrides`.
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
            overrides["mail_on"], text = MailOn.FAILURE, split_word(text)[1]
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
        """Return the command of a line that may have a user column, in a file that has none."""
        user, command = split_word(text)
        hint = "pass --system if this file has a user column"
        if self._source.owner:
            hint = "a user's crontab has no user column; that is for /etc/cron.d"
        if user == "root" and self._source.owner:
            # Many images install one file both as a spool and as a system crontab.
            overrides["user"] = user
            return command
        if user == "root":
            raise PycronError("'root' is a user, not a command", hint, user)
        if command[0] != "-":
            self._report.warn(f"'{user}' is a user, but here it is run as a command", hint, user)
        return text
