"""The commands that pycron suggests."""

import pytest

from pycron.cli.suggestions import flags_to_repeat
from pycron.client.queries.owed import OwedWork
from pycron.model.settling import Settlement
from pycron.schedule.zones import get_zone

DAY = "1970-01-01T00:0"


@pytest.mark.parametrize(
    ("settlement", "words"),
    [
        (Settlement("let-go", "-a"), "ack --let-go -- -a"),
        (Settlement("rerun", "a", 60.25, 60.25), f"rerun a --at {DAY}1:00.250+00:00"),
        (
            Settlement("backfill", "a", 60, 120),
            f"backfill a --from {DAY}1:00+00:00 --until {DAY}2:00+00:00",
        ),
    ],
)
def test_each_settlement_has_its_command(settlement, words):
    assert OwedWork(1, settlement).command(get_zone("UTC")) == ["pycron", *words.split()]


@pytest.mark.parametrize("url", ["redis://:hunter2@db", "redis://db?password=hunter2"])
def test_a_password_is_not_repeated(url):
    assert flags_to_repeat(None, url, None) == ["--redis", "redis://***"]
