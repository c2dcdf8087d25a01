"""What a run writes: its output, on the way to the journal and the log, and its values."""
