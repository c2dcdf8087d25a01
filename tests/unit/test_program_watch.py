"""A program that has gone: real files, and a virtual clock."""

import errno
import os
import threading
import time
from queue import SimpleQueue

import pytest

from pycron.clock import Now
from pycron.core.actions import Report
from pycron.core.core import Node
from pycron.diagnostics.program_files import ProgramFiles, Rights, Verdict
from pycron.diagnostics.program_survey import Survey
from pycron.diagnostics.program_watch import ProgramWatch
from pycron.environment import Environments
from pycron.journal.programs import ProgramRecord
from pycron.model import named
from pycron.model.concern import Concern, Trouble, Watch
from pycron.model.history import Entry
from pycron.model.job import Job, definition_of
from pycron.model.options import DEFAULTS
from pycron.model.reason import Why
from pycron.model.run import FAILED, SUCCEEDED, Run
from pycron.model.state import JobState
from pycron.schedule.triggers import Manual
from pycron.schedule.zones import get_zone
from pycron.shell.programs import Program

MINUTE, HOUR = 60, 3600


class World:
    def __init__(self, folder):
        self.folder = folder
        self.jobs, self.states, self.stored = {}, {}, {}
        self.writes = self.rounds = self.seconds = 0
        self.posted = SimpleQueue()
        self.restart()

    @property
    def now(self):
        return Now(time.time() + 10 + self.seconds, self.seconds)

    @property
    def faults(self):
        texts = [each.text for each in self.watch.faults.values()]
        return [text.replace(f"{self.folder}/", "").removeprefix("the program ") for text in texts]

    def restart(self):
        self.watch = ProgramWatch(
            Survey(Environments(), str(self.folder), ProgramFiles(timeout=0.2)),
            node=Node(token="here", name="node", max_parallel=1, max_tasks=1),
            here="",
            jobs=lambda: self.jobs,
            state_of=lambda name: self.states.get(name, JobState(name)),
            store=self.store,
            post=self.posted.put,
        )
        records = {name: named.loads(ProgramRecord, text) for name, text in self.stored.items()}
        self.watch.begin(records, self.now)

    def store(self, name, record):
        self.writes += 1
        self.stored[name] = record and named.dumps(record)
        if not record:
            del self.stored[name]

    def make(self, name, mode=0o755):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.touch()
        path.chmod(mode)
        return path

    def load(self, command, name="a", variables=None, program=None, **options):
        job = Job(name, "@manual", Manual(), get_zone("UTC"), command, DEFAULTS._replace(**options))
        self.jobs = self.jobs | {name: job._replace(variables=variables or {}, program=program)}
        self.wait(0)

    def succeed(self, name="a", **changes):
        job, at = self.jobs[name], self.now.wall
        run = Run(1, 1, name, at, state=SUCCEEDED, owner="here", ended_at=at)
        run = run._replace(definition=definition_of(job).digest)._replace(**changes)
        self.watch.ended(Report(Entry(run), job))
        self.wait(1)

    def wait(self, seconds):
        end = self.seconds + seconds
        while (due := self.watch.deadline(self.now)) <= end:
            self.seconds = max(self.seconds, due)
            self.watch.work(self.now)
            if self.watch.deadline(self.now) == float("inf"):
                self.rounds += 1
                self.posted.get(timeout=20)()
        self.seconds = end


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def lost(world):
    """A world whose one job has lost its program."""
    program = world.make("run")
    world.load("./run")
    world.succeed()
    program.unlink()
    world.wait(HOUR)
    assert world.faults == ["run does not exist; it is needed by a"]
    return world


@pytest.mark.parametrize(
    "command",
    [
        "$APP/x",
        "cd $APP && nice ./x | cat",
        "sh -e app/x",
        "true; flock -n l $APP/x",
        ("env", "app/x"),
    ],
)
def test_a_program_that_is_deleted_is_a_fault_within_the_hour(world, command):
    program = world.make("app/x")
    words = command if isinstance(command, tuple) else None
    world.load(str(command), variables={"APP": str(program.parent)}, program=words)
    world.succeed()
    world.wait(61)
    program.unlink()
    world.wait(HOUR)
    assert world.faults == ["app/x does not exist; it is needed by a"]


def test_it_takes_two_misses_five_minutes_apart(world):
    program = world.make("run")
    world.load("./run")
    world.succeed()
    program.unlink()
    world.wait(2 * MINUTE)
    world.load("true", name="other")  # a reload brings a look forward
    assert not world.faults
    world.make("run")
    world.wait(10 * MINUTE)
    program.unlink()
    world.wait(42 * MINUTE)
    assert not world.faults
    world.wait(5 * MINUTE)
    assert world.faults


def test_a_script_need_not_be_executable_but_a_program_must(world):
    script, program, other = world.make("script"), world.make("run"), world.make("other")
    world.load("sh script; ./run; ./other")
    world.succeed()
    script.chmod(0o644)
    program.chmod(0o644)
    other.unlink()
    other.mkdir()
    world.wait(HOUR)
    assert world.faults == [
        "other is not a regular file; it is needed by a",
        "run is not executable; it is needed by a",
    ]


def test_the_rights_are_those_of_the_jobs_user(world):
    path = world.make("run", 0o750)
    program, file = Program(str(path), 0, None, None), path.stat()
    users = Rights(file.st_uid + 1, frozenset([file.st_gid])), Rights(file.st_uid + 1, frozenset())
    verdicts = [ProgramFiles().judge(program, each) for each in users]
    assert verdicts == [Verdict.RUNNABLE, Verdict.NOT_EXECUTABLE]


