"""The slot travels from one job to the next: joins, needs, reruns and backfills."""

import cProfile
import random
from collections import Counter

import pytest

from pycron.config.load import parse_texts, share_of
from pycron.config.source import Context, Source
from pycron.core import actions
from pycron.core.core import Node
from pycron.model import orders
from pycron.model.graph import Graph
from pycron.model.job import listing_of
from pycron.model.reason import Why
from pycron.model.run import FAILED, FOREVER, SUCCEEDED
from tests.simulation import scenes
from tests.simulation.length import seeds
from tests.simulation.scenes import join, rerun
from tests.simulation.world import NOON, UTC, World, job, load

MINUTE, HOUR, DAY = 60, 3600, 86400
HOURLY, ONE = "0 * * * *", NOON + HOUR
TELL = "notify-command=x"
MOST_LIVE_RUNS = 100


def diamond(left="5", right="50", options=""):
    return (
        job("a", HOURLY, "1")
        + job("left", "@after a", left, TELL)
        + job("right", "@after a", right)
        + job("join", "@after left,right", "1", f"{TELL} {options}")
        + job("last", "@after join", "1", TELL)
    )


def failing(*names):
    names = set(names)
    return names, lambda run, job: (1, int(job.name in names))


def waiting_at(world, name):
    return [
        each for each in world.job_states[name].ledger_or_empty.stretches if each.standing == "open"
    ]


def story(world, name):
    return [
        (slot.scheduled_at - NOON, slot.outcome, str(slot.reason or ""))
        for slot in world.slots_of(name)
    ]


def test_a_join_runs_once_for_the_slot_when_the_last_has_succeeded(make_world):
    world = make_world(diamond())
    world.wait(HOUR + MINUTE)
    assert world.starts("join") == [HOUR + 51]
    assert story(world, "last") == [(HOUR, "succeeded", "")]
    assert not waiting_at(world, "join")


def test_a_failure_stops_all_that_follow_and_only_it_alerts(make_world):
    world = make_world(diamond(left="5 1"))
    world.wait(DAY)
    assert story(world, "last") == [(HOUR, "skipped", "left failed")]
    assert world.slots_of("join")[0].size == 23
    assert {alert.job.name for alert in world.seen[actions.Alert]} == {"left"}


@pytest.mark.parametrize(
    ("after_on", "left", "outcome"),
    [
        ("failure", "5 1", "succeeded"),
        ("failure", "5", "skipped"),
        ("any", "5 1", "succeeded"),
        ("any", "5", "succeeded"),
    ],
)
def test_after_on_says_which_endings_count(after_on, left, outcome):
    world = World(diamond(left=left, options=f"after-on={after_on}"))
    world.wait(HOUR + MINUTE)
    assert world.outcomes("join") == [outcome]


def test_mondays_success_never_joins_tuesdays():
    slots = {("a", ONE), ("b", ONE + HOUR)}
    text = job("a", HOURLY) + job("b", HOURLY) + job("join", "@after a,b")
    world = World(text, behave=lambda run, job: (1, int((job.name, run.scheduled_at) in slots)))
    world.wait(3 * HOUR + 9)
    assert world.starts("join") == [3 * HOUR + 1]


def test_a_join_has_only_the_slots_that_its_jobs_share():
    world = World(job("a", HOURLY) + job("b", "0 2 * * *") + job("join", "@after a,b"))
    world.wait(DAY)
    assert story(world, "join") == [(14 * HOUR, "succeeded", "")]
    assert not waiting_at(world, "join")


def test_half_a_join_survives_a_restart_and_a_reload():
    text = job("a", HOURLY, "1") + job("b", HOURLY, "99", "retries=1") + job("join", "@after a,b")
    world = World(text)
    world.wait(HOUR + 9)
    world.restart(after=5)
    world.reload(text + job("other", HOURLY))
    world.wait(5 * MINUTE)
    assert story(world, "join") == [(HOUR, "succeeded", "")]


def test_waiting_joins_are_bounded():
    text = job("a", "* * * * *") + job("b", "* * * * *", "1", "lock=x catch-up=all")
    world = World(text + job("join", "@after a,b") + job("hog", "@reboot", str(DAY), "lock=x"))
    world.wait(5 * HOUR)
    assert all(len(each.ledger_or_empty.stretches) < 120 for each in world.job_states.values())
    assert world.starts("join") == []


