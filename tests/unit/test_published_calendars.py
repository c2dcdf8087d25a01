"""Calendars in the shapes that feeds and spreadsheets have, and what they cost a job."""

from datetime import date, timedelta

import pytest

from pycron.config.calendar_losses import count_left_out
from pycron.config.date_lists import read_dates
from pycron.config.dates import CalendarError
from pycron.config.load import Loader
from pycron.model.settings import Settings
from tests.unit.test_calendars import BERLIN, NOW, ics, read, spans

OBSERVANCE = r"Observance\nTo hide it\, see Settings > Holidays in Utopia"
SYDNEY = 'DTSTART;TZID="(GMT+10:00) Canberra, Melbourne, Sydney"'
CHRISTMAS = "DTSTART;VALUE=DATE:20271225|SUMMARY:Christmas"


def feed(holidays, observances):
    """Return a feed with events on that many weekdays from February 2027 on."""
    days = (date(2027, 2, 1) + timedelta(offset) for offset in range(300))
    weekdays = (day for day in days if day.weekday() < 5)
    notes = ["Public holiday"] * holidays + [OBSERVANCE] * observances
    pairs = zip(weekdays, notes, strict=False)
    return ics(*(f"DTSTART;VALUE=DATE:{day:%Y%m%d}|DESCRIPTION:{note}" for day, note in pairs))


def load(folder, calendar, jobs, name="crontab"):
    (folder / "days").write_text(calendar)
    (folder / name).write_text(jobs)
    return Loader(Settings([str(folder / name)], tz="Europe/Berlin")).load(NOW)


def test_a_feed_with_observances_is_counted_and_warned_of_until_events_are_picked(tmp_path):
    loaded = load(
        tmp_path,
        feed(10, 62),
        "# pycron: name=all skip-on=days\n0 9 * * 1-5 true\n"
        "# pycron: name=picked skip-on=days skip-on-events='public holiday'\n0 9 * * 1-5 true\n"
        "# pycron: name=meant skip-on=days skip-on-events=*\n0 9 * * 1-5 true\n"
        "# pycron: name=weekly skip-on=days\n0 9 * * 1 true\n"
        "# pycron: name=only only-on=days only-on-events=Observance\n0 9 * * 1-5 true\n"
        "# pycron: name=head\n0 9 * * 1-5 true\n"
        "# pycron: name=follower skip-on=days\n@after head true\n"
        "# pycron: name=boot skip-on=days\n@reboot true\n",
    )
    assert count_left_out(loaded.jobs, NOW) == {
        "all": (72, 261, "slot"),
        "picked": (10, 261, "slot"),
        "meant": (72, 261, "slot"),
        "weekly": (15, 52, "slot"),
        "only": (199, 261, "slot"),
        "follower": (72, 261, "slot"),
        "boot": (72, 365, "day"),
    }
    assert [(each.line, each.severity) for each in loaded.problems] == [(2, "warning")]
    assert "takes 72 weekdays" in loaded.problems[0].message


@pytest.mark.parametrize(
    ("calendar", "options", "warnings"),
    [
        (feed(25, 0), "", 0),
        (feed(26, 0), "", 1),
        (feed(10, 0), "starts=2027-09-01", 0),
        (ics("DTSTART:20270101T020000|DURATION:PT1H|RRULE:FREQ=DAILY;COUNT=99"), "", 0),
    ],
    ids=["many holidays", "too many", "a late start", "a nightly window"],
)
def test_only_whole_weekdays_count_towards_the_warning(tmp_path, calendar, options, warnings):
    loaded = load(tmp_path, calendar, f"# pycron: skip-on=days {options}\n0 * * * * true\n")
    assert len(loaded.problems) == warnings


@pytest.mark.parametrize(
    ("phrases", "titles"),
    [
        (["holiday"], ["New Year\u2019s Day", "Fair"]),
        (["PUBLIC  holiday", "-north"], ["New Year\u2019s Day"]),
        (["-observance", "-freeze"], ["New Year\u2019s Day", "Fair", "春节休假"]),
        (["freeze", "new year's day"], ["New Year\u2019s Day", "Release"]),
        (["休"], ["春节休假"]),
    ],
)
def test_events_are_picked_by_name_description_or_category(phrases, titles):
    events = (
        "SUMMARY:New Year\u2019s Day|DESCRIPTION:Public holiday",
        f"SUMMARY:Pancakes|DESCRIPTION:{OBSERVANCE}",
        "SUMMARY:Fair|DESCRIPTION:Public holiday in the North",
        "SUMMARY:Release|CATEGORIES:Work|CATEGORIES:Ops,Freeze",
        "SUMMARY:春节休假",
    )
    dates = read(ics(*(f"DTSTART:20270501|{event}" for event in events)), *phrases)
    assert ([event.title for event in dates.events], dates.warnings) == (titles, [])


