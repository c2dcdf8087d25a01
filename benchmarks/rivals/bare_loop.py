"""The floor for any Python scheduler: Popen, two pipes, and one transaction a second."""

import json
import sqlite3
import subprocess
import sys
import time

with open(sys.argv[1]) as file:
    jobs = json.load(file)
periods = {"* * * * * *": 1, "*/5 * * * * *": 5}
jobs = [(periods.get(schedule, 1 << 40), command) for schedule, command in jobs]
db = sqlite3.connect("bare.db")
db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = 1; CREATE TABLE runs (at, job)")
while True:
    second = int(time.time()) + 1
    time.sleep(second - time.time())
    due = [(second, command) for period, command in jobs if second % period == 0]
    with db:
        db.executemany("INSERT INTO runs VALUES (?, ?)", due)
    pipe = subprocess.PIPE
    children = [subprocess.Popen(line, shell=True, stdout=pipe, stderr=pipe) for _, line in due]
    for child in children:
        with child:
            child.stdout.read(), child.stderr.read()
