"""Explains in sentences why a job did or did not run, and warns of answers that may mislead."""
