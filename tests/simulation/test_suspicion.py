"""The signs of a false success, what `ack --normal` teaches, and refusals by a lock."""

import zlib

import pytest

from pycron.core import actions
from pycron.model import orders
from pycron.model.evidence import ErrorLine, Evidence
from pycron.model.reason import Why
from pycron.model.run import FOREVER
from tests.simulation.test_concerns import HOUR, HOURLY, MINUTE, NOT_FOUND, in_turn, with_command
from tests.simulation.world import World

SUSPECT = [("a", "suspect")]
REFUSED = "mysqldump: Got error: 2002: at 02:00:01, try 1"


def hourly(*endings, options="", make_world=World, command="x"):
    """Return a world that has run the job once for each ending."""
    world = make_world(with_command(command, options, HOURLY), behave=in_turn(*endings))
    world.wait(len(endings) * HOUR + 50 * MINUTE)
    return world


def then(world, *endings):
    world.behave = in_turn(*endings)
    world.wait(len(endings) * HOUR)
    return world.loud


def took(*seconds):
    return [(each, 0) for each in seconds]


def wrote(*sizes):
    return [(1, 0, Evidence(produced=each)) for each in sizes]


def test_an_error_counts_from_the_first_run_and_other_stderr_never_does():
    assert hourly((1, 0, "Warning: insecure", REFUSED)).loud == SUSPECT
    pulls = [(1, 0)] * 6 + [(1, 0, "From example.org:site", "   1a2b..3c4d  main -> origin/main")]
    assert hourly(*pulls, command="cd site; git pull").alerts == []


def test_ack_only_quiets_and_time_teaches_nothing():
    world = hourly((1, 0, REFUSED))
    world.ask(orders.Ack, "a", FOREVER)
    assert then(world, *[(1, 0, REFUSED)] * 50) == []
    assert [each.kind for each in world.concerns] == ["suspect"]
    then(world, (1, 0))
    assert (world.concerns, world.alerts) == ([], ["suspect", "recovery"])
    assert then(world, (1, 0, REFUSED)) == SUSPECT


def test_a_line_is_taught_by_its_shape_and_its_code(make_world):
    world = hourly((1, 0, REFUSED), make_world=make_world)
    assert world.ask(orders.Teach, "a").lesson.lines
    assert (world.concerns, then(world, (1, 0, REFUSED.replace("01, try 1", "17, try 4")))) == (
        [],
        [],
    )
    assert world.alerts == ["suspect"]
    assert then(world, (1, 0, REFUSED, REFUSED.replace("2002", "1045"))) == SUSPECT
    assert "1045" in world.of("a")[-1].warning
    then(world, (1, 0))
    world.ask(orders.Forget, "a")
    assert then(world, (1, 0, REFUSED)) == SUSPECT


def test_there_must_be_something_to_teach_or_to_forget():
    world = hourly((1, 0))
    assert "not suspect" in str(world.ask(orders.Teach, "a"))
    assert "not been taught" in str(world.ask(orders.Forget, "a"))
    assert then(world, (1, 0, Evidence(unchecked="no answer"))) == SUSPECT
    assert "nothing to teach" in str(world.ask(orders.Teach, "a"))


def test_a_line_that_an_earlier_release_was_taught_stays_normal():
    world = hourly((1, 0))
    checksum = zlib.crc32(NOT_FOUND.replace("1", "0").encode())
    world.scheduler.state.put_watch("a", accepted=(checksum,))
    assert then(world, (1, 0, NOT_FOUND)) == []


@pytest.mark.parametrize(
    ("normal", "last", "options", "is_suspect"),
    [
        ([60, 70, 100, 170, 65], 5.9, "", True),
        ([60, 70, 100, 170, 65], 6, "", False),
        ([60, 70, 100, 170], 1, "", False),
        ([60, 70, 100, 180, 65], 1, "", False),
        ([10] * 5, 0.1, "", False),
        ([10.2] * 5, 0.1, "", True),
        ([1, 60, 60, 60, 60, 60], 1, "", False),
        ([1] + [60] * 20, 1, "", True),
        ([60] * 5, 1, "min-duration=none", False),
        ([], 59, "min-duration=1m", True),
        ([600] * 5, 3, "min-duration=2s", False),
    ],
)
def test_a_run_is_too_quick_only_beside_steady_long_ones(normal, last, options, is_suspect):
    assert hourly(*took(*normal, last), options=options).loud == SUSPECT * is_suspect


