"""Finds out what is wrong with a live scheduler or its jobs, and why."""
