"""Schedules: text in, the next instant out. Instants are whole Unix seconds."""
