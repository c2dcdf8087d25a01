"""A cron replacement with seconds, timeouts, retries and a journal of every run."""

__version__ = "0.3.0"
