import numpy as np
import pandas as pd
import pytest

from snn_tsa import InputError, read_events


def test_frames_cover_the_span_whole(read):
    events = read("time,channel\n0.1,a\n0.9,a\n1.0,a\n", step=0.2, start=0, end=1)
    assert events.spikes[:, 0].tolist() == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("step", [0.1, 0.001, 1 / 60, 1 / 3])
def test_events_on_step_edges_do_not_slip(read, step):
    text = "time,channel\n" + "".join(f"{i * step!r},a\n" for i in range(200))
    assert read(text, step=step).spikes.tolist() == [[1]] * 200


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,neuron\n0,10\n0.5,2\n0.75,2\n1,10\n", {}),
        ("Unit;Time\n10;0\n2;0,5\n2;0,75\n10;1\n", {}),
        ("# t_ms neuron_id\n0 10\n500 2\n750 2\n1000 10\n", {}),
        ("time (µs),channel,count\n0,10,1\n500000,2,2\n1000000,10,1\n", {}),
        ("step,channel\n0,10\n1,2\n1,2\n2,10\n", {}),
        ("0 10\n0,5 2\n0,75 2\n1 10\n", {"kind": "spikes"}),
        ("0e0,1.0e+01\n500,2.0e+00\n750,2.0e+00\n1e3,1.0e+01\n", {"kind": "spikes", "time_unit": "ms"}),
        ("10,0\n2,0.5\n2,0.75\n10,1\n", {"columns": {"time": 1, "channel": 0}}),
    ],
)
def test_spike_lists_give_counts_with_numbered_channels_in_order(read, text, options):
    events = read(text, step=0.5, **options)
    assert (events.channels, events.spikes.tolist()) == (("2", "10"), [[0, 1], [2, 0], [0, 1]])


def test_shape_keeps_a_column_for_silent_neurons(read):
    assert read("time,neuron\n0,2\n", shape=(4,)).spikes.tolist() == [[0, 0, 1, 0]]


def test_two_bare_columns_of_numbers_ask(read):
    for text in ("0.1,3\n0.2,7\n", "1,3\n2,7\n", "0.1,1\n0.2,0\n"):
        with pytest.raises(InputError, match="kind="):
            read(text)
    assert read("0.1,3\n0.2,7\n", kind="spikes", step=1).spikes.tolist() == [[1, 1]]


@pytest.mark.parametrize("text", ["time (ms),neuron\n0,1\n250,2\n", "time,neuron\n0,1\n0.25,2\n7,1\n"])
def test_a_list_with_fractions_of_a_second_asks_for_its_step(read, text):
    with pytest.raises(InputError, match="step="):
        read(text)
    assert read(text, step=0.25).spikes[:2].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("step", [1 / 3, 1 / 44_100, 100 / 7])
def test_a_long_table_keeps_one_row_a_step(step):
    assert read_events(np.ones(300_000), step=step).spikes.shape == (300_000, 1)


def test_a_float32_step_means_what_it_prints(read):
    text = "time,channel\n" + "".join(f"{i / 5},a\n" for i in range(1, 100))
    assert read(text, step=np.float32(0.2), start=np.float32(0.2)).spikes.tolist() == [[1]] * 99


def test_a_table_keeps_the_order_of_its_columns(read, tmp_path):
    names, rows = [f"ch{i}" for i in range(12)], np.eye(12, dtype=int)[::-1]
    frame = pd.DataFrame(rows, columns=names)
    frame.to_excel(tmp_path / "a.xlsx")
    np.savez(tmp_path / "a.npz", spikes=rows, channels=names)
    for events in (read(frame.to_csv()), read_events(tmp_path / "a.xlsx"), read_events(tmp_path / "a.npz")):
        assert (events.channels, events.spikes.tolist()) == (tuple(names), rows.tolist())


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,0\n0,2\n0,0\n",
        "Trial 1\n\na;b\n1;0\n0;2\n0;0\n",
        ",a,b\n0,1,0\n1,0,2\n2,0,0\n",
        "time,a,b\n0,1,0\n1,0,2\n2,0,0\n",
        "a\tTime (s)\tb\n1\t0\t0\n0\t1\t2\n0\t2\t0\n",
        "Recording 12\nstep,0.1\na,b\n1,0\n0,2\n0,0\n",
        "a  b\n1  0\n0  2\n0  0\n",
        "a,b\nTRUE,0\nFALSE,2\nFALSE,0\n",
        ",a,b\n2024-01-01 00:00:00,1,0\n2024-01-01 00:00:01,0,2\n2024-01-01 00:00:02,0,0\n",
    ],
)
def test_tables_have_one_row_a_step(read, text):
    events = read(text)
    assert (events.channels, events.spikes.tolist()) == (("a", "b"), [[1, 0], [0, 2], [0, 0]])


