"""The commit rule: several replicas on one store, which loses replies, entries and writes."""

import pytest

from pycron.clock import Now
from pycron.cluster import records
from pycron.cluster.connection import PAGE, Connection
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.core import actions, events
from pycron.core.core import Node, View
from pycron.core.scheduler import Scheduler
from pycron.model import orders
from pycron.model.output import Chunk
from pycron.model.reason import Why
from pycron.model.run import FAILED, SUCCEEDED
from pycron.model.task import Task, task_spec
from tests.simulation.cluster.memory import MemoryStore
from tests.simulation.world import NOON, World, job, load

JOBS = load(
    job("a", "@manual", options="overlap=queue")
    + job("b", "@manual", options="shards=2")
    + job("tick", "* * * * *")
)
TRIGGER = orders.Trigger("a")


class FaultyStore(MemoryStore):
    def __init__(self):
        super().__init__(lambda: self.wall)
        self.wall, self.loses, self.snapshots = NOON + 0.5, None, 0

    def commit(self, *arguments):
        loses, self.loses = self.loses, None
        verdict = None if loses == "request" else super().commit(*arguments)
        if loses:
            raise RedisAwayError("timed out")
        return verdict

    def snapshot(self, **keywords):
        self.snapshots += 1
        return super().snapshot(**keywords)

    def trim(self):
        del self.log[:-1]

    def backup(self):
        return dict(self._state), list(self.log)

    def roll_back(self, backup):
        self._state, self.log = backup


class Peer(Replica):
    """A replica that keeps what its journal would, and a list of what it is told to do."""

    def __init__(self, store, name, **limits):
        self.store, self.scheduler = store, Scheduler(Node(name, name, **limits))
        self.state = self.scheduler.state
        self.decisions, self.messages = [], []
        super().__init__(self.scheduler, store, (0, 0), self.decisions.append, self.messages.append)
        self.send(events.Load(JOBS))

    def attempt(self, *batch, **keywords):
        return self.decide(batch, Now(self.store.wall, 0), **keywords)

    def follow(self):
        self.catch_up()
        if not self.is_in_step:
            self.resync()

    def send(self, *batch, **keywords):
        self.follow()
        assert any(self.attempt(*batch, **keywords) == "done" for _ in range(3))

    def lose(self, what, *batch, **keywords):
        self.store.loses = what
        with pytest.raises(RedisAwayError):
            self.attempt(*batch, **keywords)

    def end(self, run, name="a"):
        self.send(events.Ended(run, JOBS[name], self.store.wall, verdict=SUCCEEDED))

    def told(self, kind):
        return [each for one in self.decisions for each in one.actions if isinstance(each, kind)]

    @property
    def started(self):
        return [start.run for start in self.told(actions.Start)]

    @property
    def runs(self):
        return {run.id: run for one in self.decisions for run in one.records.runs}

    @property
    def slots(self):
        return {slot.id: slot for one in self.decisions for slot in one.records.slots}

    @property
    def output(self):
        return [chunk for one in self.decisions for chunk in one.output]


@pytest.fixture
def store():
    return FaultyStore()


@pytest.fixture
def one(store):
    return Peer(store, "one")


@pytest.fixture
def two(store, one):
    return Peer(store, "two")


def start(peer, name="a"):
    peer.send(orders.Trigger(name))
    return peer.started[-1].id


def touch(peer):
    peer.send(head={"crontab": peer.head.crontab + 1})


def write(store, author, data=b"hello"):
    chunk = Chunk(*[data if field == "data" else 1 for field in Chunk._fields])
    store.append("output", author, records.encode_output([chunk]))
    return chunk


def test_of_two_nodes_that_claim_a_slot_only_the_first_starts_it(store, one, two):
    store.wall += 60
    snapshots = store.snapshots
    assert [one.attempt(), two.attempt(), two.attempt()] == ["done", "behind", "done"]
    assert (len(one.started), two.started) == (1, [])
    assert (two.runs, two.head, store.snapshots) == (one.runs, one.head, snapshots)


def test_a_decision_that_changes_nothing_is_answered_without_a_commit(store, one):
    entries, decisions, commits = len(store.log), len(one.decisions), []
    one.send(on_commit=lambda: commits.append(1))
    assert (len(one.decisions), commits) == (decisions, [1])
    one.send(orders.Kill("a"))
    assert (len(store.log), len(one.told(actions.Reply))) == (entries, 1)


