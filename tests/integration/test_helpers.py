"""The scheduler's helper processes and its listeners, with real processes and sockets."""

import errno
import socket
from types import SimpleNamespace

import pytest

from pycron.clock import NEVER, Now, read_clocks
from pycron.model.process import Process
from pycron.process.helpers import HelperEnding, Helpers
from pycron.process.supervisor import Supervisor
from pycron.runtime.listener import Listener, PendingClients
from pycron.runtime.poller import Poller
from tests.harness import is_gone, until


class Bench:
    def __init__(self):
        self.poller = Poller()
        self.supervisor = Supervisor(self.poller)
        self.helpers = Helpers(self.supervisor)
        self.endings = []

    def start(self, script, **keywords):
        process = Process(["/bin/sh", "-c", script], {})
        return self.helpers.start(process, self.endings.append, **keywords)

    def turn_until(self, check):
        def turn():
            self.poller.poll(0.01)
            self.supervisor.reap()
            self.helpers.work(read_clocks())
            return check()

        return until(turn, every=0)


@pytest.mark.parametrize(
    ("script", "failure"),
    [
        ("echo answer", None),
        ("echo first >&2; echo last >&2; echo answer; exit 3", "last"),
        ("echo answer; exit 3", "exit 3"),
        ("echo answer; kill -9 $$", "signal 9"),
    ],
)
def test_a_helper_fails_with_its_last_words_and_never_with_its_answer(script, failure):
    bench, answer = Bench(), bytearray()
    bench.start(script, on_stdout=answer.extend)
    assert bench.turn_until(lambda: bench.endings) == [HelperEnding(failure)]
    assert answer == b"answer\n"


def test_a_helper_that_outlasts_its_timeout_is_ended_and_reported_once():
    bench, pid = Bench(), bytearray()
    bench.start("echo $$; exec sleep 60", timeout=0.5, on_stdout=pid.extend)
    bench.turn_until(lambda: bench.endings)
    assert is_gone(int(pid))
    assert bench.helpers.deadline(read_clocks()) == NEVER
    assert bench.endings == [HelperEnding("no answer in 0.5s", timed_out=True)]


def test_a_helper_that_cannot_be_ended_is_given_up():
    unkillable = SimpleNamespace(start=lambda *_: object(), end=lambda *_: None)
    helpers, endings = Helpers(unkillable), []
    helpers.start(Process(["hung"], {}), endings.append, timeout=30)
    for _ in range(2):
        assert not endings
        helpers.work(Now(0, helpers.deadline(read_clocks())))
    assert endings == [HelperEnding("no answer in 30s", timed_out=True)]
    assert helpers.deadline(read_clocks()) == NEVER


def test_past_the_limit_the_oldest_silent_client_is_closed():
    pending = PendingClients(Poller(), limit=2)
    pairs = [socket.socketpair() for _ in range(3)]
    for ours, _ in pairs:
        pending.add(ours, lambda: None)
    assert [ours.fileno() >= 0 for ours, _ in pairs] == [False, True, True]
    for pair in pairs:
        for end in pair:
            end.close()


def test_a_listener_that_is_out_of_descriptors_rests_until_it_is_resumed():
    class Exhausted(socket.socket):
        tries = 0

        def accept(self):
            self.tries += 1
            raise OSError(errno.EMFILE, "Too many open files")

    poller = Poller()
    with Exhausted() as bound:
        bound.bind(("127.0.0.1", 0))
        bound.listen()
        listener = Listener(bound, poller, on_accept=None)
        with socket.create_connection(bound.getsockname()):
            for expected in (1, 2):
                listener.resume()
                for _ in range(5):
                    poller.poll(0.01)
                assert bound.tries == expected
