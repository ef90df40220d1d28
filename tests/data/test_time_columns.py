from datetime import date, datetime, time

import openpyxl
import pytest

from snn_tsa import InputError, SnnTsaWarning, read_events


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("date,time,sensor,state\n", "2024-01-13,080001", "2024-01-13,080009"),
        ("date,time (UTC),sensor,state\n", "2024-01-13,08:00:01:250", "2024-01-13,08:00:09:250"),
        ("date,time,sensor,state\n", "20240113,08:00:00", "20240114,08:00:09"),
        ("date,time,sensor,state\n", "13-01-24,08:00:00", "14-01-24,08:00:09"),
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
    with pytest.warns(SnnTsaWarning, match="ignored those in 'entered'"):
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


def test_a_duration_with_one_colon_is_reported(read):
    with pytest.warns(SnnTsaWarning, match="hours:minutes"):
        assert len(read("start,duration,sensor\n0,01:30,a\n", step=60).spikes) == 91


def test_a_column_that_the_user_names_outweighs_one_that_was_found(read):
    assert len(read("start,end,on (s),sensor\n0,9,2,a\n", columns={"duration": 2}).spikes) == 3
    assert read("time,neuron,n,value\n0,a,3,1\n1,a,2,0\n", columns={"count": "n"}).spikes.tolist() == [[3], [2]]
