from datetime import datetime, timedelta, timezone

import openpyxl
import pytest

from snn_tsa import InputError, read_events

START = datetime(2024, 2, 13, 23, 59, 58)
ROWS = [(0, 2, "Front door"), (1, 1, "Bed"), (4, 5, "Front door")]
SPIKES = [[0, 1], [1, 1], [0, 1], [0, 0], [0, 1], [0, 1]]
ISO = "%Y-%m-%d %H:%M:%S"


def log(header="start,end,sensor", row="{a},{b},{name}", date=ISO, end="\n"):
    times = [START + timedelta(seconds=second) for second in range(6)]
    rows = [row.format(a=times[a].strftime(date), b=times[b].strftime(date), name=name) for a, b, name in ROWS]
    return end.join([header, *rows] if header else rows) + end


FORMS = {
    "clean": log(),
    "spreadsheet": log("My house;;\r\n;;\r\nStart;End;Sensor", "{a};{b};{name}", "%d.%m.%Y %H:%M:%S", "\r\n"),
    "byte-order mark": "\ufeff" + log(),
    "old Mac": log(end="\r"),
    "no final newline": log().strip(),
    "empty rows": log(end="\n\n,,\n  \n"),
    "comments": log(end="\n# checked 2024, twice\n"),
    "quoted": log('"start","end","sensor"', '"{a}","{b}","{name}"'),
    "padded": log("start , end , sensor ", "{a} , {b} , {name} "),
    "tabs": log("start\tend\tsensor", "{a}\t{b}\t{name}"),
    "tabs with an empty cell": log("start\tend\tnote\tsensor", "{a}\t{b}\t\t{name}"),
    "ragged": log("Start time  \tEnd time\tLocation\tType\t\n----\t----\t--", "{a}\t\t{b} \t{name}\t\t\tPIR\t"),
    "spaces": log("Start time End time Activity", "{a} {b} {name}"),
    "spaces, short names": log("start end sensor", "{a} {b} {name}"),
    "no header": log(""),
    "no header, spaces": log("", "{a}  {b} {name}"),
    "other order": log("Device,Stop,Onset", "{name},{b},{a}"),
    "other spellings": log("StartTime,ended_at,Sensor ID"),
    "index": log(",start,end,sensor", "7,{a},{b},{name}"),
    "export details": log("Exported,2024-03-01 10:00:00\nRows,3\n\nstart,end,sensor"),
    "wide letters": log().replace("Front", "\uff26ront", 1),
    "joined files": log() + log(),
    "T": log(date="%Y-%m-%dT%H:%M:%S"),
    "day first": log(date="%d/%m/%Y %H:%M:%S"),
    "month first": log(date="%m/%d/%y %I:%M:%S %p"),
    "month name": log(date="%d-%b-%Y %H:%M:%S"),
    "month name, spaces": log("", "{a} {b} {name}", "%d %B %Y %H:%M:%S"),
    "dates apart": log("start date,start time,end date,end time,sensor", date="%Y-%m-%d,%H:%M:%S"),
    "comma in the fraction": log("start;end;sensor", "{a};{b};{name}", ISO + ",000"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_gives_the_same_spikes_however_it_is_saved(read, form):
    events = read(FORMS[form])
    assert events.spikes.tolist() == SPIKES
    assert (events.channels, events.start, events.step) == (("Bed", "Front door"), START, 1.0)


def test_a_workbook_with_real_dates_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    for row in (["House"], [], ["Start", "End", "Sensor"]):
        book.active.append(row)
    for a, b, name in ROWS:
        book.active.append([START + timedelta(seconds=a), START + timedelta(seconds=b), name])
    book.save(tmp_path / "log.xlsx")
    assert read_events(tmp_path / "log.xlsx").spikes.tolist() == SPIKES


def test_van_kasteren_with_its_legend_and_footer(read):
    legend = "".join(f"{i} 'Sensor {i}'\n" for i in range(1, 15))
    text = (
        f"Sensor data\n{legend}\nStart time    \tEnd time      \tID\tVal\n--------\t--------\t--\t---\n"
        "25-Feb-2008 00:20:14\t25-Feb-2008 00:20:15\t24\t1\n"
        "25-Feb-2008 00:20:15\t25-Feb-2008 00:20:16\t5\t1\n"
        "--------\t--------\t--\t---\nLength: 2\n"
    )
    events = read(text)
    assert (events.channels, events.spikes.tolist()) == (("5", "24"), [[0, 1], [1, 1], [1, 0]])


def test_durations_stand_in_for_ends(read):
    events = read("onset,duration (ms),channel\n0,2000,a\n4,0,a\n")
    assert events.spikes[:, 0].tolist() == [1, 1, 1, 0, 1]


def test_offsets_are_honoured_across_a_clock_change(read):
    events = read("start,end,sensor\n2024-03-31T01:59:59+01:00,2024-03-31T03:00:01+02:00,a\n")
    assert events.spikes.tolist() == [[1]] * 3
    assert events.start.isoformat() == "2024-03-31T01:59:59+01:00"


def test_epoch_seconds_are_utc(read):
    events = read("start,end,sensor\n1700000000.1,1700000000.3,a\n", step=0.1)
    assert events.spikes.tolist() == [[1]] * 3
    assert events.start == datetime(2023, 11, 14, 22, 13, 20, 100_000, timezone.utc)


def test_spreadsheet_serial_dates_need_their_unit(read):
    text = "start,end,sensor\n45335.5,45335.500023148,a\n"
    with pytest.raises(InputError, match=r"line 2.*time_unit="):
        read(text)
    events = read(text, time_unit="excel")
    assert (len(events.spikes), events.start) == (3, datetime(2024, 2, 13, 12))


def test_start_and_end_cut_intervals_and_keep_empty_steps(read):
    events = read(log(), start="2024-02-13 23:59:56", end=START + timedelta(seconds=2))
    assert events.spikes.tolist() == [[0, 0], [0, 0], *SPIKES[:2]]


def test_a_long_step_gives_one_frame_of_ones(read):
    assert read(log(), step=60).spikes.tolist() == [[1, 1]]


def test_day_first_is_decided_for_the_whole_file(read):
    events = read("start,end,sensor\n12/02/2024 00:00,12/02/2024 01:00,a\n12/02/2024 23:00,13/02/2024 00:00,a\n")
    assert events.start == datetime(2024, 2, 12)


def test_unclear_dates_ask(read):
    text = "start,end,sensor\n01/02/2024 10:00,01/02/2024 10:01,a\n"
    with pytest.raises(InputError, match=r"log.csv, line 2.*dayfirst=True"):
        read(text)
    assert [read(text, dayfirst=first).start.month for first in (True, False)] == [2, 1]


def test_a_reversed_row_is_left_out_only_on_request(read):
    text = log() + "2024-02-14 00:00:09,2024-02-14 00:00:01,Bed\n"
    with pytest.raises(InputError, match=r"line 5.*skip=\[5\]"):
        read(text)
    assert read(text, skip=[5]).spikes.tolist() == SPIKES


def test_columns_that_are_the_wrong_way_round_are_not_met_with_advice_to_skip_all(read):
    text = log("", "{b},{a},{name}")
    with pytest.raises(InputError, match=r"end lies before.*Most rows.*columns="):
        read(text)
    assert read(text, columns={"start": 1, "end": 0}).spikes.tolist() == SPIKES


def test_an_offset_ends_what_an_onset_starts(read):
    assert read(log("onset,offset,sensor")).spikes.tolist() == SPIKES


def test_two_columns_that_may_name_the_channels_ask(read):
    text = log("start,end,who,thing", "{a},{b},Ann,{name}")
    with pytest.raises(InputError, match=r"'who' or 'thing'.*columns="):
        read(text)
    assert read(text, columns={"channel": "Thing"}).spikes.tolist() == SPIKES
    assert read(text.replace("who", "room")).spikes.tolist() == SPIKES


def test_house_b_has_a_channel_for_each_door(data_dir):
    path = data_dir / "uci-adl/OrdonezB_Sensors.txt"
    apart, merged = read_events(path, step=60), read_events(path, step=60, columns={"channel": "Location"})
    assert (len(apart.channels), apart.channels[3:6]) == (12, ("Door Bedroom", "Door Kitchen", "Door Living"))
    assert (apart.spikes[:, 3:6].max(axis=1) == merged.spikes[:, merged.channels.index("Door")]).all()


def test_rows_whose_state_is_off_give_no_spikes(read):
    text = "start,end,sensor,state\n0,1,a,on\n2,3,a,off\n4,4,a,on\n"
    assert read(text).spikes[:, 0].tolist() == [1, 1, 0, 0, 1]
    german = text.replace(",on", ",AN").replace(",off", ",AUS")
    with pytest.raises(InputError, match=r"line 2.*active="):
        read(german)
    assert read(german, active=["AN"]).spikes[:, 0].tolist() == [1, 1, 0, 0, 1]


def test_names_stay_text(read):
    names = ["$x", "<script>", "=1+1", "NA", "None", "[red]", "a,b"]
    assert read("time,channel\n" + "".join(f'0,"{name}"\n' for name in names)).channels == tuple(names)


def test_other_encodings_need_the_option(read):
    raw = log().replace("Bed", "Bé").encode("cp1252")
    with pytest.raises(InputError, match=r"line 3.*encoding="):
        read(raw)
    assert read(raw, encoding="cp1252").channels[0] == "Bé"


def test_a_missing_cell_between_spaces_is_refused(read):
    with pytest.raises(InputError, match=r"line 4.*a cell is missing"):
        read(FORMS["ragged"].replace("Bed", ""))
