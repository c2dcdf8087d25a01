"""Every slot is done, excused or owed. These are the places where two features meet."""

import cProfile
import re

import pytest

from pycron.core import actions
from pycron.core.core import Node
from pycron.core.standings import MAX_OWED_STRETCHES
from pycron.model import named, orders
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from pycron.model.settling import settlement
from pycron.model.standing import EXCUSES
from pycron.units import DAY, HOUR
from tests.simulation.scenes import backfill, join, named_by_concerns, rerun, settle, slots
from tests.simulation.world import NOON, World, job

MINUTE = 60
TELL = "notify-command=x"
HOURLY, NIGHTLY, MINUTELY = "0 * * * *", "0 2 * * *", "* * * * *"
ONE, TWO_AT_NIGHT = NOON + HOUR, 14 * HOUR


def breakable(make_world, text, *names, **keywords):
    """The jobs in `world.broken` fail. Every run takes the seconds in its command."""
    broken = set(names)

    def behave(run, job):
        return float(job.command.split()[1]), int(job.name in broken)

    world = make_world(text, behave=behave, **keywords)
    world.broken = broken
    return world


def owed(world, name):
    return world.job_states[name].ledger_or_empty.owed_count


def started(world, name):
    return [start for start in world.seen[actions.Start] if start.job.name == name]


def test_backfilling_both_heads_of_a_join_at_once_runs_it_for_each_slot(make_world):
    world = make_world(job("a", NIGHTLY, "1") + job("b", NIGHTLY, "50") + job("j", "@after a,b"))
    for head in "ab":
        backfill(world, head, NOON - 6 * DAY, NOON)
    world.wait(HOUR)
    assert world.outcomes("j") == ["succeeded"] * 6


def test_a_join_gets_both_values_though_one_backfill_is_far_quicker():
    world = World(job("a", HOURLY, "1") + job("b", HOURLY, "9") + job("j", "@after a,b"))
    for head in "ab":
        backfill(world, head, NOON - 100 * HOUR, NOON - HOUR)
    for second in range(1500):
        world.hands_on = {"a": {"A": str(second)}, "b": {"B": str(second)}}
        world.wait(1)
    assert [sorted(start.inputs) for start in started(world, "j")] == [["A", "B"]] * 100


def test_the_same_backfill_again_runs_the_followers_that_failed(make_world):
    world = breakable(make_world, job("a", HOURLY, "1") + job("b", "@after a", "1"), "b")
    backfill(world, "a", NOON - 3 * HOUR, NOON - HOUR)
    world.wait(MINUTE)
    world.broken.clear()
    backfill(world, "a", NOON - 3 * HOUR, NOON - HOUR)
    world.wait(MINUTE)
    assert world.outcomes("a") == ["succeeded"] * 3
    assert world.outcomes("b") == ["failed"] * 3 + ["succeeded"] * 3


def test_a_follower_can_be_backfilled_where_the_step_above_it_is_done():
    world = breakable(World, job("a", HOURLY, "1"))
    world.wait(2 * HOUR + MINUTE)
    world.reload(job("a", HOURLY, "1") + job("b", "@after a", "1"))
    backfill(world, "b", NOON - HOUR, NOON + 2 * HOUR)
    world.wait(MINUTE)
    assert (slots(world, "b"), len(world.starts("a"))) == ([HOUR, 2 * HOUR], 2)


def needing(report="0 13 * * *", options=""):
    prices = job("prices", "30 12 * * *", "1", TELL)
    return prices + job("report", report, "1", f"needs=prices {TELL} {options}")


def test_a_needer_goes_on_when_what_it_needs_is_rerun(make_world):
    world = breakable(make_world, needing() + job("mail", "@after report", "1", TELL), "prices")
    world.wait(HOUR + 20 * MINUTE)
    assert (world.loud, named_by_concerns(world)) == (
        [("prices", "failing")],
        {"prices", "report", "mail"},
    )
    world.broken.clear()
    settle(world, "prices")
    world.wait(MINUTE)
    assert slots(world, "report") == slots(world, "mail") == [HOUR]
    assert (world.concerns, world.alerts) == ([], ["failure", "recovery"])


