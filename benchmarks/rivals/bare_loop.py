"""The floor for any Python scheduler: Popen, two pipes, and one transaction a second."""

import json
import sqlite3
import subprocess
import sys
import time

with open(sys.argv[1]) as file:
    jobs = json.load(file)
# It knows only schedules that name seconds alone. The others are held, and are never due.
jobs = [(schedule.removesuffix(" * * * * *"), command) for schedule, command in jobs]
db = sqlite3.connect("bare.db")
db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = 1; CREATE TABLE runs (at, job)")
pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
second = int(time.time())
while True:
    second += 1
    now = {"*", str(second % 60)}
    due = [command for seconds, command in jobs if not now.isdisjoint(seconds.split(","))]
    time.sleep(max(0, second - time.time()))
    with db:
        db.executemany("INSERT INTO runs VALUES (?, ?)", ((second, str(each)) for each in due))
    children = [subprocess.Popen(each, shell=True, **pipes) for each in due]
    for child in children:
        with child:
            sys.stdout.buffer.write(child.stdout.read() + child.stderr.read())
    sys.stdout.flush()
