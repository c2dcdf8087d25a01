"""Taking a decision back, and what is worked out from the state as it changes."""

import copy

import pytest

from pycron.clock import NEVER
from pycron.core import actions, events
from pycron.core.state import State
from pycron.model import orders
from pycron.model.run import FOREVER, KILLED, RUNNING, SUCCEEDED, Cause, Pin, Run
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records
from pycron.model.task import Task, task_spec
from tests.simulation.world import NOON, World, job

BUSY = (
    job("a", "* * * * * *", "1.5 1 0", "lock=db retries=1 retry-delay=1s overlap=queue")
    + job("b", "*/2 * * * * *", "1", "lock=db shards=2")
    + job("c", "* * * * * *", "4", "overlap=skip")
    + job("d", "*/3 * * * * *", "9", "overlap=replace")
    + job("e", "@after b")
)


def picture(state):
    index = state.index
    tallies = [+index.running, +index.running_tasks, index.waiting_tasks, index.open_runs]
    records = [state.slots, state.runs, state.job_states, state.last_passed_over, state.next_id]
    return copy.deepcopy([*records, *tallies, index.lock_holders, index.stopping])


class Hesitant(World):
    """Makes each decision, takes it back, and makes it again."""

    def decide(self, batch):
        state = self.scheduler.state
        before = picture(state)
        self.scheduler.handle(batch, self.now)
        state.undo()
        assert picture(state) == before
        assert not any(state.changes())
        return super().decide(batch)


def test_a_decision_that_is_taken_back_leaves_no_trace():
    histories = []
    for world in (World(BUSY), Hesitant(BUSY)):
        world.send(events.Admit([Task(name, task_spec("takes 1"), NOON) for name in "xy"], ()))
        world.ask(orders.Pause, "b", NOON + 3)
        world.wait(9)
        histories.append([(world.starts(name), world.states(name)) for name in "abcdexy"])
    assert histories[0] == histories[1]


def test_a_decision_that_fails_halfway_changes_nothing():
    def batch():
        yield orders.Trigger("a")
        raise KeyboardInterrupt

    world = World(job("a", "@manual"))
    with pytest.raises(KeyboardInterrupt):
        world.decide(batch())
    world.wait(1)
    assert world.of("a") == []


def holding(*runs, job_states=()):
    state = State()
    state.absorb(Records(runs=runs, job_states=job_states))
    return state


def drain(state):
    return [run.id for run in iter(lambda: state.index.ready.pop(lambda run: None), None)]


def test_ids_go_on_from_the_highest_record_of_either_kind():
    state = State()
    assert state.next_id == 1
    state.absorb(Records(slots=[Slot(5, "a", NOON), Slot(3, "a", NOON)]))
    assert state.next_id == 6
    state.absorb(Records(runs=[Run(6, 5, "a", NOON), Run(3, 3, "a", NOON)]))
    assert state.next_id == 7


def test_only_what_is_open_is_kept_but_every_change_is_stored():
    state, run = State(), Run(1, 1, "a", NOON, state=RUNNING, lock="db")
    opened = Records([Slot(1, "a", NOON)], [run], [JobState("a")])
    state.absorb(opened)
    assert state.everything() == opened
    state.put_run(ended := run.become(SUCCEEDED))
    state.put_slot(closed := Slot(1, "a", NOON, outcome=SUCCEEDED))
    assert state.changes() == Records([closed], [ended], [], [])
    assert state.everything() == Records([], [], [JobState("a")])
    assert not state.index.has_runs("a")


def test_a_lock_stays_with_its_new_holder_whichever_record_comes_first():
    old, new = (Run(n, n, f"job{n}", NOON, state=RUNNING, lock="db") for n in (2, 1))
    state = holding(old)
    state.absorb(Records(runs=[new, old.become(SUCCEEDED)]))
    assert state.index.lock_holders == {"db": 1}


def test_a_run_that_changes_hands_counts_only_for_its_new_node():
    run = Run(1, 1, "a", NOON, state=RUNNING, pin=Pin.NODE, owner="old")
    index = holding(run, moved := run._replace(owner="new")).index
    assert (+index.running, index.runs_of("a"), index.open_runs) == ({"new": 1}, [moved], {1: 1})


def test_tasks_are_counted_by_lock_as_waiting_or_retrying():
    first = Run(1, 1, "x", NOON, Cause.TASK, lock="db")
    state = holding(first, first._replace(id=2, lock=None, attempt=2), Run(3, 3, "a", NOON))
    assert (state.index.waiting_tasks, state.index.retrying_tasks) == ({"db": 1}, {"": 1})


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_ready_runs_come_once_each_by_priority_and_then_age(is_rebuilt):
    young, old = Run(1, 1, "a", NOON + 1), Run(2, 2, "a", NOON)
    urgent, delayed = young._replace(id=3, priority=1), old._replace(id=4, not_before=NOON + 9)
    state = holding(young, old, urgent, delayed, young._replace(owner="another"))
    if is_rebuilt:
        state.index.rebuild_timers()
    assert drain(state) == [3, 2, 1]