def test_a_needer_does_not_go_on_when_its_next_slot_is_closer():
    world = breakable(World, needing(), "prices")
    world.wait(14 * HOUR)
    world.broken.clear()
    settle(world, "prices")
    world.wait(MINUTE)
    assert (slots(world, "report"), world.loud) == ([], [("report", "late")])


@pytest.mark.parametrize("is_held_again", [False, True])
def test_a_needer_is_not_alerted_in_the_minutes_before_its_next_slot(is_held_again):
    world = breakable(World, needing(), "prices")
    world.wait(23 * HOUR)
    world.broken.clear()
    world.seen.clear()
    world.wait(2 * HOUR - MINUTE)
    assert (world.loud, world.alerts) == ([("report", "late")], ["recovery"])
    if is_held_again:
        world.ask(orders.Pause, "report", world.wall + 2 * MINUTE)
    world.wait(HOUR / 2)
    assert world.alerts == (["recovery", "late"] if is_held_again else ["recovery"])


def test_under_catch_up_all_each_slot_of_a_needer_goes_on_as_its_need_is_met():
    world = breakable(World, needing(options="catch-up=all"), "prices")
    world.wait(2 * DAY + 2 * HOUR)
    world.broken.clear()
    rerun(world, "prices", NOON + DAY + HOUR / 2)
    world.wait(MINUTE)
    assert slots(world, "report") == [HOUR, DAY + HOUR]
    settle(world, "prices")
    world.wait(MINUTE)
    assert (slots(world, "report"), world.concerns) == ([HOUR, DAY + HOUR, 2 * DAY + HOUR], [])


def test_a_needer_whose_slot_fell_in_an_outage_is_named_until_it_has_run():
    world = World(needing(options="catch-up=latest"))
    world.restart(after=2 * HOUR)
    assert named_by_concerns(world) == {"prices", "report"}
    settle(world, "prices")
    world.wait(MINUTE)
    assert (slots(world, "report"), world.concerns) == ([HOUR], [])


def test_a_needer_that_never_gets_its_turn_is_late():
    slow = job("prices", HOURLY, str(90 * MINUTE), "slow-after=none")
    world = World(slow + job("report", HOURLY, "1", "needs=prices"))
    world.wait(6 * HOUR)
    assert (world.starts("report"), world.loud) == ([], [("report", "late")])


def sync_and(dump):
    sync = job("sync", "*/5 * * * *", "400", "overlap=skip")
    return sync + job("dump", dump, "1") + job("join", "@after sync,dump", "1", TELL)


def test_a_nightly_join_that_loses_its_slot_to_an_overlap_is_late():
    world = World(sync_and(NIGHTLY))
    world.wait(TWO_AT_NIGHT + 20 * MINUTE)
    assert world.loud == [("join", "late")]
    assert "sync skipped this slot" in world.concerns[0].words
    settle(world, "join")
    world.wait(20 * MINUTE)
    assert (slots(world, "join"), world.concerns) == ([TWO_AT_NIGHT], [])


def test_a_frequent_join_that_loses_every_other_slot_to_an_overlap_is_healthy():
    world = World(sync_and("*/5 * * * *"))
    world.wait(DAY)
    assert (world.alerts, len(world.starts("join")) > 100) == ([], True)


def test_the_followers_of_a_head_that_catches_up_on_all_get_every_slot():
    head = job("a", HOURLY, "1", "catch-up=all")
    world = World(head + job("b", "@after a", "60", "overlap=skip"))
    world.restart(after=5 * HOUR + MINUTE)
    world.wait(10 * MINUTE)
    assert world.outcomes("b") == ["succeeded"] * 5


def maintenance():
    return (
        job("stop-app", NIGHTLY, "1")
        + job("backup", "@after stop-app", "60")
        + job("start-app", "@after backup", "1", "after-on=any")
    )