def test_a_trigger_travels_down_but_cannot_complete_a_join_from_outside():
    world = World(diamond() + job("b", HOURLY) + job("both", "@after a,b"))
    world.ask(orders.Trigger, "a")
    world.wait(MINUTE)
    assert story(world, "last") == [(0.5, "succeeded", "")]
    assert story(world, "both") == [
        (0.5, "skipped", "b has no run for this slot to be joined with")
    ]


def test_values_are_handed_on_and_two_for_one_name_are_marked(make_world):
    world = make_world(diamond())
    world.hands_on = {"left": {"N": "1", "SAME": "x"}, "right": {"N": "2", "SAME": "x", "R": "r"}}
    world.wait(2 * HOUR + MINUTE)
    starts = [start for start in world.seen[actions.Start] if start.job.name == "join"]
    assert starts[0].inputs == {"N": None, "SAME": "x", "R": "r"}
    assert [start.last_success for start in starts] == [None, ONE]


def test_nothing_to_do_is_skipped_stops_followers_and_is_not_stale():
    text = job("a", HOURLY, "1 3", f"{TELL} skip-codes=3 stale-after=2h retries=1")
    world = World(text + job("b", "@after a"))
    world.wait(7 * DAY)
    assert (set(world.outcomes("a")), world.starts("b"), world.alerts) == (
        {"skipped", None},
        [],
        [],
    )


def needing(prices, trigger="30 12 * * *"):
    return job("prices", trigger, prices) + job("report", "0 13 * * *", "1", f"needs=prices {TELL}")


def test_needs_waits_for_the_latest_slot_and_is_not_late_for_it(make_world):
    world = make_world(needing(str(80 * MINUTE)))
    world.wait(3 * HOUR)
    assert (world.starts("report"), world.alerts) == ([110 * MINUTE], [])


def test_needs_waits_for_a_slot_of_the_same_second():
    world = World(job("report", HOURLY, "1", "needs=prices") + job("prices", HOURLY, "9"))
    world.wait(2 * HOUR + MINUTE)
    assert world.starts("report") == [HOUR + 9, 2 * HOUR + 9]


def test_a_need_that_failed_is_a_reason_until_a_trigger_meets_it():
    broken, behave = failing("prices")
    world = World(needing("1"), behave=behave)
    world.wait(2 * HOUR)
    reason = "it needs prices, whose latest slot did not succeed"
    assert story(world, "report") == [(HOUR, "skipped", reason)]
    world.wait(22 * HOUR + 40 * MINUTE)
    broken.clear()
    world.ask(orders.Trigger, "prices")
    world.wait(HOUR)
    assert world.outcomes("report") == ["skipped", "succeeded"]


def test_a_wait_for_a_need_ends_at_the_next_slot():
    world = World(needing(str(3 * DAY)))
    world.wait(DAY + 2 * HOUR)
    assert world.states("report") == ["skipped", "queued"]


def test_needing_a_job_that_stays_paused_is_late():
    world = World(needing("1"))
    world.ask(orders.Pause, "prices", FOREVER)
    world.wait(2 * HOUR)
    assert (world.loud, world.alerts) == ([("report", "late")], ["late"])
    assert "it needs prices, which is paused" in world.concerns[0].words


def test_a_rerun_lets_the_followers_that_it_held_up_go_on_and_clears_the_concern(make_world):
    broken, behave = failing("left")
    world = make_world(diamond() + job("mop", "@after left", options="after-on=any"), behave=behave)
    world.wait(HOUR + MINUTE)
    rerun(world, "left", ONE)
    assert "still open" in rerun(world, "left", ONE).error
    world.wait(MINUTE)
    assert world.outcomes("join") == ["skipped"]
    broken.clear()
    rerun(world, "left", ONE)
    world.wait(MINUTE)
    assert story(world, "last")[-1] == (HOUR, SUCCEEDED, "")
    assert world.outcomes("mop") == [SUCCEEDED] * 3
    assert (world.concerns, world.alerts) == ([], ["failure", "recovery"])


def test_a_rerun_joins_a_branch_that_is_still_on_its_way():
    broken = {"left"}
    world = World(diamond(), behave=lambda _, job: (99 * (job.name == "right"), job.name in broken))
    world.wait(HOUR + 9)
    broken.clear()
    rerun(world, "left", ONE)
    world.wait(5 * MINUTE)
    assert world.outcomes("join") == ["succeeded"]


