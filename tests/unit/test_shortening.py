import random

import pytest

from pycron.shell.shortening import shorten


@pytest.mark.parametrize(
    ("command", "room", "shown"),
    [
        ("cd /srv && ./go >log", 20, "cd /srv && ./go >log"),
        ("cd /srv/app && flock -n /tmp/a.lock env A=1 nice ./go fast >>log 2>&1", 20, "./go fast"),
        ("cd $S; A=1 sh RUN_2AM.sh", 20, "sh RUN_2AM.sh"),
        (
            "if [ -x /usr/sbin/check ]; then nice -n10 /usr/sbin/check -R; fi",
            20,
            "/usr/sbin/check -R",
        ),
        (
            "test -x /usr/sbin/anacron || { cd / && run-parts /etc/cron.daily; }",
            20,
            "run-parts cron.daily",
        ),
        ("cd /var/backups && pg_dump shop | gzip > shop.gz", 20, "pg_dump shop | gzip"),
        ("/usr/bin/python3 /srv/app/manage.py cron send_digest", 25, "python3 …cron send_digest"),
        ("cd /a/very/long/folder", 11, "cd /…folder"),
    ],
)
def test_what_tells_commands_apart_goes_last(command, room, shown):
    assert shorten(command, room) == shown


def test_any_text_fits():
    rng = random.Random(1)
    pieces = [*"\"'`(){};|&<>$\\# \n", "cd ", "env ", "flock x ", "a=b ", "/x/y", "if ", "word"]
    for _ in range(2000):
        text, room = "".join(rng.choices(pieces, k=rng.randint(1, 20))), rng.randint(1, 30)
        assert 0 < len(shorten(text, room)) <= room