@pytest.mark.parametrize("broken", [["stop-app"], []])
def test_a_clean_up_runs_again_after_each_rerun_above_it(make_world, broken):
    world = breakable(make_world, maintenance(), *broken)
    world.wait(TWO_AT_NIGHT + 5 * MINUTE)
    world.broken.clear()
    rerun(world, "stop-app", NOON + TWO_AT_NIGHT)
    world.wait(5 * MINUTE)
    order = [start.job.name for start in world.seen[actions.Start]]
    first, second = ["backup"] * (not broken), ["backup"] * bool(broken)
    assert order == ["stop-app", *first, "start-app", "stop-app", *second, "start-app"]


def test_a_backfill_with_nothing_to_do_runs_no_clean_up():
    world = World(maintenance())
    world.wait(DAY)
    backfill(world, "stop-app", NOON, NOON + DAY)
    world.wait(HOUR)
    assert len(world.seen[actions.Start]) == 3


def fork():
    return (
        job("a", NIGHTLY, "1")
        + job("b", "@after a", "1")
        + job("c", "@after a", "1", TELL)
        + job("join", "@after b,c", "1", TELL)
        + job("last", "@after join", "1", TELL)
    )


def test_a_trigger_mends_a_step_and_leaves_the_join_below_it_late(make_world):
    world = breakable(make_world, fork(), "c")
    world.wait(TWO_AT_NIGHT + HOUR / 2)
    world.broken.clear()
    world.ask(orders.Trigger, "c")
    world.wait(MINUTE)
    assert ("join", "late") in world.loud and ("c", "failing") not in world.loud
    graph, ledger = world.scheduler.core.graph, world.job_states["join"].ledger_or_empty
    assert settlement(graph, "join", ledger, world.wall)[:3] == ("rerun", "c", NOON + TWO_AT_NIGHT)
    assert "until c has" in rerun(world, "join").error
    settle(world, "join")
    world.wait(MINUTE)
    assert (slots(world, "last"), world.concerns) == ([TWO_AT_NIGHT], [])


@pytest.mark.parametrize("finished", [0, 1, 2])
def test_kill_ends_the_followers_of_a_rerun_of_several_slots_whichever_it_is_on(finished):
    text = job("a", HOURLY, "1", "catch-up=all") + job("b", "@after a", "60")
    world = breakable(World, text, "a")
    world.wait(3 * HOUR + MINUTE)
    world.broken.clear()
    assert rerun(world, "a").slots == 3
    world.wait(finished * 61 + 30)
    reply = world.ask(orders.Kill, "a")
    world.wait(10 * MINUTE)
    assert reply == orders.Killed("a", [], 0)
    started = [run.state for run in world.of("b") if run.started_at]
    assert started == ["succeeded"] * finished + ["killed"]
    assert "the rerun stopped" in world.notes[-1].text


def test_rerun_only_excuses_what_the_failure_held_up():
    world = breakable(World, fork(), "c")
    world.wait(TWO_AT_NIGHT + MINUTE)
    world.broken.clear()
    rerun(world, "c", only=True)
    world.wait(HOUR)
    assert (world.starts("join"), world.concerns) == ([], [])
    assert world.slots_of("join")[-1].reason == Why.RERUN_ONLY()


@pytest.mark.parametrize(("idle", "runs"), [({1}, 1), ({0, 1, 2}, 0)])
def test_a_slot_had_nothing_to_do_only_if_every_shard_had(idle, runs):
    text = job("a", HOURLY, options="shards=3 skip-codes=3") + job("b", "@after a")
    world = World(text, behave=lambda run, job: (1, 3 * (run.shard in idle)))
    world.wait(HOUR + 30 * MINUTE)
    assert (len(world.starts("b")), world.concerns) == (runs, [])


