"""The control socket: the private Unix socket through which commands reach the scheduler."""
