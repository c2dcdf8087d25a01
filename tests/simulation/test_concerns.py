"""Each kind of concern is raised when work goes undone, and not otherwise."""

import pytest

from pycron.core import actions, events
from pycron.journal.conversion.job_states import OldState, convert_job_states
from pycron.model import named, orders
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from pycron.model.state import JobState
from tests.simulation.scenes import join, stall, submit
from tests.simulation.world import NOON, World, job, load

MINUTE, HOUR, DAY = 60, 3600, 86400
TELL = "notify-command=x"
NIGHTLY, HOURLY, MINUTELY = "0 2 * * *", "0 * * * *", "* * * * *"
UNTIL_TWO = 14 * HOUR - 0.5
NOT_FOUND = "/bin/sh: 1: pg_dump: not found"


def in_turn(*endings, then=(0, 0)):
    left = iter(endings)
    return lambda run, job: next(left, then)


def with_command(command, options="", trigger=MINUTELY):
    return f"# pycron: name=a {TELL} {options}\n{trigger} {command}\n"


def alert_times(world):
    return [
        round((alert.concern.alerted_at - NOON) / HOUR, 1)
        for alert in world.seen[actions.Alert]
        if alert.concern
    ]


def test_reminders_come_after_1_2_4_hours_and_then_daily(make_world):
    world = make_world(job("a", "@reboot", "0 1", TELL))
    world.wait(4 * DAY)
    assert alert_times(world) == [0, 1, 3, 7, 15, 31, 55, 79]


def test_a_restart_neither_forgets_a_concern_nor_alerts_again():
    world = World(job("a", HOURLY, "0 1", TELL))
    world.wait(HOUR + MINUTE)
    world.restart(after=5)
    world.wait(MINUTE)
    assert (world.loud, world.alerts) == ([("a", "failing")], ["failure"])
    world.wait(HOUR)
    assert world.alerts == ["failure", "failure"]


def test_a_failure_from_before_there_were_concerns_becomes_one_without_an_alert():
    world = World(job("a", NIGHTLY, "0", TELL))
    old = world.job_states["a"]._replace(streak=2, alerted_at=NOON)
    stored = OldState([named.as_named(old)], open_slots=[], runs=[], done={}, has_concerns=False)
    [world.job_states["a"]] = convert_job_states(stored)
    world.restart(after=5)
    assert (world.loud, world.alerts) == ([("a", "failing")], [])


@pytest.mark.parametrize(
    "silence",
    [
        lambda world: world.ask(orders.Pause, "a", FOREVER),
        lambda world: world.ask(orders.Pause, None, FOREVER),
        lambda world: world.ask(orders.Ack, "a", FOREVER),
        lambda world: world.reload(job("a", HOURLY, "0 1", f"{TELL} enabled=false")),
    ],
)
def test_a_paused_disabled_or_acknowledged_concern_is_listed_but_quiet(make_world, silence):
    world = make_world(job("a", HOURLY, "0 1", TELL))
    world.wait(HOUR + 1)
    silence(world)
    world.wait(DAY)
    assert (len(world.concerns), world.loud, world.alerts) == (1, [], ["failure"])


def test_an_acknowledgement_runs_out_and_does_not_outlive_its_concern():
    world = World(job("a", NIGHTLY, options=TELL), behave=in_turn((0, 1), (0, 0), (0, 1)))
    world.wait(UNTIL_TWO + 1)
    world.ask(orders.Ack, "a", world.wall + 5 * MINUTE)
    world.wait(6 * MINUTE)
    assert world.loud == [("a", "failing")]
    world.ask(orders.Ack, "a", FOREVER)
    world.wait(2 * DAY)
    assert (world.loud, world.alerts) == ([("a", "failing")], ["failure", "recovery", "failure"])


def test_there_is_nothing_to_acknowledge_in_a_healthy_job():
    assert "no open concern" in World(job("a", HOURLY)).ask(orders.Ack, "a", FOREVER).error


