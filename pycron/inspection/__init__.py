"""Inspects the files that a run has written. All of it may block, so none runs on the loop."""
