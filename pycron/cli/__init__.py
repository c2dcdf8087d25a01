"""The `pycron` command."""
