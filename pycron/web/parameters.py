"""Reads a URL's parameters, which mean the same to a page and to the API."""

from collections.abc import Collection, Iterable
from urllib.parse import urlencode

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.names import is_shared_prefix, resolve_job
from pycron.client.times import read_period
from pycron.errors import UsageError
from pycron.model.filters import RunFilter, Timing
from pycron.model.run import FAILURES, NO_RUN, NOT_RUN, Cause, RunState
from pycron.model.task import is_batch_name
from pycron.text import listing, valid

_LONGEST_FILTER = 500  # characters
# What the filter `state` takes, and the states that each word stands for.
STATES: dict[str, tuple[RunState, ...]] = {
    "any_failure": FAILURES,
    "not_run": NOT_RUN,
    **{state.value: (state,) for state in RunState},
}


def number(request: Request, name: str, default: int, highest: int = NO_RUN) -> int:
    """Read a parameter as a whole number from 0 to `highest`, or raise `UsageError`.

    `NO_RUN` is above every run's id, and so serves as no limit.
    """
    text = request.query_params.get(name) or str(default)
    is_number = text.isascii() and text.isdigit() and len(text) < 20
    if not is_number or int(text) > highest:
        raise UsageError(f"{name} must be a whole number, at most {highest}")
    return int(text)


def flag(request: Request, name: str) -> bool:
    """Read a parameter that is 1 for yes, and 0 or absent for no."""
    return bool(number(request, name, 0, 1))


class Filters(dict[str, str]):
    """Holds a list's filters as they were typed, by name. One that is not set is empty."""

    def __init__(self, request: Request, names: Iterable[str]) -> None:
        query = request.query_params
        typed = {name: query.get(name, "").strip()[:_LONGEST_FILTER] for name in names}
        super().__init__({name: valid(text) for name, text in typed.items()})

    @property
    def are_set(self) -> bool:
        return any(self.values())

    def url(self, **changes: object) -> str:
        """Return the query string for these filters with some changed, or with a page added."""
        return "?" + urlencode({name: text for name, text in {**self, **changes}.items() if text})

    def choice(self, name: str, choices: Collection[str]) -> str:
        """Return a filter's text, or raise `UsageError` if it is set and is none of the choices."""
        if self[name] and self[name] not in choices:
            hint = f"use {listing(list(choices), 'or')}"
            raise UsageError(f"'{self[name]}' is not a {name}", hint)
        return self[name]

    def job(self, connection: Connection) -> tuple[str, bool]:
        """Return the `job` filter as (name, is_prefix).

        Text that starts several jobs' names stays a prefix, to match them all. Other text is
        completed to one job's name, unless it is empty or names a batch of one-off tasks.
        """
        text = self["job"]
        if not text or is_batch_name(text):
            return text, False
        if is_shared_prefix(connection, text):
            return text, True
        return resolve_job(connection, text), False


class RunFilters(Filters):
    """Holds the filters of a list of runs."""

    def __init__(self, request: Request) -> None:
        """Read the filters from the URL, where `failed=1` is short for `state=any_failure`."""
        names = ("job", "state", "cause", "node", "since", "until", "timing", "q")
        super().__init__(request, names)
        if flag(request, "failed"):
            if self["state"] not in ("", "any_failure"):
                raise UsageError("failed=1 is short for state=any_failure, so give only one")
            self["state"] = "any_failure"

    def to_filter(self, connection: Connection) -> RunFilter:
        """Check the filters and convert them for the journal, except `q`: a search of output."""
        job, is_prefix = self.job(connection)
        return RunFilter(
            job=job,
            is_prefix=is_prefix,
            states=STATES.get(self.choice("state", STATES), ()),
            cause=Cause(self["cause"]) if self.choice("cause", list(Cause)) else None,
            node=self["node"],
            period=read_period(self["since"], self["until"], connection.zone),
            timing=Timing(self["timing"]) if self.choice("timing", list(Timing)) else None,
        )
