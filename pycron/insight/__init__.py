"""What the CLI, the dashboard and the metrics say about the journal."""
