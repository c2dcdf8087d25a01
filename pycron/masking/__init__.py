"""Keeping secrets out of all that is stored or sent.

`names` says which names are a secret's. `spans` finds secrets in text by what stands beside them,
and so covers what users write and what pycron says. `masker` hides values that are known to be
secret, and so covers whatever a process prints.
"""

MASK = "***"
SHORTEST = 6  # bytes; a shorter value is too likely to be ordinary text to be searched for