def test_removing_a_job_closes_its_concern_with_no_recovery():
    world = World(text := job("a", HOURLY, options=TELL), behave=in_turn((0, 1)))
    world.wait(HOUR + 1)
    world.reload("")
    assert world.concerns == []
    world.reload(text)
    world.wait(DAY)
    assert world.alerts == ["failure"]


def test_flapping_is_a_handful_of_alerts_and_one_recovery_at_the_end():
    world = World(job("a", MINUTELY, options=TELL), behave=in_turn(*[(0, 1), (0, 0)] * 700))
    world.wait(1400 * MINUTE + 58 * MINUTE)
    assert world.alerts == ["failure", "recovery"] * 3 + ["failure"]
    assert world.seen[actions.Alert][-1].concern.is_flapping
    assert world.loud == [("a", "failing")]
    world.wait(3 * MINUTE)
    assert (world.concerns, world.alerts[7:]) == ([], ["recovery"])


def test_failures_hours_apart_are_not_flapping():
    world = World(job("a", HOURLY, options=TELL), behave=in_turn(*[(5, 1), (0, 0)] * 6))
    world.wait(13 * HOUR)
    assert world.alerts == ["failure", "recovery"] * 6


def test_a_failure_that_ends_after_a_later_success_is_only_history():
    world = World(job("a", MINUTELY, options=f"{TELL} timeout=90s"), behave=in_turn((999, 0)))
    world.wait(2 * MINUTE + 40)
    assert (world.outcomes("a"), world.concerns) == (["timed_out", "succeeded"], [])


def test_a_success_that_ends_after_a_later_failure_clears_nothing():
    world = World(job("a", MINUTELY, options=TELL), behave=in_turn((90, 0), (0, 1)))
    world.wait(2 * MINUTE + 40)
    assert (world.loud, world.alerts) == ([("a", "failing")], ["failure"])


@pytest.mark.parametrize(
    ("command", "ending", "is_quiet"),
    [
        ("test -x /opt/app && /opt/app", (0, 1), True),
        ("[ -d /srv ] && if true; then x; fi", (0, 1), True),
        ("command -v x >/dev/null 2>&1 && x", (0, 1), True),
        ("/usr/bin/flock -x -n /tmp/l x", (0, 1), False),
        ("test -f a || exit 1; x", (0, 1), False),
        ("test -x /opt/app && /opt/app", (0, 2), False),
        ("test -x /opt/app && /opt/app", (0, 1, "no database"), False),
        ("test -x /usr/sbin/anacron || x", (0, 1), False),
        ("test -d a; x", (0, 1), False),
        ("flock /tmp/l x -n", (0, 1), False),
        ("testing", (0, 1), False),
    ],
)
def test_a_guard_that_says_no_is_failing_but_quiet(command, ending, is_quiet):
    world = World(with_command(command), behave=lambda *_: ending)
    world.wait(2 * MINUTE)
    assert [each.is_quiet for each in world.concerns] == [is_quiet]
    assert world.alerts == ["failure"] * (not is_quiet)


def test_a_guard_neither_hides_a_real_failure_nor_makes_it_flap():
    endings = [(0, 1), (0, 0)] * 5 + [(0, 1), (0, 2), (0, 1)]
    world = World(with_command("test -f a && x"), behave=in_turn(*endings))
    world.wait(13 * MINUTE)
    [concern] = world.concerns
    assert (concern.is_quiet, concern.is_flapping, world.alerts) == (False, False, ["failure"])


def test_a_deploy_that_costs_the_nightly_slot_is_late_until_the_next_starts():
    world = World(job("a", NIGHTLY, "9", TELL) + job("b", MINUTELY, "9", TELL))
    world.wait(UNTIL_TWO - 10)
    world.restart(after=20)
    world.wait(14 * MINUTE)
    assert world.concerns == []
    world.wait(MINUTE)
    assert world.loud == [("a", "late")]
    assert "2027-01-05T02:00:00+00:00 was missed: the scheduler was down" in world.concerns[0].words
    world.ask(orders.Trigger, "a")
    assert (world.concerns, world.alerts) == ([], ["late"])
    world.wait(10)
    assert world.alerts == ["late", "recovery"]


