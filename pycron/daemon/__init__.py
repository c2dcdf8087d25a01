"""The long-lived process: it feeds the core events and carries out its actions."""
