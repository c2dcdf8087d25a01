"""Serves a scheduler's metrics and health over HTTP, and starts its dashboard on request."""
