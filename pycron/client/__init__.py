"""Lets the CLI and the web query a scheduler and give it orders, through a `Connection`."""
