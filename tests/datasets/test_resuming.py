import multiprocessing
import os
import signal
import weakref
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning, datasets, explain_dataset
from tests import zoo

OPTIONS = {"method": "path-s", "batch_size": 5}


@pytest.fixture(scope="module")
def whole(network, samples, tmp_path_factory):
    return explain_dataset(network, samples, tmp_path_factory.mktemp("whole") / "maps.h5", **OPTIONS)[:]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "maps.h5"


@pytest.fixture
def written(monkeypatch):
    """The first sample of each part that is written."""
    starts, write = [], datasets.write_part
    monkeypatch.setattr(datasets, "write_part", lambda *given: (starts.append(given[2]), write(*given)))
    return starts


def spoiled(samples, index, sample):
    return [*samples[:index], sample, *samples[index + 1 :]]


def killed_at_call(owner, name, count, *arguments):
    torch.set_num_threads(1)
    original, calls = getattr(owner, name), []

    def fatal(*given, **options):
        calls.append(None)
        if len(calls) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*given, **options)

    setattr(owner, name, fatal)
    explain_dataset(*arguments, **OPTIONS)


@pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("moment", "left"),
    [
        ((h5py.Group, "create_dataset", 3), [0, 5, 10, 15, 20]),
        ((h5py.Group, "create_dataset", 35), [10, 15, 20]),
        ((Path, "replace", 4), [15, 20]),
        ((h5py.Group, "copy", 3), []),
        ((Path, "unlink", 9), []),
    ],
    ids=["in the first part", "in a later part", "before a rename", "while merging", "while clearing up"],
)
def test_a_kill_loses_and_doubles_nothing(network, samples, whole, path, written, moment, left):
    process = multiprocessing.get_context("fork").Process(target=killed_at_call, args=(*moment, network, samples, path))
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL
    resumed = explain_dataset(network, samples, path, **OPTIONS)
    assert written == left
    np.testing.assert_allclose(resumed[:].values, whole.values, atol=1e-6)
    assert list(path.parent.iterdir()) == [path]


class Failing(list):
    def __getitem__(self, index):
        if index == 12:
            raise OSError("the disk is gone")
        return super().__getitem__(index)


@pytest.mark.parametrize(
    ("bad", "message"),
    [(np.full((7, 6), np.nan), "NaN"), (np.ones((7, 5)), "shape"), (np.ones((0, 6)), "empty"), (None, "disk is gone")],
)
def test_a_bad_sample_is_named_and_the_work_before_it_kept(network, samples, whole, path, written, bad, message):
    dataset = Failing(samples) if bad is None else spoiled(samples, 12, bad)
    with pytest.raises(InputError, match=f"sample 12.*{message}.*first 12 samples are kept"):
        explain_dataset(network, dataset, path, **OPTIONS)
    with pytest.warns(SnnTsaWarning, match="12 of 23"):
        assert snn_tsa.load(path).prediction.tolist() == whole.prediction[:12].tolist()
    resumed = explain_dataset(network, samples, path, **OPTIONS | {"batch_size": 8})
    assert written == [0, 5, 10, 12, 20]
    np.testing.assert_allclose(resumed[:].values, whole.values, atol=1e-6)


@pytest.mark.parametrize("finished", [False, True])
def test_resuming_with_anything_else_is_refused(network, samples, path, written, finished):
    if finished:
        explain_dataset(network, samples, path, **OPTIONS)
    else:
        with pytest.raises(InputError):
            explain_dataset(network, Failing(samples), path, **OPTIONS)
    before = list(written)
    other = snn_tsa.trace(*zoo.made("Synaptic", seed=1)[:2], channels=network.channels, classes=network.classes)
    x, label = samples[7]
    for model, dataset, options, message in [
        (other, samples, {}, "another model"),
        (replace(network, readout="max"), samples, {}, "readout='count', not 'max'"),
        (network, samples, {"method": "path-ns"}, "method='path-s', not 'path-ns'"),
        (network, samples, {"target": [0] * 23}, "target"),
        (network, samples[:-1], {}, "another length"),
        (network, spoiled(samples, 7, (1 - x, label)), {}, "sample 7 differs"),
        (network, spoiled(samples, 7, (x, label + 1)), {}, "sample 7 differs"),
    ]:
        with pytest.raises(InputError, match=message):
            explain_dataset(model, dataset, path, **OPTIONS | options)
    assert written == before
    assert len(explain_dataset(network, samples, path, **OPTIONS)) == 23


def test_a_readout_function_is_known_by_what_it_gives(network, samples, path):
    for _ in range(2):
        explain_dataset(network, samples[:3], path, readout=lambda s, m: s.sum(0))
    with pytest.raises(InputError, match="readout function"):
        explain_dataset(network, samples[:3], path, readout=lambda s, m: m.sum(0))


def test_a_module_resumes_after_it_has_been_run(samples, path, written):
    model, x, _ = zoo.made("Synaptic")
    explain_dataset(model, samples[:3], path)
    model(x)
    explain_dataset(model, samples[:3], path)
    assert written == [0]


def test_a_lost_part_is_made_again(network, samples, whole, path):
    with pytest.raises(InputError):
        explain_dataset(network, Failing(samples), path, **OPTIONS)
    part = Path(f"{path}.parts/part-5.h5")
    part.write_bytes(part.read_bytes()[:500])
    with pytest.raises(InputError, match=r"part-5\.h5 is cut off"):
        explain_dataset(network, samples, path, **OPTIONS)
    part.unlink()
    resumed = explain_dataset(network, samples, path, **OPTIONS | {"batch_size": 3})
    np.testing.assert_allclose(resumed[:].values, whole.values, atol=1e-6)


def test_a_second_call_on_a_path_in_use_is_refused(network, samples, whole, path):
    class Intruding(list):
        def __getitem__(self, index):
            if index in (0, 12):
                with pytest.raises(InputError, match="Another call"):
                    explain_dataset(network, samples[::-1], path, **OPTIONS)
            return super().__getitem__(index)

    np.testing.assert_array_equal(explain_dataset(network, Intruding(samples), path, **OPTIONS)[:].values, whole.values)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["target", "against", "at"])
def test_a_samples_own_option_can_be_repaired_until_it_is_finished(network, samples, path, written, name):
    options = {"method": "path-s", "batch_size": 1}
    with pytest.raises(InputError, match=f"sample 2.*{name} must lie"):
        explain_dataset(network, samples[:3], path, **options, **{name: [0, 1, 99]})
    with pytest.raises(InputError, match=r"another target.*sample 1 differs"):
        explain_dataset(network, samples[:3], path, **options, **{name: [0, 2, 2]})
    resumed = explain_dataset(network, samples[:3], path, **options, **{name: torch.arange(3)})
    assert getattr(resumed[:], name).tolist() == written == [0, 1, 2]


def in_a_callback():
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)


def as_another_error():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise RuntimeError("The worker was stopped") from None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("press", [in_a_callback, as_another_error])
@pytest.mark.parametrize("index", [0, 12, 22])
def test_ctrl_c_stops_the_call_wherever_it_lands(network, samples, whole, path, written, index, press):
    class Interrupted(list):
        def __getitem__(self, asked):
            if asked == index:
                press()
            return super().__getitem__(asked)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    try:
        with pytest.raises(KeyboardInterrupt):
            explain_dataset(network, Interrupted(samples), path, **OPTIONS)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert not path.exists() and max(written, default=0) <= index
    np.testing.assert_allclose(explain_dataset(network, samples, path, **OPTIONS)[:].values, whole.values, atol=1e-6)
