"""What Redis's errors mean, and what to do about each."""

import redis

from pycron.errors import PycronError

# States that pass, by their words, since before Redis 7 an error inside a script loses its code.
_STATES = {
    "used memory > 'maxmemory'": "is full",
    "read only replica": "is read-only",
    "MISCONF": "is read-only, since it cannot write to its disk",
    "Not enough good replicas": "is read-only, since it has too few replicas",
    "loading the dataset": "is starting",
    "BUSY ": "is busy",
    "max number of clients": "has too many clients",
    "UNBLOCKED": "is failing over",
    "Link with MASTER is down": "is failing over",
}


class SetupError(Exception):
    """Waiting will not mend it. The text names the fix."""


class NotMasterError(redis.ConnectionError):
    """The server is a replica, as a master is after a failover."""


class RedisAwayError(PycronError):
    """Redis did not confirm a command. It may or may not have taken effect.

    Any error that Redis itself sends is a refusal, unless it names a state that passes.
    Only a server that does not answer is called unreachable.
    """

    def __init__(self, cause: Exception, is_sentinel: bool = False) -> None:
        # Redis repeats the arguments of a command that it lacks, and AUTH's is the password.
        text = str(cause).partition(", with args beginning")[0]
        text = text.partition(" script: ")[0][:200].rstrip(".")  # a script's digest helps nobody
        server = "Sentinel" if is_sentinel else "Redis"
        fix = _fix(cause, text, is_sentinel)
        self.is_answer = isinstance(cause, redis.ResponseError)
        state = next((state for sign, state in _STATES.items() if sign in str(cause)), None)
        is_turned_down = self.is_answer and not state
        self.is_refusal = is_turned_down or bool(fix) or isinstance(cause, SetupError)
        if isinstance(cause, SetupError | NotMasterError):
            super().__init__(str(cause))
        elif fix:
            super().__init__(f"{server} refused the connection: {text}; {fix}")
        elif is_turned_down:
            super().__init__(f"{server} refused a command: {text}")
        else:
            super().__init__(f"{server} {state or 'is unreachable'}: {text}")


def is_forbidden(error: BaseException | None) -> bool:
    """By the ACL, or because the command was renamed away."""
    return isinstance(error, redis.exceptions.NoPermissionError) or "unknown command" in str(error)


def is_wrong_server(error: Exception) -> bool:
    """Whether the master may now be elsewhere. Before Redis 7, a script's error is only text."""
    if isinstance(error, redis.exceptions.ReadOnlyError):
        return True
    words = ("READONLY", "UNBLOCKED", "MASTERDOWN", "NOREPLICAS")
    return not isinstance(error, redis.ResponseError) or any(word in str(error) for word in words)


def _fix(cause: Exception, text: str, is_sentinel: bool) -> str | None:
    is_about_login = isinstance(cause, redis.ResponseError) and "AUTH" in text
    if is_about_login or isinstance(cause, redis.AuthenticationError):
        where = "sentinel_username and sentinel_password" if is_sentinel else "USER:PASSWORD@"
        return f"check the URL's {where}"
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return "use the host name on its certificate, and give its authority as ?ssl_ca_certs=FILE"
    if "not allowed in cluster mode" in text or isinstance(cause, redis.exceptions.MovedError):
        return "Redis Cluster is not supported, so use one master, with or without Sentinel"
    if is_sentinel and "unknown command" in text:
        return "give the Sentinels' own ports, or use redis:// for a plain server"
    if is_forbidden(cause):
        return "allow it in the user's ACL"
    return None