def test_a_table_without_a_header_has_no_names(read):
    events = read("0,1\n1,1\n0,0\n")
    assert (events.channels, events.spikes.tolist()) == (None, [[0, 1], [1, 1], [0, 0]])


def test_a_table_takes_its_step_from_its_rounded_times(read):
    events = read("time;a\n5;0,5\n5,033;-1,25\n5,067;2\n5,1;0\n")
    assert events.spikes[:, 0].tolist() == [0.5, -1.25, 2, 0]
    assert (events.start, events.step) == (5, pytest.approx(1 / 30))


@pytest.mark.parametrize(
    ("text", "step", "held", "counted"),
    [
        ("time,a\n0,1\n1,2\n3,1\n", None, [1, 2, 2, 1], [1, 2, 0, 1]),
        ("time,door\n0,ON\n3,OFF\n4,ON\n", 1, [1, 1, 1, 0, 1], [1, 0, 0, 0, 1]),
        ("time,a\n" + "".join(f"{i},21\n" for i in range(15)), 10, [21, 21], [210, 105]),
        ("time,a\n" + "".join(f"{i},{21 + (i == 0) / 2}\n" for i in range(15)), 10, [21.05, 21], [210.5, 105]),
        ("time,a\n0,4\n3,0\n4,8\n", 4, [3, 8], [4, 8]),
    ],
)
def test_rows_that_do_not_match_the_steps_are_held_or_counted_as_the_user_says(read, text, step, held, counted):
    with pytest.raises(InputError, match=r"line \d.*hold=True.*hold=False"):
        read(text, step=step)
    assert read(text, step=step, hold=True).spikes[:, 0].tolist() == pytest.approx(held)
    assert read(text, step=step, hold=False).spikes[:, 0].tolist() == counted


def test_no_reading_is_made_up_before_the_first(read):
    assert read("time,a\n2,5\n6,7\n", step=1, start=4, end=8, hold=True).spikes[:, 0].tolist() == [5, 5, 7, 7]
    with pytest.raises(InputError, match="start="):
        read("time,a\n2,5\n6,7\n", step=1, start=0, hold=True)


@pytest.mark.parametrize("name", ["Zeit", "index"])
def test_a_rising_column_asks_whether_it_is_a_channel(read, name):
    text = f"{name},a,b\n0,1,0\n1,0,2\n2,0,0\n"
    with pytest.raises(InputError, match=f"'{name}' rises.*columns=.*kind="):
        read(text)
    assert read(text, columns={"time": name}).channels == ("a", "b")
    assert read(text, kind="table").channels == (name, "a", "b")
    assert read(text, kind="table", columns={"channel": ["b", "a"]}).spikes.tolist() == [[0, 1], [2, 0], [0, 0]]


def test_a_row_of_totals_is_not_a_step(read):
    assert read("time,a\n0,1\n1,1\nTotal,2\n").spikes.tolist() == [[1], [1]]


def test_a_point_that_may_mark_thousands_asks(read):
    text = "a;b\n950;0\n1.250;1\n2.100;0\n"
    with pytest.raises(InputError, match=r"line 3.*decimal="):
        read(text, kind="table")
    assert read(text, kind="table", decimal=",").spikes[:, 0].tolist() == [950, 1250, 2100]
    assert read(text.replace(";1\n", ";0,5\n"), kind="table").spikes[:, 0].tolist() == [950, 1250, 2100]
    assert read(text.replace(";1\n", ";0.5\n")).spikes[:, 0].tolist() == pytest.approx([950, 1.25, 2.1])