def backfill(world, hours, name="a", **more):
    return scenes.backfill(world, name, NOON - hours * HOUR, NOON - HOUR, **more)


def progress(world):
    return world.job_states["a"].backfill


def test_a_backfill_goes_oldest_first_one_slot_at_a_time_with_its_followers(make_world):
    world = make_world(diamond())
    assert backfill(world, 3) == orders.BackfillStarted("a", 3)
    assert "already" in backfill(world, 3).error
    world.wait(10 * MINUTE)
    assert world.starts("a") == [0.5, 53.5, 106.5]
    assert story(world, "last") == [(-hours * HOUR, "succeeded", "") for hours in (3, 2, 1)]
    assert (progress(world).is_over, progress(world).done) == (True, 3)
    assert "just run" in world.ask(orders.StartBackfill, "a", progress(world)).error


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace"])
def test_a_backfill_never_costs_a_live_slot_its_run(overlap):
    world = World(job("a", HOURLY, str(25 * MINUTE), f"overlap={overlap} slow-after=none"))
    backfill(world, 6, parallel=1)
    world.wait(6 * HOUR + 40 * MINUTE)
    assert set(world.outcomes("a")) == {"succeeded"}
    assert (len(world.outcomes("a")), world.starts("a")[3]) == (12, 75 * MINUTE + 0.5)
    assert world.slots_of("a")[3].scheduled_at == ONE


def test_a_backfill_survives_a_crash_a_new_schedule_and_a_pause():
    world = World(job("a", HOURLY, "10", "retries=1"))
    backfill(world, 9, parallel=2)
    world.wait(15)
    world.restart(after=5)
    world.reload(job("a", "30 3 * * *", "10", "retries=1"))
    world.ask(orders.Pause, "a", world.wall + HOUR)
    world.wait(50 * MINUTE)
    assert progress(world).done == 2
    world.wait(HOUR)
    assert story(world, "a") == [(-hours * HOUR, "succeeded", "") for hours in range(9, 0, -1)]


def test_a_backfill_stops_after_five_failures_in_a_row_and_says_so():
    world = World(diamond(left="1 1"))
    backfill(world, 24)
    world.wait(30 * MINUTE)
    assert (progress(world).failed, len(world.starts("a"))) == (5, 5)
    assert "stopped: 5 slots in a row failed" in world.notes[-1].text


def test_a_backfill_alerts_of_its_first_failure_though_the_slot_is_not_owed():
    world = World(job("a", HOURLY, "1 1", "notify-command=true"))
    backfill(world, 3)
    world.wait(MINUTE)
    assert (progress(world).failed, world.loud) == (3, [])
    [alert] = world.seen[actions.Alert]
    assert (alert.event, alert.entry.run.id) == ("failure", world.of("a")[0].id)


def test_a_backfill_alerts_once_however_many_of_its_branches_fail():
    branches = (job(name, "@after a", "1 1", "notify-command=true") for name in ("b", "c"))
    world = World(job("a", HOURLY, "1") + "".join(branches))
    backfill(world, 3)
    world.wait(MINUTE)
    assert len(world.seen[actions.Alert]) == 1


def test_a_guard_that_says_no_in_a_backfill_sends_no_alert():
    world = World(f"# pycron: name=a notify-command=true\n{HOURLY} test -f ready && ./load\n")
    world.behave = lambda *_: (1, 1)
    backfill(world, 3)
    world.wait(MINUTE)
    assert all(run.failed_at_guard for run in world.of("a")) and len(world.of("a")) == 3
    assert world.seen[actions.Alert] == []


def test_kill_ends_a_backfill_and_its_followers():
    world = World(diamond())
    backfill(world, 24)
    world.wait(20)
    world.ask(orders.Kill, "a")
    world.wait(MINUTE)
    assert (progress(world).is_over, world.states("right"), world.starts("a")) == (
        *(True, ["killed"], [0.5]),
    )


