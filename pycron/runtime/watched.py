"""What a part asks the change monitor to watch."""

from typing import NamedTuple


class Watched(NamedTuple):
    """A path that matters, with every folder and link on the way to it."""

    path: str  # absolute
    # If true, a write to the file (or to a file in the folder) counts as a change. If false, only
    # creating, deleting or replacing the path does, or a change of its attributes.
    contents_matter: bool = False