def test_a_small_shard_is_not_too_quick():
    behave = lambda run, job: (1 if run.shard else 60, 0)  # noqa: E731
    world = World(with_command("x", "shards=2", HOURLY), behave=behave)
    world.wait(9 * HOUR)
    assert world.alerts == []


@pytest.mark.parametrize(
    ("normal", "odd", "options"),
    [
        (took(*[60] * 5), took(2), ""),
        (took(60), took(2), "min-duration=30s"),
        (wrote(1000), wrote(499), "produces=f"),
    ],
)
def test_a_figure_stays_suspect_until_it_is_taught_and_again_once_forgotten(
    make_world, normal, odd, options
):
    world = hourly(*normal, *odd * 30, options=options, make_world=make_world)
    assert all(run.warning for run in world.of("a")[len(normal) :])
    world.ask(orders.Teach, "a")
    assert then(world, *odd * 3, *normal, *odd) == []
    assert not world.of("a")[-1].warning
    world.ask(orders.Forget, "a")
    assert then(world, *odd) == SUSPECT


def test_a_file_is_compared_with_the_last_normal_one_of_that_name():
    world = hourly(*wrote(1000, 500, 250), options="produces=f")
    assert world.alerts == []
    assert then(world, *wrote(72)) == SUSPECT
    assert world.concerns[0].words == "run 4 counts as a success, but f shrank from 250 B to 72 B"
    world.ask(orders.Teach, "a")
    assert then(world, *wrote(9000, 1000)) == SUSPECT  # only sizes near the taught one are normal
    world.reload(with_command("x", "produces=g", HOURLY))
    assert then(world, *wrote(10)) == []


def test_a_run_that_produced_nothing_fails_and_is_retried():
    missing = Evidence(not_produced=Why.NOT_PRODUCED(file="f"))
    world = World(with_command("x", "retries=1", HOURLY), behave=lambda *_: (1, 0, missing))
    world.wait(HOUR + MINUTE)
    assert (world.states("a"), world.loud) == (["failed"] * 2, [("a", "failing")])


def test_a_line_that_may_be_another_runs_raises_nothing_and_clears_nothing():
    own, shared = ((1, 0, Evidence((ErrorLine(REFUSED, "/log", each),))) for each in (True, False))
    world = hourly(shared)
    assert (world.loud, then(world, own), then(world, shared)) == ([], SUSPECT, SUSPECT)
    assert REFUSED in world.concerns[0].words
    assert not any(REFUSED in note.text for note in world.notes)


def test_a_log_that_cannot_be_read_clears_no_doubt_that_came_from_it():
    unread = (1, 0, Evidence(unread_log="/log could not be read"))
    world = hourly(unread, (1, 0, REFUSED), unread)
    assert world.loud == []
    assert then(world, (1, 0, Evidence((ErrorLine(REFUSED, "/log"),))), unread, unread) == SUSPECT
    assert then(world, (1, 0)) == []


def test_a_taught_duration_does_not_cover_a_far_shorter_one():
    world = hourly(*took(*[600] * 5, 20))
    world.ask(orders.Teach, "a")
    assert then(world, *took(0.1)) == SUSPECT


def test_a_run_that_fails_just_as_it_is_killed_is_not_retried():
    world = World(with_command("x", "retries=1", "@reboot"), behave=lambda *_: (9, 1))
    world.decide([orders.Kill("a")])  # the process is past stopping
    world.wait(MINUTE)
    assert world.states("a") == ["failed"]


def test_trying_a_job_by_hand_never_makes_it_flap():
    world = World(with_command("x", trigger="@manual"), behave=in_turn(*[(1, 1), (1, 0)] * 5))
    for _ in range(10):
        world.ask(orders.Trigger, "a")
        world.wait(MINUTE)
    assert world.alerts == ["failure", "recovery"] * 5


def test_flock_has_refused_only_while_the_earlier_run_is_alive():
    behave = in_turn((150, 0), then=(0, 1))
    world = World(with_command("flock -n l x >> log 2>&1"), behave=behave)
    world.wait(3 * MINUTE + 10)
    assert [str(run.reason) for run in world.of("a")[1:]] == [
        "flock refused, since run 1 was still going"
    ] * 2
    assert world.seen[actions.Alert] == []
    world.wait(MINUTE)
    assert (world.loud, world.alerts) == ([("a", "failing")], ["failure"])


def test_a_later_run_is_no_proof_that_flock_refused():
    world = World(with_command("flock -n l x"), behave=in_turn((61, 1), (99, 0)))
    world.wait(2 * MINUTE + 10)
    assert world.loud == [("a", "failing")]