def test_the_head_says_how_far_the_crontab_in_force_has_claimed(store, one, two):
    for seconds, claims, through in [(5, True, 5), (2, True, 5), (9, False, 5)]:
        store.wall = NOON + seconds
        one.scheduler.see(View(claims=claims))
        touch(one)
        assert one.head.through == NOON + through
    assert Peer(store, "three").head.crontab == 3


def test_no_node_uses_an_id_that_another_has_set_aside(store, one, two):
    far = one.state.next_id + 1000
    one.state.next_id = far
    one.send(head={"crontab": 1})
    late = Peer(store, "late")
    two.catch_up()
    assert (two.state.next_id, late.state.next_id) == (far, far)


def test_a_new_cluster_does_not_reuse_the_ids_of_a_lost_one(one):
    assert start(one) > 1_000_000


def test_a_task_leaves_the_queue_only_with_the_commit_that_admits_it(store, one, two):
    taken, left = (Task(name, task_spec("true"), NOON) for name in "xy")
    store.queue.add([taken, left], NOON)
    batch, offered = [events.Admit([taken], frozenset()), TRIGGER], {"x": taken, "y": left}
    touch(two)
    assert (one.attempt(*batch, offered=offered), store.queue.count()) == ("behind", 2)
    assert (one.attempt(*batch, offered=offered), store.queue.tasks()) == ("done", [left])


def lose_races(loser, winner, count):
    for _ in range(count):
        touch(winner)
        assert loser.attempt(head={"crontab": 0}) == "behind"


def test_a_node_that_keeps_losing_is_given_a_turn_each_time(store, one, two):
    for _ in range(2):
        lose_races(one, two, 4)
        snapshots = store.snapshots
        assert (two.attempt(TRIGGER), store.snapshots) == ("wait", snapshots)
        touch(one)


def test_three_losses_after_a_win_earn_no_turn(one, two):
    lose_races(one, two, 3)
    touch(one)
    lose_races(one, two, 3)
    assert two.attempt(TRIGGER) == "done"


def test_losses_count_towards_a_turn_only_in_a_row(one, two):
    for _ in range(2):
        lose_races(one, two, 3)
        one.send()
    lose_races(one, two, 4)
    one.send()
    assert two.attempt(TRIGGER) == "done"


@pytest.mark.parametrize("how", [Replica.catch_up, Replica.resync])
def test_a_commit_whose_reply_was_lost_is_acted_on_once_it_turns_up(one, how):
    commits = []
    one.lose("reply", TRIGGER, on_commit=lambda: commits.append(1))
    assert (one.started, commits, one.state.runs) == ([], [], {})
    how(one)
    one.send()
    assert (one.started, commits) == (list(one.state.runs.values()), [1])
    assert len(one.started) == 1


def test_a_commit_that_never_arrived_is_never_acted_on(store, one):
    touch(one)
    one.lose("request", TRIGGER)
    snapshots = store.snapshots
    one.catch_up()
    touch(one)
    assert (one.started, one.state.runs, store.snapshots) == ([], {}, snapshots)


def test_a_start_whose_reply_and_entry_were_both_lost_is_made_again(store, one, two):
    one.lose("reply", TRIGGER)
    touch(two)
    store.trim()
    one.send()
    assert [(run.state, run.waited) for run in one.runs.values()] == [("queued", Why.UNCONFIRMED())]
    store.wall += 1
    one.send()
    one.send()
    assert [run.state for run in one.runs.values()] == ["running"]
    assert len(one.started) == 1


def test_a_resync_leaves_live_runs_alone(one, two):
    start(one)
    start(two, "b")
    one.resync()
    decisions = len(one.decisions)
    one.send()
    assert len(one.decisions) == decisions
    assert one.runs == two.runs


@pytest.mark.parametrize("is_trimmed", [False, True])
def test_a_process_that_outlived_its_scheduler_is_taken_back(store, one, two, is_trimmed):
    run = start(one)
    heir = Peer(store, "heir")
    heir.own_runs.note_surviving_run(run)
    heir.own_runs.note_surviving_run(run + 1)
    two.send(events.Evict("one", Why.DIED()))
    touch(two)
    if is_trimmed:
        store.trim()
    heir.send()
    assert heir.runs[run].state == "running"


@pytest.mark.parametrize("is_trimmed", [False, True])
def test_a_node_taken_for_dead_takes_its_runs_back(store, one, two, is_trimmed):
    start(one, "b")
    before = one.runs, one.slots
    two.send(events.Evict("one", Why.DIED()))
    touch(two)
    if is_trimmed:
        store.trim()
    one.send()
    one.send()
    two.catch_up()
    assert (two.runs, two.slots) == before
    assert not one.told(actions.Stop)


