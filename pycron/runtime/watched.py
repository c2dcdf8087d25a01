"""What a part asks the change monitor to watch."""

from typing import NamedTuple


class Watched(NamedTuple):
    """A path that matters, with every folder and link on the way to it."""

    path: str  # absolute
    # If false, it only matters that it is there. A folder's contents are its files.
    contents_matter: bool = False
