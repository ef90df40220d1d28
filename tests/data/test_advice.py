"""The option that an error advises leads to the right spikes. Other files follow the advice of their own errors."""

import pytest

from snn_tsa import InputError

DAY = "2024-01-31 08:00:0"
A_THEN_B = [[1, 0], [0, 0], [0, 1]]
ALWAYS = [[1], [1], [1]]

CASES = [
    ("time,neuron,trial\n0,1,1\n2,2,2\n", 'kind="spikes"', {"kind": "spikes"}, A_THEN_B),
    ("time,sensor,value\n0,a,21.5\n2,b,22\n", 'kind="spikes"', {"kind": "spikes"}, A_THEN_B),
    ("0,2,a\n", "Pass kind=", {"kind": "intervals"}, ALWAYS),
    (f"time,sensor,bis\n{DAY}0,a,{DAY}2\n", 'kind="intervals"', {"kind": "intervals"}, ALWAYS),
    (f"Title\nBeginn,Ende,Melder\n{DAY}0,{DAY}2,a\n", 'kind="intervals"', {"kind": "intervals"}, ALWAYS),
    (f"time,sensor,value,updated\n{DAY}0,a,1,{DAY}5\n{DAY}2,a,0,{DAY}5\n", '"states"', {"kind": "states"}, ALWAYS),
    ("0,1,2\n1,0,0\n", "skip=[1]", {"skip": [1]}, [[1, 0, 0]]),
    ("a,b\n1,0\n0,1\n0,5\n", 'kind="table"', {"kind": "table"}, [[1, 0], [0, 1], [0, 5]]),
    ("time,a\n24/01/15,1\n25/01/15,2\n", "dayfirst=True", {"dayfirst": True}, [[1], [2]]),
    (f"time,sensor,received\n{DAY}0,a,{DAY}2\n", 'kind="spikes"', {"kind": "spikes"}, [[1]]),
    (f"{DAY}0,3\n{DAY}2,7\n", '"time": 0, "channel": 1', {"columns": {"time": 0, "channel": 1}}, A_THEN_B),
    ("Zeit,neuron\n0,1\n2,2\n", '"time": ...', {"columns": {"time": "Zeit"}}, A_THEN_B),
    ("start,end,Nr,Melder\n0,2,1,7\n", '"channel": ...', {"columns": {"channel": "Melder"}}, ALWAYS),
    (",a\n0,1\n0.5,1\n1,1\n", '"time": 0', {"columns": {"time": 0}}, ALWAYS),
    ("time,a,b,label\n0,1,0,cat\n", 'kind="table"', {"kind": "table", "columns": {"channel": ["a", "b"]}}, [[1, 0]]),
    ("time,sensor\n0,Door\n2,Door.\n", "take it as it is", {"columns": {"channel": "sensor"}}, A_THEN_B),
    ("time,sensor,state,Notiz\n0,a,ON,x\n2,a,OFF,y\n", "If not, pass", {"columns": {"channel": "sensor"}}, ALWAYS),
    ("time (samples),neuron\n0,1\n20,2\n", "time_unit=", {"time_unit": 0.1}, A_THEN_B),
    ("time,neuron\n5000000000,1\n5000002000,2\n", "time_unit=", {"time_unit": "ms"}, A_THEN_B),
    ("date,sensor\n20240101,a\n20240103,b\n", 'time_unit="s"', {"time_unit": "s"}, A_THEN_B),
    (f"start,duration,sensor\n{DAY}0,2000,a\n", "time_unit=", {"time_unit": "ms"}, ALWAYS),
    ("time (mm:ss),neuron\n00:00,1\n00:02,2\n", 'clock="mm:ss"', {"clock": "mm:ss"}, A_THEN_B),
    ("time,sensor\n0,a\nabout 1,a\n2,b\n", "skip=[3]", {"skip": [3]}, A_THEN_B),
    ("0,a\ntime,sensor\n0,a\n2,b\n", "skip=[1]", {"skip": [1]}, A_THEN_B),
    ("time,sensor,state\n0,a,ON\n1,a,\n2,a,OFF\n", "skip=[3]", {"skip": [3]}, ALWAYS),
    (
        "a,b,time,sensor\n2024-01-31,2024-02-01,08:00:00,a\n2024-01-31,2024-02-02,08:00:02,b\n",
        """columns={"time": ['a', 'time']}""",
        {"columns": {"time": ["a", "time"]}},
        A_THEN_B,
    ),
]


@pytest.mark.parametrize(("text", "advice", "options", "spikes"), CASES)
def test_following_the_advice_gives_the_spikes(read, text, advice, options, spikes):
    with pytest.raises(InputError) as error:
        read(text)
    assert advice in str(error.value)
    assert read(text, **options).spikes.tolist() == spikes


def test_a_start_with_a_zone_needs_the_files_zone(read):
    text, start = f"time,sensor\n{DAY}0,a\n{DAY}2,b\n", "2024-01-31T07:00:00Z"
    with pytest.raises(InputError, match="timezone="):
        read(text, start=start)
    assert read(text, start=start, timezone="Europe/Berlin").spikes.tolist() == A_THEN_B


def test_camera_events_without_a_polarity_need_their_columns(read):
    text, options = "t (s),x,y\n0,1,0\n1,0,0\n", {"shape": (1, 2)}
    with pytest.raises(InputError, match=r'columns=\{"x"'):
        read(text, **options)
    assert read(text, columns={"x": "x"}, **options).spikes.tolist() == [[[0, 1]], [[1, 0]]]
