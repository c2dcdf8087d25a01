"""A job's outcomes, counted by day."""

from datetime import date, datetime

from pycron.client.queries.history import by_day
from pycron.config.dialects import get_dialect
from pycron.journal import schema
from pycron.journal.reader import Journal
from pycron.model.reason import Why
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import get_zone

ZONE = get_zone("Europe/Berlin")


def at(day, hour):
    return ZONE.instant_of(datetime(2026, 3, day, hour))


def counted(trigger):
    """Hourly slots were missed over the night that the clocks went on, and one was made up."""
    db = schema.open_empty()
    slot = "INSERT INTO slots (id, job, scheduled_at, outcome, reason, size, until) VALUES "
    db.execute(slot + "(1, 'a', ?, 'missed', ?, 27, ?)", (at(28, 22), Why.DOWN(), at(30, 1)))
    db.execute(slot + "(2, 'a', ?, 'succeeded', NULL, 1, NULL)", (at(30, 0),))
    run = "INSERT INTO runs (id, slot, job, scheduled_at, state) VALUES (2, 2, 'a', ?, 'succeeded')"
    db.execute(run, (at(30, 0),))
    schedule = parse_schedule(trigger, ZONE, "a", get_dialect("pycron").syntax).schedule
    with Journal(db, is_live=False) as journal:
        return by_day(journal, "a", schedule, ZONE).outcomes


def test_missed_slots_count_on_their_own_days_until_they_are_made_up():
    assert counted("0 * * * *") == {
        date(2026, 3, 28): {"missed": 2},
        date(2026, 3, 29): {"missed": 23},
        date(2026, 3, 30): {"missed": 1, "succeeded": 1},
    }


def test_no_missed_slot_is_lost_when_the_schedule_has_changed():
    assert sum(day["missed"] for day in counted("0 5 * * *").values()) == 26
