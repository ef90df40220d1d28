import re
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from snn_tsa import InputError, read_events


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("date,time,sensor,state\n", "2024-01-13,080001", "2024-01-13,080009"),
        ("date,time (UTC),sensor,state\n", "2024-01-13,08:00:01:250", "2024-01-13,08:00:09:250"),
        ("date,time,sensor,state\n", "20240113,08:00:00", "20240114,08:00:09"),
        ("day,time,sensor,state\n", "1,500", "2,509"),
        ("hour,minute,second,sensor,state\n", "8,0,1", "8,5,2"),
        ("", "2024-01-13,080001", "2024-01-13,080009"),
        ("", "20240113,08:00:00", "20240114,08:00:09"),
    ],
)
def test_a_time_is_never_read_from_only_one_of_its_columns(read, header, first, second):
    with pytest.raises(InputError, match=r"line \d.*part of the time.*columns="):
        read(f"{header}{first},a,ON\n{second},a,OFF\n")


def test_a_workbooks_dates_and_times_of_day_are_joined(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Date", "Time", "Sensor"], [date(2024, 1, 13), time(8), "a"], [date(2024, 1, 14), time(9), "a"]):
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    events = read_events(tmp_path / "log.xlsx", step=3600)
    assert (events.start, events.spikes.nonzero()[0].tolist()) == (datetime(2024, 1, 13, 8), [0, 25])


def test_a_column_called_time_outweighs_one_named_for_a_unit(read):
    assert read("hours,time,sensor,state\n0,1,a,ON\n0,3,a,OFF\n").spikes.tolist() == [[1]] * 3


def test_a_named_time_column_is_read_alone(read):
    text = "day,time,sensor,state\n1,0,a,ON\n2,2,a,OFF\n"
    assert read(text, columns={"time": "time"}).spikes.tolist() == [[1]] * 3


@pytest.mark.parametrize(
    "text",
    [
        "date,start,end,sensor,entered\n2024-01-13,08:00:00,08:00:02,a,2024-01-15\n",
        "entered,date,start,end,sensor\n2024-01-15,2024-01-13,08:00:00,08:00:02,a\n",
    ],
)
def test_times_of_day_belong_to_the_column_named_as_their_date(read, text):
    events = read(text)
    assert (events.start, len(events.spikes)) == (datetime(2024, 1, 13, 8), 3)


@pytest.mark.parametrize(("unit", "seconds"), [("msecs", 1e-3), ("microsecond", 1e-6), ("minute", 60), ("hr", 3600)])
def test_a_unit_may_be_spelled_in_many_ways(read, unit, seconds):
    assert read(f"time ({unit}),neuron\n2,1\n").start == pytest.approx(2 * seconds)


def test_the_unit_of_the_end_holds_for_the_start(read):
    assert read("start,end (ms),sensor\n1000,2000,a\n").spikes.tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time (samples),neuron\n0,1\n500,2\n", "unit.*time_unit="),
        ("time [d],neuron\n0,1\n500,2\n", "unit.*time_unit="),
        ("date,sensor\n20240131,a\n20240201,a\n", "dates.*time_unit="),
        ("start (s),end (ms),sensor\n1,2000,a\n", "differ in their unit"),
    ],
)
def test_numbers_that_seem_not_to_be_seconds_are_not_taken_as_seconds(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("text", ["start,duration,sensor\n0,00:10,a\n", "start,end,sensor\n00:05,00:15,a\n"])
def test_a_time_with_one_colon_and_no_date_asks(read, text):
    with pytest.raises(InputError, match=r"line 2.*clock="):
        read(text)
    assert [len(read(text, clock=clock).spikes) for clock in ("hh:mm", "mm:ss")] == [601, 11]


@pytest.mark.parametrize("cell", ["00:01:30", "90 s", "1min 30s", "0 days 00:01:30"])
def test_a_duration_may_carry_its_unit(read, cell):
    assert len(read(f"start,duration,sensor\n2024-01-13 08:00,{cell},a\n").spikes) == 91


def test_a_bare_duration_has_the_unit_of_its_start_or_asks(read):
    assert len(read("onset (ms),duration,sensor\n0,2000,a\n").spikes) == 3
    with pytest.raises(InputError, match="time_unit="):
        read("start,duration,sensor\n2024-01-13 08:00,40,a\n")


def test_a_date_that_may_have_its_year_first_asks(read):
    text = "time,sensor\n24/01/15 08:00,a\n"
    with pytest.raises(InputError, match=r"line 2.*yearfirst=True.*dayfirst="):
        read(text)
    assert read(text, yearfirst=True).start == datetime(2024, 1, 15, 8)
    assert read(text, dayfirst=True).start == datetime(2015, 1, 24, 8)


@pytest.mark.parametrize(("header", "day"), [("date,", "2024-01-13,"), ("", "")])
def test_a_nights_sleep_ends_on_the_next_day(read, header, day):
    text = f"{header}start,end,sensor\n{day}22:30:00,06:30:00,Bed\n"
    assert read(text, step=1800).spikes.tolist() == [[1]] * 17
    with pytest.raises(InputError, match=r"line 2.*end lies before"):
        read(text.replace("06:30", "22:20"))


def test_times_of_day_that_go_back_ask_for_dates(read):
    with pytest.raises(InputError, match=r"line 4.*midnight.*dates"):
        read("time,sensor\n22:00:00,a\n22:30:00,a\n06:30:00,a\n")


@pytest.mark.parametrize(
    "text",
    [
        "time,sensor,state\n2024-10-27 02:50,a,ON\n2024-10-27 02:13,a,OFF\n",
        "start,end,sensor\n2024-10-27 02:50,2024-10-27 02:13,a\n",
    ],
)
def test_the_hour_that_comes_twice_needs_a_time_zone(read, text):
    with pytest.raises(InputError, match=r"line \d.*timezone="):
        read(text)
    events = read(text, step=60, timezone="Europe/Berlin")
    assert (events.spikes.tolist(), events.start.isoformat()) == ([[1]] * 24, "2024-10-27T02:50:00+02:00")


def test_a_time_zone_closes_the_gap_in_spring_and_never_guesses_in_autumn(read):
    text = "start,end,sensor\n2024-03-31 01:50,2024-03-31 03:10,a\n"
    assert len(read(text, step=60, timezone="Europe/Berlin").spikes) == 21
    with pytest.raises(InputError, match=r"line 2.*skipped"):
        read(text.replace("03:10", "02:10"), timezone="Europe/Berlin")
    with pytest.raises(InputError, match=r"line 2.*twice"):
        read("time,sensor\n2024-10-27 02:10,a\n2024-10-27 02:20,a\n", timezone="Europe/Berlin")


def test_an_end_in_the_hour_that_comes_twice_is_not_guessed(read):
    text = "start,end,sensor\n2024-10-27 02:50,2024-10-27 02:55,a\n2024-10-27 02:10,2024-10-27 02:20,b\n"
    with pytest.raises(InputError, match=r"line 2.*twice.*UTC offsets"):
        read(text, timezone="Europe/Berlin")
    text = re.sub(r"(02:5\d)", r"\1+02:00", re.sub(r"(02:[12]0)", r"\1+01:00", text))
    assert read(text, step=600).spikes.tolist() == [[1, 0], [0, 0], [0, 1], [0, 1]]


def test_a_start_without_an_offset_takes_the_one_in_force_then(read):
    text = "time,sensor\n2024-03-30T08:00:00+01:00,a\n2024-04-01T07:00:00+02:00,a\n"
    text += "2024-04-01T08:00:02+02:00,a\n"
    events = read(text, start="2024-04-01 08:00")
    assert (events.start.isoformat(), events.spikes.tolist()) == ("2024-04-01T08:00:00+02:00", [[0], [0], [1]])
    sparse = text.replace("03-30", "03-20")
    with pytest.raises(InputError, match="timezone="):
        read(sparse, start="2024-03-26 08:00")
    assert read(sparse, start="2024-03-26 08:00", timezone="Europe/Berlin").start.utcoffset() == timedelta(hours=1)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path / "log.xlsx")
    return path / "log.xlsx"


