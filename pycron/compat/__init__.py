"""Stand-ins for cron, crond, crontab and supercronic."""
