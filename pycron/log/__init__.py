"""The scheduler's log: what it says, in which format, and the thread that writes it."""