@pytest.mark.parametrize("duration", [timedelta(hours=26), datetime(1900, 1, 1, 2)])
def test_a_workbooks_duration_may_exceed_a_day(tmp_path, duration):
    rows = [["Start", "Duration", "Sensor"], [datetime(2024, 1, 13), duration, "a"]]
    rows += [[datetime(2024, 1, 13, 5), timedelta(hours=1), "b"]]
    assert read_events(workbook(tmp_path, log=rows), step=3600).spikes.sum(axis=0).tolist() == [27, 2]


def test_a_formula_without_a_stored_value_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2.*formula in B2"):
        read_events(workbook(tmp_path, log=[["a", "b"], [1, "=A2*2"]]))


def test_data_on_several_sheets_asks_which(tmp_path):
    notes, monday, tuesday = [["Read me first"]], [["a"], [1]], [["a"], [2]]
    assert read_events(workbook(tmp_path, notes=notes, monday=monday)).spikes.tolist() == [[1]]
    path = workbook(tmp_path, notes=notes, monday=monday, tuesday=tuesday)
    with pytest.raises(InputError, match=r"item=.*'monday', 'tuesday'"):
        read_events(path)
    assert read_events(path, item="tuesday").spikes.tolist() == [[2]]


def test_a_column_that_the_user_names_outweighs_one_that_was_found(read):
    assert len(read("start,end,on (s),sensor\n0,9,2,a\n", columns={"duration": 2}).spikes) == 3
    assert read("time,neuron,n,value\n0,a,3,1\n1,a,2,0\n", columns={"count": "n"}).spikes.tolist() == [[3], [2]]


def test_an_impossible_day_does_not_put_the_year_first(read):
    text = "time,sensor\n27/02/24,a\n28/02/24,a\n30/02/24,a\n"
    with pytest.raises(InputError, match="dayfirst="):
        read(text)
    with pytest.raises(InputError, match=r"line 4.*not a valid date"):
        read(text, dayfirst=True)


def test_a_damaged_pm_is_not_read_as_the_morning(read):
    assert read("time,sensor\n8:00 PM,a\n8:01 PM,a\n").start == 20 * 3600
    with pytest.raises(InputError, match="line 3"):
        read("time,sensor\n8:00 PM,a\n8:01 P,a\n")


def test_a_date_with_a_comma_may_stand_between_spaces(read):
    events = read("neuron  time\n3  Jan 31, 2024 11:00:00\n7  Jan 31, 2024 11:00:01\n")
    assert (events.start, events.spikes.tolist()) == (datetime(2024, 1, 31, 11), [[1, 0], [0, 1]])
