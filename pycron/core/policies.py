"""The rules, each a function of its arguments alone."""

import re
import signal
from collections.abc import Collection
from typing import NamedTuple

from pycron.core.events import Ended
from pycron.model.options import Options
from pycron.model.run import FAILED, RUNNING, SUCCEEDED, Run, Standing
from pycron.schedule.fields import spread
from pycron.units import format_duration, format_size

MAX_LIVE_RUNS = 100
MAX_CATCH_UP = 100
REMINDER_SECONDS = 3600
SMALL_STEP_BACK = 60
CORRECTION = 3 * 3600
_OUT_OF_MEMORY = re.compile(
    rb"MemoryError|out of memory|cannot allocate|memory exhausted|bad_alloc|allocation.* failed",
    re.IGNORECASE,
)


class Gap(NamedTuple):
    """Why slots went by, and how old the latest may be and still run late."""

    reason: str
    wildcard_grace: int = 300
    fixed_grace: int = CORRECTION
    # Up to this far behind, the scheduler was merely busy, and every slot still runs.
    patience: int = 0


DOWNTIME = Gap("the scheduler was down", 0, 0)
STALL = Gap("the scheduler was stalled or suspended", patience=5)


def slots_to_catch_up(options: Options, gap: Gap, fixed: bool, age_of_latest: int) -> int:
    runs_late = age_of_latest <= (gap.fixed_grace if fixed else gap.wildcard_grace)
    return MAX_CATCH_UP if options.catch_up == "all" else options.catch_up == "latest" or runs_late


def follows_clock_back(seconds: float, fixed: bool) -> bool:
    return seconds > (CORRECTION if fixed else SMALL_STEP_BACK)


def overlap_refusal(options: Options, run: Run, active: Collection[Run]) -> str | None:
    """Why a run may not join those of its job that are running or ready to."""
    if not active:
        return None
    if options.overlap == "skip":
        first = next(iter(active))
        return f"run {first.id} was still {'running' if first.state == RUNNING else 'waiting'}"
    if options.overlap == "queue":
        waiting = next((other for other in active if other.state != RUNNING), None)
        return waiting and f"run {waiting.id} was already waiting its turn"
    if options.overlap == "replace":
        newer = next((other for other in active if other.scheduled_at > run.scheduled_at), None)
        return f"run {newer.id} was for a later slot" if newer and run.attempt > 1 else None
    live = sum(other.cause != "catch-up" for other in active)
    if live >= MAX_LIVE_RUNS:
        return f"{MAX_LIVE_RUNS} runs were already live or waiting"
    return None


def runs_alone(options: Options, run: Run) -> bool:
    return options.overlap != "allow" or run.cause == "catch-up"


def retry_delay(options: Options, attempt: int) -> float | None:
    """The wait after this failed attempt, or None if it was the last."""
    if attempt > options.retries:
        return None
    growth: float = options.retry_backoff ** min(attempt - 1, 100)
    return min(options.retry_delay * growth, options.retry_max_delay)


def jitter(options: Options, seed: str) -> float:
    if not options.jitter:
        return 0.0
    return options.jitter * (spread(seed) & 0xFFFF) / 0x10000


def concluded(run: Run, options: Options, ended: Ended) -> Run:
    state, reason = _judge(options, ended)
    return run._replace(
        state=state,
        reason=reason,
        ended_at=ended.at,
        exit_code=ended.exit.code,
        signal=ended.exit.signal,
        cpu_seconds=ended.exit.cpu_seconds,
        max_rss=ended.exit.max_rss,
        output_bytes=ended.exit.output_bytes,
        result=ended.exit.result,
    )


def _judge(options: Options, ended: Ended) -> tuple[str, str | None]:
    """The state that a finished process earns, and the reason where its status does not say."""
    if ended.verdict:
        return ended.verdict, ended.reason
    if ended.exit.code in options.success_codes:
        return SUCCEEDED, None
    # A shell reports a child's signal as 128 + its number.
    fatal = ended.exit.signal or (ended.exit.code or 0) - 128
    if limit := options.max_cpu_time:
        used_up = (ended.exit.cpu_seconds or 0) >= limit
        if fatal == signal.SIGXCPU or (fatal == signal.SIGKILL and used_up):
            return FAILED, f"hit max-cpu-time ({format_duration(limit)})"
    if options.max_memory and _OUT_OF_MEMORY.search(ended.tail):
        return FAILED, f"ran out of memory under max-memory ({format_size(options.max_memory)})"
    if ended.exit.signal:
        names = {number.value: number.name for number in signal.Signals}
        return FAILED, f"ended by signal {names.get(ended.exit.signal, ended.exit.signal)}"
    return FAILED, ended.reason


def alert_for_failure(options: Options, standing: Standing, now: float) -> bool:
    """One alert for a run of failures, then a reminder every hour."""
    if standing.streak < options.notify_after:
        return False
    return standing.alerted_at is None or abs(now - standing.alerted_at) >= REMINDER_SECONDS


def alert_for_success(options: Options, standing: Standing) -> str:
    recovered = standing.alerted_at is not None and "recovery" in options.notify_on
    return "recovery" if recovered else "success"
