import pytest

from snn_tsa import InputError, SnnTsaWarning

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
    with pytest.warns(SnnTsaWarning, match="left out 'T001'"):
        events = read(log([(0, "T001", 1), (0, "T001", 21.5), *ROWS, (4, "T001", 0)]))
    assert (events.channels, events.spikes.tolist()) == (("D001", "M003"), SPIKES)


def home_assistant(*rows):
    return log(rows, "{1},{2},2010-11-04T00:03:5{0}.000Z", "entity_id,state,last_changed\n")


@pytest.mark.parametrize("state", ["unavailable", "unknown", ""])
def test_a_sensor_that_is_lost_is_no_longer_on(read, state):
    text = home_assistant((0, "door", "on"), (1, "door", state), (4, "door", "off"))
    assert read(text).spikes[:, 0].tolist() == [1, 1, 0, 0, 0]


def test_a_sensor_whose_states_are_times_is_left_out(read):
    dawns = [(i, "dawn", f"2010-11-0{5 + i}T06:00:00+00:00") for i in range(5)]
    with pytest.warns(SnnTsaWarning, match="left out 'dawn'"):
        events = read(home_assistant(*dawns, *ROWS))
    assert (events.channels, events.spikes.tolist()) == (("D001", "M003"), SPIKES)


@pytest.mark.parametrize("words", ["AN AUS", "home not_home", "locked unlocked", "playing paused"])
@pytest.mark.parametrize("others", [[], [ROWS[1], ROWS[3]]])
def test_unknown_states_ask_which_mean_on(read, words, others):
    on, off = words.split()
    text = home_assistant((0, "M003", on), (2, "M003", off), *others)
    with pytest.raises(InputError, match=rf"line 2.*'{off.lower()}'.*active="):
        read(text)
    assert read(text, active=[on]).spikes[:, -1].tolist() == [1, 1, 1, 0, 0][: 5 if others else 3]


def test_unknown_states_under_an_unknown_name_are_not_taken_for_spikes(read):
    text = "time,sensor,Zustand\n0,a,AN\n2,a,AUS\n"
    with pytest.raises(InputError, match=r"'Zustand'.*columns="):
        read(text)
    assert read(text, columns={"state": "Zustand"}, active=["an"]).spikes.tolist() == [[1]] * 3


def test_a_sensor_that_logs_only_on_asks(read):
    text = log([(0, "bell", "ON"), *ROWS[:3], (3, "bell", "ON"), ROWS[3]])
    with pytest.raises(InputError, match=r"line 1.*'bell'.*hold=False"):
        read(text)
    assert read(text, hold=False).spikes.tolist() == [[*row, int(i in (0, 3))] for i, row in enumerate(SPIKES)]
    assert read(text, hold=True).spikes[:, -1].all()


def test_a_sensor_in_two_rooms_is_two_channels(read):
    rows = [(0, "hall,Motion", "ON"), (1, "bath,Motion", "ON"), (2, "hall,Motion", "OFF"), (4, "bath,Motion", "OFF")]
    text = log(rows, "{0},{1},{2}", "time,room,sensor,state\n")
    events = read(text)
    assert (events.channels, events.spikes.tolist()) == (("Motion bath", "Motion hall"), SPIKES)
    with pytest.raises(InputError, match=r"'Raum'.*columns="):
        read(text.replace("room", "Raum"))
    assert read(text.replace("room", "Raum"), columns={"channel": ["sensor", "Raum"]}).channels == events.channels


def test_words_between_spaces_are_columns_that_can_be_chosen(read):
    rows = [(0, "Frontdoor Frontdoor", "LeaveHouse"), (1, "Frontdoor Frontdoor", "Enter"), (2, "Cups Kitchen", "Drink")]
    with pytest.raises(InputError, match=r"line 1.*several columns.*columns="):
        read(log(rows))
    events = read(log(rows), columns={"channel": 1})
    assert (events.channels, events.spikes.tolist()) == (("Cups", "Frontdoor"), [[0, 1], [0, 1], [1, 0]])
    assert read(log(rows), columns={"channel": 3}).channels == ("Drink", "Enter", "LeaveHouse")
    assert read(log(rows), columns={"channel": [1, 2]}).channels == ("Cups Kitchen", "Frontdoor Frontdoor")
    assert read(log(rows, header="date time sensor place activity\n")).channels == events.channels


def test_an_on_never_closed_lasts_to_the_end(read):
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
    assert read(log().replace("M003 OFF", "m003 OFF")).spikes.tolist() == SPIKES


def test_a_name_stays_whole_beside_a_note_that_some_rows_lack(read):
    events = read("time sensor state note\n0 Room 3 ON\n1 Room 3 OFF all good\n3 Room 3 ON\n")
    assert (events.channels, events.spikes[:, 0].tolist()) == (("Room 3",), [1, 1, 0, 1])
    assert read("time  sensor  note\n0  Front door\n1  Bed  fine\n").channels == ("Bed", "Front door")


def test_a_title_above_a_log_without_a_header_is_not_taken_for_one(read):
    with pytest.raises(InputError, match=r"line 1.*skip=\[1\]"):
        read(log(header="My house\n"))
    assert read(log(header="My house\n"), skip=[1]).spikes.tolist() == SPIKES


def test_a_number_one_space_behind_a_name_between_tabs_is_asked_about(read):
    text = log([(0, "Sensor", 0), (1, "Sensor", 1), (3, "Sensor", 0)], "2010-11-04 00:03:5{0}\t{1} {2}")
    with pytest.raises(InputError, match="may be a state, or a part of the name"):
        read(text)
    assert read(text, kind="states").spikes.tolist() == [[0], [1], [1], [1]]
    named = read(text, kind="spikes", columns={"channel": 1})
    assert named.channels == ("Sensor 0", "Sensor 1")
    assert named.spikes.tolist() == [[1, 0], [0, 1], [0, 0], [1, 0]]
