import tracemalloc

import numpy as np
import pytest

from snn_tsa import InputError, read_events

ROWS = [f"2011-11-{day} 10:00:00,2011-11-{day} 10:05:00,S{day}" for day in range(10, 22)]
LOG = "start,end,sensor\n" + "\n".join(ROWS) + "\n"


@pytest.mark.parametrize("year", ["2012", "2010", "2021", "2101", "2911", "0211", "201", "20111"])
@pytest.mark.parametrize(("row", "count"), [(0, 1), (5, 2), (11, -1)])
def test_a_mistyped_year_is_refused_with_its_line_before_allocating(read, year, row, count):
    typo = ROWS[row].replace("2011", year, count) if count > 0 else ROWS[row].replace(",2011", f",{year}")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"log.csv, line {row + 2}:"):
            read(LOG.replace(ROWS[row], typo))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_distant_row_is_accepted_with_start_and_end(read):
    text = LOG + ROWS[0].replace("2011", "2012")
    assert read(text, step=86_400, start="2011-11-10", end="2012-11-11").spikes[-1, 0] == 1
    assert len(read(text, step=86_400, skip=[14]).spikes) == 12


def test_the_cell_limit_names_the_span_and_can_be_raised(read, monkeypatch):
    text = "time,channel\n0,a\n1,a\n5000,a\n2,a\n"
    monkeypatch.setenv("SNN_TSA_MAX_CELLS", "1000")
    with pytest.raises(InputError, match=r"from 0.0 to 5000.0.*SNN_TSA_MAX_CELLS"):
        read(text)
    monkeypatch.setenv("SNN_TSA_MAX_CELLS", "6000")
    assert len(read(text).spikes) == 5001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of data"),
        ("start,end,sensor\n", "no rows of data"),
        (LOG + "2011-11-21 11:00:00,2011-1", "line 14"),
        (LOG + "2011-11-21 11:00:00,2011-11-21 11:00:01", "line 14.*channel"),
        (LOG.replace("11-15 10:05", "11-31 10:05"), "line 7.*not a valid time"),
        (LOG.replace(ROWS[3], "oops"), "line 5"),
        (LOG.replace("S13", "Door, front"), "line 5.*more cells"),
        (LOG.replace("S13", '"S13'), "line 5.*quote"),
        (LOG.replace("13 10:05:00", "13 10:05:00Z"), "line 5.*offset"),
        ('time,channel,note\n0,a,"two\nlines"\n1x,a,\n2,a,\n', "line 4"),
        ("time,channel\n13/01/2024 10:00,a\n01/14/2024 10:00,a\n", "line 3.*form of the others"),
        ("time,channel\n23:59:00,a\n00:01:00,a\n", "line 3.*midnight"),
        ("time,sensor,value\n0,a,21.5\n1,a,22\n", "line 2.*ON and OFF"),
        ("time,a\n0,1\n0.13,5\n0.2,3\n0.9,1\n", "not evenly spaced.*step="),
        ("a,b\n1,0\n0,nan\n", "line 3.*finite.*'b'"),
        ("a,b\n1,0\n,1\n1,1\n", "line 3: an empty cell is not"),
        ("a,b\n1,0\n1,1\n,1\n", "line 4.*empty"),
        ("a,b\n1,0\n1", "line 3.*empty"),
        ("time,channel\n0,a\n#VALUE!,a\n1,a\n", "line 3.*#VALUE!"),
        ("a,b,c\n,1,1\n1,0,0\n0,1,0\n", "line 2.*empty"),
        ("time,a,b,label\n0,1,0,cat\n", "line 2.*'label'.*kind="),
        ("2024-03-14 10:00:00,3\n2024-03-14 10:00:01,7\n", "line 1.*columns="),
        ("time,sensor,state\n0,a,ON\n1,a,OF", "line 3.*cut off"),
        ("time,neuron\n0 ms,1\n500 ms,2\n", "line 2.*no time column.*unit in the header"),
        ("neuron,time\n1,0 ms\n2,500 ms\n", "line 2.*no time column"),
        ("a,b,a\n1,0,1\n", "two columns are named 'a'"),
    ],
)
def test_a_bad_file_names_its_fault(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_name_that_may_be_cut_off_is_taken_once_its_line_is_ended(read):
    with pytest.raises(InputError, match=r"line 13.*cut off.*end the line"):
        read(LOG[:-3], step=3600)
    assert read(LOG[:-3] + "\n", step=3600).channels[0] == "S"


@pytest.mark.parametrize(
    "options",
    [
        {"step": 0},
        {"step": float("nan")},
        {"step": "1"},
        {"kind": "log"},
        {"start": 5},
        {"start": "soon"},
        {"start": "2012-01-01"},
        {"end": "2011-11-12 00:00Z"},
        {"columns": {"channel": "room"}},
        {"columns": ["start"]},
        {"encoding": "klingon"},
        {"shape": (0,)},
        {"timezone": "Middle/Earth"},
        {"skip": 3},
        {"active": "home"},
        {"clock": "hours"},
        {"hold": "yes"},
    ],
)
def test_a_bad_option_is_named(read, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read(LOG, **options)


@pytest.mark.parametrize("name", ["a.csv", "a.bin", "a.npy", "a.npz", "a.xlsx", "a.h5"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}.*No such file"):
        read_events(tmp_path / name)


@pytest.mark.parametrize(
    ("array", "message"),
    [([[0, np.inf]], "finite"), (np.zeros((0, 3)), "empty"), ([{}], "Python objects"), (["a"], "real"), (1, "single")],
)
def test_arrays_must_hold_finite_numbers_and_no_pickle(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        read_events(tmp_path / "a.npy")


@pytest.mark.parametrize("time", ["2023-02-29 10:00:00", "2023-13-01 10:00:00", "2023-02-01 10:61:00"])
def test_an_impossible_time_deep_in_a_long_log_names_its_line(read, time):
    with pytest.raises(InputError, match="line 3002"):
        read("time,channel\n" + "2023-02-28 10:00:00,a\n" * 3000 + f"{time},a\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensor,time\na,2024-01-01 10:00:05\na,2024-01-01 10:01", "line 3.*cut off"),
        ("time,neuron\n0,1\n0,2\n0,NaN\n", "line 4.*'NaN'"),
        ("time,sensor\n0,Door\n0,Door.\n", "'Door.'.*mistyped"),
        ("time,sensor\n0,a\n1,A\n", "line 3.*'A'.*mistyped"),
        ("time,sensor\n0,a\n1,b\nabout 5,a\n", r"line 4.*skip=\[4\]"),
        ("time,sensor\nn/a,a\n1,b\n2,a\n", "line 2.*'n/a'"),
        ("n/a,1,0\n0,1,1\n1,0,0\n", "line 1.*may be data"),
        ("2024-01-3x 08:00:00,a\n2024-01-31 08:00:01,b\n", "line 1.*may be data"),
        ("0,a\ntime,sensor\n1,b\n", "line 1.*may be data"),
        ("0,1,2\n1,0,2\n0,0,1\n", "line 1.*may be data"),
        ("2024-01-31 08:00:00 a ON\n2024-01-31 08:00:01 OFF\n2024-01-31 08:00:02 a OFF\n", "line 2.*state"),
        ("sensor,time\na,0\nb,1\nFront door\n", "line 4.*empty"),
        ("1 0 1000 1\n0 1 2000 0\n1 1 4000 0\n", "line 1.*list of events"),
        ("time,sensor\n2024-01-31 08:00+01,a\n2024-01-31 08:00+61,a\n", "line 3.*not a valid time"),
        ("time,neuron,trial\n0,1,1\n0,1,2\n", "'trial'.*kind="),
        ("time,sensor,received\n2024-01-31 08:00:00,a,2024-01-31 09:00:00\n", "'received'.*kind="),
        ("time,a,Licht\n0,1,AN\n1,0,AUS\n", "'Licht'|'a'"),
    ],
)
def test_a_doubtful_cell_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
