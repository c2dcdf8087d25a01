"""Commands under APScheduler, with its defaults except that no late run is dropped."""

import json
import os
import subprocess
import sys

from apscheduler.schedulers.blocking import BlockingScheduler

FIELDS = ("second", "minute", "hour", "day", "month", "day_of_week")


def run(command):
    done = subprocess.run(command, shell=True, capture_output=True)
    if output := done.stdout + done.stderr:
        os.write(1, output)


scheduler = BlockingScheduler(timezone="UTC", job_defaults={"misfire_grace_time": None})
with open(sys.argv[1]) as file:
    for schedule, command in json.load(file):
        scheduler.add_job(
            run, "cron", [command], **dict(zip(FIELDS, schedule.split(), strict=True))
        )
scheduler.start()
