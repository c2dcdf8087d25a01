"""Lets pycron stand in for cron, crond, crontab and supercronic, and installs it as a service."""
