"""The scheduler starts `python -m pycron.web` for a request, with its orders on stdin."""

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
    """Serve on the sockets that the scheduler passed: its listener, then its first callers."""
    orders = json.load(sys.stdin)
    start_thread("parent", lambda: _end_with(orders["parent"]))
    from pycron.web import app, on_demand

    listener, *callers = (socket.socket(fileno=each) for each in orders["sockets"])
    connection = Connection(orders["state_dir"])
    dashboard = app.create_app(
        connection,
        orders["token"],
        orders["read_only"],
        orders["web_path"],
        orders.get("fleet"),
        is_in_scheduler=True,
    )
    on_demand.Server(app.configure(dashboard), listener, callers).run(sockets=[])


if __name__ == "__main__":
    try:
        main()
    except PycronError as error:
        sys.exit(error.message)
