"""The scheduler's private Unix socket."""
