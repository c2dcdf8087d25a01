"""The SQLite journal, and the state directory that holds it."""
