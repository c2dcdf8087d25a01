"""Child processes: starting, capturing, reaping and stopping them."""