def test_a_backfill_sends_no_pings_and_makes_nothing_fresh():
    world = World(job("a", HOURLY, "1 1", "stale-after=30m ping=http://h"))
    world.wait(HOUR + 40 * MINUTE)
    world.seen.clear()
    world.behave = lambda *_: (1, 0)
    backfill(world, 5)
    world.wait(MINUTE)
    assert (sorted(world.loud), world.seen[actions.Ping]) == (
        [("a", "failing"), ("a", "stale")],
        [],
    )


def test_a_backfill_joins_what_the_journal_knows_of_the_other_branch():
    world = World(job("a", HOURLY) + job("b", HOURLY) + job("join", "@after a,b"))
    scenes.backfill(world, "b", NOON - 3 * HOUR, NOON - 2 * HOUR)
    world.wait(20 * HOUR)
    world.scheduler.state.put_ledger("b", stretches=())
    before = len(world.slots_of("join"))
    backfill(world, 3)
    world.wait(MINUTE)
    assert world.outcomes("join")[before:] == ["succeeded", "succeeded", "skipped"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (job("x", "@after a,nope"), "unknown job 'nope'"),
        (job("x", HOURLY, options="needs=nope"), "needs names an unknown job"),
        (job("x", "@after a,x"), "cycle"),
        (job("x", HOURLY, options="needs=x"), "cycle"),
        (job("x", "@after a,b") + job("b", "30 * * * *"), "share no slot"),
        (job("x", "@after a,b") + job("b", "@manual"), "share no slot"),
    ],
)
def test_a_link_that_cannot_work_is_an_error_at_its_line(text, words):
    loaded = parse_texts({Source("crontab"): job("a", HOURLY) + text}, Context(UTC, int(NOON)))
    [error] = loaded.errors
    assert (error.line, words in error.message, "x" in loaded.jobs) == (4, True, False)


def test_a_job_that_is_really_named_like_a_list_wins():
    jobs = load(job("a", HOURLY) + job("b", HOURLY) + job("a,b", HOURLY) + job("x", "@after a,b"))
    assert jobs["x"].schedule.jobs == ("a,b",)


@pytest.mark.parametrize("file", ["crontab", "db"])
def test_readers_link_the_jobs_as_the_scheduler_does(file):
    heads = job("a", HOURLY) + job("b", HOURLY) + job("a,b", HOURLY)
    text = heads + job("x", "@after a,b") + job("db:y", "@after b,a")
    jobs = parse_texts({Source(file): text}, Context(UTC, int(NOON))).jobs
    graph = Graph.of_listings(map(listing_of, jobs.values()), jobs)
    assert (graph.parents("x"), graph.parents("db:y")) == (("a,b",), ("b", "a"))


def test_listings_that_are_misread_as_a_circle_still_have_a_graph():
    """In a file named `db`, `db:a` looks like the job `a` of the user `db`."""
    text = job("a", HOURLY) + job("db:a", "@after a") + job("x", "@after a")
    jobs = parse_texts({Source("db"): text}, Context(UTC, int(NOON))).jobs
    graph = Graph.of_listings(map(listing_of, jobs.values()), jobs)
    assert graph.roots("x") == ("a",)
    assert graph.roots("db:a")


def test_a_fixed_share_keeps_a_pipeline_together():
    jobs = load(diamond() + job("far", "@daily", options="needs=last"))
    assert sorted(len(share_of(jobs, index, 7)) for index in range(7))[-1] == 6


@pytest.mark.parametrize("seed", seeds(6))
def test_every_slot_of_every_step_has_one_run_or_one_reason_and_none_is_early(seed):
    rng = random.Random(seed)
    text = (
        job("a", "*/10 * * * *", options="catch-up=all retries=1")
        + job("b", "*/20 * * * *", options="overlap=skip catch-up=latest")
        + job("c", "@after a", options="shards=2 overlap=queue")
        + job("join", "@after b,c", options="retries=2")
        + job("wide", "@after join,a", options="after-on=any")
    )
    world = World(text, behave=lambda *_: (rng.expovariate(1 / 300), int(rng.random() < 0.15)))
    upsets = [
        lambda: world.restart(after=rng.choice([0, 5, 900, 20 * HOUR])),
        lambda: world.reload(text + job("new", HOURLY) * rng.randint(0, 1)),
        lambda: world.ask(orders.Pause, rng.choice("abc"), world.wall + rng.uniform(0, 2 * HOUR)),
        lambda: world.ask(orders.Kill, rng.choice(["b", "c", "join"])),
    ]
    while world.wall < NOON + 14 * DAY:
        rng.choice(upsets)()
        world.wait(rng.expovariate(1 / (3 * HOUR)))
    end = int(world.wall)
    world.wait(2 * DAY)

    for name, step in (("c", 600), ("join", 1200), ("wide", 1200)):
        covered = Counter()
        for slot in world.slots_of(name):
            span = range(int(slot.scheduled_at), int(slot.until or slot.scheduled_at) + 1, step)
            assert slot.reason or len(span) == 1
            covered.update(span)
        assert {covered[at] for at in range(int(NOON) + step, end, step)} == {1}
    done = {(s.job, s.scheduled_at): s for s in world.slots.values() if s.outcome == SUCCEEDED}
    joins = [run for run in world.of("join") if run.started_at]
    for run in joins:
        assert max(done[name, run.scheduled_at].ended_at for name in "bc") <= run.started_at
    assert len(joins) > 100 and FAILED in world.states("join")


