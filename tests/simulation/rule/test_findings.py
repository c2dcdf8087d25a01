"""The faults that the model has found in the core, each as its shortest story."""

from pycron.model import orders
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from tests.simulation import scenes
from tests.simulation.world import NOON, World, job

MINUTE, HOUR = 60, 3600
HOURLY = "0 * * * *"
NOT_YET = "starts=2027-02-01"


def test_a_slot_that_is_left_out_is_not_owed_for_its_need():
    needer = job("b", HOURLY, options=f"needs=a run-at-start=true {NOT_YET}")
    world = World(job("a", "@manual") + needer)
    world.wait(HOUR)
    assert world.loud == []


def test_a_failure_above_does_not_make_a_left_out_follower_late():
    world = World(job("a", HOURLY, "1 1") + job("b", "@after a", options=NOT_YET))
    world.wait(HOUR + 5)
    world.ask(orders.LetGo, "a")
    world.wait(30 * MINUTE)
    assert world.loud == []


def test_an_outage_costs_a_follower_only_the_slots_that_its_calendar_has():
    world = World(job("a", HOURLY) + job("b", "@after a", options="ends=2027-01-04T14:30"))
    world.restart(after=5 * HOUR + 10)
    assert world.job_states["b"].ledger_or_empty.owed_count == 2


def test_a_failure_above_does_not_make_a_paused_follower_owe():
    world = World(job("a", HOURLY, "1 1") + job("b", "@after a"))
    world.ask(orders.Pause, "b", FOREVER)
    world.wait(HOUR + 5)
    assert world.job_states["b"].ledger_or_empty.owed_count == 0


def test_a_join_below_a_delay_job_owes_the_slot_that_a_disabled_branch_costs_it():
    branch = job("b", "@after a", options="enabled=false")
    world = World(job("a", "@delay 1h") + branch + job("c", "@after a,b"))
    world.wait(20 * MINUTE)
    assert world.loud == [("c", "late")]


def test_a_step_far_below_is_told_what_happened_to_its_own_slot():
    world = World(job("a", HOURLY, "1 1") + job("b", "@after a") + job("c", "@after b"))
    world.wait(HOUR + 5)
    world.restart(after=HOUR)
    assert [str(slot.reason) for slot in world.slots_of("c")] == ["a failed", "a missed this slot"]


def step_back_and_forth(world):
    world.wait(HOUR + 5 * MINUTE)
    world.step_clock(-40 * MINUTE)
    world.step_clock(60 * MINUTE)


def test_a_done_slot_is_not_late_when_the_clock_steps_back_and_is_corrected():
    world = World(job("a", HOURLY))
    step_back_and_forth(world)
    assert world.loud == []


def test_a_failure_stands_when_the_clock_steps_back_and_is_corrected():
    world = World(job("a", HOURLY, "1 1", "late-after=none"))
    step_back_and_forth(world)
    assert world.loud == [("a", "failing")]


def test_a_failed_rerun_stands_when_its_slot_is_recorded_as_left_out():
    world = World(job("a", HOURLY, "1 1", NOT_YET))
    world.wait(2 * HOUR + 5)
    scenes.rerun(world, "a", NOON + 2 * HOUR)
    world.wait(5)
    world.restart()
    assert world.loud == [("a", "failing")]


def test_an_owed_slot_in_the_future_does_not_hide_a_long_wait():
    holder = job("holder", "@manual", "99999", "lock=db slow-after=none")
    world = World(holder + job("a", "0 13 * * *", options="lock=db"))
    world.restart(after=HOUR + MINUTE)
    world.step_clock(-2 * HOUR)
    world.ask(orders.Trigger, "holder")
    world.ask(orders.Trigger, "a")
    world.wait(20 * MINUTE)
    assert world.loud == [("a", "late")]


def test_the_held_up_slot_of_a_disabled_follower_is_settled_by_letting_go():
    head = job("a", HOURLY, "1 1")
    world = World(head + job("b", "@after a"))
    world.wait(HOUR + 5)
    world.reload(head + job("b", "@after a", options="enabled=false"))
    scenes.settle(world, "b")
    assert world.job_states["b"].ledger_or_empty.owed_count == 0


def test_a_join_does_not_owe_a_slot_that_one_of_its_branches_left_out():
    heads = job("a", HOURLY, "1 1") + job("b", HOURLY, options=NOT_YET)
    world = World(heads + job("c", "@after a,b"))
    world.wait(HOUR + 5)
    assert world.job_states["c"].ledger_or_empty.owed_count == 0