def test_one_on_path_has_gone_only_if_it_is_nowhere_on_it(world):
    first = world.make("one/tool")
    world.load("tool", variables={"PATH": f"{world.folder}/one:{world.folder}/two"})
    world.succeed()
    first.unlink()
    second = world.make("two/tool")
    world.wait(HOUR)
    assert not world.faults
    second.unlink()
    world.wait(HOUR)
    assert world.faults == ["tool is not on the job's PATH; it is needed by a"]


@pytest.mark.parametrize(
    "run",
    [
        {"state": FAILED},
        {"owner": "elsewhere"},
        {"definition": 1},
        {"scheduled_at": time.time() - 9},
    ],
)
def test_only_a_success_here_counts_and_only_what_was_there_before_its_slot(world, run):
    program = world.make("run")
    world.load("./run")
    world.succeed(**run)
    program.unlink()
    world.wait(HOUR)
    assert not world.faults


def test_one_that_a_deploy_has_just_replaced_still_counts(world):
    program = world.make("run")
    world.load("./run")
    world.succeed()
    world.wait(HOUR)
    world.succeed(scheduled_at=0)
    program.unlink()
    world.wait(HOUR)
    assert world.faults


def test_one_that_an_env_file_has_moved_has_not_gone(world):
    old, env = world.make("v1/run"), world.folder / "env"
    env.write_text(f"APP={old.parent}")
    world.load("$APP/run", env_file=(str(env),))
    world.succeed()
    env.write_text(f"APP={world.make('v2/run').parent}")
    old.unlink()
    world.wait(HOUR)
    assert not world.faults


def test_no_secret_is_shown_or_stored(world):
    program = world.make("hunter2two/run")
    world.load("$APP/run", variables={"APP": str(program.parent), "A_TOKEN": "hunter2two"})
    world.succeed()
    program.unlink()
    world.wait(HOUR)
    assert world.faults == ["***/run does not exist; it is needed by a"]
    assert "hunter" not in str([world.stored, world.watch.faults])


def test_a_failing_job_raises_nothing_but_keeps_what_it_has_raised(lost):
    program = lost.make("other")
    lost.load("./other", name="b")
    lost.succeed("b")
    for name in "ab":
        concern = Concern(Trouble.FAILING, name, Why.DIED(), 0)
        lost.states[name] = JobState(name, watch=Watch(concerns=(concern,)))
    program.unlink()
    lost.wait(2 * HOUR)
    assert lost.faults == ["run does not exist; it is needed by a"]


@pytest.mark.parametrize("cure", ["return", "success", "edit", "disable", "remove"])
def test_what_clears_it(lost, cure):
    if cure == "return":
        lost.make("run")
        lost.wait(5 * MINUTE)
    elif cure == "success":
        lost.succeed()
    elif cure == "remove":
        lost.jobs = {}
        lost.wait(0)
    else:
        lost.load("./run -v" if cure == "edit" else "./run", enabled=cure == "edit")
    assert not lost.faults
    assert bool(lost.stored) == (cure == "return")


def test_a_restart_has_the_fault_at_once_and_writes_nothing(lost):
    before = lost.faults, lost.writes
    lost.restart()
    assert lost.faults == before[0]
    lost.wait(HOUR)
    assert (lost.faults, lost.writes) == before


def test_a_busy_job_is_noted_twice_an_hour_and_written_once(world):
    world.make("run")
    world.load("./run")
    for _ in range(HOUR - 10):
        world.succeed()
    assert (world.rounds, world.writes) == (4, 1)


def test_there_is_one_fault_for_each_program_and_none_is_pushed_out(lost):
    programs = [lost.make(f"p{number}") for number in range(25)]
    for name in "bcdefgh":
        lost.load("; ".join(map(str, programs)), name=name)
        lost.succeed(name)
    for program in programs:
        program.unlink()
    lost.wait(HOUR)
    assert len(lost.faults) == 20
    assert lost.faults[:2] == [
        "run does not exist; it is needed by a",
        "p0 does not exist; it is needed by b, c, d, e, f and 2 more",
    ]


def test_another_error_neither_raises_nor_clears(lost, monkeypatch):
    lost.make("other")
    lost.load("./other", name="b")
    lost.succeed("b")

    def fail(path):
        raise OSError(errno.EIO, path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", fail)
        lost.wait(2 * HOUR)
    assert lost.faults == ["run does not exist; it is needed by a"]


def test_a_hung_mount_hides_no_other_program_and_holds_two_threads(world, monkeypatch):
    programs = [world.make(f"mount/{number}/run") for number in range(30)] + [world.make("run")]
    world.load("; ".join(map(str, programs)))
    world.load("./run", name="b")
    world.succeed()
    world.succeed("b")
    programs[-1].unlink()
    asked, lstat, mended = [], os.lstat, threading.Event()

    def hang(path):
        asked.append(path)
        if path.startswith(f"{world.folder}/mount"):
            mended.wait(20)
        return lstat(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", hang)
        world.wait(2 * MINUTE)
        assert asked.count(str(programs[-1])) == 1
        world.wait(5 * HOUR)
        mended.set()
    assert world.faults == ["run does not exist; it is needed by a and b"]
    assert sum(path.startswith(f"{world.folder}/mount") for path in asked) == 2


def test_a_job_that_succeeds_without_its_program_does_not_need_it(world):
    program = world.make("run")
    world.load("./run; true")
    world.succeed()
    program.unlink()
    world.wait(2 * MINUTE)
    world.succeed()  # after the first miss, and sooner than its next note is due
    world.wait(HOUR)
    assert not world.faults


def test_a_lost_program_stays_lost_when_its_job_is_renamed(lost):
    lost.jobs = {"b": lost.jobs["a"]._replace(name="b")}
    lost.wait(1)
    assert lost.faults == ["run does not exist; it is needed by b"]
    assert list(lost.stored) == ["b"]
