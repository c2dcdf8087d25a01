"""Why a run waits, ended or never started. Rules test the code; only people read the words."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple


class Why(Enum):
    """Lists every reason. A member's name is its stored code, and its value is its words."""

    # Slots that do not run.
    PAUSED = "the job was paused"
    ALL_PAUSED = "everything was paused, by pause --all"
    INITIAL_DELAY = "the initial delay had not passed"
    BEFORE_STARTS = "left out: the job starts at {at}"
    AFTER_ENDS = "left out: the job ends at {at}"
    SKIP_ON = "left out by {file}: {event}"
    ONLY_ON = "left out: not in {file} (only-on)"
    CALENDAR_UNREAD = "left out: the repeating events of {file} are not worked out that far"
    DOWN = "the scheduler was down"
    WAS_STOPPING = "the scheduler was stopping"
    DOWN_AND_RESCHEDULED = "the scheduler was down, and the schedule has changed since"
    RESCHEDULED = "the schedule was changed before any node had got to it"
    MOVED_TO_THE_PAST = "by the calendar as it is now, its time to run had already passed"
    MOVE_ABANDONED = "the schedule was changed while the slot was waiting for its new time"
    STALLED = "the scheduler was stalled or suspended"
    RESTARTING = "the scheduler was being restarted"
    UPGRADING = "the cluster was being upgraded: its old nodes had stopped taking slots"
    ASLEEP = "the machine was asleep for {span}"
    CLOCK_JUMPED = "the clock jumped {by} {direction}"
    REDIS_AWAY = "Redis was unreachable, full or read-only, or refused a command"
    UNRECORDED = "the journal could not record what happened; what may have run is not run again"
    LOST_BY_REDIS = "Redis lost writes, so whether it ran is unknown; it is not run again"
    REMOVED = "cancelled: a reload removed the job"
    DISABLED = "cancelled: a reload disabled the job"
    NOT_NEEDED = "not needed: run {run} was still alive"
    ALREADY_ENDED = "not needed: the ending of run {run} was only reported late"

    # Steps of a pipeline that do not run.
    HELD_UP = "{job} {mishap}"  # that job's slot is undone
    STOPPED_BY = "{job} {ending}"  # that job's slot was excused, or had nothing to do
    OVERLAP_ABOVE = "{job} was skipped"
    JOIN_LOST_TO_OVERLAP = "{job} skipped this slot, since its earlier run was still going"
    FORGOTTEN_ABOVE = "what {job} did for this slot is no longer known"
    RERUN_ONLY = "left out by rerun --only"
    TOO_MANY_WAITING = "{limit} earlier slots were still waiting their turn"
    NOTHING_FAILED = "nothing that it follows failed"
    NOT_JOINED = "{job} has no run for this slot to be joined with"
    BRANCH_DISABLED = "{job} is disabled, so one of the branches that it joins never runs"
    JOIN_GIVEN_UP = "{job} had not ended, and {limit} later slots were waiting"
    NEED_UNMET = "it needs {job}, whose latest slot did not succeed"
    NEED_IDLE = "it needs {job}, which {idle}"
    NEED_TOO_LATE = "it needs {job}, which had not ended by its next slot"
    NOTHING_TO_DO = "nothing to do (exit {code})"

    # Giving way to another run.
    STILL_RUNNING = "run {run} was still running"
    STILL_WAITING = "run {run} was still waiting"
    ALREADY_QUEUED = "run {run} was already waiting its turn"
    STILL_UNTAGGED = "run {run} was still waiting for a node with tags {tags}"
    LATER_SLOT = "run {run} was for a later slot"
    TOO_MANY_RUNS = "{limit} runs were already live or waiting"
    REPLACED = "replaced by run {run}"

    # Waiting.
    START_DELAY = "waiting out its start delay"
    RETRY_DELAY = "waiting to retry run {run}"
    LOCK = "waiting for lock {lock}, held by {job}"
    BEHIND = "waiting for run {run} to end"
    NEEDS = "waiting for {job}, which it needs"
    UNTIL_RESUMED = "waiting for the job to be resumed"
    UNTIL_ALL_RESUMED = "waiting while everything is paused"
    NO_TAGGED_NODE = "waiting for a node with tags {tags}"
    NO_CURRENT_NODE = "waiting for a node that has the crontab in force"
    NO_TASK_NODE = "waiting for a node with --accept-tasks"
    NODES_FULL = "waiting for a free place on any node"
    MAX_PARALLEL = "waiting for a free place ({limit} runs at once)"
    MAX_TASKS = "waiting for a free place (--max-tasks {limit})"
    SHORTAGE = "waiting for the machine: {error}"
    UNTIL_RECORDED = "waiting until the journal can be written"
    NOT_DUE = "waiting for its time"
    NO_SCHEDULER = "waiting for a scheduler"
    ITS_TURN = "waiting its turn"
    UNCONFIRMED = "waiting: Redis did not confirm its start"

    # Endings that an exit status does not explain.
    CANNOT_START = "cannot start: {error}"
    BAD_OUTPUT = "PYCRON_OUTPUT: {error}"
    GUARD_SAID_NO = "its guard said no"
    LOCKED_OUT = "flock refused, since run {run} was still going"
    ERRORS_ELSEWHERE = "{failure}; its errors went to {place}"
    NOT_PRODUCED = "it should produce {file}, but wrote no such file"
    PRODUCED_EMPTY = "it produced {file}, but that is empty"
    PRODUCES_A_FOLDER = "produces names a folder; to mean the files in it, write {file}/*"
    SIGNAL = "ended by signal {signal}"
    TIMEOUT = "hit timeout ({limit})"
    MAX_CPU_TIME = "hit max-cpu-time ({limit})"
    MAX_MEMORY = "ran out of memory under max-memory ({limit})"
    OUT_OF_MEMORY = "ended by the out-of-memory killer (SIGKILL)"
    TOO_MANY_RETRIES = "{failure}; not retried, as {count} retries were already pending"
    KILLED = "stopped by pycron kill"
    SIGNALLED = "stopped by {signal}"
    STOPPING = "the scheduler was stopped"
    STOPPED = "the scheduler stopped"
    DIED = "the scheduler died"
    SURVIVING = "the scheduler died; its process {pid} is still running"
    SURVIVED = "the scheduler died; the process lived on, and its exit status is unknown"
    NODE_SILENT = "node {node} stopped answering"
    NODE_GONE = "its node went away"
    TAKEN_OVER = "another node has taken it over"
    CUT_OFF = "stopped by on-cut-off=stop: Redis had not confirmed its node's lease"
    FORGOTTEN = "Redis no longer has its outcome"

    # Successes that are in doubt. An error on stderr has no code here, and only sets `Run.warning`.
    ERROR_IN_LOG = "it wrote an error to {file}"
    TOO_QUICK = "it took {took}, and usually takes at least {usual}"
    UNDER_MIN_DURATION = "it took {took}, which is under min-duration ({limit})"
    FILE_SHRANK = "{file} shrank from {usual} to {size}"
    LOG_UNREAD = "its log had errors last time, and now {cause}"
    UNCHECKED = "{cause}"

    # Concerns.
    LAST_FAILED = "run {run} {ending}"
    FAILED_BEFORE = "its last slot failed"
    REFUSED = "run {run} did no work: {cause}"
    SLOT_MISSED = "the slot of {at} was missed: {cause}"
    SLOT_UNDONE = "the slot of {at} did not run: {cause}"
    SHARE_MISSED = "one of its runs could not start"
    OLDER_OWED = "{slots} from before {at} did not get done"
    UNSTARTED = "run {run} has had no start for over {limit}: {cause}"
    OVER_SLOW_AFTER = "run {run} has lasted over {limit} (slow-after)"
    LONGER_THAN_USUAL = "run {run} has lasted over {limit}, at least three times its usual longest"
    PAST_NEXT_SLOT = "run {run} has lasted over {limit}, and its next slot has come"
    ALWAYS_REPLACED = "each run for over {limit} has been replaced before it could end"
    STILL_GOING = "run {run} has lasted over {limit}"
    IN_DOUBT = "run {run} counts as a success, but {doubt}"
    NOTHING_DONE = "no slot has been done for over {limit} (stale-after)"
    OVERLAPPED = "run {run} went on while node {node} was cut off, beside run {other}, {relation}"
    FAULT = "{fault}"

    UNCODED = "{text}"  # recorded when reasons had no codes
    # What pycron 0.2 recorded in place of IN_DOUBT and REFUSED.
    FALSE_SUCCESS = "run {run} counts as a success, but wrote: {line}"
    GUARD_REFUSED = "run {run} exited 1 with no output, as its guard does to say no"
    UNKNOWN = "for a reason that only a newer pycron knows"

    @property
    def code(self) -> str:
        return self.name.lower()

    @classmethod
    def _missing_(cls, code: object) -> "Why":
        """Make `Why(code)` find a member by its stored code.

        A code that only a later release knows gives `UNKNOWN`.
        """
        return cls.__members__.get(str(code).upper(), cls.UNKNOWN)

    def __call__(self, **details: str | int) -> "Reason":
        """Return a reason with this code, and the details that fill in its words."""
        return Reason(self, details)


class Reason(NamedTuple):
    """A code with the details for its words. Calling the code makes one: `Why.BEHIND(run=7)`."""

    why: Why
    details: Mapping[str, str | int] = {}

    def __str__(self) -> str:
        return self.why.value.format_map(self.details)
