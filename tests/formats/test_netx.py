"""netx files against lava-dl's own results, and against its equations written out step by step."""

import gzip

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from snn_tsa.cli import main

RANDOM = np.random.default_rng(0)


def cuba(**more):
    return {"type": "CUBA", "iDecay": 2048, "vDecay": 1024, "vThMant": 64, "refDelay": 1, "gradedSpike": False} | more


def weights(*shape):
    return 2.0 * RANDOM.integers(-20, 30, shape)


def dense(outputs, inputs, **more):
    return {"type": "dense", "shape": [outputs], "weight": weights(outputs, inputs), "neuron": cuba()} | more


def conv(**more):
    """From [2, 6, 5] to [4, 3, 3], with nothing alike in height and width."""
    window = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2], "groups": 2}
    return {"type": "conv", "shape": [4, 3, 3], "weight": weights(4, 1, 3, 2), "neuron": cuba()} | window | more


def written(path, *layers):
    def fill(group, entries):
        for key, value in entries.items():
            if isinstance(value, dict):
                fill(group.create_group(key), value)
            elif value is not None:
                group[key] = np.array([value], "S10") if key == "type" else value

    with h5py.File(path, "w") as file:
        fill(file, {"layer": {str(number): layer for number, layer in enumerate(layers)}})
    return path


def stepped(currents, bias=0, neuron=None):
    """The spikes and membranes of Lava's LIF."""
    neuron, u, v, spikes, membranes = neuron or cuba(), 0, 0, [], []
    for current in currents:
        u = (1 - neuron["iDecay"] / 4096) * u + current
        v = (1 - neuron["vDecay"] / 4096) * v + u + bias
        spikes.append(v > neuron["vThMant"])
        membranes.append(v)
        v = np.where(spikes[-1], 0, v)
    return np.array(spikes, float), np.array(membranes)


def spikes_of(*shape):
    return (np.random.default_rng(1).random(shape) < 0.4).astype(float)


def assert_runs_as(recording, name, expected):
    assert 0.02 < expected[0].mean() < 0.9
    np.testing.assert_array_equal(recording.spikes[name], expected[0])
    np.testing.assert_allclose(recording.membranes[name], expected[1], atol=1e-3)


@pytest.mark.parametrize(
    "delay", [None, 3, [0, 2, 2, 62], [1, 0, 0, 5, 1, 0], RANDOM.integers(0, 4, (4, 6))],
    ids=["none", "one", "for each neuron", "for each input", "for each synapse"],
)  # fmt: skip
def test_a_dense_layer_with_a_bias_and_delays(delay, tmp_path):
    neuron = cuba(iDecay=np.array([0, 1024, 2048, 4096]), vDecay=np.array([4096, 0, 1024, 512]))
    layer, x = dense(4, 6, bias=np.array([8.0, -6, 20, 4]), delay=delay, neuron=neuron), spikes_of(70, 2, 6)
    lags = np.broadcast_to(
        np.reshape(delay, (4, 1)) if np.shape(delay) == (4,) else 0 if delay is None else delay, (4, 6)
    )
    currents = np.zeros((70, 2, 4))
    for (i, j), lag in np.ndenumerate(lags):
        currents[lag:, :, i] += layer["weight"][i, j] * x[: 70 - lag, :, j]
    network = snn_tsa.load(written(tmp_path / "a.net", layer))
    assert_runs_as(snn_tsa.record(network, x), "dense0", stepped(currents, layer["bias"], neuron))
    e = snn_tsa.explain(network, x, method="path-s", target=2, against=0)
    lead = e.scores[:, 2] - e.scores[:, 0]
    np.testing.assert_allclose(e.values.sum((0, 2)) + e.bias_share + e.residual, lead, atol=1e-3)


@pytest.mark.parametrize("bias", [weights(4) / 4, weights(3, 3, 4) / 4], ids=["for each channel", "for each neuron"])
def test_input_neurons_a_convolution_with_delays_and_a_dense_layer(bias, tmp_path):
    first = {"type": "input", "shape": [2, 6, 5], "weight": [36.0], "bias": [10.0], "neuron": cuba()}
    layers = first, conv(bias=bias, delay=[0, 2, 1, 0]), {"type": "flatten", "shape": [36, 1, 1]}, dense(3, 36)
    x = np.random.default_rng(2).integers(-4, 5, (20, 2, 2, 6, 5)) / 4
    recording = snn_tsa.record(snn_tsa.load(written(tmp_path / "a.net", *layers)), x)

    assert_runs_as(recording, "input0", fired := stepped(36 * x + 10))
    images, kernel = torch.tensor(fired[0]).flatten(0, 1), torch.tensor(layers[1]["weight"])
    currents = F.conv2d(images, kernel, None, (2, 1), (1, 0), (1, 2), 2).numpy().reshape(20, 2, 4, 3, 3)
    for channel, lag in enumerate(layers[1]["delay"]):
        currents[:, :, channel] = np.concatenate([np.zeros((lag, 2, 3, 3)), currents[: 20 - lag, :, channel]])
    assert_runs_as(recording, "conv1", fired := stepped(currents, bias.T if bias.ndim == 3 else bias[:, None, None]))
    assert_runs_as(recording, "dense3", stepped(fired[0].reshape(20, 2, 36) @ layers[3]["weight"].T))


def test_layers_follow_their_numbers_and_a_file_is_known_by_what_it_holds(tmp_path):
    network = snn_tsa.load(written(tmp_path / "deep.h5", *(dense(n + 2, n + 1) for n in range(12))))
    assert [layer.size for layer in network.layers.values()] == list(range(2, 14))
    network.save(tmp_path / "ours.net")
    assert list(snn_tsa.load(tmp_path / "ours.net").layers) == list(network.layers)


