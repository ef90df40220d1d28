import zipfile

import h5py
import numpy as np
import pytest

from snn_tsa import InputError, read_events
from snn_tsa.data import nmnist

# (x, y, polarity, microseconds): (3, 7, 1, 258), twice, and (33, 0, 0, 65,536).
RECORDING = bytes([3, 7, 0x80, 1, 2] * 2 + [33, 0, 1, 0, 0])


def test_nmnist_bytes_become_polarity_row_column(read):
    spikes = read(RECORDING, "a.bin", step=0.01).spikes
    assert (spikes.shape, spikes.dtype) == ((7, 2, 34, 34), np.int16)
    assert (spikes[0, 1, 7, 3], spikes[6, 0, 0, 33], spikes.sum()) == (2, 1, 3)


def test_a_folder_and_its_zip_give_the_same_batch(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, raw in {
            "Test/7/1.bin": RECORDING,
            "Test/2/2.bin": RECORDING[:5],
            "Train/1/3.bin": b"",
        }.items():
            archive.writestr(name, raw)
        archive.extractall(tmp_path / "all")
    for source in ("all", "all.zip"):
        frames, labels = nmnist(tmp_path / source, "test", steps=3)
        assert (frames.shape, labels.tolist()) == ((3, 2, 2, 34, 34), [7, 2])
        assert frames.sum(axis=(0, 2, 3, 4)).tolist() == [2, 1]
        with pytest.raises(InputError, match=r"3\.bin"):
            nmnist(tmp_path / source, "train")
        with pytest.raises(InputError, match='split is "train" or "test"'):
            nmnist(tmp_path / source, "validation")


def test_real_nmnist_loses_no_event(data_dir):
    path = data_dir / "nmnist/nmnist_small.zip"
    frames, labels = nmnist(path, step=0.1, steps=4)
    with zipfile.ZipFile(path) as archive:
        assert frames.sum() == sum(f.file_size for f in archive.infolist() if f.filename.startswith("Test")) / 5
    assert labels[:5].tolist() == [7, 2, 1, 0, 4]


@pytest.mark.parametrize("order", ["xytp", "xypt", "tpyx"])
def test_tonic_fields_are_read_by_name(order):
    events = np.zeros(2, [(name, {"t": "i8", "p": "?"}.get(name, "u1")) for name in order])
    events["x"], events["y"], events["t"], events["p"] = [200, 0], [1, 100], [5000, 6000], [1, 0]
    spikes = read_events(events, step=1e-3, shape=(2, 180, 240)).spikes
    assert np.argwhere(spikes).tolist() == [[0, 1, 1, 200], [1, 0, 100, 0]]
    with pytest.raises(InputError, match=r"shape=.*at least \(2, 101, 201\)"):
        read_events(events, step=1e-3)


def test_tonic_audio_has_one_axis_of_channels():
    events = np.array([(0, 2, 1), (1000, 0, 1)], [("t", int), ("x", int), ("p", int)])
    assert read_events(events, step=1e-3, shape=(3,)).spikes.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_camera_events_in_text_need_their_unit(read):
    text = "x,y,t,p,note\n1,0,0,-1,first\n0,1,1000,1,\n"
    with pytest.raises(InputError, match="time_unit="):
        read(text)
    spikes = read(text, step=1e-3, time_unit="us", shape=(2, 2, 2)).spikes
    assert np.argwhere(spikes).tolist() == [[0, 0, 0, 1], [1, 1, 1, 0]]


def test_counts_never_wrap_around():
    assert read_events(np.zeros(40_000, [("t", int), ("x", int)]), shape=(1,)).spikes.tolist() == [[40_000]]


def test_shd_times_are_widened_before_scaling(tmp_path):
    with h5py.File(tmp_path / "shd.h5", "w") as file:
        for name, dtype, rows in (("times", "f2", [[0.1], [0.25, 1.125]]), ("units", "u2", [[1], [0, 699]])):
            ragged = file.create_dataset(f"spikes/{name}", (2,), h5py.vlen_dtype(np.dtype(dtype)))
            ragged[0], ragged[1] = (np.array(row, dtype) for row in rows)
        file["labels"] = [3, 19]
    with pytest.raises(InputError, match="item="):
        read_events(tmp_path / "shd.h5")
    events = read_events(tmp_path / "shd.h5", step=1e-3, item=1)
    assert (np.argwhere(events.spikes).tolist(), events.label) == ([[250, 0], [1125, 699]], 19)


@pytest.mark.parametrize("names", [("t", "x", "y", "polarity"), ("T", "X", "Y", "P"), ("t", "x", "Y", "pol")])
def test_fields_may_be_spelled_in_other_ways(names):
    events = np.array([(0, 2, 1, 1)], [(name, int) for name in names])
    assert np.argwhere(read_events(events, shape=(2, 2, 3)).spikes).tolist() == [[0, 1, 1, 2]]


def test_the_array_of_an_aedat4_file_is_read():
    events = np.array([(0, 0, 0, True)], [("t", "<u8"), ("x", "<u2"), ("y", "<u2"), ("on", "?")])
    assert read_events(events, shape=(2, 1, 1)).spikes.ravel().tolist() == [0, 1]


def test_a_field_that_may_be_the_polarity_asks():
    events = np.array([(0, 0, 0, 1)], [(name, int) for name in ("t", "x", "y", "sign")])
    with pytest.raises(InputError, match=r"""'sign'.*columns=\{"polarity":"""):
        read_events(events, shape=(2, 1, 1))
    with pytest.raises(InputError, match="time_unit="):
        read_events(events, shape=(2, 1, 1), columns={"polarity": "sign"})
    found = read_events(events, shape=(2, 1, 1), columns={"polarity": "sign"}, time_unit="us")
    assert found.spikes.ravel().tolist() == [0, 1]


@pytest.mark.parametrize(("off", "on"), [(0, 1), (-1, 1), (1, 2), (0, 255)])
def test_the_lower_of_two_polarities_is_off(read, off, on):
    text = f"t (ms),x,y,p\n0,1,0,{on}\n1,0,2,{off}\n"
    with pytest.raises(InputError, match=r"shape=.*at least \(2, 3, 2\)"):
        read(text, step=1e-3)
    assert np.argwhere(read(text, step=1e-3, shape=(2, 3, 2)).spikes).tolist() == [[0, 1, 0, 1], [1, 0, 2, 0]]


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("a.raw", "expelliarmus"), ("a.dat", "expelliarmus"), ("a.es", "event_stream"), ("a.bs2", "tonic"),
        ("a.AEDAT4", "tonic"), ("a.nwb", "pynwb"), ("a.unheard", "its own library"),
    ],
)  # fmt: skip
def test_a_binary_format_is_named_with_its_library(read, name, library):
    with pytest.raises(InputError, match=f"binary format.*{library}"):
        read(b"% Version 2\n\0\x08" + RECORDING, name)


