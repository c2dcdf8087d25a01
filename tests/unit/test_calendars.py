"""Calendar files, as people save them and as calendar programs export them."""

import pytest

from pycron.config.date_lists import read_dates
from pycron.config.dates import CalendarError, decode
from pycron.config.ical import read_ical
from pycron.config.load import Loader
from pycron.model.settings import Settings
from pycron.schedule.zones import get_zone, parse_instant

BERLIN = get_zone("Europe/Berlin")
NOW = int(parse_instant("2027-01-04T12:00", BERLIN))
WEEKLY = "UID:w|DTSTART;VALUE=DATE:20270104|RRULE:FREQ=WEEKLY"
OUTLOOK_ZONE = (
    "BEGIN:VTIMEZONE|TZID:Eastern Standard Time|BEGIN:STANDARD|DTSTART:16011104T020000"
    "|RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=11|TZOFFSETFROM:-0400|TZOFFSETTO:-0500|END:STANDARD"
    "|BEGIN:DAYLIGHT|DTSTART:16010311T020000|RRULE:FREQ=YEARLY;BYDAY=2SU;BYMONTH=3"
    "|TZOFFSETFROM:-0500|TZOFFSETTO:-0400|END:DAYLIGHT|END:VTIMEZONE|"
)
EASTERN = 'TZID="Eastern Standard Time"'


def ics(*events, head=""):
    body = "".join(f"BEGIN:VEVENT|{event}|END:VEVENT|" for event in events)
    return f"BEGIN:VCALENDAR|VERSION:2.0|{head}{body}END:VCALENDAR|".replace("|", "\r\n")


def spans(dates):
    def shown(instant):
        return f"{BERLIN.local(instant):%m-%d %H}".removesuffix(" 00")

    return [f"{shown(first)}/{shown(last + 1)}" for first, last, _ in sorted(dates.events)]


def read(text, *phrases):
    return read_ical(decode(text.encode()), BERLIN, NOW, phrases)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_plain_dates_however_they_were_saved(encoding, newline):
    text = "# Days\n\n 2027-03-28\t# Frühling \n2027-12-24 .. 2027-12-26".replace("\n", newline)
    dates = read_dates(decode(text.encode(encoding)), BERLIN)
    assert spans(dates) == ["03-28/03-29", "12-24/12-27"]
    assert dates.events[0].title == "Frühling"


@pytest.mark.parametrize(
    "line", ["2027-02-30", "24.12.2027", "2027-12-26..2027-12-24", "2027-12-24 - 2027-12-26"]
)
def test_a_bad_date_is_an_error_at_its_line(line):
    with pytest.raises(CalendarError) as caught:
        read_dates(f"2027-01-01\n\n{line}\n", BERLIN)
    assert caught.value.line == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            ics("DTSTART;VALUE=DATE:20271224|DTEND;VALUE=DATE:20271227", head="X-WR-TIMEZONE:UTC|"),
            ["12-24/12-27"],
        ),
        (
            ics("UID:1|DTSTART:20270501|DTEND:20270501", "UID:1|DTSTART;VALUE=DATE:20401003"),
            ["05-01/05-02", "10-03/10-04"],
        ),
        (ics("DTSTART:20270105T080000Z|DURATION:PT2H"), ["01-05 09/01-05 11"]),
        (ics("DTSTART:20270105T080000|DTEND:20270105T090000"), ["01-05 08/01-05 09"]),
        (
            ics(f"DTSTART;{EASTERN}:20270705T090000|DURATION:PT1H", head=OUTLOOK_ZONE),
            ["07-05 15/07-05 16"],
        ),
        (
            ics(
                f"DTSTART;{EASTERN}:20270705T000000|DTEND;{EASTERN}:20270706T000000"
                "|X-MICROSOFT-CDO-ALLDAYEVENT:TRUE",
                head=OUTLOOK_ZONE,
            ),
            ["07-05/07-06"],
        ),
        (ics("DTSTART;VALUE=DATE:20270501|STATUS:CANCELLED", WEEKLY + "|STATUS:CANCELLED"), []),
        (
            ics(
                WEEKLY + ";COUNT=4|EXDATE;VALUE=DATE:20270111",
                "UID:w|RECURRENCE-ID;VALUE=DATE:20270118|DTSTART;VALUE=DATE:20270120",
                "UID:w|RECURRENCE-ID;VALUE=DATE:20270125|STATUS:CANCELLED",
            ),
            ["01-04/01-05", "01-20/01-21"],
        ),
    ],
)
def test_only_what_the_calendars_owner_sees_counts(text, expected):
    assert spans(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("<!DOCTYPE html>", 1),
        (ics(WEEKLY).removesuffix("END:VCALENDAR\r\n"), 7),
        (ics(WEEKLY, "DTSTART:20271345"), 8),
        (ics("SUMMARY:When?"), 3),
        (ics("DTSTART;VALUE=DATE:20271224|DTEND;VALUE=DATE:20270102"), 3),
        (ics("DTSTART:20271224T080000Z|DTEND;VALUE=DATE:20270102"), 3),
        (ics("DTSTART:20271224T080000Z|DURATION:-P300D"), 3),
        (ics("DTSTART;TZID=Nowhere:20270105T080000"), 3),
        (ics(WEEKLY + "|EXDATE:soon"), 3),
        (ics(WEEKLY + "ISH"), 3),
    ],
)
def test_a_broken_export_is_an_error_at_its_line(text, line):
    with pytest.raises(CalendarError) as caught:
        read(text)
    assert caught.value.line == line


def loader_of(folder, name, text, trigger="0 9 * * *"):
    (folder / name).write_text(text)
    (folder / "crontab").write_text(f"# pycron: name=a skip-on={name}\n{trigger} true\n")
    return Loader(Settings([str(folder / "crontab")], tz="Europe/Berlin"))


def test_a_job_that_an_endless_event_always_covers_is_told_so(tmp_path):
    loaded = loader_of(tmp_path, "days.ics", ics(WEEKLY), "0 9 * * 1").load(NOW)
    assert loaded.jobs["a"].run_times().next_after(NOW) is None
    assert "will never run" in loaded.problems[0].message


def test_a_broken_calendar_keeps_its_last_good_version_and_holds_up_no_other_edit(tmp_path):
    loader = loader_of(tmp_path, "days", "2027-01-05\n")
    before = loader.load(NOW).jobs["a"]
    assert loader.files.look() == loader.last_seen
    (tmp_path / "days").write_text("2027-01-06\nsoon\n")
    assert loader.files.look() != loader.last_seen
    with (tmp_path / "crontab").open("a") as crontab:
        crontab.write("@daily other\n")
    jobs, loaded = loader.reload(NOW)
    assert [(error.file, error.line) for error in loaded.errors] == [(str(tmp_path / "days"), 2)]
    assert (len(jobs), jobs["a"].digest()) == (2, before.digest())
    (tmp_path / "days").write_text("")
    assert loader.reload(NOW)[0]["a"].digest() == before.digest()
    (tmp_path / "days").write_text("2027-01-06\n")
    assert loader.reload(NOW)[0]["a"].digest() != before.digest()


def test_a_calendar_that_takes_too_long_says_what_to_look_for(tmp_path, monkeypatch):
    monkeypatch.setattr("pycron.config.calendar_files._ICAL_TIMEOUT", 0)
    (tmp_path / "days.ics").write_text(ics(WEEKLY))
    crontab = tmp_path / "crontab"
    crontab.write_text("# pycron: skip-on=days.ics\n@daily true\n")
    [error] = Loader(Settings(paths=[str(crontab)])).load(NOW).errors
    assert error.hint == "look for an event that repeats very often"
