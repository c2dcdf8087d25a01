"""Inspects a run's files in a short-lived child of the scheduler, which may act as the job's user.

It reads two lines of JSON, the user (or null) and the inspection, and prints the findings as JSON.
"""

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
