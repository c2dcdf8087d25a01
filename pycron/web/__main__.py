"""Runs the server that the scheduler starts for a request, with its settings as JSON on stdin."""

import json
import os
import socket
import sys
import time

from pycron.client.connection import Connection
from pycron.errors import PycronError
from pycron.runtime.worker import start_thread


def _end_with(parent: int) -> None:
    """Exit once the scheduler has gone, even by `kill -9`, since its successor needs the port."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)


def main() -> None:
    """Serve on the sockets that the scheduler passed.

    The first is the listening socket. The rest are connections that the scheduler has accepted.
    """
    settings = json.load(sys.stdin)
    start_thread("parent", lambda: _end_with(settings["parent"]))
    from pycron.web import app, on_demand  # a slow import, so start watching the parent first

    listener, *callers = (socket.socket(fileno=each) for each in settings["sockets"])
    connection = Connection(settings["state_dir"])
    dashboard = app.create_app(
        connection,
        settings["token"],
        settings["read_only"],
        settings["web_path"],
        settings.get("fleet"),
        is_in_scheduler=True,
    )
    # uvicorn gets no sockets, since this server accepts connections itself.
    on_demand.Server(app.configure(dashboard), listener, callers).run(sockets=[])


if __name__ == "__main__":
    try:
        main()
    except PycronError as error:
        sys.exit(error.message)
