"""Several machines (nodes) running one crontab, with the scheduler's state shared through Redis."""
