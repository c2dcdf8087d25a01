"""Runs past slots again, by reading the journal's history and sending it with the order."""