def test_shards_that_hand_on_different_values_mark_the_name():
    text = job("a", HOURLY, options="shards=2") + job("b", "@after a")
    world = World(text, behave=lambda run, job: (1 + 9 * (run.shard or 0), 0))
    world.hands_on = {"a": {"N": "1", "SAME": "x"}}
    world.wait(HOUR + 5)
    world.hands_on = {"a": {"N": "2", "SAME": "x"}}
    world.wait(MINUTE)
    assert started(world, "b")[0].inputs == {"N": None, "SAME": "x"}


def test_a_step_of_the_clock_over_a_nightly_slot_is_late():
    world = World(job("a", NIGHTLY) + job("b", "@after a"))
    world.wait(TWO_AT_NIGHT - HOUR)
    world.step_clock(6 * HOUR)
    assert (world.loud, named_by_concerns(world)) == ([("a", "late")], {"a", "b"})


def test_a_first_boot_in_1970_owes_nothing():
    world = World(job("a", NIGHTLY) + job("b", "@after a"), wall=60.5)
    world.step_clock(NOON)
    world.wait(HOUR)
    assert (world.outcomes("a"), world.concerns) == (["missed"], [])


def test_a_run_at_start_that_hangs_is_slow():
    world = World(job("a", HOURLY, str(DAY), "run-at-start=true overlap=skip"))
    world.wait(2 * HOUR)
    assert world.loud == [("a", "slow")]


def test_a_follower_in_a_backfill_is_told_its_own_latest_earlier_success():
    world = breakable(World, job("a", HOURLY, "1") + job("b", "@after a", "1"))
    world.wait(HOUR + MINUTE)
    world.broken.add("b")
    world.wait(2 * HOUR)
    world.broken.clear()
    world.wait(20 * HOUR)
    world.seen.clear()
    backfill(world, "a", ONE + HOUR, ONE + 2 * HOUR)
    world.wait(MINUTE)
    assert [start.last_success for start in started(world, "b")] == [ONE, ONE + HOUR]


def test_a_run_for_a_node_with_another_crontab_says_why_it_waits_and_is_late():
    world = World(job("a", HOURLY, "1", "nodes=all"))
    join(world, Node("old", "there", is_current=False)).wait(HOUR + 20 * MINUTE)
    assert world.loud == [("a", "late")]
    assert "the crontab in force" in world.concerns[0].words


def test_a_new_reason_is_owed_until_it_is_made_an_excuse():
    assert not EXCUSES & {Why.UNKNOWN, Why.DOWN, Why.CLOCK_JUMPED, Why.TOO_MANY_WAITING}


def test_under_catch_up_all_a_later_success_settles_nothing_and_a_new_failure_is_news():
    world = breakable(World, job("a", HOURLY, "1", f"catch-up=all {TELL}"), "a")
    world.wait(HOUR + MINUTE)
    world.broken.clear()
    world.wait(HOUR - 2 * MINUTE + 10 * HOUR)
    assert (world.loud, owed(world, "a")) == ([("a", "failing")], 1)
    world.seen.clear()
    world.broken.add("a")
    world.wait(2 * MINUTE)
    assert [alert.concern.reminders for alert in world.seen[actions.Alert]] == [0]
    world.broken.clear()
    assert settle(world, "a").slots == 2
    world.wait(MINUTE)
    assert (world.concerns, world.alerts[-1]) == ([], "recovery")


def test_a_slot_that_is_older_than_catch_up_within_is_settled_by_a_later_one():
    text = job("a", HOURLY, "1", "catch-up=all catch-up-within=5h")
    world = breakable(World, text, "a")
    world.wait(HOUR + MINUTE)
    world.broken.clear()
    world.wait(4 * HOUR + 30 * MINUTE)
    assert world.loud == [("a", "failing")]
    world.wait(HOUR)
    assert world.concerns == []


def test_letting_go_clears_the_concern_and_a_backfill_still_runs_the_slot():
    world = breakable(World, job("a", NIGHTLY, "1", TELL), "a")
    world.wait(DAY)
    assert world.ask(orders.LetGo, "a") == orders.GivenUp("a", 1)
    assert "owes no slot" in world.ask(orders.LetGo, "a").error
    assert (world.concerns, world.alerts[-1]) == ([], "failure")
    backfill(world, "a", NOON, NOON + DAY)
    assert len(world.starts("a")) == 2