def test_a_long_backfill_remembers_a_slot_that_was_done_after_it_began():
    def every_other_has_nothing_to_do(run, job):
        return 1, 3 * (run.scheduled_at // HOUR % 2)

    text = job("a", HOURLY, options="skip-codes=3")
    world = World(text, wall=NOON - 0.5, behave=every_other_has_nothing_to_do)
    world.wait(1)
    scenes.backfill(world, "a", NOON - 20 * HOUR, NOON)
    world.wait(MINUTE)
    assert scenes.slots(world, "a").count(0) == 1


def test_a_backfill_that_is_killed_while_it_waits_leaves_nothing_owed():
    holder = job("holder", "@manual", "99999", "lock=db")
    world = World(holder + job("a", HOURLY, options="lock=db enabled=false"))
    world.wait(HOUR + 5)
    world.ask(orders.Trigger, "holder")
    scenes.backfill(world, "a", NOON + 1, world.wall)
    world.ask(orders.Kill, "a")
    assert world.job_states["a"].ledger_or_empty.owed_count == 0


def test_a_success_from_before_the_clock_was_put_back_never_settles_a_new_failure():
    world = World(job("a", "0 13 * * *"))
    world.wait(HOUR + 5)
    world.step_clock(-30 * MINUTE)
    world.behave = lambda run, job: (1, 1)
    world.ask(orders.Trigger, "a")
    world.wait(HOUR)
    world.restart()
    assert world.loud == [("a", "failing")]


def test_a_needed_job_that_is_always_busy_and_never_does_its_slot_hides_nothing():
    head = job("a", "*/10 * * * *", "700")
    handler = job("b", "@after a", options="after-on=failure")
    world = World(head + handler + job("c", HOURLY, options="needs=b late-after=1m"))
    world.wait(5 * HOUR + 30 * MINUTE)
    assert world.loud == [("c", "late")]


def test_a_late_job_that_must_do_every_slot_stays_late_while_only_the_last_is_rerun():
    world = World(job("a", HOURLY, "60", "catch-up=all needs=b") + job("b", "@manual"))
    world.wait(3 * HOUR + 20 * MINUTE)
    scenes.rerun(world, "a", NOON + 3 * HOUR)
    assert world.loud == [("a", "late")]


def test_an_overlap_above_does_not_pass_through_a_branch_that_is_left_out():
    head = job("a", HOURLY, "4000", "overlap=skip") + job("b", "@after a", options=NOT_YET)
    world = World(head)
    world.wait(2 * HOUR + 5)
    assert [slot.reason.why for slot in world.slots_of("b")] == [Why.BEFORE_STARTS]


def test_the_advice_moves_on_to_the_next_cause_above_a_join_that_is_settled():
    heads = job("a", HOURLY) + job("b", HOURLY) + job("nightly", "0 13 * * *")
    world = World(heads + job("c", "@after a,b") + job("d", "@after c,nightly"))
    world.restart(after=HOUR + MINUTE)
    world.wait(HOUR)
    for _ in range(3):
        scenes.settle(world, "d")
        world.wait(5)
    assert world.outcomes("d")[-1] == "succeeded"


def test_failed_slots_of_an_earlier_schedule_stay_loud_when_their_neighbours_are_rerun():
    world = World(job("a", "*/20 * * * *", "1 1", "catch-up=all"))
    world.wait(HOUR + MINUTE)
    world.reload(job("a", "0 0 * * *", options="catch-up=all"))
    scenes.rerun(world, "a")
    world.wait(HOUR)
    assert world.outcomes("a").count("succeeded") == 2
    assert world.job_states["a"].ledger_or_empty.owed_count == 1
    assert world.loud == [("a", "late")]


def test_a_join_below_a_resting_job_outlasts_the_clock_being_put_back():
    steps = job("a", "@delay 2h") + job("b", "@after a", "600") + job("c", "@after a,b")
    world = World(steps)
    while not world.slots_of("b"):
        world.wait(MINUTE)
    world.step_clock(-HOUR)
    world.wait(20 * MINUTE)
    assert world.outcomes("c") == ["succeeded"]


def test_a_need_that_is_met_starts_no_slot_that_is_older_than_a_follower():
    text = job("a", "@manual") + job("b", HOURLY, options="needs=a catch-up=all")
    world = World(text)
    world.wait(2 * HOUR + MINUTE)
    world.reload(text + job("c", "@after b"))
    world.ask(orders.Trigger, "a")
    world.wait(MINUTE)
    assert (world.outcomes("b").count("succeeded"), world.outcomes("c")) == (2, [])


def test_a_clean_up_is_not_rerun_before_the_steps_above_it_have_ended():
    world = World(job("a", HOURLY, "600") + job("tidy", "@after a", options="after-on=any"))
    world.wait(HOUR + MINUTE)
    assert "that slot of a is still open" in scenes.rerun(world, "tidy", NOON + HOUR).error


def test_a_job_that_becomes_a_follower_does_not_repeat_the_slot_that_it_ran(make_world):
    head = job("a", HOURLY, "600")
    world = make_world(head + job("b", HOURLY))
    world.wait(HOUR + MINUTE)
    world.reload(head + job("b", "@after a"))
    world.wait(HOUR + 20 * MINUTE)
    assert scenes.slots(world, "b") == [HOUR, 2 * HOUR]


def test_a_job_that_becomes_a_follower_runs_an_open_slot_that_it_never_had(make_world):
    head = job("a", HOURLY, "600")
    world = make_world(head + job("b", "0 0 * * *"))
    world.wait(HOUR + MINUTE)
    world.reload(head + job("b", "@after a"))
    world.wait(20 * MINUTE)
    assert scenes.slots(world, "b") == [HOUR]


def test_a_join_owes_the_slot_of_a_disabled_branch_that_is_enabled_before_the_rest_end(make_world):
    rest = job("b", HOURLY, "600") + job("c", "@after a,b")
    world = make_world(job("a", HOURLY, options="enabled=false") + rest)
    world.wait(HOUR + MINUTE)
    world.reload(job("a", HOURLY) + rest)
    world.wait(30 * MINUTE)
    assert world.loud == [("c", "late")]
    scenes.settle(world, "c")
    world.wait(5)
    assert (world.outcomes("c")[-1], world.loud) == ("succeeded", [])


def test_a_rerun_does_not_reach_a_job_that_became_a_follower_while_it_was_going(make_world):
    head = job("a", HOURLY, "600")
    world = make_world(head + job("b", HOURLY))
    world.wait(HOUR + 20 * MINUTE)
    scenes.rerun(world, "a", NOON + HOUR)
    world.reload(head + job("b", "@after a"))
    world.wait(20 * MINUTE)
    assert scenes.slots(world, "b") == [HOUR]
