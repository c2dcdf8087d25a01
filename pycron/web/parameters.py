"""Reading a URL's parameters, which mean the same to a page and to the API."""

from collections.abc import Collection, Iterable
from urllib.parse import urlencode

from starlette.requests import Request

from pycron.client.connection import Connection
from pycron.client.names import resolve_job
from pycron.client.times import read_period
from pycron.errors import UsageError
from pycron.model.filters import RunFilter
from pycron.model.run import FAILURES, NO_RUN, NOT_RUN, Cause, RunState
from pycron.model.task import is_batch_name
from pycron.text import listing, valid

_LONGEST = 500
STATES: dict[str, tuple[RunState, ...]] = {
    "any_failure": FAILURES,
    "not_run": NOT_RUN,
    **{state.value: (state,) for state in RunState},
}


def number(request: Request, name: str, default: int, highest: int = NO_RUN) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= highest):
        raise UsageError(f"{name} must be a whole number, at most {highest}")
    return int(text)


class Filters(dict[str, str]):
    def __init__(self, request: Request, names: Iterable[str]) -> None:
        query = request.query_params
        super().__init__({name: valid(query.get(name, "").strip()[:_LONGEST]) for name in names})

    @property
    def are_set(self) -> bool:
        return any(self.values())

    def url(self, **changes: object) -> str:
        """These filters with some changed, from the first page unless a change says otherwise."""
        return "?" + urlencode({name: text for name, text in {**self, **changes}.items() if text})

    def choice(self, name: str, choices: Collection[str]) -> str:
        if self[name] and self[name] not in choices:
            hint = f"use {listing(list(choices), 'or')}"
            raise UsageError(f"'{self[name]}' is not a {name}", hint)
        return self[name]

    def job(self, connection: Connection) -> str:
        text = self["job"]
        return resolve_job(connection, text) if text and not is_batch_name(text) else text


class RunFilters(Filters):
    def __init__(self, request: Request) -> None:
        super().__init__(request, ("job", "state", "cause", "node", "since", "until", "q"))
        if number(request, "failed", 0, 1):
            if self["state"] not in ("", "any_failure"):
                raise UsageError("failed=1 is short for state=any_failure, so give only one")
            self["state"] = "any_failure"

    def wanted(self, connection: Connection) -> RunFilter:
        """All but `q`, which is looked for in the output."""
        return RunFilter(
            job=self.job(connection),
            states=STATES.get(self.choice("state", STATES), ()),
            cause=Cause(self["cause"]) if self.choice("cause", list(Cause)) else None,
            node=self["node"],
            period=read_period(self["since"], self["until"], connection.zone),
        )