def two_branches(join="@after quick,late", late=""):
    return (
        job("quick", HOURLY, "1")
        + job("slow", HOURLY, "99")
        + job("late", "@after slow", "1", late)
        + (job("join", join) if join else "")
    )


NO_LATE = "late has no run for this slot to be joined with"


@pytest.mark.parametrize(
    ("edited", "outcome", "reason"),
    [
        (two_branches(), "succeeded", ""),
        (two_branches("@after quick"), "succeeded", ""),
        (two_branches(late="enabled=false"), "skipped", str(Why.BRANCH_DISABLED(job="late"))),
        (two_branches().replace("@after slow", "@after quick"), "skipped", NO_LATE),
    ],
)
def test_half_a_join_is_settled_when_an_edit_leaves_nothing_to_wait_for(edited, outcome, reason):
    world = World(two_branches())
    world.wait(HOUR + 9)
    world.reload(edited)
    world.wait(5 * MINUTE)
    assert story(world, "join") == [(HOUR, outcome, reason)]
    assert not waiting_at(world, "join")


def test_a_join_added_midway_does_not_wait_for_what_has_already_ended():
    world = World(two_branches(join=None))
    world.wait(HOUR + 9)
    world.reload(two_branches())
    world.wait(5 * MINUTE)
    assert (world.outcomes("join"), waiting_at(world, "join")) == ([], [])


def test_a_step_that_was_added_midway_starts_no_slot_that_is_older_than_it():
    world = World(job("a", HOURLY, "99") + job("join", "@after a"))
    world.wait(HOUR + 9)
    world.reload(job("a", HOURLY, "99") + job("join", "@after a,new") + job("new", "@after a"))
    world.wait(5 * MINUTE)
    assert story(world, "join") == [(HOUR, "skipped", str(Why.NOT_JOINED(job="new")))]
    assert (world.of("new"), world.concerns) == ([], [])


def test_taking_a_stuck_job_out_of_a_full_join_lets_its_slots_go_on():
    text = job("a", "* * * * *") + job("b", "* * * * *") + job("c", "* * * * *", str(DAY))
    text = text.replace("name=c", "name=c overlap=allow")
    world = World(text + job("join", "@after a,b,c", options="overlap=allow"))
    world.wait(MOST_LIVE_RUNS * MINUTE + 9)
    world.reload(text + job("join", "@after a,b", options="overlap=allow"))
    world.wait(MINUTE)
    assert world.outcomes("join") == ["succeeded"] * (MOST_LIVE_RUNS + 1)


def test_needing_a_job_below_a_paused_step_is_late():
    text = job("a", "30 12 * * *") + job("step", "@after a") + job("prices", "@after step")
    world = World(text + job("report", "0 13 * * *", options="needs=prices"))
    world.ask(orders.Pause, "step", FOREVER)
    world.wait(2 * HOUR)
    assert world.loud == [("report", "late")]


def test_a_join_of_intervals_that_a_delay_keeps_apart_is_an_error():
    text = job("a", "@every 1h", options="initial-delay=7m") + job("b", "@every 1h")
    loaded = parse_texts({Source("crontab"): text + job("x", "@after a,b")}, Context(UTC, NOON))
    assert ["share no slot" in error.message for error in loaded.errors] == [True]


