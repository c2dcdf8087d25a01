"""Trying a schedule."""

from typing import Any

from starlette.requests import Request

from pycron.client.client import Client
from pycron.errors import UsageError
from pycron.web.api import preview
from pycron.web.pages.rendering import page


def _preview(request: Request, client: Client) -> dict[str, Any]:
    fields = ("expression", "tz", "dialect", "name")
    asked = {field: request.query_params.get(field, "") for field in fields}
    values = {"asked": asked, "dialect": client.dialect(), "found": None, "error": None}
    try:
        return values | {"found": asked["expression"].strip() and preview(request, client)}
    except UsageError as error:
        return values | {"error": error}


ROUTES = [page("/preview", "preview", _preview)]
