"""Turning the records of 0.1 and 0.2 into today's, for the journal and for Redis alike."""
