"""What an error says about a Redis that takes no writes."""

# By their words, since before Redis 7 an error inside a script loses its code.
_STATES = {
    "used memory > 'maxmemory'": "is full",
    "read only replica": "is read-only",
    "MISCONF": "is read-only, since it cannot write to its disk",
    "Not enough good replicas": "is read-only, since it has too few replicas",
}


def state_of_redis(error: Exception) -> str:
    return next((state for sign, state in _STATES.items() if sign in str(error)), "is unreachable")