def test_a_comma_that_may_mark_thousands_asks(read):
    text = 'a,b\n"1,250",0\n'
    with pytest.raises(InputError, match=r"line 2.*decimal="):
        read(text)
    assert [read(text, decimal=mark).spikes[0, 0] for mark in ",."] == [1.25, 1250]


def test_numpy_files_and_workbooks(tmp_path):
    rows = np.array([[0, 1], [2, 0], [0, 0]])
    np.save(tmp_path / "a.npy", rows)
    np.savez(tmp_path / "a.npz", spikes=rows, channels=["b", "a"])
    np.savez(tmp_path / "list.npz", times=[0.0, 1.0, 1.5], units=[1, 0, 0])
    pd.DataFrame(rows, columns=["a", "b"]).to_excel(tmp_path / "a.xlsx")
    for name in ("a.npy", "a.npz", "a.xlsx"):
        assert read_events(tmp_path / name).spikes.tolist() == rows.tolist()
    assert read_events(tmp_path / "list.npz", step=1, end=3).spikes.tolist() == rows.tolist()


def test_one_of_several_arrays_must_be_picked(tmp_path):
    np.savez(tmp_path / "a.npz", train=np.ones((2, 5)), test=np.ones((3, 5)))
    with pytest.raises(InputError, match=r"item=.*'train', 'test'"):
        read_events(tmp_path / "a.npz")
    assert read_events(tmp_path / "a.npz", item="test").spikes.shape == (3, 5)


def test_a_row_of_units_sets_the_unit_of_time(read):
    assert read("time,channel\nms,\n0,a\n1500,a\n", step=1).spikes.tolist() == [[1], [1]]


def test_a_column_of_notes_is_not_a_channel(read):
    assert read("time,a,b,note\n0,1,0,fine\n1,0,1,\n").spikes.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("cell", ['"-1,200.5"', '"-1.200,5"', "\u22121 200.5", "-1.2005e3"])
def test_numbers_may_be_formatted(read, cell):
    assert read(f"a,b\n0,0\n{cell},0\n").spikes[1, 0] == -1200.5


def test_columns_numbered_in_brackets_are_a_table(read):
    events = read("time,neuron[0],neuron[1]\n0,0,1\n1,1,1\n")
    assert (events.channels, events.spikes.tolist()) == (("neuron[0]", "neuron[1]"), [[0, 1], [1, 1]])


def test_readings_are_not_taken_for_channels(read):
    text = "time,sensor\n0,0.5\n1,0.25\n2,1\n"
    with pytest.raises(InputError, match='kind="table"'):
        read(text)
    events = read(text, kind="table")
    assert (events.channels, events.spikes[:, 0].tolist()) == (("sensor",), [0.5, 0.25, 1])


@pytest.mark.parametrize(
    "text", ["time,sensor\n0,21\n1,22\n", "time,input\n0,0\n1,1\n", "time,sensor\n0,3\n1,7\n5,3\n"]
)
def test_whole_numbers_that_may_be_readings_or_channels_ask(read, text):
    with pytest.raises(InputError, match="kind="):
        read(text)
    assert [len(read(text, kind=kind, hold=True).channels) for kind in ("table", "spikes")] == [1, 2]
    assert read("time,neuron\n0,0\n1,1\n").channels == ("0", "1")


SAMPLES, CLUSTERS = np.array([0, 29, 30, 95], np.uint64), np.array([4, 4, 9, 4], np.int32)


@pytest.mark.parametrize("times", [SAMPLES, SAMPLES[:, None], SAMPLES[None], SAMPLES / 30_000])
def test_spike_times_alone_are_not_taken_for_a_table(read, times):
    times = np.concatenate([times, times + 100], axis=np.argmax(times.shape))
    with pytest.raises(InputError, match=r'kind="table".*spike_clusters='):
        read_events(times)
    assert read_events(times, kind="table").spikes.size == 8
    for header in ("", "Zeit\n"):
        with pytest.raises(InputError, match='kind="table"'):
            read(header + "".join(f"{time}\n" for time in times.ravel()))


