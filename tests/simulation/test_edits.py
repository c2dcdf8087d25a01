"""A job survives its own edit."""

from pycron.core.core import View
from pycron.model import orders
from pycron.model.run import FOREVER
from tests.simulation import scenes
from tests.simulation.world import NOON, World, job, load


def warnings(world):
    notes = (note for note in world.notes if note.topic in ("paired", "unpaired"))
    return [(note.job, note.text) for note in notes if note.level == "warning"]


def test_a_pause_is_inherited_across_a_restart_and_said():
    world = World("* * * * * takes 1")
    [old] = world.jobs
    world.ask(orders.Pause, old, FOREVER)
    world.jobs = load("*/2 * * * * takes 1")
    world.restart(5)
    world.wait(300)
    [new] = world.jobs
    assert not world.starts(new)
    assert warnings(world) == [(new, f"has inherited the pause of {old}; `pycron resume` lifts it")]
    assert world.job_states[old].renamed_to == new


def test_the_old_run_is_not_overlapped_and_is_retried(make_world):
    options = "overlap=skip retries=1"
    world = make_world(job("a", "* * * * *", "90 1 0", options))
    world.wait(70)
    world.reload(job("b", "* * * * *", "90 1 0", options))
    world.wait(100)
    assert world.states("b") == ["failed", "skipped", "running"]
    assert world.job_states["b"].failed == 1
    assert not world.of("a")


def test_a_concern_stays_open_until_the_edited_job_recovers(make_world):
    defaults = "# pycron-defaults: notify-command=true\n"
    world = make_world(defaults + "* * * * * takes 1 1")
    world.wait(70)
    world.reload(defaults + "* * * * * takes 1 0")
    [new] = world.jobs
    assert world.loud == [(new, "failing")]
    assert world.job_states[new].ledger_or_empty.owed_count == 1
    world.wait(60)
    assert (world.loud, world.alerts) == ([], ["failure", "recovery"])


def test_a_slot_that_the_deploy_missed_is_caught_up():
    world = World("# pycron: catch-up=latest\n1 * * * * takes 1")
    world.jobs = load("# pycron: catch-up=latest\n1 * * * * takes 1 0")
    world.restart(120)
    [new] = world.jobs
    assert [run.scheduled_at for run in world.of(new)] == [NOON + 60]


def test_a_slot_that_the_deploy_missed_is_owed():
    world = World("1 * * * * takes 1")
    world.jobs = load("1 * * * * takes 1 0")
    world.restart(1200)
    [new] = world.jobs
    assert (world.outcomes(new), world.loud) == (["missed"], [(new, "late")])


def test_a_missed_slot_of_a_schedule_that_the_deploy_replaced_is_recorded_and_excused():
    world = World("1 * * * * takes 1")
    world.jobs = load("30 * * * * takes 1")
    world.restart(1200)
    [new] = world.jobs
    assert (world.outcomes(new), world.loud) == (["missed"], [])


def test_a_join_that_is_under_way_runs_once_every_step_is_renamed(make_world):
    def pipeline(a, b, c):
        heads = job(a, "1 * * * *", "1") + job(b, "1 * * * *", "50")
        return heads + job(c, f"@after {a},{b}", "2")

    world = make_world(pipeline(*"abc"))
    world.wait(70)
    world.reload(pipeline(*"xyz"))
    world.wait(60)
    assert [world.states(name) for name in "xyz"] == [["succeeded"]] * 3


def test_a_backfill_goes_on_under_the_new_name(make_world):
    world = make_world(job("a", "0 * * * *", "10"))
    scenes.backfill(world, "a", NOON - 3 * 3600, NOON - 1)
    world.wait(15)
    world.reload(job("b", "30 * * * *", "10"))
    world.wait(60)
    assert [(run.scheduled_at - NOON) / 3600 for run in world.of("b")] == [-3, -2, -1]


def test_a_hashed_time_follows_the_new_name(make_world):
    world = make_world(job("a", "H H * * *"))
    world.reload(job("b", "H H * * *"))
    assert world.job_states["b"].due == world.jobs["b"].schedule.next_after(int(NOON))


def test_a_job_that_matters_is_not_removed_in_silence(make_world):
    world = make_world(job("a", "* * * * *", "50") + job("idle", "@manual"))
    world.wait(70)
    world.ask(orders.Pause, "a", FOREVER)
    world.reload(job("b", "@daily", "3"))
    assert warnings(world) == [
        ("a", "was removed while paused and running, and no new job matches it")
    ]
    world.reload(job("c", "@daily", "4", "was=a"))
    assert world.job_states["c"].paused_until == FOREVER


def test_a_was_that_names_a_loaded_job_is_said(make_world):
    world = make_world(job("a", "@daily"))
    world.reload(job("a", "@daily") + job("b", "@daily", "1", "was=a"))
    assert [name for name, _ in warnings(world)] == ["b"]


def end_on_an_outdated_node(trigger, options):
    """Rename a job while it runs, and let the run fail on a node that knows only the old name."""
    world = World(job("a", trigger, "80 1", options))
    world.wait(70)
    old_jobs, core = world.jobs, world.scheduler.core
    world.reload(job("b", trigger, "80 1", options))
    world.scheduler.see(View((core.node,), claims=False))
    core.load(old_jobs)
    world.wait(75)
    return world


def test_an_outdated_node_retries_the_run_and_refuses_the_old_name():
    world = end_on_an_outdated_node("* * * * *", "retries=1")
    assert world.states("b") == ["failed", "queued"]
    assert "is now named 'b'" in world.ask(orders.Pause, "a", FOREVER).error


def test_a_delay_goes_on_after_its_run_has_ended_on_an_outdated_node():
    world = end_on_an_outdated_node("@delay 1m", "")
    assert world.loud == [("b", "failing")]
    world.scheduler.see(View())
    world.scheduler.core.load(world.jobs)
    world.send()
    world.wait(70)
    assert world.states("b") == ["failed", "running"]