def test_a_toml_list_is_several_phrases_and_one_that_no_event_has_is_a_warning(tmp_path):
    loaded = load(
        tmp_path,
        "2027-03-26,Good Friday\n2027-05-06 # Ascension\n2027-12-24,Christmas Eve\n",
        '[jobs.a]\nschedule = "0 9 * * *"\ncommand = "true"\nskip-on = "days"\n'
        'skip-on-events = ["Good Friday", "ascension", "Xmas"]\n',
        "jobs.toml",
    )
    assert [out.event for out in loaded.jobs["a"].calendar.intervals] == [
        "Good Friday",
        "Ascension",
    ]
    assert [problem.message for problem in loaded.problems] == ["days: no event says 'Xmas'"]


@pytest.mark.parametrize(
    "event",
    [
        f"{SYDNEY}:20201028T133000",
        f"{SYDNEY}:20201028T133000|RRULE:FREQ=WEEKLY;COUNT=9",
        f"{SYDNEY}:20201028T133000|RRULE:FREQ=WEEKLY;UNTIL=20210101T000000Z",
        "DTSTART:20201028T133000Z|DTEND:20201028T120000Z",
        'DTSTART:20201028T133000Z|ORGANIZER="mailto:a@example.com"',
    ],
)
def test_a_faulty_event_that_is_over_is_only_a_warning(tmp_path, event):
    loaded = load(tmp_path, ics(event, CHRISTMAS), "# pycron: name=a skip-on=days\n@daily true\n")
    assert [out.event for out in loaded.jobs["a"].calendar.intervals] == ["Christmas"]
    [problem] = loaded.problems
    assert problem.severity == "warning"
    assert "1 past event, first at line 3" in problem.message


@pytest.mark.parametrize(
    "event",
    [
        f"{SYDNEY}:20270103T233000",
        f"{SYDNEY}:20201028T133000|RRULE:FREQ=YEARLY",
        f"{SYDNEY}:20201028T133000|RRULE:FREQ=YEARLY;COUNT=9",
        f"{SYDNEY}:20201028T133000|RDATE:20280101T090000",
        f"{SYDNEY}:20201028T133000|DTEND:20280101T090000",
        "DTSTART:20280101T090000Z|DTEND:20201028T120000Z",
        "DTSTART:20201028T133000Z|RRULE FREQ=YEARLY",
    ],
)
def test_a_faulty_event_that_may_touch_a_coming_slot_is_an_error(event):
    with pytest.raises(CalendarError) as caught:
        read(ics(event, CHRISTMAS))
    assert caught.value.line == 3


def test_an_unknown_zone_does_no_harm_to_a_whole_day_or_to_an_event_that_is_not_picked():
    whole_day = f"{SYDNEY}:20270705T000000|DURATION:P1D|X-MICROSOFT-CDO-ALLDAYEVENT:TRUE"
    assert spans(read(ics(whole_day))) == ["07-05/07-06"]
    assert spans(read(ics(f"{SYDNEY}:20270705T090000", CHRISTMAS), "Christmas")) == ["12-25/12-26"]


@pytest.mark.parametrize(
    "text",
    [
        "date,name\n2027-07-04,4th of July\n",
        '"Datum";"Name"\n"2027-07-04";"4th of July";;\n;;\n',
        "sep=;\nDays off 2027\n\nDate\tName\n2027-07-04 00:00:00\t4th of July\n",
        "name,date\n4th of July,2027/7/4\n",
        "start,end,name\n2027-07-04,2027-07-04,4th of July\n",
        "2027-07-04 4th of July\n",
    ],
)
def test_a_row_is_its_date_named_by_the_rest(text):
    dates = read_dates(text, BERLIN)
    assert (spans(dates), dates.events[0].title) == (["07-04/07-05"], "4th of July")


@pytest.mark.parametrize(
    ("row", "readings"),
    [
        ("01/02/2027,Closed", "2027-01-02 or 2027-02-01"),
        ("Closed;1.2.27", "2027-01-02 or 2027-02-01"),
        ("2027-12-24,2027-12-26,Closed", "alone, or every day from 2027-12-24 to 2027-12-26"),
        ("2027-12-24 to 26", "alone, or every day from"),
        ("2027-12-24,12:00,Early close", "all of 2027-12-24, or only a part"),
    ],
)
def test_an_ambiguous_row_is_an_error_that_names_both_readings(row, readings):
    with pytest.raises(CalendarError, match=readings) as caught:
        read_dates(f"date,name\n{row}\n", BERLIN)
    assert caught.value.line == 2


@pytest.mark.parametrize(
    "text",
    [
        "25 December,Closed\n2027-01-01",
        "Easter 2027\n2027-01-01",
        "date,name",
        "; 2027-12-25",
        "2027-01-01\nChristmas",
    ],
)
def test_no_row_that_may_mean_a_day_is_taken_for_a_header(text):
    with pytest.raises(CalendarError, match="not a date"):
        read_dates(text, BERLIN)
