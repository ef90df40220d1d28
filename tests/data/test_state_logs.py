import pytest

from snn_tsa import SnnTsaWarning

ROWS = [(0, "M003", "ON"), (1, "D001", "OPEN"), (2, "M003", "OFF"), (4, "D001", "CLOSE")]
SPIKES = [[0, 1], [1, 1], [1, 1], [1, 0], [1, 0]]


def log(rows=ROWS, form="2010-11-04 00:03:5{0} {1} {2}", header=""):
    return header + "".join(form.format(*row) + "\n" for row in rows)


FORMS = {
    "CASAS": log(),
    "annotated": log().replace("ON", "ON Sleeping begin").replace("CLOSE", "CLOSE\tMeal end"),
    "some fractions": log().replace("52 ", "52.209589 "),
    "tabs here and there": log().replace(" D001 ", "\tD001\t").replace(" 00:03:52", "\t00:03:52"),
    "letter case": log().replace("ON", "on").replace("CLOSE", "Closed"),
    "repeated ON": log([ROWS[0], (1, "M003", "ON"), *ROWS[1:]]),
    "out of order": log([ROWS[i] for i in (2, 1, 0, 3)]),
    "newest first": log(ROWS[::-1]),
    "doubled": log() * 2,
    "header": log(header="Date Time Sensor State\n"),
    "date apart": log(form="2010-11-04,00:03:5{0},{1},{2}", header="date,time,sensor,message\n"),
    "date apart, no header": log(form="2010-11-04,00:03:5{0},{1},{2}"),
    "Home Assistant": log(form="{1},{2},2010-11-04T00:03:5{0}.000Z", header="entity_id,state,last_changed\n"),
    "ones and zeros": "time,sensor,value\n0,M003,1\n1,D001,1\n2,M003,0\n4,D001,0\n",
    "time of storing": log(form="2010-11-04 00:03:5{0},{1},{2},2010-11-05 08:00", header="time,sensor,state,saved\n"),
    "seconds": log(form="{0} {1} {2}"),
    "times of day": log(form="10:00:0{0};{1};{2}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_channel_is_active_from_on_to_off(read, form):
    events = read(FORMS[form])
    assert (events.channels, events.spikes.tolist()) == (("D001", "M003"), SPIKES)


def test_numeric_readings_are_left_out_even_when_they_pass_through_one(read):
    with pytest.warns(SnnTsaWarning, match="3 numeric readings, of 'T001'"):
        events = read(log([(0, "T001", 1), (0, "T001", 21.5), *ROWS, (4, "T001", 0)]))
    assert (events.channels, events.spikes.tolist()) == (("D001", "M003"), SPIKES)


def test_unknown_states_are_reported(read):
    with pytest.warns(SnnTsaWarning, match="line 3.*'unavailable'"):
        assert read(log([*ROWS[:2], (1, "M003", "unavailable"), *ROWS[2:]])).spikes.tolist() == SPIKES


def test_an_on_never_closed_lasts_to_the_end(read):
    with pytest.warns(SnnTsaWarning, match="no OFF follows the ON of line 1"):
        events = read(log([row for row in ROWS if row[2] != "OFF"]), end="2010-11-04 00:03:57")
    assert events.spikes[:, 1].tolist() == [1] * 7


def test_an_on_before_the_start_still_counts(read):
    assert read(log(), start="2010-11-04 00:03:53").spikes.tolist() == SPIKES[3:]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 1, 3, 0)])
def test_on_and_off_at_one_instant_give_one_step(read, order):
    rows = [(0, "a", "ON"), (0, "a", "OFF"), (3, "a", "ON"), (4, "a", "OFF")]
    assert read(log([rows[i] for i in order])).spikes[:, 0].tolist() == [1, 0, 0, 1, 1]


def test_names_may_hold_spaces(read):
    assert read(log().replace("D001", "Front door").replace("M003", "Room 3")).channels == (
        "Front door",
        "Room 3",
    )


def test_a_name_in_another_case_is_the_same_channel(read):
    with pytest.warns(SnnTsaWarning, match="merged 'm003'"):
        assert read(log().replace("M003 OFF", "m003 OFF")).spikes.tolist() == SPIKES