@pytest.mark.parametrize(
    "options", ["catch-up=latest", "catch-up=latest initial-delay=1h", "late-after=none"]
)
def test_a_missed_slot_is_not_late_if_a_later_one_is_on_its_way(options):
    world = World(job("a", NIGHTLY, "9", f"{TELL} {options}"))
    world.restart(after=2 * DAY)
    world.wait(3 * HOUR)
    assert "missed" in world.outcomes("a")
    assert world.alerts == []


def test_a_slot_that_was_missed_before_a_pause_waits_for_the_first_one_after_it():
    world = World(job("a", MINUTELY, "1", TELL))
    world.restart(after=70)
    world.ask(orders.Pause, "a", world.wall + HOUR)
    world.wait(2 * HOUR)
    assert world.alerts == []


def test_waiting_for_a_lock_is_late_and_names_the_holder(make_world):
    hog = job("hog", "@reboot", str(HOUR), "lock=db")
    world = make_world(hog + job("a", "*/5 * * * *", "1", f"{TELL} lock=db overlap=skip"))
    world.wait(19 * MINUTE)
    assert world.concerns == []
    world.wait(2 * MINUTE)
    assert "waiting for lock db, held by hog" in world.concerns[0].words
    world.wait(HOUR)
    assert (world.concerns, world.alerts) == ([], ["late", "recovery"])


def test_a_retry_that_cannot_start_is_late():
    hog = job("hog", "1 12 * * *", str(HOUR), "lock=db slow-after=none")
    world = World(hog + job("a", "@reboot", "1 1", "lock=db retries=1 retry-delay=2m"))
    world.wait(20 * MINUTE)
    assert world.loud == [("a", "late")]


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("1", "jitter=50m"),
        ("1 1 0", "retries=1 retry-delay=40m"),
        ("1", "initial-delay=5h"),
        ("4000", "overlap=queue slow-after=none"),
        ("4000", "overlap=skip slow-after=none"),
    ],
)
def test_planned_waits_and_waits_behind_its_own_run_are_not_lateness(command, options):
    world = World(job("a", HOURLY, command, f"{TELL} {options}"))
    world.wait(DAY)
    assert world.alerts == []


def test_shards_that_take_turns_are_not_late():
    world = World(job("a", NIGHTLY, "120", f"{TELL} shards=30"), max_parallel=1)
    world.wait(DAY)
    assert (world.outcomes("a"), world.alerts) == (["succeeded"], [])


def test_a_rescheduled_job_is_judged_from_its_first_slot():
    world = World(job("a", NIGHTLY, "1", TELL))
    world.wait(UNTIL_TWO - 10)
    world.jobs = load(job("a", "0 23 * * *", "1", f"{TELL} stale-after=2h"))
    world.restart(after=20)
    world.wait(22 * HOUR)
    assert world.alerts == []


def test_a_step_of_the_clock_raises_only_the_slot_that_it_cost():
    busy = job("busy", "@reboot", "600", f"{TELL} lock=db slow-after=20m")
    waits = job("waits", "@reboot", "1", f"{TELL} lock=db")
    world = World(busy + waits + job("a", NIGHTLY, "1", f"{TELL} stale-after=30h"))
    world.wait(MINUTE)
    world.step_clock(3 * DAY)
    world.wait(HOUR / 2)
    assert (world.outcomes("a"), world.loud, world.alerts) == (
        ["missed"],
        [("a", "late")],
        ["late"],
    )
    assert world.runs[1].duration == pytest.approx(600)


def test_after_the_clock_is_put_back_failures_still_count():
    world = World(job("a", MINUTELY, options=TELL), behave=in_turn((0, 0), then=(0, 1)))
    world.wait(MINUTE)
    world.step_clock(-DAY)
    world.wait(MINUTE)
    assert world.loud == [("a", "failing")]


