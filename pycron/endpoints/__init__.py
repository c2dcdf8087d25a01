"""What a scheduler serves over HTTP: its metrics, its health and the way to its dashboard."""
