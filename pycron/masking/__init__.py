"""Keeping secrets out of all that is stored or sent.

`names` decides whether a name, such as API_TOKEN, marks its value as a secret. `spans` finds
secrets in text by what stands beside them, and is used on what users write and what pycron says.
`masker` hides values that are already known to be secret, and is used on whatever a process prints.
"""

MASK = "***"
SHORTEST = 6  # bytes; a shorter value is too likely to be ordinary text to be searched for