def test_no_restart_edit_or_resume_starts_a_slot_that_was_held_up_or_excused():
    world = breakable(World, fork(), "c")
    world.ask(orders.Pause, "b", FOREVER)
    world.wait(TWO_AT_NIGHT + MINUTE)
    world.seen.clear()
    world.ask(orders.Pause, "b", None)
    world.restart(after=5)
    world.reload(fork().replace("@after b,c", "@after a"))
    world.wait(HOUR)
    assert world.seen[actions.Start] == []


def test_a_trial_has_no_followers_alerts_or_pings_and_settles_nothing(make_world):
    text = job("a", NIGHTLY, "1", f"{TELL} retries=1 ping=http://h") + job("b", "@after a", "1")
    world = breakable(make_world, text, "a")
    world.ask(orders.Trial, "a", {"DRY_RUN": "1"})
    world.wait(HOUR)
    assert [start.variables for start in world.seen[actions.Start]] == [{"DRY_RUN": "1"}]
    assert (world.concerns, world.seen[actions.Ping], world.of("b")) == ([], [], [])
    world.wait(TWO_AT_NIGHT + 10 * MINUTE)
    world.broken.clear()
    before = world.job_states["a"]
    world.ask(orders.Trial, "a")
    world.wait(MINUTE)
    assert (world.job_states["a"], world.starts("b")) == (before, [])


def test_only_a_node_that_accepts_tasks_runs_a_trial_with_variables():
    world = join(World(job("a", NIGHTLY), accepts_tasks=False))
    assert "--accept-tasks" in world.ask(orders.Trial, "a", {"BASH_ENV": "x"}).error
    join(world, Node("other", "there")).ask(orders.Trial, "a", {"BASH_ENV": "x"})
    world.wait(MINUTE)
    assert world.states("a") == ["queued"]


@pytest.mark.parametrize("overlap", ["allow", "skip", "queue", "replace"])
def test_a_real_slot_waits_behind_a_trial(overlap):
    world = World(job("a", HOURLY, "600", f"overlap={overlap}"))
    world.wait(HOUR - MINUTE)
    world.ask(orders.Trial, "a")
    world.wait(30 * MINUTE)
    assert (world.states("a"), world.starts("a")[1]) == (["succeeded"] * 2, HOUR + 540.5)


def test_a_years_outage_of_an_every_second_pipeline_is_one_stretch_for_each_step():
    second = "* * * * * *"
    text = job("a", second) + job("b", second, options="catch-up=all") + job("c", "@after a")
    world = World(text + job("join", "@after b,c"))
    with cProfile.Profile() as profile:
        world.restart(after=365 * DAY)
    assert sum(entry.callcount for entry in profile.getstats()) < 500_000
    assert owed(world, "join") > 365 * DAY - 200
    assert all(len(named.dumps(each)) < 2000 for each in world.job_states.values())


def test_past_a_hundred_owed_stretches_the_older_ones_become_a_count():
    text = job("a", MINUTELY, options="catch-up=all")
    world = World(text, behave=lambda run, job: (1, int(run.scheduled_at / 60 % 2)))
    world.wait(500 * MINUTE + 5)
    ledger = world.job_states["a"].ledger_or_empty
    assert (len(ledger.stretches), ledger.older_owed) == (MAX_OWED_STRETCHES, 150)
    world.behave = lambda run, job: (0, 0)
    settle(world, "a")
    world.wait(30)
    assert (owed(world, "a"), world.loud) == (150, [("a", "late")])
    settle(world, "a")
    assert world.concerns == []


def test_a_healthy_job_on_its_own_keeps_no_ledger_and_a_step_a_short_one():
    world = World(job("lone", MINUTELY) + job("a", MINUTELY) + job("b", "@after a"))
    for minute in range(100):
        world.hands_on = {"a": {"N": str(minute)}}
        world.wait(MINUTE)
    lengths = {name: len(each.ledger_or_empty.stretches) for name, each in world.job_states.items()}
    assert lengths == {"lone": 0, "a": 8, "b": 1}


