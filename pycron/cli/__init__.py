"""Implements the `pycron` command: reads flags, calls `pycron.client`, and prints the answer."""
