"""The timeline: what it counts in a prepared journal, and how it works in Chromium."""

import time
from contextlib import closing
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from pycron.client.connection import Connection
from pycron.client.queries.timeline import buckets_around, read_timeline
from pycron.journal.batch import Batch
from pycron.journal.store import Store
from pycron.model.reason import Why
from pycron.model.run import Run
from pycron.model.settings import Settings
from pycron.model.slot import Slot
from pycron.model.state import Records
from pycron.schedule.zones import get_zone
from pycron.web.timeline_chart import Chart
from tests.harness import entry
from tests.integration.test_web import MARKUP, Site, page, visit  # noqa: F401

HOUR = 3600
QUIET = [f"quiet{number}" for number in range(30)]
CRONTAB = "".join(
    entry(name, "@manual", "true") for name in (*QUIET, "busy", "asleep", f"'{MARKUP}'")
) + entry("often", "*/5 * * * *", "true")
CROWD = "busy", "succeeded", HOUR, 0
BUSY_RUNS, FAILED_RUN = 2000, 100


def record(box, history):
    """Each is a job, a state, how long ago it began, and how long it took."""
    box.state.mkdir()
    batch, now = Batch(), time.time()
    for number, (job, state, ago, took) in enumerate(history, 1):
        began = now - ago
        where = {"id": number, "job": job, "scheduled_at": began, "ended_at": began + took}
        if state == "missed":
            slot = Slot(**where, outcome=state, reason=Why.PAUSED(), until=began)
            batch.add(Records(slots=[slot]))
        else:
            run = Run(**where, slot=number, state=state, started_at=began)
            batch.add(Records(slots=[Slot(**where, outcome=state)], runs=[run]))
    with closing(Store(str(box.state / "journal.db"), Settings())) as store:
        store.write(batch)


@pytest.fixture
def night(box):
    """`busy` failed once, many runs ago, and `asleep` missed a slot."""
    busy = [
        ("busy", "failed" if number == FAILED_RUN else "succeeded", 10 * HOUR - number * 15, 1)
        for number in range(1, BUSY_RUNS + 1)
    ]
    record(box, [*busy, ("asleep", "missed", HOUR, 0), (QUIET[-1], "succeeded", HOUR, 0)])
    return box


def timeline_of(box, hours=12, search=""):
    with Connection(str(box.state)) as connection:
        return read_timeline(connection, hours, search, 0, 25)


def test_a_busy_jobs_old_failure_is_first_and_on_top(night):
    night.start(CRONTAB)
    busy, asleep, *_ = timeline_of(night).lanes
    assert (busy.job.name, asleep.job.name) == ("busy", "asleep")
    assert (busy.stretches[-1].state, busy.stretches[-1].run) == ("failed", FAILED_RUN)
    assert sum(each.size for each in busy.stretches) == BUSY_RUNS
    assert [each.state for each in asleep.stretches] == ["missed"]
    assert busy.stretches[0].begin < time.time() - 9.9 * HOUR
    [alone] = timeline_of(night, search="busy").lanes
    assert sum(each.size for each in alone.stretches) == BUSY_RUNS


def test_the_load_is_of_all_jobs_whichever_are_shown(night):
    night.start(CRONTAB.replace("*/5 * * * *", "@manual"))
    load = timeline_of(night, search="asleep").load
    assert sum(load.failures) == 1
    assert 0 <= sum(load.runs) - (BUSY_RUNS + 1) <= 60  # a run may cross into a second bucket


def test_a_long_run_loads_every_bucket_that_it_went_through(box):
    record(box, [("busy", "succeeded", 50 * 60, 30 * 60)])
    assert [count for count in timeline_of(box, hours=1).load.runs if count] == [1] * 31


def test_a_crowded_bucket_is_counted_exactly_beside_a_long_run(box):
    earlier = [("busy", "succeeded", 20 * HOUR, 0)] * 500
    record(box, [("long", "succeeded", 30 * HOUR, 29 * HOUR), *earlier, *[CROWD] * 3000])
    load = timeline_of(box).load
    assert max(load.runs) == 3000 + 1
    assert load.runs[: load.runs.index(3001)] == [1] * load.runs.index(3001)


def test_coming_runs_are_counted_exactly_however_unevenly_they_fall(box):
    box.start(entry("uneven", "0,1,30 * * * *", "true"))
    timeline = timeline_of(box, hours=120)  # each bucket is two hours
    [lane] = timeline.lanes
    assert timeline.load.planned[-19:] == [6] * 19
    *_, last = (each for each in lane.stretches if each.state == "planned")
    assert (last.size, round((last.end - last.begin) / 60)) == (6, 90)


def test_buckets_do_not_shift():
    earlier, later = (buckets_around(1_800_000_000 + wait, 3) for wait in (7, 1000))
    assert set(later.starts[:70]) <= set(earlier.starts)


def test_ticks_stay_round_across_a_clock_change(box):
    change = 1_806_195_600  # 2027-03-28 01:00 UTC
    timeline = timeline_of(box)._replace(buckets=buckets_around(change + 24 * HOUR, 72))
    ticks = Chart(timeline, get_zone("Europe/Berlin")).ticks
    assert {tick.time for tick in ticks} == {"00:00", "12:00"}
    assert len({round(b.x - a.x) for a, b in pairwise(ticks)}) > 1


def test_a_failure_is_a_link_on_a_phone_and_by_keyboard(night, page):  # noqa: F811
    site = Site(night, crontab=CRONTAB)
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto(site.link)
    page.goto(f"{site.url}/timeline?page=2")
    expect(page.get_by_role("link", name=MARKUP, exact=True)).to_be_visible()
    expect(page.get_by_role("region", name="Coming next")).to_contain_text("often")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.goto(f"{site.url}/timeline?hours=1")
    expect(page.locator(".lanes .failed")).to_have_count(0)
    page.get_by_role("link", name="1d", exact=True).click()
    page.locator(".lane.job rect.failed").click()  # refused if anything covers it
    page.wait_for_url(f"**/runs/{FAILED_RUN}")
    page.go_back()
    page.get_by_role("link", name="busy", exact=True).press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/runs/{FAILED_RUN}")


def test_a_count_in_the_top_row_is_that_of_the_list_that_it_opens(box, page):  # noqa: F811
    long_failure = "busy", "failed", 3 * HOUR, 2 * HOUR
    moment = [(job, state, 2 * HOUR, 0) for job, state in (("a", "failed"), ("b", "missed"))]
    record(box, [long_failure, *moment])
    site = Site(box, crontab=entry("busy", "@manual", "true"))
    for title, count in ((": 2 runs", 2), (": 1 failure", 1)):
        visit(page, site, "/timeline")
        page.locator(".lane.all a", has_text=title).first.locator("rect").click()
        expect(page.locator("#runs tbody tr")).to_have_count(count)


@pytest.mark.parametrize("others", [0, 100])
def test_a_coming_peak_lists_its_jobs_and_their_times(box, page, others):  # noqa: F811
    due = time.gmtime(time.time() + 2 * HOUR)
    crontab = "".join(entry(name, f"{due.tm_min} {due.tm_hour} * * *", "true") for name in "ab")
    crontab += "".join(entry(f"idle{number}", "@manual", "true") for number in range(others))
    visit(page, Site(box, crontab=crontab), "/timeline")
    page.locator(".lane.all a", has_text="2 planned").press("Enter")
    clock = time.strftime("%H:%M:00", due)
    expect(page.locator("#planned li")).to_have_text([f"a {clock}", f"b {clock}"])
    page.get_by_role("link", name="Close").click()
    expect(page.locator("#planned")).to_have_count(0)
