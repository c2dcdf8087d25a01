"""What Redis's errors mean, and what to do about each."""

import redis

from pycron.errors import PycronError

# Troubles that go away by themselves. They are known by their words, since before Redis 7 an error
# inside a script loses its code.
_PASSING_STATES = {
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
    """Says that the server is set up wrongly, which waiting will not mend. The text has the fix."""


class NotMasterError(redis.ConnectionError):
    """The server is a replica, as a master is after a failover."""


class RedisAwayError(PycronError):
    """Redis did not confirm a command. It may or may not have taken effect.

    `is_answer` says that Redis itself sent the error. `is_refusal` says that waiting will not help.
    A bad setup is a refusal. So is any error that Redis sent, unless it reports a temporary state
    such as being full.
    """

    def __init__(self, cause: Exception, is_sentinel: bool = False) -> None:
        """Classify an error from Redis or a Sentinel, and word it for the user, with any fix."""
        text = _safe_text(cause)
        server = "Sentinel" if is_sentinel else "Redis"
        fix = _advice(cause, text, is_sentinel)
        passing_state = _passing_state(cause)
        self.is_answer = isinstance(cause, redis.ResponseError)
        is_command_refused = self.is_answer and not passing_state
        self.is_refusal = is_command_refused or bool(fix) or isinstance(cause, SetupError)
        if isinstance(cause, SetupError | NotMasterError):  # our own, and so worded already
            message = str(cause)
        elif fix:
            message = f"{server} refused the connection: {text}; {fix}"
        elif is_command_refused:
            message = f"{server} refused a command: {text}"
        else:
            message = f"{server} {passing_state or 'is unreachable'}: {text}"
        super().__init__(message)


def _safe_text(error: Exception) -> str:
    """Return an error's text, shortened, and without any password or script's digest."""
    # Redis repeats the arguments of a command that it lacks, and AUTH's is the password.
    text, _, _arguments = str(error).partition(", with args beginning")
    text, _, _digest = text.partition(" script: ")
    return text[:200].rstrip(".")


def _passing_state(error: Exception) -> str | None:
    """Return words for the temporary state that this error reports, if it reports one."""
    for sign, state in _PASSING_STATES.items():
        if sign in str(error):
            return state
    return None


def is_forbidden(error: BaseException | None) -> bool:
    """Return whether a command was refused by the ACL, or because the server has disabled it."""
    return isinstance(error, redis.exceptions.NoPermissionError) or "unknown command" in str(error)


def is_wrong_server(error: Exception) -> bool:
    """Return whether this error suggests that the master may now be another server.

    That is so if no answer came, or if the answer is one that a demoted or cut-off master gives.
    """
    is_answer = isinstance(error, redis.ResponseError)
    if not is_answer or isinstance(error, redis.exceptions.ReadOnlyError):
        return True
    # Before Redis 7, a script's error is only text.
    codes = ("READONLY", "UNBLOCKED", "MASTERDOWN", "NOREPLICAS")
    return any(code in str(error) for code in codes)


def _advice(cause: Exception, text: str, is_sentinel: bool) -> str | None:
    """Return what the user should change, if this error is a known mistake in the setup."""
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
