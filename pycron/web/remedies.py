"""Turns the client's advice on a concern, or on owed slots, into buttons.

A concern is an open problem. A slot is one time at which a job was due, and it is owed while its
work is undone. A settlement is the order that clears what is owed: a rerun, a backfill or a let-go.

The button that stands out sends the order that `pycron status` prints as a command. If `status`
would print no command, no button stands out.
"""

from typing import NamedTuple
from urllib.parse import quote, urlencode

from pycron.client.connection import Connection
from pycron.client.queries.concerns import ConcernView
from pycron.client.queries.owed import OwedWork, some_of
from pycron.client.queries.pipeline import dependants_of
from pycron.model.settling import Settlement
from pycron.schedule.zones import Zone
from pycron.text import listing, plural


class Remedy(NamedTuple):
    """Describes a button, and the request that it posts to the API."""

    label: str
    path: str
    question: str  # asked before anything is done
    target: str  # ends the label for a screen reader
    is_last_resort: bool = False  # offered only on the job's own page
    stands_out: bool = False


def for_concern(connection: Connection, concern: ConcernView) -> list[Remedy]:
    """Return the buttons that deal with a concern, the advised one first."""
    job = concern.job
    if job is None:
        return []
    if concern.suspect_slot:
        return _for_suspect(job, concern.suspect_slot, concern)
    return for_owed(connection, job, concern.owed, concern.zone)


def _for_suspect(job: str, slot: str, concern: ConcernView) -> list[Remedy]:
    """Return the buttons for a suspect run: one that succeeded, but seems not to have worked.

    One button reruns it, and the other accepts it as normal. Neither stands out, since only a
    person can judge whether the run worked.
    """
    question = f"Run {job} again for the slot of {slot}?"
    if concern.repeating_caution:
        question += f" Note that {concern.repeating_caution}."
    buttons = [Remedy("Rerun", _path(job, "rerun", at=slot), question, f"the suspect run of {job}")]
    can_be_accepted = concern.teaching_command() is not None
    if can_be_accepted:
        signs = listing(concern.stored.lesson.in_words)  # that made the run suspect
        question = f"Did {job} do its work? From now on, this will be normal for it: {signs}."
        buttons.append(
            Remedy("Accept as normal", _path(job, "ack", normal="1"), question, f"for {job}")
        )
    return buttons


def for_owed(connection: Connection, job: str, owed: OwedWork, zone: Zone) -> list[Remedy]:
    """Return the buttons for a job's owed slots: one to run them, and one to give them up.

    If the advice is to give them up, only that button is offered.
    """
    if not owed.slots or owed.is_being_rerun:
        return []
    question = f"Give up the {plural(owed.slots, 'slot')} that {job} owes, and run nothing?"
    dependants = dependants_of(connection, job)
    if dependants:
        question += f" Any slots that it held up in {some_of(dependants)} stay owed,"
        question += " and will show as late."
    let_go = Remedy("Let go", _path(job, "ack", let_go="1"), question, f"of what {job} owes")
    if owed.settlement and owed.settlement.order == "let-go":
        return [let_go._replace(stands_out=True)]
    return [_run_owed(job, owed, zone), let_go._replace(is_last_resort=True)]


def _run_owed(job: str, owed: OwedWork, zone: Zone) -> Remedy:
    """Return the button that reruns or backfills a job's owed slots.

    If an earlier job in its pipeline held the slots up, the button starts from that job.
    """
    # Nothing is advised if the slot may have run after all. Offer a rerun, but do not highlight it.
    settlement = owed.settlement or Settlement("rerun", job)
    order = settlement.order  # "rerun" or "backfill"
    first_step = settlement.job
    times = owed.times(zone)  # the order's parameters: "at", or "from" and "until", or none
    if "at" in times:
        slots = f"the slot of {times['at']}"
    elif times:
        slots = f"the slots from {times['from']} to {times['until']}"
    else:
        slots = "what it owes"
    question = f"Run {first_step} for {slots}, and then any steps that were held up?"
    if owed.caution:
        question += f" Note that {owed.caution}."
    verb = order.capitalize()
    return Remedy(
        label=verb if first_step == job else f"{verb} from {first_step}",
        path=_path(first_step, order, **times),
        question=question,
        target=f"to settle {job}",
        stands_out=owed.settlement is not None,
    )


def _path(job: str, order: str, **parameters: str) -> str:
    """Return the path, under /api, that gives this order for the job."""
    path = f"/jobs/{quote(job, safe='')}/{order}"
    return f"{path}?{urlencode(parameters)}" if parameters else path
