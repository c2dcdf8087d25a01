"""Finding the master through Redis Sentinels, which watch it and replace it if it fails."""

import contextlib
import queue
import ssl
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import redis
from redis.sentinel import SentinelManagedSSLConnection

from pycron.cluster.errors import RedisAwayError, SetupError
from pycron.runtime.worker import start_thread

_TIMEOUT = 0.5  # a silent Sentinel must not hold up the others' answers for long
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a certificate of another host, or another address


class _Answer(NamedTuple):
    """One Sentinel's view of the master. Of two answers, the greater is the better informed."""

    epoch: int  # every failover raises it
    is_master_up: bool
    address: tuple[str, int]


class _TlsConnection(SentinelManagedSSLConnection):
    """Accepts a master whose certificate is for its own address, or for one of the Sentinels.

    By default, Sentinels name the master by its IP address, which few certificates list. It is safe
    to accept a Sentinel's name instead, since whoever holds a Sentinel's certificate is already
    trusted to say who the master is.
    """

    def __init__(self, sentinel_names: Sequence[str], **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._sentinel_names = sentinel_names
        self._expected_name = ""  # the name to look for on the certificate, in the current try

    def _connect(self) -> Any:
        """Connect, trying each acceptable name in turn until one is on the certificate."""
        for name in dict.fromkeys([self.host, *self._sentinel_names]):
            self._expected_name = name
            try:
                return super()._connect()  # type: ignore[no-untyped-call]
            except ssl.SSLCertVerificationError as error:
                if error.verify_code not in _WRONG_NAME:
                    raise
        raise SetupError(
            f"Sentinel names the master {self.host}, which is not on the master's certificate; "
            "have the Sentinels monitor it by name, with resolve-hostnames and announce-hostnames, "
            "or add ssl_check_hostname=false to the URL to accept any name from its authority"
        )

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        """Start TLS, checking the certificate for the expected name and not for the address."""
        # redis-py has one attribute for where to connect and for the name to check.
        address = self.host
        self.host = self._expected_name
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = address


class Sentinels:
    """Finds the master, and has the `pool` of connections to it.

    It replaces redis-py's `Sentinel`, which raises the same error for every failure, and so hides
    a wrong password or service name.
    """

    def __init__(
        self, hosts: Sequence[tuple[str, int]], service: str, is_tls: bool, options: dict[str, Any]
    ) -> None:
        """Make a client for each Sentinel, and a pool for the master. Nothing is connected yet.

        `options` are redis-py's for the master, and may also have the Sentinels' login.
        """
        # The class that redis-py picks for a `rediss` URL knows nothing of Sentinels.
        options = {name: value for name, value in options.items() if name != "connection_class"}
        # The Sentinels have their own login and timeouts, and share the master's TLS settings.
        sentinel_options = {
            "username": options.pop("sentinel_username", None),
            "password": options.pop("sentinel_password", None),
            "socket_timeout": _TIMEOUT,
            "socket_connect_timeout": _TIMEOUT,
        }
        shared_prefixes = ("ssl_", "retry", "protocol", "decode_responses")
        sentinel_options |= {
            name: value for name, value in options.items() if name.startswith(shared_prefixes)
        }
        self._clients: list[Any] = [
            redis.Redis(*host, ssl=is_tls, **sentinel_options) for host in hosts
        ]
        self._service = service
        self._is_looking = threading.Lock()
        if is_tls:
            options["connection_class"] = _TlsConnection
            options["sentinel_names"] = [name for name, _ in hosts]
        # The pool calls this object's `discover_master` to find where to connect.
        self.pool: Any = redis.SentinelConnectionPool(service, self, **options)  # type: ignore[no-untyped-call]

    def discover_master(self, service: str) -> tuple[str, int]:
        """Return the master's address, as the best informed Sentinel has it.

        All are asked, since one that is cut off from the rest goes on naming the old master.
        """
        answers, errors = self._ask_all(service)
        if answers:
            return max(answers).address
        refusal = next((each for each in errors if each.is_refusal), None)
        if not refusal:
            raise errors[0]
        # Raise the refusal, since its text says what to mend. But mark it as final only if every
        # Sentinel refused: a Sentinel that is just unreachable may answer later.
        refusal.is_refusal = all(each.is_refusal for each in errors)
        raise refusal

    def _ask_all(self, service: str) -> tuple[list[_Answer], list[RedisAwayError]]:
        """Ask every Sentinel at once, and return the answers and the errors that come in time."""
        replies: queue.SimpleQueue[_Answer | RedisAwayError] = queue.SimpleQueue()
        for client in self._clients:
            ask = partial(_ask, client, service, replies.put)
            try:
                start_thread("sentinel", ask)
            except RuntimeError:  # no thread can be started, as when a job has used them all up
                ask()
        answers: list[_Answer] = []
        errors: list[RedisAwayError] = []
        with contextlib.suppress(queue.Empty):
            for _ in self._clients:
                # Wait for the first answer, and then only briefly for each further one.
                reply = replies.get(timeout=_TIMEOUT if answers else None)
                if isinstance(reply, _Answer):
                    answers.append(reply)
                else:
                    errors.append(reply)
        return answers, errors

    def look_for_move(self, address: tuple[str, int], on_move: Callable[[], None]) -> None:
        """Ask the Sentinels in the background, and call `on_move` if the master has left `address`.

        The Sentinels must be asked, because a master that is cut off from them does not know that
        it was replaced. Asking in the background keeps unreachable Sentinels from delaying
        commands.
        """

        def look() -> None:
            try:
                with contextlib.suppress(RedisAwayError):
                    if self.discover_master(self._service) != address:
                        on_move()
            finally:
                self._is_looking.release()

        if self._is_looking.acquire(blocking=False):  # one look at a time
            start_thread("sentinel", look)

    def close(self) -> None:
        for client in self._clients:
            client.close()


def _ask(client: Any, service: str, reply: Callable[[_Answer | RedisAwayError], None]) -> None:
    """Ask one Sentinel, and call `reply` exactly once, with its answer or with the error."""
    try:
        reply(_query_master(client, service))
    except Exception as error:  # whatever it is, a thread is waiting to hear of it
        reply(RedisAwayError(error, is_sentinel=True))


def _query_master(client: Any, service: str) -> _Answer:
    """Return what one Sentinel says of the service's master.

    One command gives the address. Another gives the details by which answers are ranked.
    """
    details = {}
    with contextlib.suppress(redis.ResponseError):  # an ACL may allow only the next command
        flat = client.execute_command("SENTINEL", "MASTER", service)
        details = dict(zip(flat[::2], flat[1::2], strict=True))
    # During a failover, only this command already names the promoted replica.
    found = client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
    if not found:
        fix = "end the URL with the name in its `sentinel monitor` line"
        raise SetupError(f"Sentinel has no service {service}; {fix}")
    flags = set(details.get("flags", "").split(","))
    return _Answer(
        epoch=int(details.get("config-epoch", 0)),
        # "s_down" says that this Sentinel gets no answer from the master.
        is_master_up=not flags & {"s_down", "disconnected"},
        address=(found[0], int(found[1])),
    )
