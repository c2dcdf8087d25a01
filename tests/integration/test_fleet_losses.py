"""Redis loses its data, and the members' copies of the roster differ. Tests make each beat."""

import pytest

from pycron.core.core import Node
from pycron.fleet.link import Link
from pycron.fleet.store import Store
from pycron.model.settings import Settings
from tests.harness import until


class Members:
    """A speaker, a deputy that also keeps the roster, and a machine that will go quiet."""

    def __init__(self, redis, folder):
        self.redis, self.news = redis, []
        settings = Settings(state_dir=str(folder), fleet=redis.url, silent_after=1)
        self.speaker, self.deputy, self.victim = (
            Link(settings, Node(token="1", name=name), name != "victim", self._deliver)
            for name in ("speaker", "deputy", "victim")
        )
        self.beat(self.speaker, self.deputy, self.victim, self.speaker, self.deputy)

    def _deliver(self, announcement):
        announcement.is_delivered = True
        self.news.append((announcement.alert.event, announcement.alert.concern.subject))

    def beat(self, *links):
        for link in links:
            link.beat(0)

    def beat_until(self, news, *links):
        until(lambda: self.beat(*links) or news in self.news)
        self.beat(*links)  # records the delivery

    def beat_for_two_periods(self, *links):
        end = self.redis.call("TIME")[0] + 3
        until(lambda: self.beat(*links) or self.redis.call("TIME")[0] >= end)


@pytest.fixture
def members(redis, tmp_path):
    return Members(redis, tmp_path)


def test_a_copy_from_before_a_silence_does_not_end_it(members):
    members.deputy._store.roster = lambda old=members.deputy._roster: old
    members.beat_until(("silent", "victim"), members.speaker, members.deputy)
    del members.deputy._store.roster
    members.redis.call("FLUSHALL")
    members.beat_for_two_periods(members.deputy, members.speaker)
    assert members.news == [("silent", "victim")]


def test_a_copy_from_before_a_recovery_does_not_repeat_it(members):
    members.beat_until(("silent", "victim"), members.speaker, members.deputy)
    members.beat_until(("recovery", "victim"), members.victim, members.speaker)
    members.redis.call("FLUSHALL")
    members.beat_for_two_periods(members.deputy, members.victim, members.speaker)
    assert members.news == [("silent", "victim"), ("recovery", "victim")]


def test_a_loss_in_the_middle_of_a_beat_does_not_empty_the_copy(members, monkeypatch):
    def read_after_a_loss(store):
        monkeypatch.undo()
        members.redis.call("FLUSHALL")
        return store.roster()

    monkeypatch.setattr(Store, "roster", read_after_a_loss)
    members.beat_for_two_periods(members.speaker)
    assert ("silent", "victim") in members.news


def test_a_copy_with_other_words_is_not_another_speakers_alert(members):
    members.beat_until(("silent", "victim"), members.speaker, members.deputy)
    silences = members.deputy._roster.silences
    silences["victim"] = silences["victim"]._replace(reason="as it was put a beat ago")
    members.beat(members.victim, members.speaker)  # delivered, and not yet on record
    members.redis.call("FLUSHALL")
    members.beat_for_two_periods(members.deputy, members.victim, members.speaker)
    assert members.news == [("silent", "victim"), ("recovery", "victim")]


def test_a_machine_that_a_snapshot_lacks_is_put_back(members, tmp_path):
    snapshot = {key: members.redis.call("DUMP", key) for key in members.redis.call("KEYS", "*")}
    settings = Settings(state_dir=str(tmp_path), fleet=members.redis.url, silent_after=1)
    newcomer = Link(settings, Node(token="1", name="newcomer"), False, print)
    members.beat(newcomer, members.speaker, members.deputy)
    members.redis.call("FLUSHALL")
    for key, value in snapshot.items():
        members.redis.call("RESTORE", key, 0, value)
    members.beat_until(("silent", "newcomer"), members.victim, members.speaker, members.deputy)
    newcomer._store.close()
