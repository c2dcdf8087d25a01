"""This system's way to look at processes."""

import sys

# Imported now, and not on first use: by the time that a run must be ended, an upgrade may have
# taken the module's file away.
if sys.platform == "linux":
    from pycron.process import procfs as processes
else:
    from pycron.process import portable as processes

__all__ = ["processes"]