@pytest.mark.parametrize("neuron", [None, cuba(vThMant=2**17 - 1)], ids=["no neurons", "neurons that never fire"])
def test_the_scores_of_an_affine_layer_are_its_last_membranes(neuron, tmp_path):
    layer, x = dense(3, 6, neuron=neuron), spikes_of(9, 2, 6)
    integrator = cuba(iDecay=0, vDecay=4096, vThMant=2**17)  # What lava-dl puts in place of no neurons.
    expected = stepped(x @ layer["weight"].T, neuron=neuron or integrator)[1][-1]
    np.testing.assert_allclose(snn_tsa.explain(snn_tsa.load(written(tmp_path / "a.net", layer)), x).scores, expected)


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        *(([dense(3, 3), {"type": kind}], UnsupportedModelError, f"layer/1 has the type '{kind}'")
          for kind in ("pool", "convT", "dense_rec", "average")),
        ([dense(3, 3, neuron=cuba(type="SDNN"))], UnsupportedModelError, "layer/0/neuron .* 'SDNN'"),
        ([dense(3, 3, neuron=cuba(gradedSpike=True))], UnsupportedModelError, "gradedSpike"),
        ([dense(3, 3, neuron=cuba(refDelay=2))], UnsupportedModelError, "refDelay"),
        ([dense(3, 3, neuron=cuba(weight_exp=[0, 1, 0]))], UnsupportedModelError, "weight_exp"),
        ([dense(3, 3, neuron=None), dense(3, 3)], UnsupportedModelError, "'dense0' never fires"),
        ([dense(3, 3, delay=[0, 1, 63])], InputError, "0 to 62"),
        ([dense(3, 3, delay=[0, 1])], InputError, "damaged.*broadcast"),
        ([{"type": "input", "shape": [2, 6, 5]}, conv(delay=[0, 1])], InputError, "damaged.*broadcast"),
        ([dense(3, 3, bias=[0, np.nan, 0])], InputError, "bias holds NaN"),
        ([dense(3, 3, weight=None)], InputError, "damaged, or it is not a netx file"),
        ([dense(3, 3), dense(3, 4)], InputError, "do not fit"),
        ([conv()], InputError, "input_shape="),
        ([], InputError, "damaged, or it is not a netx file"),
    ],
)  # fmt: skip
def test_what_is_not_read_is_named(layers, error, message, tmp_path):
    with pytest.raises(error, match=message):
        snn_tsa.load(written(tmp_path / "a.net", *layers))


def test_a_file_that_is_cut_off_and_options_that_do_not_apply(tmp_path):
    path = written(tmp_path / "a.net", conv())
    snn_tsa.load(path, input_shape=(2, 6, 5)).save(tmp_path / "a.h5")
    for file, options, message in [
        (path, {"dt": 1}, "dt= is for another"),
        (path, {"input_shape": 60}, "must be sizes"),
        (path, {"input_shape": (2, 9, 9)}, "do not fit"),
        (tmp_path / "a.h5", {"input_shape": (2, 6, 5)}, "input_shape= is for another"),
    ]:
        with pytest.raises(InputError, match=message):
            snn_tsa.load(file, **options)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged, or it is not a netx file"):
        snn_tsa.load(path)


def test_the_command_line_asks_for_the_input_shape_and_explains(tmp_path, capsys):
    path, x = written(tmp_path / "a.net", conv(), dense(3, 36)), spikes_of(12, 1, 2, 6, 5)
    np.save(tmp_path / "x.npy", x)
    command = ["explain", str(path), str(tmp_path / "x.npy"), "--out", str(tmp_path / "e.h5")]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "input_shape=" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--input-shape", "2", "6", "5"])
    expected = snn_tsa.explain(snn_tsa.load(path, input_shape=(2, 6, 5)), x)
    assert expected.values.any()
    np.testing.assert_allclose(snn_tsa.load(tmp_path / "e.h5").values, expected.values)


def test_tiny_net_gives_the_spikes_that_lava_dl_expects(data_dir):
    bias = np.load(data_dir / "netx/tiny_input_bias.npy").T
    expected = np.load(data_dir / "netx/tiny_output.npy")[..., 1:]
    recording = snn_tsa.record(snn_tsa.load(data_dir / "netx/tiny.net"), (bias[None] - 34) / 36, steps=15)
    np.testing.assert_array_equal(np.moveaxis(recording.spikes["conv2"], 0, -1), expected)


def test_mnist_net_reads_digits_and_its_map_finds_the_spikes_that_decide(data_dir):
    def read(name, header):
        return np.frombuffer(gzip.decompress((data_dir / f"mnist/t10k-{name}-ubyte.gz").read_bytes()), "u1", -1, header)

    rates, labels = read("images-idx3", 16).reshape(-1, 784)[:1000] / 255, read("labels-idx1", 8)[:1000]
    x = np.diff(np.floor(np.arange(21)[:, None, None] * rates), axis=0)
    network = snn_tsa.load(data_dir / "netx/mnist.net")
    e = snn_tsa.explain(network, x, method="path-s")
    assert (e.scores.argmax(1) == labels).mean() > 0.95

    def accuracy_without(pixels):
        return (snn_tsa.explain(network, x * ~pixels).scores.argmax(1) == labels).mean()

    def first_30(order):
        return order.argsort(1).argsort(1) < 30

    at_random = first_30(-np.random.default_rng(0).random(rates.shape) * x.any(0))
    assert accuracy_without(first_30(-e.values.sum(0))) < 0.5 < 0.85 < accuracy_without(at_random)
