"""The floor for a Python queue: two at a time, each start committed first, and nothing else."""

import os
import sqlite3
import subprocess
import sys

db = sqlite3.connect("bare.db", isolation_level=None)
db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = 1; CREATE TABLE runs (line)")
live, pipe = {}, subprocess.PIPE
with open(sys.argv[1]) as file:
    for line in file:
        if len(live) == 2:
            live.pop(os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_pid).communicate()
        db.execute("INSERT INTO runs VALUES (?)", [line])
        child = subprocess.Popen(line, shell=True, stdout=pipe, stderr=pipe)
        live[child.pid] = child
for child in live.values():
    child.communicate()