def test_a_run_that_is_taken_back_keeps_a_shortfall_recorded_while_it_was_away(store):
    one, two = Peer(store, "one", max_parallel=1), Peer(store, "two", max_parallel=0)
    run = start(one, "b")
    two.send(orders.Kill(run + 1), events.Evict("one", Why.DIED()))
    one.send()
    one.end(run, "b")
    assert one.slots[run].outcome == "killed"


def test_a_lost_reply_may_turn_up_after_its_overtaken_run_was_stopped(one, two):
    run = start(one)
    two.send(events.Evict("one", Why.DIED()), TRIGGER)
    one.catch_up()
    one.lose("reply", orders.Trigger("b"))
    assert [one.attempt(), one.attempt()] == ["behind", "done"]  # it had an overlap to record
    assert {stop.run for stop in one.told(actions.Stop)} == {run}
    assert [each.job for each in one.started] == ["a", "b", "b"]


def test_a_run_that_another_node_only_asks_to_stop_is_not_given_up(one, two):
    run = start(one)
    two.send(orders.Kill(run))
    one.send()
    assert one.told(actions.Stop) == [(run, "killed", Why.KILLED())]


def test_a_run_that_has_ended_here_is_not_taken_back(one):
    one.end(run := start(one))
    one.resync()
    one.send()
    assert (one.runs[run].state, one.state.runs) == ("succeeded", {})
    assert not one.told(actions.Stop)


def test_output_and_messages_reach_every_other_node_once(store, one, two):
    chunk = write(store, "one")
    store.append("request", "one", "?")
    for peer in (one, two):
        peer.catch_up()
        peer.absorb(store.log)
    assert (one.output, one.messages) == ([], [])
    assert (two.output, two.messages) == ([chunk], store.log[-1:])


@pytest.mark.parametrize("how", [Replica.catch_up, Replica.resync])
def test_a_backlog_of_more_than_a_page_is_read_to_its_end(store, one, two, how):
    chunks = [write(store, "one", b"%d" % n) for n in range(PAGE + 1)]
    run = start(one)
    how(two)
    assert (two.output, list(two.state.runs)) == (chunks, [run])


def test_a_new_node_takes_the_history_and_passes_requests_on(store, one):
    one.end(start(one))
    store.append("request", "one", "?")
    late = Peer(store, "late")
    assert (late.runs, late.slots, len(late.messages)) == (one.runs, one.slots, 1)


def test_an_entry_written_during_a_resync_is_taken_once(store, one, two, monkeypatch):
    before = write(store, "one", b"before")
    snapshot = store.snapshot()
    during = write(store, "one", b"during")
    monkeypatch.setattr(store, "snapshot", lambda **_: snapshot)
    two.resync()
    two.catch_up()
    assert two.output == [before, during]


def test_nothing_is_taken_from_beyond_a_gap_in_the_log_until_a_resync(store, one, two):
    start(one)
    one.end(start(one, "b"), "b")
    store.trim()
    chunk = write(store, "one")
    two.absorb(store.log)
    assert (two.is_in_step, two.runs, two.output) == (False, {}, [])
    two.catch_up()
    assert (two.is_in_step, two.runs, two.output) == (True, one.runs, [chunk])
    assert (two.state.runs, two.state.job_states) == (one.state.runs, one.state.job_states)


def test_a_resync_that_fails_is_made_again(store, one, two, monkeypatch):
    start(one)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(store, "read", None)
        two.resync()
    assert not two.is_in_step


def test_the_entry_that_shows_a_gap_still_reaches_the_history(store, one, two):
    run = start(one)
    one.end(run)
    store.trim()
    two.follow()
    assert two.slots[run].outcome == "succeeded"


def warnings_of(peer):
    notes = [note for decision in peer.decisions for note in decision.records.notes]
    return [note.text for note in notes if note.level == "warning"]


@pytest.mark.parametrize("is_last_entry_a_change", [True, False])
def test_history_that_was_trimmed_unread_is_said_once(store, one, two, is_last_entry_a_change):
    two.follow()
    one.end(start(one))
    one.end(start(one))
    if not is_last_entry_a_change:
        store.append("news", "")
    store.trim()
    two.resync()
    two.resync()
    [warning] = warnings_of(two)
    assert f"no longer has {3 if is_last_entry_a_change else 4} changes" in warning