@pytest.mark.parametrize("times", [SAMPLES, SAMPLES[:, None]])
def test_a_spike_sorters_output_asks_for_its_sampling_rate(tmp_path, times):
    np.savez(path := tmp_path / "sorted.npz", spike_times=times, spike_clusters=CLUSTERS)
    for options in ({}, {"step": 1e-3}, {"step": 1e-3, "kind": "spikes"}):
        with pytest.raises(InputError, match=r"time_unit=1 / 30000"):
            read_events(path, **options)
    events = read_events(path, step=1e-3, kind="spikes", time_unit=1 / 30_000)
    assert (events.channels, events.spikes.tolist()) == (("4", "9"), [[2, 0], [0, 1], [0, 0], [1, 0]])
    np.savez(path, spike_times=times / 30_000, spike_clusters=CLUSTERS)
    assert read_events(path, step=1e-3).spikes.tolist() == events.spikes.tolist()


def test_events_under_an_unknown_name_are_not_steered_to_a_sum(read):
    text = "time,gid\n0,4\n0,9\n3,4\n"
    for step in (None, 1):
        with pytest.raises(InputError, match='one event, pass kind="spikes"'):
            read(text, step=step)
    assert read(text, kind="spikes").spikes.tolist() == [[1, 1], [0, 0], [0, 0], [1, 0]]


@pytest.mark.parametrize("mark", ["", "# "])
def test_nests_steps_and_offsets_are_spikes(read, mark):
    text = f"# NEST version: 3.8\n# RecordingBackendASCII version: 2\n{mark}sender\ttime_step\ttime_offset\n"
    text += "2\t1\t0.000\n1\t3\t0.000\n"
    assert read(text, "a.dat", step=1e-4).spikes.tolist() == [[0, 0], [0, 1], [0, 0], [1, 0]]
    assert read(text, step=2e-4, time_unit=1e-4, start=0).spikes.tolist() == [[0, 1], [1, 0]]
    precise = text.replace("3\t0.000", "3\t0.025")
    with pytest.raises(InputError, match='kind="spikes"'):
        read(precise, step=1e-4)
    assert read(precise, step=1e-4, kind="spikes").spikes.tolist() == read(text, step=1e-4).spikes.tolist()


def test_the_header_that_pandas_numbers_is_found_below_a_title(read):
    events = read("Trial 7\n\n0,1,2,3,4\n1,0,0,0,1\n")
    assert (events.channels, events.spikes.tolist()) == (tuple("01234"), [[1, 0, 0, 0, 1]])


def test_a_title_does_not_turn_separators_into_decimal_commas(read):
    assert read("Trial 7\n0,1\n1,1\n0,0\n").spikes.tolist() == [[0, 1], [1, 1], [0, 0]]


def test_a_row_that_is_commented_out_is_no_event(read):
    assert read("sensor,time\na,0\n# b,1\na,2\n").spikes.tolist() == [[1], [0], [1]]


def test_switches_between_spaces_are_columns(read):
    assert read("08:00:00 TRUE TRUE FALSE\n08:00:01 FALSE TRUE TRUE\n").spikes.tolist() == [[1, 1, 0], [0, 1, 1]]


def test_full_width_digits_are_numbers(read):
    assert read("a,b\n\uff11\uff0e\uff15,0\n0,1\n").spikes.tolist() == [[1.5, 0], [0, 1]]


def test_a_column_without_one_valid_cell_is_not_met_with_advice_to_skip(read):
    with pytest.raises(InputError, match=r"line 2.*empty.*columns=") as error:
        read("time,neuron,count\n0,1,\n1,2,\n")
    assert "skip=" not in str(error.value)


def test_readings_that_are_mostly_zero_are_not_taken_for_channels(read):
    with pytest.raises(InputError, match='kind="table"'):
        read("time,ch\n0,0\n1,0\n2,0\n3,0.5\n4,0.25\n")


def test_a_detail_called_date_is_not_the_header(read):
    assert read("Date,Monday\na,b,c\n1,0,0\n0,0,1\n").channels == ("a", "b", "c")
