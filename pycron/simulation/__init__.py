"""A dry run: the real core on a virtual clock, with processes that only take time."""
