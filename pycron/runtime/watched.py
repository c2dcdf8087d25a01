"""What a part asks the change monitor to watch."""

from typing import NamedTuple


class Watched(NamedTuple):
    """A path that matters, with every folder and link on the way to it."""

    path: str  # absolute
    contents_matter: bool = False  # or only that it is there. A folder's contents are its files
