"""The fleet's scripts on a real Redis, with beats that the tests make up."""

import contextlib
import json

import pytest

from pycron.core.core import Node
from pycron.fleet.link import Link
from pycron.fleet.records import LONGEST_TEXT, Report, Silence
from pycron.fleet.store import Beat, SpeakerRank, Store, id_of
from pycron.model.settings import Settings

KEY = "pycron-fleet:{v1}:"


@pytest.fixture
def store(redis):
    with contextlib.closing(Store(redis.url)) as store:
        yield store


@pytest.fixture
def link(redis, tmp_path):
    """A member with a target and no scheduler. Its alerts gather in `sent`."""
    redis.call("HSET", f"{KEY}meta", "whole_at", 0)  # nobody speaks in a fleet that is new
    sent = []
    settings = Settings(paths=[], fleet=redis.url, state_dir=str(tmp_path))
    link = Link(settings, Node(token="1", name="me"), True, sent.append)
    link.sent = sent
    with contextlib.closing(link._store):
        yield link


def beat(
    store,
    name,
    rank=SpeakerRank.TARGET_WORKING,
    token="1",
    silent_in=120,
    is_stopped=False,
    **report,
):
    given = Beat(id_of(name, token), name, 120, 30, 0, silent_in, rank, is_stopped)
    return store.beat(given, Report(**report))


def test_former_speakers_stop_being_keepers(store):
    names = "abcdefgh"
    for name in names:  # they share a target that is down, so each takes over and fails
        assert beat(store, name).is_speaker
        beat(store, name, SpeakerRank.TARGET_FAILING)
    for _ in range(2):
        keepers = [name for name in names if beat(store, name).is_keeper]
    assert len(keepers) == 3


def test_a_member_with_a_target_takes_over_at_once_from_one_without(store):
    assert beat(store, "a", SpeakerRank.NO_TARGET).is_speaker
    assert beat(store, "b").is_speaker
    assert not beat(store, "c").is_speaker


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


def test_a_speaker_that_stops_hands_over_at_once(store):
    beat(store, "a", SpeakerRank.NO_TARGET, is_stopped=True)
    assert beat(store, "b", SpeakerRank.NO_TARGET).is_speaker


def test_an_outage_of_redis_revives_no_silent_machine(store, redis):
    beat(store, "dead", silent_in=-1)
    redis.call("HSET", f"{KEY}meta", "next_beat_by", 0)
    beat(store, "live")
    roster = store.roster()
    assert [each.name for each in roster.entries if each.silent_at <= roster.now] == ["dead"]


def test_a_report_and_its_texts_are_bounded(store, redis):
    beat(store, "a", version="9" * 1000)
    assert len(store.roster().entries[0].report.version) == LONGEST_TEXT
    redis.call("HSET", f"{KEY}reports", id_of("a", "1"), json.dumps({"version": "9" * 300_000}))
    assert store.roster().entries[0].report.concerns[0].reason == "its report cannot be read"


def test_a_member_that_is_no_keeper_does_not_read_the_roster(store, link, monkeypatch):
    for name in "abc":
        beat(store, name)
    monkeypatch.delattr(Store, "roster")
    link.beat(0)
    assert not link.role.is_keeper


def test_job_lines_that_redis_has_lost_are_sent_again(link, redis):
    link.beat(0)
    redis.call("FLUSHALL")
    link.beat(0)
    assert redis.call("HLEN", f"{KEY}jobs") == 1


def test_the_speaker_removes_replaced_machines_from_redis(store, link):
    beat(store, "gone", SpeakerRank.NO_TARGET, silent_in=-1, is_ephemeral=True)
    link.beat(0)
    assert [each.name for each in store.roster().entries] == ["me"]


def test_a_speaker_records_what_it_has_delivered_before_it_stops(store, link):
    beat(store, "dead", SpeakerRank.NO_TARGET, silent_in=-1)
    link.beat(0)
    link.sent[0].is_delivered = True
    link.leave()
    assert list(store.roster().silences) == ["dead"]


def test_a_late_delivery_does_not_overwrite_what_the_next_speaker_stored(store, link):
    beat(store, "dead", SpeakerRank.NO_TARGET, silent_in=-1)
    link.beat(0)
    later = Silence("unheard", since=1, alerted_at=2, cleared_at=3)
    store.put_silence("dead", later)
    link.sent[0].is_delivered = True
    link.leave()
    assert store.roster().silences == {"dead": later}