def test_the_end_of_a_run_wakes_only_the_head_of_a_long_line():
    state, looked_at = holding(*(Run(n, n, "a", NOON) for n in range(50))), []

    def obstacle(run):
        looked_at.append(run.id)
        return ("lock", "db")

    state.index.ready.pop(obstacle)
    looked_at.clear()
    state.index.ready.wake_first(("lock", "db"))
    assert (state.index.ready.pop(obstacle), looked_at) == (None, [0])


def test_news_of_a_live_run_wakes_nobody_behind_it():
    live = Run(1, 1, "a", NOON, state=RUNNING)
    state = holding(live, Run(2, 2, "a", NOON))
    state.index.ready.pop(lambda run: ("job", "a"))
    state.put_run(live._replace(pid=4242))
    assert drain(state) == []


def test_a_run_that_has_started_elsewhere_does_not_hold_up_the_line_here():
    taken, behind = Run(1, 1, "a", NOON), Run(2, 2, "a", NOON)
    state, lock = holding(taken, behind), ("lock", "db")
    state.index.ready.pop(lambda run: lock)
    state.put_run(taken.become(RUNNING))
    state.index.ready.wake_first(lock)
    assert state.index.ready.pop(lambda run: lock if run.id == 1 else None) == behind


def test_a_long_queue_is_not_looked_through_again_as_it_grows():
    state, looked_at = State(), []
    for number in range(1500):
        state.put_run(Run(number, number, "a", NOON))
        state.index.ready.pop(lambda run: looked_at.append(run.id) or ("job", "a"))
    assert len(looked_at) == 1500


def test_many_jobs_do_not_rebuild_the_timetable_at_every_change():
    state = holding(job_states=[JobState(str(number), due=NOON) for number in range(1500)])
    timetable = state.index.due
    state.put_job(JobState("0", due=NOON + 1))
    assert state.index.due is timetable


def test_timers_that_a_failed_decision_took_are_put_back():
    job_states = [JobState("a", due=NOON, paused_until=NOON + 1), JobState("b")]
    index = holding(Run(1, 1, "a", NOON, not_before=NOON + 2), job_states=job_states).index

    def take():
        return [list(each.pop_due(FOREVER)) for each in (index.due, index.pauses, index.delays)]

    assert take() == [[(NOON, "a")], [(NOON + 1, "a")], [(NOON + 2, 1)]]
    index.rebuild_timers()
    assert take() == [[(NOON, "a")], [(NOON + 1, "a")], [(NOON + 2, 1)]]


def test_a_pause_without_an_end_wakes_nobody():
    world = World(job("a", "@manual"))
    world.ask(orders.Pause, "a", FOREVER)
    assert world.scheduler.deadline() == NEVER
    world.reload(job("a", "@manual"))
    assert world.scheduler.deadline() == NEVER


def test_a_change_that_leaves_a_jobs_times_alone_sets_no_timer():
    job_state = JobState("a", due=NOON, paused_until=NOON)
    index = holding(job_states=[job_state, job_state._replace(skipped=1)]).index
    assert (index.due.size, index.pauses.size) == (1, 1)


def test_reloads_hoard_no_timers():
    waiting = Run(1, 1, "a", NOON, not_before=NOON)
    index = holding(waiting, job_states=[JobState("a", paused_until=NOON)]).index
    index.rebuild_timers()
    assert list(index.delays.pop_due(FOREVER)) == [(NOON, 1)]
    assert list(index.pauses.pop_due(FOREVER)) == [(NOON, "a")]


def test_a_node_that_only_watches_does_not_hoard_timers():
    index = holding(job_states=[JobState("a", due=NOON + n) for n in range(3000)]).index
    assert index.due.size < 1100
    assert list(index.due.pop_due(FOREVER))[-1] == (NOON + 2999, "a")


def test_a_node_that_only_watches_does_not_hoard_runs_that_were_taken_elsewhere():
    runs = [Run(n, n, "a", NOON) for n in range(1, 3000)]
    waiting = Run(0, 0, "a", NOON)
    state = holding(waiting, *(each for run in runs for each in (run, run.become(KILLED))))
    assert len(state.index.ready._ready) < 1100
    assert drain(state) == [0]


def test_a_run_is_told_to_stop_only_while_it_is_open():
    world = World(job("a", "@reboot", "99"))
    world.ask(orders.Kill, "a")
    world.wait(5)
    assert len(world.seen[actions.Stop]) == 1
