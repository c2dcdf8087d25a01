"""Serves the port of `run --metrics` from within the scheduler."""
