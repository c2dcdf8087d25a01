"""The dashboard, its JSON API and the metrics, each in a process of its own."""
