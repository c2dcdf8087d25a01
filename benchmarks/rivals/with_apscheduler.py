"""Shell commands under APScheduler, with its defaults except that no late run is dropped."""

import json
import subprocess
import sys

from apscheduler.schedulers.blocking import BlockingScheduler

FIELDS = ("second", "minute", "hour", "day", "month", "day_of_week")

scheduler = BlockingScheduler(timezone="UTC", job_defaults={"misfire_grace_time": None})
with open(sys.argv[1]) as file:
    for schedule, command in json.load(file):
        when = dict(zip(FIELDS, schedule.split(), strict=True))
        how = {"shell": True, "capture_output": True}
        scheduler.add_job(subprocess.run, "cron", [command], how, **when)
scheduler.start()
