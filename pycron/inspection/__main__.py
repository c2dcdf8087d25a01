"""The scheduler's short-lived child: a user and an inspection on stdin, findings on stdout."""

import json
import sys

from pycron.inspection.findings import Inspection, inspect
from pycron.model import named
from pycron.model.process import Identity
from pycron.process.identity import become


def main() -> None:
    identity = json.loads(sys.stdin.readline())
    inspection = named.loads(Inspection, sys.stdin.readline())
    if identity:
        become(Identity(*identity))
    sys.stdout.write(named.dumps(inspect(inspection)))


if __name__ == "__main__":
    main()