@pytest.mark.parametrize(
    ("trigger", "options", "past", "limit"),
    [
        (NIGHTLY, "", [5, 5, 5], 15 * MINUTE),
        (NIGHTLY, "", [5, 1000, 5], 3000),
        (NIGHTLY, "", [1000] + [5] * 19, 3000),
        (NIGHTLY, "", [1000] + [5] * 20, 15 * MINUTE),
        (NIGHTLY, "", [5, 5], DAY),
        (MINUTELY, "", [], HOUR),
        ("@delay 1h", "", [], DAY),
        (NIGHTLY, "slow-after=2m", [], 2 * MINUTE),
    ],
)
def test_a_hung_run_is_slow_after_what_is_usual_for_it(trigger, options, past, limit):
    behave = in_turn(*[(seconds, 0) for seconds in past], then=(9 * DAY, 0))
    world = World(job("a", trigger, options=f"overlap=skip {options}"), behave=behave)
    while len(world.starts("a")) <= len(past):
        world.wait(MINUTE)
    world.wait(NOON + world.starts("a")[-1] + limit - world.wall - 1)
    assert world.concerns == []
    world.wait(2)
    assert world.loud == [("a", "slow")]


def test_a_daemon_at_boot_is_never_slow():
    world = World(job("a", "@reboot", str(9 * DAY), TELL))
    world.wait(8 * DAY)
    assert world.concerns == []


@pytest.mark.parametrize(("code", "then"), [(0, "recovery"), (1, "failure")])
def test_a_slow_run_recovers_only_if_it_succeeds(make_world, code, then):
    world = make_world(job("a", "@reboot", f"600 {code}", f"{TELL} slow-after=5m"))
    world.wait(11 * MINUTE)
    assert world.alerts == ["slow", then]
    assert world.loud == [("a", "failing")] * code


def test_other_successes_are_no_recovery_while_a_run_hangs():
    world = World(job("a", MINUTELY, options=f"{TELL} slow-after=5m"), behave=in_turn((DAY, 0)))
    world.wait(30 * MINUTE)
    assert (world.alerts, world.loud) == (["slow"], [("a", "slow")])


def test_a_slow_task_alerts_once_and_is_then_only_history(make_world):
    world = make_world("", max_tasks=2)
    submit(world, "t1", command=f"takes {DAY}", **{"slow-after": "1m", "notify-command": "x"})
    submit(world, "t2", command=f"takes {DAY}", **{"notify-command": "x"})
    world.wait(DAY - 1)
    assert world.loud == [("t1", "slow")]
    world.wait(9)
    assert (world.alerts, world.job_states[""].watch) == (["slow"], None)


def test_stale_is_raised_whatever_the_cause_a_pause_included(make_world):
    world = make_world(job("a", HOURLY, "0", f"{TELL} stale-after=150m"))
    world.wait(HOUR + 1)
    world.ask(orders.Pause, "a", world.wall + 3 * HOUR)
    world.wait(149 * MINUTE)
    assert world.concerns == []
    world.wait(MINUTE)
    assert world.loud == [("a", "stale")]
    world.wait(2 * HOUR)
    assert (world.concerns, world.alerts) == ([], ["stale", "stale", "recovery"])


def test_a_missing_program_makes_a_success_suspect_for_as_long_as_it_lasts(make_world):
    behave = in_turn(*[(0, 0, NOT_FOUND)] * 30)
    world = make_world(with_command("pg_dump | gzip > a.gz"), behave=behave)
    world.wait(30 * MINUTE)
    assert {(run.state, run.warning) for run in world.of("a")} == {("succeeded", NOT_FOUND)}
    assert world.loud == [("a", "suspect")]
    world.wait(MINUTE)
    assert (world.concerns, world.alerts) == ([], ["suspect", "recovery"])


def test_a_clean_shard_does_not_clear_its_own_slots_doubt():
    behave = in_turn((1, 0, NOT_FOUND), (2, 0))
    world = World(with_command("x | y", "shards=2"), behave=behave)
    world.wait(MINUTE + 5)
    assert world.loud == [("a", "suspect")]


def test_an_event_that_is_not_asked_for_is_neither_sent_nor_recovered_from():
    options = f"{TELL} slow-after=1m notify-on=failure,recovery"
    world = World(job("a", "@reboot", "600", options))
    world.wait(5 * MINUTE)
    assert world.loud == [("a", "slow")]
    world.wait(HOUR)
    assert world.alerts == []