def test_a_node_that_missed_nothing_or_is_new_says_nothing_of_trimming(store, one, two):
    two.follow()
    store.trim()
    one.end(start(one))
    two.resync()
    store.trim()
    assert warnings_of(two) == warnings_of(Peer(store, "new")) == []


def test_runs_whose_endings_were_trimmed_away_are_closed_as_forgotten(store, one, two):
    store.wall += 1
    first = start(one)
    one.send(TRIGGER, TRIGGER.replace(job="b"))
    two.catch_up()
    store.wall += 1
    one.send(orders.Kill(first + 1))
    one.end(first)
    one.end(last := start(one))
    store.trim()
    two.follow()
    endings = [
        (run.state, run.reason, run.ended_at) for run in map(two.runs.get, (first, first + 1))
    ]
    at = pytest.approx(NOON + 1.5, abs=1e-3)
    assert endings == [(state, Why.FORGOTTEN(), at) for state in ("interrupted", "skipped")]
    assert (two.slots[first].outcome, two.slots[first].ended_at) == ("interrupted", NOON + 1.5)
    assert two.runs[last].state == "succeeded"
    assert (two.state.runs, two.state.slots) == (one.state.runs, one.state.slots)
    closed = [each for decision in two.decisions for each in decision.records.slots if each.outcome]
    assert "b" not in [slot.job for slot in closed]


@pytest.mark.parametrize("is_wiped", [False, True])
@pytest.mark.parametrize("resyncs", [0, 2])
def test_a_slot_is_not_run_again_after_redis_has_gone_back(store, one, is_wiped, resyncs):
    backup = ({}, []) if is_wiped else store.backup()
    store.wall += 60
    one.send()
    one.end(one.started[0].id, "tick")
    store.roll_back(backup)
    for _ in range(resyncs):
        one.resync()
    touch(one)
    late = Peer(store, "late")
    assert (len(one.started), late.started) == (1, [])
    assert late.state.of("tick").due == NOON + 120


def test_a_slot_that_failed_is_still_owed_after_redis_has_gone_back(store, one):
    backup = store.backup()
    store.wall += 60
    one.send()
    one.send(events.Ended(one.started[0].id, JOBS["tick"], store.wall, verdict=FAILED))
    store.roll_back(backup)
    touch(one)
    job_state = Peer(store, "late").state.of("tick")
    assert [each.first for each in job_state.ledger_or_empty.owed] == [NOON + 60]
    assert [each.kind for each in job_state.concerns] == ["failing"]


def test_a_remembered_mark_does_not_undo_what_the_cluster_has_done_since(store, one):
    backup = store.backup()
    store.wall += 60
    one.send()
    store.roll_back(backup)
    one.resync()
    late = Peer(store, "late")
    late.send(orders.Pause("tick", NOON + 999))
    one.catch_up()
    theirs = one.state.of("tick")
    one.send()
    assert one.state.of("tick") == theirs


def test_a_mark_is_not_put_back_on_another_schedule(store, one, two):
    backup = store.backup()
    store.wall += 5
    one.send(events.Load(JOBS | load(job("tick", "@yearly") + job("new", "@yearly"))))
    store.roll_back(backup)
    touch(one)
    assert one.state.of("tick") == two.state.of("tick")
    assert one.state.of("new").mark == NOON + 5


def test_a_job_removed_during_a_gap_in_the_log_stays_removed(store, one, two):
    one.send(events.Load({}))
    touch(one)
    store.trim()
    touch(two)
    assert two.state.job_states == {}


def test_a_node_that_ends_up_with_nothing_to_commit_does_not_keep_its_turn(redis):
    store, jobs = Store(Connection(redis.url, "turns")), load(job("a", "* * * * * *"))
    quick, slow = (
        Replica(Scheduler(Node(name, name)), store, (0, 0), lambda decision: None)
        for name in ("quick", "slow")
    )
    for replica in (quick, slow):
        replica.resync()
        assert replica.decide([events.Load(jobs)], Now(NOON, 0)) == "done"
    for second in range(1, 5):
        now = Now(NOON + second, second)
        assert (quick.decide([], now), slow.decide([], now)) == ("done", "behind")
    assert slow.decide([], now) == "done"
    assert quick.decide([], Now(NOON + 5, 5)) == "done"


def test_a_run_whose_id_another_node_has_used_is_stopped():
    world = World(job("a", "@reboot", "99"))
    [slot], [run] = world.slots_of("a"), world.of("a")
    world.wait(100)
    world.send(events.Reclaim(run.become(SUCCEEDED), slot))
    assert world.seen[actions.Stop] == [(run.id, "interrupted", Why.TAKEN_OVER())]
