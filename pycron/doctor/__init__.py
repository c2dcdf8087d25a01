"""Checks whether jobs would work on this machine, by looking at files and not by running them."""