def calls_beside_a_held_fan(width):
    fan = job("a", HOURLY, "1 1") + "".join(job(f"b{n}", "@after a") for n in range(width))
    world = World(fan + job("tick", MINUTELY) + job("tock", "@after tick"))
    world.wait(HOUR + 20 * MINUTE)
    with cProfile.Profile() as profile:
        world.wait(MINUTE)
    return sum(entry.callcount for entry in profile.getstats())


def test_what_one_pipeline_holds_up_is_not_judged_again_at_each_step_of_another():
    assert calls_beside_a_held_fan(200) - calls_beside_a_held_fan(100) < 100 * 20


def start_order(world):
    return [start.job.name for start in world.seen[actions.Start]]


@pytest.mark.parametrize("ending", ["is killed", "has nothing to do"])
def test_a_clean_up_runs_again_however_the_rerun_above_it_ends(make_world, ending):
    text = (
        job("stop", NIGHTLY, "30", "skip-codes=3")
        + job("backup", "@after stop", "1")
        + job("start", "@after backup", "1", "after-on=any")
    )
    world = breakable(make_world, text, "stop")
    world.wait(TWO_AT_NIGHT + 5 * MINUTE)
    world.behave = lambda run, job: (30, 3 * (job.name == "stop"))
    rerun(world, "stop")
    world.wait(5)
    if ending == "is killed":
        world.ask(orders.Kill, "stop")
    world.wait(HOUR)
    assert start_order(world) == ["stop", "start", "stop", "start"]


def test_a_rerun_does_not_start_a_follower_that_is_paused(make_world):
    world = breakable(make_world, job("a", NIGHTLY, "1") + job("send", "@after a", "1"), "a")
    world.wait(DAY)
    world.broken.clear()
    world.ask(orders.Pause, "send", FOREVER)
    rerun(world, "a")
    world.wait(HOUR)
    assert start_order(world) == ["a", "a"]


def test_a_rerun_takes_its_followers_along_while_everything_is_paused(make_world):
    world = breakable(make_world, job("a", NIGHTLY, "1") + job("send", "@after a", "1"), "a")
    world.wait(DAY)
    world.broken.clear()
    world.ask(orders.Pause, None, FOREVER)
    rerun(world, "a")
    world.wait(HOUR)
    assert start_order(world) == ["a", "a", "send"]


def test_a_join_is_not_cleaned_up_for_a_slot_that_only_its_frequent_head_has():
    heads = job("a", HOURLY, "1") + job("b", "*/30 * * * *", "1")
    world = World(heads + job("tidy", "@after a,b", "1", "after-on=any"))
    world.wait(3 * HOUR + MINUTE)
    rerun(world, "b", ONE + 30 * MINUTE)
    world.wait(MINUTE)
    assert (slots(world, "tidy"), world.loud) == ([HOUR, 2 * HOUR, 3 * HOUR], [])
    stretches = world.job_states["tidy"].ledger_or_empty.stretches
    assert [each.standing for each in stretches] == ["done"]


def test_a_failed_slot_of_an_earlier_schedule_is_not_taken_for_done_like_its_neighbours():
    world = breakable(World, job("a", "*/30 * * * *", "1", "catch-up=all") + job("b", "@after a"))
    world.wait(HOUR + MINUTE)
    world.broken.add("a")
    world.wait(30 * MINUTE)
    world.broken.clear()
    world.reload(job("a", HOURLY, "1", "catch-up=all") + job("b", "@after a"))
    world.wait(HOUR)
    rerun(world, "a")
    world.wait(MINUTE)
    assert (owed(world, "a"), world.loud) == (0, [])


