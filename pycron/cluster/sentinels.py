"""Asking Sentinels which server is the master."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import redis

from pycron.cluster.errors import RedisAwayError, SetupError
from pycron.runtime.worker import start_thread

_TIMEOUT = 0.5  # a silent Sentinel must not hold up asking the next


class Sentinels:
    """Stands in for redis-py's `Sentinel`, whose one error hides a wrong password or service."""

    def __init__(
        self, hosts: Sequence[tuple[str, int]], service: str, is_tls: bool, options: dict[str, Any]
    ) -> None:
        options = {name: value for name, value in options.items() if name != "connection_class"}
        own = {
            "username": options.pop("sentinel_username", None),
            "password": options.pop("sentinel_password", None),
            "socket_timeout": _TIMEOUT,
            "socket_connect_timeout": _TIMEOUT,
        }
        shared = ("ssl_", "retry", "protocol", "decode_responses")
        own |= {name: value for name, value in options.items() if name.startswith(shared)}
        self._clients: list[Any] = [redis.Redis(*host, ssl=is_tls, **own) for host in hosts]
        self._service = service
        self._is_looking = threading.Lock()
        self.pool: Any = redis.SentinelConnectionPool(service, self, ssl=is_tls, **options)  # type: ignore[no-untyped-call]

    def discover_master(self, service: str) -> tuple[str, int]:
        troubles, clients = [], self._clients
        for client in clients:
            try:
                found = client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
            except (redis.RedisError, OSError) as error:
                troubles.append(RedisAwayError(error, is_sentinel=True))
                continue
            if found:
                self._clients = [client, *(other for other in clients if other is not client)]
                return found[0], int(found[1])
            fix = "end the URL with the name in its `sentinel monitor` line"
            troubles.append(RedisAwayError(SetupError(f"Sentinel has no service {service}; {fix}")))
        # One that is away may yet know better than those that refuse.
        refusal = next((each for each in troubles if each.is_refusal), None)
        if refusal:
            refusal.is_refusal = all(each.is_refusal for each in troubles)
        raise refusal or troubles[0]

    def look_for_move(self, address: tuple[str, int], on_move: Callable[[], None]) -> None:
        """A master that the Sentinels have lost touch with does not know that it was replaced.

        They are asked in the background, so that their absence does not slow a sound master.
        """

        def look() -> None:
            try:
                with contextlib.suppress(RedisAwayError):
                    if self.discover_master(self._service) != address:
                        on_move()
            finally:
                self._is_looking.release()

        if self._is_looking.acquire(blocking=False):
            start_thread("sentinel", look)

    def close(self) -> None:
        for client in self._clients:
            client.close()
