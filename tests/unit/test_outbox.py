"""The outbox on a virtual clock, with pretend processes."""

import gc
from types import SimpleNamespace

import pytest

from pycron.clock import Now
from pycron.model.output import STDOUT
from pycron.model.process import Exit, Process
from pycron.notify import outbox
from pycron.notify.backlog import Address, Delivery, Message


class Post:
    """A message whose job's name starts with `dead` is never answered."""

    capacity = 10_000

    def __init__(self):
        self.now, self.live, self.peak, self.is_program_away = 1000.0, [], 0, False
        self.done, self.warnings = [], []
        self.outbox = outbox.Outbox(self, lambda key, text: self.warnings.append(text))

    def send(
        self, job, *, is_request=False, route=None, size=1, tries=440, is_of_task=False, queue=None
    ):
        line = job.encode() + b"\n"
        process = Process(["request"], {}) if is_request else Process(["hook"], {}, stdin=line)
        delivery = Delivery(lambda: process, route or job, size, line * is_request)

        def done(failure):
            self.done.append((job, failure))

        self.outbox.send(Message(Address("alert", job), delivery, tries, done, is_of_task, queue))

    def start(self, process, on_output, on_exit):
        child = SimpleNamespace(process=process, tell=on_output, exit=on_exit, is_ended=False)
        self.live.append(child)
        self.peak = max(self.peak, len(self.live))
        return child

    def end(self, child, kill_after):
        child.is_ended = True

    def wait(self, seconds):
        for _ in range(round(seconds * 20)):
            self.now += 0.05
            if self.outbox.deadline(now := Now(0, self.now)) <= self.now:
                self.outbox.work(now)
            for child in list(self.live):
                if ending := self._step(child):
                    self.live.remove(child)
                    child.exit(ending)

    def _step(self, child):
        if self.is_program_away or child.is_ended:
            return Exit(signal=15) if child.is_ended else Exit(127)
        jobs = child.process.stdin.split()
        if jobs == [b"refused"]:
            return Exit(1)
        for number, job in enumerate(jobs):
            if child.process.argv == ["request"] and not job.startswith(b"dead"):
                child.tell(STDOUT, b"%d \n" % number)
        return None if any(job.startswith(b"dead") for job in jobs) else Exit(0)


@pytest.fixture
def post(monkeypatch):
    post = Post()
    monkeypatch.setattr(outbox, "time", SimpleNamespace(monotonic=lambda: post.now))
    return post


@pytest.mark.parametrize("head_start", [0, 3, 31, 45])
@pytest.mark.parametrize(("is_request", "route"), [(True, "one"), (False, "one"), (False, None)])
def test_forty_dead_targets_do_not_delay_a_healthy_one(post, is_request, route, head_start):
    for number in range(40):
        post.send(f"dead{number}", is_request=is_request, route=route)
    post.wait(head_start)
    post.send("healthy", is_request=is_request, route=route)
    post.wait(1.6)
    assert post.done == [("healthy", None)]


def test_requests_that_trickle_in_and_hang_share_a_few_processes(post):
    for number in range(600):
        post.send(f"dead{number}", is_request=True, route="one")
        post.wait(0.1)
    post.send("healthy", is_request=True, route="one")
    post.wait(3)
    assert (post.done, post.peak < 30) == ([("healthy", None)], True)


def test_a_hook_that_hangs_for_hundreds_of_jobs_leaves_room_for_another(post):
    for number in range(300):
        post.send(f"dead{number}", route="one")
    post.wait(3)
    post.send("healthy")
    post.wait(0.1)
    assert post.done == [("healthy", None)]


def test_hung_hooks_that_fill_the_pool_give_way(post):
    for number in range(100):
        post.send(f"dead{number}")
    post.send("healthy")
    post.wait(9)
    assert (post.done, post.peak) == ([("healthy", None)], 64)


@pytest.mark.parametrize(("count", "size"), [(1100, 1), (30, 1 << 20)])
@pytest.mark.parametrize("of_tasks", [False, True])
def test_a_flood_pushes_out_only_its_own_messages_and_says_so(post, count, size, of_tasks):
    for _ in range(3):
        post.send("dead-quiet")
    for number in range(count):
        post.send(f"dead-loud{number if of_tasks else ''}", size=size, is_of_task=of_tasks)
    post.wait(0.1)
    assert {job[:9] for job, _ in post.done} == {"dead-loud"}
    assert "too many alerts wait: dropping dead-loud" in post.warnings[0]


def test_a_burst_from_thousands_of_jobs_loses_nothing(post):
    for number in range(2000):
        post.send(f"job{number}", is_request=True, route="one")
    post.wait(3)
    assert [failure for _, failure in post.done] == [None] * 2000


def test_giving_up_and_stopping_are_said(post):
    post.send("dead", tries=2)
    post.send("dead2")
    post.wait(70)
    post.outbox.close(post.now)
    assert any(text.startswith("gave up on the alert for dead: no ans") for text in post.warnings)
    assert post.warnings[-1] == "stopping with 1 alert undelivered"


def test_a_request_outlasts_an_upgrade(post):
    post.is_program_away = True
    post.send("ping", is_request=True, tries=3)
    post.wait(20)
    post.is_program_away = False
    post.wait(20)
    assert post.done == [("ping", None)]


@pytest.mark.parametrize("head_start", [0, 2000])
def test_a_message_that_is_refused_for_good_is_overtaken(post, head_start):
    post.send("refused", queue="target")
    post.wait(head_start)
    post.send("next", queue="target")
    post.wait(4)
    assert post.done == [("next", None)]
    post.wait(300)
    assert post.done[1][0] == "refused"


def test_an_outage_keeps_the_order_and_loses_nothing(post):
    post.is_program_away = True
    for job in "abc":
        post.send(job, queue="target")
    post.wait(20)
    post.is_program_away = False
    post.wait(20)
    assert post.done == [(job, None) for job in "abc"]


def test_deliveries_leave_nothing_for_the_collector(post):
    """The scheduler runs it seldom."""
    gc.collect()
    for number in range(20):
        post.send(f"job{number}")
    post.wait(2)
    assert len(post.done) == 20
    assert not any(isinstance(each, outbox._Carrier) for each in gc.get_objects())
