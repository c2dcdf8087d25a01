"""The fleet's scripts on a real Redis, with beats that the tests make up."""

import contextlib

import pytest

from pycron.fleet.records import Report, Silence
from pycron.fleet.store import Beat, Store, Voice, id_of


@pytest.fixture
def store(redis):
    with contextlib.closing(Store(redis.url)) as store:
        yield store


def beat(store, name, voice=Voice.CLEAR, token="1", silent_in=120):
    return store.beat(Beat(id_of(name, token), name, 120, 30, 0, silent_in, voice, False), Report())


def test_former_speakers_give_up_their_seats(store):
    names = "abcdefgh"
    for name in names:  # they share a target that is down, so each takes over and fails
        assert beat(store, name).speaks
        beat(store, name, Voice.UNDELIVERED)
    for _ in range(2):
        seated = [name for name in names if beat(store, name).has_seat]
    assert len(seated) == 3


def test_a_member_with_a_target_takes_over_at_once_from_one_without(store):
    assert beat(store, "a", Voice.NO_TARGET).speaks
    assert beat(store, "b").speaks
    assert not beat(store, "c").speaks


def test_a_machine_that_was_heard_meanwhile_is_not_forgotten(store):
    beat(store, "a")
    [entry] = store.roster().entries
    store.forget([entry._replace(seen_at=entry.seen_at - 1)])
    assert store.roster().entries
    store.forget([entry])
    assert not store.roster().entries


def test_restoring_keeps_the_silent_silent_and_leaves_alone_who_has_reported(store, redis):
    for name in ("dead", "back"):
        beat(store, name, silent_in=-1)
    store.put_silence("dead", Silence("unheard", since=1, alerted_at=1))
    remembered = store.roster()
    redis.call("FLUSHALL")
    beat(store, "back", token="2")
    store.restore(remembered)
    roster = store.roster()
    is_silent = {each.id: each.silent_at <= roster.now for each in roster.entries}
    assert is_silent == {id_of("dead", "1"): True, id_of("back", "2"): False}
    assert roster.silences == remembered.silences
