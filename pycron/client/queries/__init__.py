"""Reads the journal, and returns the views that the CLI and the web show."""