def test_a_dat_file_may_be_text(read):
    text = "time,neuron\n0,é\n"
    assert read(text, "a.dat").channels == ("é",)
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match="encoding="):
            read(text.encode(encoding), "a.dat")
        assert read(text.encode(encoding), "a.dat", encoding=encoding).channels == ("é",)


def test_sonata_is_named_and_its_spikes_can_be_brought_over(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["spikes/cortex/timestamps"], file["spikes/cortex/node_ids"] = [0.0, 2.0], [1, 0]
    with pytest.raises(InputError, match=r"libsonata.*savez\(path, times=..., neurons=...\)"):
        read_events(tmp_path / "a.h5")
    np.savez(tmp_path / "a.npz", times=[0, 0.002], neurons=[1, 0])
    assert read_events(tmp_path / "a.npz", step=1e-3).spikes.tolist() == [[0, 1], [0, 0], [1, 0]]


def test_a_recording_is_never_squeezed_into_steps_of_a_second(read):
    with pytest.raises(InputError, match=r"span 0\.065536 s.*step="):
        read(RECORDING, "a.bin")


def test_an_overflow_in_nmnist_delays_all_that_follows(read):
    spikes = read(RECORDING[:5] + bytes([0, 240, 0, 0, 0]) + RECORDING[:5], "a.bin", step=1e-6, shape=(2, 8, 4)).spikes
    assert np.argwhere(spikes).tolist() == [[258, 1, 7, 3], [258 + 8192, 1, 7, 3]]


def test_camera_times_with_fractions_need_their_unit():
    events = np.array([(0.0, 0), (0.25, 1)], [("t", float), ("x", int)])
    with pytest.raises(InputError, match="time_unit="):
        read_events(events, step=0.25, shape=(2,))
    assert read_events(events, step=0.25, shape=(2,), time_unit="s").spikes.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_plain_arrays_of_events_ask_for_their_columns(order):
    pairs = np.array([[0.0, 1], [0.1, 0], [0.25, 1]])[order]
    camera = np.array([[1, 0, 0, 1], [0, 1, 1000, 0], [1, 1, 2500, 1]])[order]
    for array in (pairs, pairs.T, camera):
        with pytest.raises(InputError, match=r"kind=.*columns="):
            read_events(array)
    assert read_events(pairs, kind="table").spikes.shape == (3, 2)
    assert read_events(pairs, step=0.1, columns={"time": 0, "channel": 1}).spikes.tolist() == [[0, 1], [1, 0], [0, 1]]
    columns = {"x": 0, "y": 1, "time": 2, "polarity": 3}
    spikes = read_events(camera, step=1e-3, columns=columns, time_unit="us", shape=(2, 2, 2)).spikes
    assert np.argwhere(spikes).tolist() == [[0, 1, 0, 1], [1, 0, 1, 0], [2, 1, 1, 1]]


def test_whole_nanoseconds_stay_whole_until_they_are_binned(read):
    times = 1_700_000_000_123_456_789 + 10**6 * np.arange(300)
    events = np.rec.fromarrays([times, 0 * times], names="t,x")
    text = "time,neuron\n" + "".join(f"{time},0\n" for time in times)
    assert read_events(events, step=1e-3, time_unit="ns", shape=(1,)).spikes.tolist() == [[1]] * 300
    assert read(text, step=1e-3).spikes.tolist() == [[1]] * 300


def test_float32_times_on_step_edges_do_not_slip():
    events = np.array([(i / 10, 0) for i in range(10)], [("t", "f4"), ("x", int)])
    assert read_events(events, step=0.1, time_unit="s", shape=(1,)).spikes.tolist() == [[1]] * 10
