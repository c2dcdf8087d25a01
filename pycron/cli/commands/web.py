"""Implements `pycron web`, which serves the dashboard from a process of its own."""

import sys
from typing import Annotated

import typer

from pycron.cli import flags
from pycron.client.connection import Connection
from pycron.endpoints import token
from pycron.endpoints.port import listen_on
from pycron.errors import require_extra
from pycron.model.settings import parse_web_path

# Short, so that a page can say that Redis does not answer before the browser gives up on it.
_REDIS_TIMEOUT = 2.5


def web(
    address: Annotated[
        str | None,
        typer.Argument(
            metavar="[HOST:PORT]", help="Where to listen. The default is 127.0.0.1:8080."
        ),
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Print the sign-in link, and exit.")] = False,
    web_path: flags.WebPath = None,
    read_only: flags.ReadOnly = False,
    state_dir: flags.StateDir = None,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    fleet: flags.Fleet = None,
) -> None:
    """Serve the dashboard and its API beside a scheduler.

    Visitors always need a token: PYCRON_WEB_TOKEN, or else one that is generated and kept in the
    state directory. With --fleet, this machine does not need a scheduler of its own.

    \b
    Examples:
      pycron web 127.0.0.1:8080
      pycron web --link
    """
    root = parse_web_path(web_path)
    connection = Connection(state_dir, redis, cluster, redis_timeout=_REDIS_TIMEOUT)
    folder = connection.writable_folder()
    if link:
        print(token.link_to_last_server(folder, address, root))
        return
    require_extra("web", "the dashboard", "starlette", "uvicorn", "jinja2")
    from pycron.web.app import create_app, serve  # it needs the extra

    if fleet:
        require_extra("cluster", "--fleet", "redis")
        from pycron.fleet.view import check_url

        check_url(fleet)
    address = address or token.DEFAULT_ADDRESS
    listener = listen_on(address)
    print(token.announce(folder, address, root), file=sys.stderr)
    serve(listener, create_app(connection, token.find_token(folder), read_only, root, fleet))
