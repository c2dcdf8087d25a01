"""Reading a list's filters from its URL."""

from collections.abc import Collection, Iterable
from urllib.parse import urlencode

from starlette.requests import Request

from pycron.client.client import Client
from pycron.errors import UsageError
from pycron.model.task import is_batch_name
from pycron.text import listing, valid

_LONGEST = 500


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

    def job(self, client: Client) -> str:
        text = self["job"]
        return client.find_name(text) if text and not is_batch_name(text) else text
