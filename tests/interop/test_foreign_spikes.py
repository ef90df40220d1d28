import numpy as np
import pytest

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning
from snn_tsa.interop import recording_from_spikes
from tests import zoo

DT = 1e-4


def run(name="loop inside"):
    model, x, options = zoo.made(name)
    return snn_tsa.record(model, x, **options)


def check_same(found, own):
    assert found.rounded
    np.testing.assert_array_equal(found.inputs, own.inputs)
    for name, membranes in own.membranes.items():
        np.testing.assert_allclose(found.membranes[name], membranes, atol=1e-5)
    np.testing.assert_allclose(*(snn_tsa.explain(r, method="path-s").values for r in (found, own)), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["loop inside", "instant reset", "RSynaptic", "graded spikes", "RLeaky convolution"])
def test_snntorchs_spikes_give_snntorchs_membranes(name):
    own = run(name)
    check_same(recording_from_spikes(own.network, own.inputs, own.spikes), own)


def test_an_integrator_needs_no_spikes():
    own = run("output never fires")
    check_same(recording_from_spikes(own.network, own.inputs, {"lif1": own.spikes["lif1"]}), own)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_spike_times_on_the_borders_of_steps_land_in_their_own(dtype):
    own = run()
    lists = {name: np.nonzero(spikes) for name, spikes in own.spikes.items()}
    times = {name: ((steps * DT).astype(dtype), neurons, samples) for name, (steps, samples, neurons) in lists.items()}
    check_same(recording_from_spikes(own.network, own.inputs, times, dt=DT), own)


def test_nir_graph_data_is_read_from_its_file(tmp_path):
    nir, own = pytest.importorskip("nir"), run()
    grids = {
        name: nir.TimeGriddedData(values.swapaxes(0, 1) != 0, DT)
        for name, values in (own.spikes | {"input": own.inputs}).items()
    }
    grids["lif1"] = grids["lif1"].to_event(200)
    data = nir.NIRGraphData({name: nir.NIRNodeData({"spikes": spikes}) for name, spikes in grids.items()})
    nir.write_data(tmp_path / "run.h5", data)
    check_same(recording_from_spikes(own.network, None, tmp_path / "run.h5"), own)
    with pytest.raises(InputError, match="one length of step"):
        recording_from_spikes(own.network, None, data, dt=1e-3)


@pytest.mark.parametrize("name", ["loop inside", "zero reset", "instant reset", "RSynaptic", "head at each step"])
def test_path_s_adds_up_on_spikes_that_the_network_would_not_fire(name):
    own, random = run(name), np.random.default_rng(0)
    noisy = {name: (spikes != 0) ^ (random.random(spikes.shape) < 0.3) for name, spikes in own.spikes.items()}
    with pytest.warns(SnnTsaWarning, match="fit the network poorly"):
        recording = recording_from_spikes(own.network, own.inputs, noisy)
    e = snn_tsa.explain(recording, method="path-s")
    assert all(np.array_equal(recording.spikes[name], spikes) for name, spikes in noisy.items())
    np.testing.assert_allclose(
        e.values.sum((0, 2)) + e.bias_share + e.residual, e.margin, atol=1e-3 * abs(e.values).max()
    )


@pytest.mark.parametrize(
    ("lif2", "options", "words"),
    [
        (None, {}, r"Missing are \['lif2'\]"),
        (np.zeros((5, 12, 3)), {}, "must have the shape"),
        (np.full((12, 5, 3), 2), {}, "0 or 1 times"),
        (([12], [0], [0]), {}, r"within the \(12, 5, 3\) steps"),
        (([1], [-1], [0]), {}, "must lie within"),
        (([1], [0]), {}, "batch of one"),
        (([1, 2], [0], [0, 0]), {}, "a neuron for each time"),
        (([np.nan], [0], [0]), {}, "NaN"),
        (([0], [0], [0]), {"lag": {"lif2": 1}}, "lag must be less"),
        (([], [], []), {"lag": {"lif3": 1}}, "can name only"),
    ],
)
def test_bad_spikes_are_refused(lif2, options, words):
    own = run()
    spikes = {"lif1": own.spikes["lif1"]} | ({} if lif2 is None else {"lif2": lif2})
    with pytest.raises(InputError, match=words):
        recording_from_spikes(own.network, own.inputs, spikes, **options)


@pytest.mark.filterwarnings("error")
def test_the_loihi_trace_is_explained_from_its_spikes(data_dir):
    pytest.importorskip("nir")
    network = snn_tsa.load(data_dir / "nir/lif_norse.nir", dt=DT)
    x, _, fired = np.loadtxt(data_dir / "nir/lif_lava_loihi_fixed.csv", delimiter=",").T
    spikes = {"1": (np.flatnonzero(fired), 0)}
    with pytest.warns(SnnTsaWarning, match="lag="):
        recording_from_spikes(network, x[:, None, None], spikes)
    e = snn_tsa.explain(recording_from_spikes(network, x[:, None, None], spikes, lag=1), method="path-s", at=460)
    kept = x[:461] * 0.96 ** np.arange(460, -1, -1)
    assert e.margin == 1
    np.testing.assert_allclose(e.values[:461].ravel(), kept / kept.sum(), atol=1e-6)
