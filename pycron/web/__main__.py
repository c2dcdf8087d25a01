"""The scheduler starts `python -m pycron.web web` or `... metrics`, with its orders on stdin."""

import json
import os
import sys
import threading
import time

from pycron.client.client import Client
from pycron.daemon.launch import listen_on
from pycron.errors import PycronError
from pycron.web.token import find_token


def _end_with(parent: int) -> None:
    """After `kill -9` of the scheduler, its successor needs the port."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)


def main() -> None:
    orders = json.load(sys.stdin)
    threading.Thread(target=_end_with, args=[orders["parent"]], daemon=True).start()
    listener, client = listen_on(orders["address"]), Client(orders["state_dir"])
    if sys.argv[1] == "metrics":
        # They are meant for jobs, but the Prometheus library obeys them when it is imported.
        for name in [name for name in os.environ if name.upper().startswith("PROMETHEUS_")]:
            del os.environ[name]
        from pycron.web import metrics

        metrics.serve(listener, client, orders["supercronic"])
    else:
        from pycron.web import app

        token = (orders["token"] or "").strip() or find_token(orders["state_dir"])
        app.serve(listener, client, token, orders["read_only"], orders["web_path"])


if __name__ == "__main__":
    try:
        main()
    except PycronError as error:
        sys.exit(error.message)