def test_one_jobs_backfill_does_not_wait_for_anothers_of_the_same_slots():
    world = World(job("a", HOURLY, "1") + job("slow", HOURLY, str(HOUR)))
    backfill(world, 3, "slow")
    backfill(world, 3)
    world.wait(MINUTE)
    assert progress(world).done == 3


def test_a_rerun_of_one_branch_leaves_no_half_of_a_join_behind():
    world = World(
        job("a", HOURLY) + job("b", HOURLY, "1", "enabled=false") + job("j", "@after a,b")
    )
    world.wait(HOUR + MINUTE)
    rerun(world, "a", ONE)
    world.wait(MINUTE)
    assert (world.outcomes("j"), waiting_at(world, "j")) == (["skipped"], [])


def stale_node(make_world, old):
    """It starts the slot, and then a newer crontab comes into force on another node."""
    world = make_world(old)
    world.wait(HOUR + 1)
    join(world, Node("new", "there"), claims=False).wait(MINUTE)
    return world


def take_over(world, text):
    join(world).reload(text)
    world.wait(MINUTE)


def test_followers_are_those_of_the_crontab_in_force_whoever_ran_the_step(make_world):
    head = job("a", HOURLY, "9") + job("kept", "@after a")
    world = stale_node(make_world, head + job("dropped", "@after a") + job("added", "@manual"))
    take_over(world, head + job("added", "@after a"))
    assert story(world, "added") == story(world, "kept") == [(HOUR, "succeeded", "")]
    assert (world.of("dropped"), world.job_states["a"].ledger_or_empty.unfollowed) == ([], ())


def test_a_step_with_no_followers_on_its_own_node_still_hands_its_slot_on():
    unlinked = "".join(job(name, "@manual") for name in ("x", "y", "both"))
    world = World(job("a", HOURLY, "9") + job("b", HOURLY, "9 1") + unlinked)
    world.hands_on = {"a": {"N": "1"}}
    world.wait(HOUR + 1)
    join(world, Node("new", "there"), claims=False).wait(MINUTE)
    followers = job("x", "@after a") + job("y", "@after b") + job("both", "@after a,b")
    take_over(world, job("a", HOURLY, "9") + job("b", HOURLY, "9 1") + followers)
    assert [(slot.outcome, slot.inputs) for slot in world.slots_of("x")] == [
        (SUCCEEDED, {"N": "1"})
    ]
    assert story(world, "y") == story(world, "both") == [(HOUR, "skipped", "b failed")]


def test_an_ending_is_taken_up_with_no_other_event():
    world = stale_node(World, job("a", HOURLY, "9") + job("b", "@after a"))
    join(world).send()
    assert world.states("b") == ["running"]


def slow_diamond():
    """`left` has failed at once, and would now take two minutes; `right` ends in 90 seconds."""
    world = World(diamond(left="0 1", right="99"))
    world.hands_on = {"right": {"R": "r"}}
    world.wait(HOUR + 9)
    world.behave = lambda _, job: (120 * (job.name == "left"), 0)
    return world


def test_a_rerun_joins_a_branch_that_ends_while_it_runs():
    world = slow_diamond()
    rerun(world, "left", ONE)
    world.wait(5 * MINUTE)
    assert world.outcomes("join") == world.outcomes("last") == ["succeeded"]
    assert world.slots_of("join")[-1].inputs == {"R": "r"}


def test_a_rerun_joins_a_branch_that_ended_after_its_history_was_read():
    world = slow_diamond()
    stale = scenes.history(world, "left", ONE, ONE)
    world.wait(5 * MINUTE)
    world.ask(orders.Rerun, "left", ONE, stale)
    world.wait(5 * MINUTE)
    assert (world.outcomes("join")[-1], world.slots_of("join")[-1].inputs) == (
        SUCCEEDED,
        {"R": "r"},
    )


def calls_to_join(width):
    names = [f"b{number}" for number in range(width)]
    text = "".join(job(name, HOURLY, str(at % 50)) for at, name in enumerate(names))
    world = World(text + job("join", "@after " + ",".join(names)))
    with cProfile.Profile() as profile:
        world.wait(HOUR + MINUTE)
    assert world.outcomes("join") == ["succeeded"]
    return sum(entry.callcount for entry in profile.getstats())


def test_the_work_of_a_join_grows_only_with_its_width():
    assert calls_to_join(400) < 4.5 * calls_to_join(100)