def test_mailto_alone_hears_of_what_its_mail_would_not_show():
    world = World("MAILTO=ops@example.org\n" + job("a", "@reboot", "600 1", "slow-after=1m"))
    world.wait(11 * MINUTE)
    assert world.alerts == ["slow"]


def test_idle_jobs_have_no_timers():
    world = World("".join(job(f"j{number}", "0 0 1 6 *") for number in range(100)))
    assert world.scheduler.deadline() == world.job_states["j0"].due


def test_a_near_limit_beside_a_far_one_hoards_no_timers():
    busy = job("a", MINUTELY, "1", "slow-after=5s stale-after=7d")
    world = World(busy + job("b", "@manual", "1", f"{TELL} stale-after=1d"))
    world.wait(DAY + MINUTE)
    assert world.scheduler.core.index.reviews.size < 1100
    assert world.alerts == ["stale"]


def test_a_stall_cannot_make_a_healthy_job_look_unhealthy():
    world = World(job("a", MINUTELY, "1", TELL))
    stall(world, 2 * HOUR)
    world.wait(HOUR)
    assert world.alerts == []
    assert world.job_states["a"].watch == JobState("a").watch


@pytest.mark.parametrize(("successes", "alerts"), [(3, ["slow", "recovery"]), (0, [])])
def test_runs_that_keep_replacing_each_other_are_slow_if_the_job_used_to_end(successes, alerts):
    behave = in_turn(*[(1, 0)] * successes, *[(DAY, 0)] * 6)
    world = World(job("a", "*/10 * * * *", options=f"{TELL} overlap=replace"), behave=behave)
    world.wait(3 * HOUR)
    assert (world.alerts, world.concerns) == (alerts, [])


def test_a_run_that_the_machine_keeps_refusing_is_late():
    world = World(job("a", "@reboot", str(DAY), f"{TELL} late-after=5s"))
    for _ in range(40):
        world.send(events.Refused(1, Why.SHORTAGE(error="no processes")))
        world.wait(0.25)
    assert (world.loud, world.alerts) == ([("a", "late")], ["late"])
    world.send(events.Spawned(1, 99, world.wall))
    assert world.loud == []


def test_a_retry_that_goes_with_its_node_leaves_the_failure_standing():
    world = join(World(job("a", "@manual", "1 1", "nodes=all retries=2")))
    world.ask(orders.Trigger, "a")
    world.wait(2)
    world.send(events.Evict("boot1", Why.NODE_GONE()))
    assert world.loud == [("a", "failing")]


@pytest.mark.parametrize("place", [join, lambda world: world])
def test_after_the_clock_is_put_back_a_success_still_clears_a_failure(place):
    world = place(World(job("a", MINUTELY, options=TELL), behave=in_turn((0, 0), (0, 1))))
    world.wait(2 * MINUTE)
    world.step_clock(-DAY)
    world.wait(MINUTE)
    assert world.alerts == ["failure", "recovery"]


def test_flapping_that_turns_into_an_outage_is_reminded_of_again():
    world = World(
        job("a", MINUTELY, options=TELL), behave=in_turn(*[(0, 1), (0, 0)] * 5, then=(0, 1))
    )
    world.wait(30 * MINUTE)
    world.seen.clear()
    world.wait(4 * HOUR)
    assert (world.alerts, world.concerns[0].is_flapping) == (["failure"] * 2, False)


def test_a_false_success_is_no_recovery():
    behave = in_turn((0, 1), then=(0, 0, NOT_FOUND))
    world = World(with_command("x | y", "notify-on=failure,recovery"), behave=behave)
    world.wait(5 * MINUTE)
    assert world.alerts == ["failure"]


def test_a_clock_put_back_does_not_make_a_runs_own_slot_its_next():
    world = World(job("a", "1 12 * * *", "20000"))
    world.wait(70)
    world.step_clock(-30)
    world.wait(2 * 3600)
    assert world.states("a") == ["running"]
    assert world.loud == []