def test_a_rerun_does_not_start_a_follower_before_its_first_day(make_world):
    text = job("a", NIGHTLY, "1") + job("invoice", "@after a", "1", "starts=2099-01-01")
    world = breakable(make_world, text, "a")
    world.wait(DAY)
    world.broken.clear()
    rerun(world, "a")
    world.wait(HOUR)
    assert (start_order(world), world.loud) == (["a", "a"], [])


def test_a_follower_in_a_rerun_goes_on_only_when_its_need_is_met(make_world):
    text = job("p", NIGHTLY, "1") + job("a", NIGHTLY, "1") + job("b", "@after a", "1", "needs=p")
    world = breakable(make_world, text, "a", "p")
    world.wait(TWO_AT_NIGHT + MINUTE)
    world.broken.clear()
    rerun(world, "a")
    world.wait(MINUTE)
    assert not started(world, "b")
    rerun(world, "p")
    world.wait(MINUTE)
    assert (len(started(world, "b")), world.loud) == (1, [])


def test_settling_a_job_waits_for_the_job_that_it_needs(make_world):
    text = job("prices", NIGHTLY, "50") + job("report", "5 2 * * *", "1", "needs=prices")
    world = breakable(make_world, text, "prices")
    world.wait(DAY + 10 * HOUR)  # so late that the report would not go on by itself
    world.broken.clear()
    assert "report needs prices, which owes its own slot" in str(rerun(world, "report"))
    rerun(world, "prices")
    rerun(world, "report")
    world.wait(40)
    assert not started(world, "report")
    world.wait(20)
    assert (len(started(world, "report")), world.loud) == (1, [])


def test_a_backfill_leaves_alone_a_slot_that_was_rerun_meanwhile():
    world = World(job("a", HOURLY, "10") + job("b", "@after a", "1"))
    backfill(world, "a", NOON - 40 * HOUR, NOON - HOUR)
    world.wait(2)
    rerun(world, "a", NOON - 2 * HOUR)
    for second in range(600):
        world.hands_on = {"a": {"N": str(second)}}
        world.wait(1)
    assert len(started(world, "a")) == 40


def test_every_slot_of_a_follower_goes_on_when_its_need_is_met_under_catch_up_all():
    text = (
        job("prices", HOURLY, "1")
        + job("a", "5 * * * *", "1", "catch-up=all")
        + job("report", "@after a", "1", "needs=prices")
    )
    world = breakable(World, text, "prices")
    for hour in range(20):
        world.hands_on = {"a": {"N": str(hour)}}
        world.wait(HOUR)
    world.broken.clear()
    world.wait(2 * HOUR)
    assert (sorted(slots(world, "report")), world.loud) == (slots(world, "a"), [])


def test_a_join_goes_on_when_the_backfill_that_it_waited_for_is_killed(make_world):
    text = job("a", NIGHTLY, "1") + job("b", NIGHTLY, "100") + job("j", "@after a,b", "1")
    world = breakable(make_world, text)
    world.wait(2 * DAY)
    world.broken.add("a")
    world.wait(DAY)
    world.broken.clear()
    backfill(world, "b", NOON, NOON + 3 * DAY, redo=True)
    rerun(world, "a")
    world.wait(10)
    world.ask(orders.Kill, "b")
    world.wait(HOUR)
    assert (len(started(world, "j")), world.loud) == (3, [])


def test_a_catch_up_counts_the_slots_that_a_second_need_adds_to_it():
    report = job("report", "0 13 * * *", "600", "needs=prices catch-up=all")
    world = breakable(World, job("prices", "30 12 * * *", "1") + report, "prices")
    world.wait(3 * DAY + 2 * HOUR)
    world.broken.clear()
    rerun(world, "prices", NOON + DAY + HOUR / 2)
    world.wait(MINUTE)
    rerun(world, "prices", NOON + 3 * DAY + HOUR / 2)
    world.wait(2 * HOUR)
    [ending] = [note.text for note in world.notes if "catch-up finished" in note.text]
    done, total = re.findall(r"(\d+) of (\d+) slots", ending)[0]
    assert done == total
