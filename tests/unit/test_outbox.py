"""The outbox on a virtual clock, with pretend processes."""

import gc
import threading
from types import SimpleNamespace

import pytest

from pycron.clock import Now
from pycron.model.output import STDOUT
from pycron.model.process import Exit, Process
from pycron.notify import outbox
from pycron.notify.queue import Delivery, Message
from pycron.notify.sender import Sender
from pycron.process import helpers


class Post:
    """A message whose job's name starts with `dead` is never answered, and `refused` fails."""

    def __init__(self):
        self.now, self.live, self.peak, self.is_program_away = 1000.0, [], 0, False
        self.done, self.warnings = [], []
        self.helpers = helpers.Helpers(self)
        self.outbox = outbox.Outbox(
            self.helpers, 10_000, lambda key, text: self.warnings.append(text)
        )

    def send(self, job, *, target=None, is_request=False, size=1, tries=440, kind="alert"):
        line = job.encode() + b"\n"
        process = Process(["request"], {}) if is_request else Process(["hook"], {}, stdin=line)
        delivery = Delivery(lambda: process, size, line if is_request else b"")

        def done(failure):
            self.done.append((job, failure))

        self.outbox.send(Message(kind, job, target or job, delivery, tries, done))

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
            for part in (self.helpers, self.outbox):
                if part.deadline(now := Now(0, self.now)) <= self.now:
                    part.work(now)
            for child in list(self.live):
                if ending := self._step(child):
                    self.live.remove(child)
                    child.exit(ending)

    def _step(self, child):
        if self.is_program_away or child.is_ended:
            return Exit(signal=15) if child.is_ended else Exit(127)
        jobs = child.process.stdin.split()
        if jobs[0].startswith(b"refused"):
            return Exit(1)
        for number, job in enumerate(jobs):
            if child.process.argv == ["request"] and not job.startswith(b"dead"):
                child.tell(STDOUT, b"%d \n" % number)
        return None if any(job.startswith(b"dead") for job in jobs) else Exit(0)


@pytest.fixture
def post(monkeypatch):
    post = Post()
    for module in (outbox, helpers):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: post.now))
    return post


@pytest.mark.parametrize("head_start", [0, 3, 31, 45])
@pytest.mark.parametrize("is_request", [True, False])
def test_forty_dead_targets_do_not_delay_a_healthy_one(post, is_request, head_start):
    for number in range(40):
        post.send(f"dead{number}", is_request=is_request)
    post.wait(head_start)
    post.send("healthy", is_request=is_request)
    post.wait(1.6)
    assert post.done == [("healthy", None)]


def test_requests_that_trickle_in_and_hang_share_a_few_processes(post):
    for number in range(600):
        post.send(f"dead{number}", is_request=True)
        post.wait(0.1)
    post.send("healthy", is_request=True)
    post.wait(3)
    assert (post.done, post.peak < 30) == ([("healthy", None)], True)


def test_a_dead_target_takes_one_process_however_much_waits_for_it(post):
    for number in range(300):
        post.send(f"dead{number}", target="one")
    post.wait(3)
    post.send("healthy")
    post.wait(0.1)
    assert (post.done, post.peak) == ([("healthy", None)], 2)


def test_hung_hooks_that_fill_the_pool_delay_a_first_try_by_one_timeout_and_no_url(post):
    for number in range(300):
        post.send(f"dead{number}")
    post.wait(200)
    post.send("hook")
    post.send("url", is_request=True)
    post.wait(0.1)
    assert post.done == [("url", None)]
    post.wait(31)
    assert (post.done[1:], post.peak) == ([("hook", None)], 64 + 1)


@pytest.mark.parametrize(("count", "size"), [(10_100, 1), (80, 1 << 20)])
def test_a_flood_pushes_out_only_its_own_oldest_messages_and_says_so(post, count, size):
    for _ in range(3):
        post.send("dead-quiet")
    for number in range(count):
        post.send(f"dead-loud{number}", target="loud", size=size)
    post.wait(0.1)
    assert 10 < len(post.done) < 110
    assert [job for job, _ in post.done] == [f"dead-loud{n}" for n in range(len(post.done))]
    assert "too many alerts wait: dropping dead-loud" in post.warnings[0]


def test_a_flood_of_pings_to_ever_new_targets_is_bounded_and_pushes_out_no_alert(post):
    for _ in range(3):
        post.send("dead-quiet", is_request=True)
    for number in range(10_100):
        post.send(f"dead-loud{number}", is_request=True, kind="ping")
    post.wait(0.1)
    assert [job[:9] for job, _ in post.done] == ["dead-loud"] * 100


@pytest.mark.parametrize(("options", "seconds"), [({"is_request": True}, 3), ({"target": 1}, 101)])
def test_a_burst_from_thousands_of_jobs_loses_nothing(post, options, seconds):
    for number in range(2000):
        post.send(f"job{number}", **options)
    post.wait(seconds)
    assert post.done == [(f"job{number}", None) for number in range(2000)]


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
def test_messages_that_are_refused_for_good_are_passed_and_given_up(post, head_start):
    post.send("refused", target="one")
    post.wait(head_start)
    for job in ("refused-too", "a", "b"):
        post.send(job, target="one")
    post.wait(10)
    assert post.done == [("a", None), ("b", None)]
    post.wait(8 * 600)
    assert post.done[2:] == [("refused", "exit 1")]


def test_a_message_whose_try_to_pass_met_an_outage_gets_another(post):
    post.send("refused", target="one")
    post.wait(100)
    post.is_program_away = True
    post.send("a", target="one")
    post.wait(10)
    post.is_program_away = False
    post.wait(130)
    assert post.done == [("a", None)]


def test_an_unexpected_error_in_starting_a_delivery_is_reported_and_retried(post, monkeypatch):
    failures, start = [], post.start
    monkeypatch.setattr(threading, "excepthook", lambda death: failures.append(death.exc_type))
    post.start = lambda *arguments: start(*arguments) if failures else 1 / 0
    post.send("job")
    post.wait(4)
    assert (post.done, failures) == ([("job", None)], [ZeroDivisionError])


@pytest.mark.parametrize("seconds", [1, 20, 2000])
def test_an_outage_keeps_the_order_and_loses_nothing(post, seconds):
    post.is_program_away = True
    for job in "abc":
        post.send(job, target="one")
    post.wait(seconds)
    post.is_program_away = False
    post.send("d", target="one")
    post.wait(3)
    assert post.done == [(job, None) for job in "abcd"]


def test_new_messages_do_not_use_up_the_tries_of_the_oldest(post):
    post.is_program_away = True
    for number in range(50):
        post.send(f"job{number}", target="one", tries=10)
        post.wait(1)
    assert not post.done


def test_deliveries_leave_nothing_for_the_collector(post):
    """The scheduler runs it seldom."""
    gc.collect()
    for number in range(20):
        post.send(f"job{number}")
    post.wait(2)
    assert len(post.done) == 20
    assert not any(isinstance(each, Sender) for each in gc.get_objects())
