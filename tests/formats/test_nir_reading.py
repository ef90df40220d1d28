import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError

nir = pytest.importorskip("nir")
DT = 1e-3


@pytest.fixture
def loaded(tmp_path):
    def load(nodes, edges=None, shape=(3,), **options):
        """`nodes` between an Input and an Output, in a row unless `edges` are given."""
        nodes = {"input": nir.Input(np.array(shape)), **nodes, "output": nir.Output(np.array([3]))}
        edges = edges or list(zip(nodes, list(nodes)[1:], strict=False))
        nir.write(tmp_path / "g.nir", nir.NIRGraph(nodes, edges, type_check=False))
        return snn_tsa.load(tmp_path / "g.nir", **{"dt": DT} | options)

    return load


def neuron(kind, shape=(3,), seed=0, **fixed):
    ranges = {
        "tau": (2e-3, 9e-3), "tau_mem": (2e-3, 9e-3), "tau_syn": (2e-3, 4e-3), "w_in": (1, 2), "v_leak": (-0.3, 0.2),
        "r": (300, 600) if kind in ("I", "IF") else (2, 4), "v_threshold": (0.4, 0.8), "v_reset": (-0.3, 0.2),
    }  # fmt: skip
    random, node = np.random.default_rng(seed), getattr(nir, kind)
    fields = {name: random.uniform(*span, shape) for name, span in ranges.items() if name in node.__annotations__}
    return node(**fields | {name: np.full(shape, value) for name, value in fixed.items()})


def euler(node, x, back=lambda z: 0):
    """The equations in nir's docstrings, step by step: the spikes, or `v` of a node that has none."""
    v, i, z, found = np.zeros_like(x[0]) + getattr(node, "v_leak", 0), 0, np.zeros_like(x[0]), []
    for frame in x:
        drive = frame + back(z)
        i = i + DT / node.tau_syn * (node.w_in * drive - i) if hasattr(node, "tau_syn") else drive
        tau = getattr(node, "tau", getattr(node, "tau_mem", None))
        v = v + DT * (node.r * i if tau is None else (node.v_leak - v + node.r * i) / tau)
        if hasattr(node, "v_threshold"):
            z = 1.0 * (v > node.v_threshold)
            v = np.where(z, node.v_reset, v)
        found.append(z if hasattr(node, "v_threshold") else v)
    return np.array(found)


def spikes(*shape):
    return 1.0 * (np.random.default_rng(1).random((60, 2, *shape)) < 0.4)


def check_output(network, x, expected):
    recording = snn_tsa.record(network, x)
    signal = recording.spikes if network.readout == "count" else recording.membranes
    assert expected.std() > 0.05
    np.testing.assert_allclose(signal[network.output], expected, atol=1e-4)
    check_sum(snn_tsa.explain(recording, method="path-s"))


def check_sum(e):
    total = np.moveaxis(e.values, 1, 0).reshape(len(e), -1).sum(1, np.float64)
    np.testing.assert_allclose(total + e.bias_share + e.residual, e.margin, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", ["LIF", "CubaLIF", "IF", "LI", "CubaLI", "I"])
def test_neurons_follow_nirs_equations(loaded, kind):
    node, x = neuron(kind), spikes(3)
    check_output(loaded({"n": node}), x, euler(node, x))


@pytest.mark.filterwarnings("error")
def test_a_hidden_integrator_sends_its_membranes(loaded):
    first, second, x = neuron("LI"), neuron("LIF"), spikes(3)
    check_output(loaded({"li": first, "lif": second}), x, euler(second, euler(first, x)))


@pytest.mark.parametrize("reset", [None, "subtract"])
def test_a_threshold_fires_while_its_input_is_above_it(loaded, reset, tmp_path):
    node, x, levels = neuron("LI", v_leak=0.0), spikes(3), np.array([1.0, -0.1, 0.8])
    network = loaded({"li": node, "t": nir.Threshold(levels)}, reset=reset)
    check_output(network, x, 1.0 * (euler(node, x) > levels))
    network.save(tmp_path / "again.nir")
    check_output(snn_tsa.load(tmp_path / "again.nir"), x, 1.0 * (euler(node, x) > levels))


def test_a_batch_axis_of_one_is_dropped_or_named(loaded):
    node, x, weight = neuron("LIF"), spikes(1, 2, 2), np.eye(3, 4)
    expected, flat = euler(node, x.reshape(60, 2, 4)[..., :3]), x.reshape(60, 2, 4)
    check_output(loaded({"w": nir.Linear(weight), "n": node}, shape=(1, 4)), flat, expected)
    nodes = {"f": nir.Flatten(np.array([1, 1, 2, 2])), "w": nir.Linear(weight), "n": node}
    check_output(network := loaded(nodes, shape=(1, 1, 2, 2)), x, expected)
    with pytest.raises(InputError, match="batch axis of an exported graph"):
        snn_tsa.record(network, x[:, :, 0], time_axis=0)


@pytest.mark.parametrize("nested", [False, True])
def test_a_loop_takes_one_step(loaded, nested):
    node, x, back = neuron("CubaLIF"), spikes(3), nir.Affine(np.eye(3)[::-1] - 0.4, np.array([0.1, 0, -0.1]))
    nodes, edges = {"n": node, "back": back}, [("input", "n"), ("n", "back"), ("back", "n"), ("n", "output")]
    if nested:
        ends = {"input": nir.Input(np.array([3])), "output": nir.Output(np.array([3]))}
        nodes, edges = {"rnn": nir.NIRGraph(nodes | ends, edges)}, None
    network = loaded(nodes, edges)
    assert list(network.layers) == ["rnn.n" if nested else "n"]
    check_output(network, x, euler(node, x, lambda z: z @ back.weight.T + back.bias))


def test_a_loop_with_a_delay_keeps_it(loaded):
    node, x, back = neuron("LIF"), spikes(3), nir.Linear(np.eye(3)[::-1] - 0.4)
    nodes = {"n": node, "d": nir.Delay(np.full(3, 3 * DT)), "back": back}
    edges = [("input", "n"), ("n", "d"), ("d", "back"), ("back", "n"), ("n", "output")]
    under_way = [np.zeros((2, 3))] * 2

    def after_three_steps(last_spikes):
        under_way.append(last_spikes)
        return under_way.pop(0) @ back.weight.T

    check_output(loaded(nodes, edges), x, euler(node, x, after_three_steps))


def test_a_loop_through_several_layers_is_delayed_on_the_way_back(loaded):
    edges = [("z", "m"), ("m", "a"), ("a", "z"), ("input", "z"), ("input", "a"), ("a", "output")]
    network = loaded({name: neuron("LIF") for name in "zma"}, edges)
    assert [(c.source, c.target) for c in network.connections if c.delay] == [("a", "z")]


def test_sums_and_delays_count_a_bias_once_and_on_time(loaded):
    affine, node, x = nir.Affine(np.eye(3) * 0.3, np.full(3, 0.2)), neuron("LIF"), spikes(3)
    nodes = {"s": nir.Scale(np.arange(3.0)), "a": affine, "d": nir.Delay(np.full(3, 3 * DT)), "n": node}
    edges = [("input", "s"), ("input", "a"), ("s", "a"), ("a", "d"), ("d", "n"), ("n", "output")]
    current = np.concatenate([0 * x[:3], 0.3 * (x + x * np.arange(3))[:-3] + 0.2])
    check_output(loaded(nodes, edges), x, euler(node, current))


def test_tsa_follows_a_delay_of_several_steps(loaded):
    """Of six spikes, only the first three have arrived. Each has lost half for every step since."""
    node = neuron("LI", tau=2 * DT, r=2.0, v_leak=0.0)
    network, x = loaded({"d": nir.Delay(np.full(3, 3 * DT)), "w": nir.Linear(np.eye(3)), "n": node}), np.ones((6, 3))
    whole = snn_tsa.explain(network, x[:, None], method="tsa-s")
    for e in (whole, snn_tsa.explain_stream(network, x, method="tsa-s")[5]):
        np.testing.assert_allclose(e.values[:, 0, 0] / e.values[0, 0, 0], [1, 2, 4, 0, 0, 0], rtol=1e-6)


def test_convolutions_and_pooling_match_torch(loaded):
    random, x = np.random.default_rng(0), spikes(2, 8, 8)
    kernel, bias, matrix = random.normal(size=(4, 1, 3, 1)), random.normal(size=4), random.normal(size=(3, 36))
    two, node = np.array([2, 2]), neuron("LI")
    nodes = {
        "conv": nir.Conv2d(None, kernel, 1, "same", 2, 2, bias),
        "sum": nir.SumPool2d(two, two, 0 * two),
        "mean": nir.AvgPool2d(two, two, two // 2),
        "flat": nir.Flatten(np.array([4, 3, 3]), 0),
        "fc": nir.Linear(matrix),
        "n": node,
    }
    nodes["conv"].input_shape = (8, 8)
    y = F.conv2d(*map(torch.tensor, (x.reshape(-1, 2, 8, 8), kernel, bias)), padding="same", dilation=2, groups=2)
    y = F.avg_pool2d(4 * F.avg_pool2d(y, 2), 2, 2, 1).reshape(60, 2, -1).numpy()
    check_output(loaded(nodes, shape=(2, 8, 8)), x, euler(node, y @ matrix.T))


@pytest.mark.parametrize("node", [neuron("LIF", tau=1e-3, r=1.0), neuron("IF", r=1.0), neuron("LIF", tau=1e-4, r=1.0)])
def test_a_graph_without_a_step_asks_for_one(loaded, node):
    with pytest.raises(InputError, match="Pass dt="):
        loaded({"n": node}, dt=None)


def test_the_network_keeps_its_step_and_reset_and_shows_them(loaded, tmp_path):
    loaded({"n": neuron("LIF")}, reset="subtract").save(tmp_path / "n.h5")
    assert "steps of 0.001 s, reset 'subtract'" in repr(snn_tsa.load(tmp_path / "n.h5"))
    assert "reset 'zero' (NIR's own" in repr(loaded({"n": neuron("LIF")}))
    assert loaded({"n": neuron("IF")}, dt=1).step is None
    with pytest.raises(InputError, match="reset= is for another kind of file"):
        snn_tsa.load(tmp_path / "n.h5", reset="zero")


def test_a_reset_by_subtraction_keeps_what_is_over_the_threshold(loaded):
    nodes, x = {"n": neuron("IF", r=1.0, v_threshold=1.0, v_reset=0.0)}, np.zeros((5, 1, 3))
    x[:, 0, 0], x[0, 0, 1] = 0.7, 3.5
    zero, subtract = (snn_tsa.record(loaded(nodes, dt=1, reset=r), x).spikes["n"][:, 0] for r in ("zero", "subtract"))
    assert zero.T.tolist()[:2] == [[0, 1, 0, 1, 0], [1, 0, 0, 0, 0]]
    assert subtract.T.tolist()[:2] == [[0, 1, 1, 0, 1], [1, 1, 1, 0, 0]]


def test_a_neuron_that_rests_above_its_threshold_fires_at_once(loaded):
    node, x = neuron("LIF", v_leak=[1.2, 0.9, 0.1]), spikes(3) - 0.3
    check_output(loaded({"n": node}), x, euler(node, x))


def test_the_published_neuron_that_rests_above_its_threshold(data_dir):
    recording = snn_tsa.record(snn_tsa.load(data_dir / "nir/two_lif_neurons.nir", dt=1e-4), np.zeros((400, 1, 1)))
    assert np.flatnonzero(recording.spikes["lif1"]).tolist() == [0, 179, 358]


def test_a_subgraph_is_read_whatever_nirs_type_check_makes_of_it(loaded):
    kernel, node, x = np.ones((1, 1, 3, 1)) / 2, neuron("LIF", (1, 2, 4)), spikes(1, 4, 4)
    ends = {"input": nir.Input(np.array([9])), "output": nir.Output(np.array([9]))}
    inner = {"conv": nir.Conv2d((4, 4), kernel, 1, 0, 1, 1, np.zeros(1)), "n": node, **ends}
    graph = nir.NIRGraph(inner, [("input", "conv"), ("conv", "n"), ("n", "output")], type_check=False)
    current = (x[..., :2, :] + x[..., 1:3, :] + x[..., 2:, :]) / 2
    check_output(loaded({"block": graph}, shape=(1, 4, 4)), x, euler(node, current))


@pytest.mark.parametrize(
    ("nodes", "options", "error", "words"),
    [
        ({"n": neuron("LIF")}, {"dt": 1}, InputError, "longer than tau"),
        ({"n": neuron("LIF")}, {"dt": 0}, InputError, "above 0"),
        ({"n": neuron("LIF")}, {"reset": "soft"}, InputError, "'zero' or 'subtract'"),
        ({"n": neuron("CubaLIF", v_leak=2.0)}, {}, UnsupportedModelError, "v_leak lies above"),
        ({"n": neuron("LIF", r=np.nan)}, {}, InputError, "r of node 'n'"),
        ({"n": neuron("LIF", (4,))}, {}, InputError, "shape"),
        (
            {"w": nir.Linear(np.ones((3, 5))), "n": neuron("LIF")},
            {},
            InputError,
            "do not fit together, at the connection to 'n'",
        ),
        ({"w": nir.Linear(np.ones((3, 3)))}, {}, UnsupportedModelError, "no spiking layer"),
        (
            {"d": nir.Delay(np.arange(3) * DT), "n": neuron("LIF")},
            {},
            UnsupportedModelError,
            "all channels by one whole",
        ),
        ({"n": neuron("LIF"), "x": nir.Input(np.array([3]))}, {}, UnsupportedModelError, "one Input"),
        ({"n": neuron("LIF")}, {"edges": [("input", "m")]}, InputError, "'m'"),
        ({"n": neuron("LIF")}, {"edges": [("n", "output")]}, UnsupportedModelError, "No route"),
    ],
)
def test_what_cannot_be_read_is_named(loaded, nodes, options, error, words):
    with pytest.raises(error, match=words):
        loaded(nodes, **options)


def test_cut_off_and_foreign_files_give_input_errors(loaded, tmp_path):
    loaded({"n": neuron("LIF")}).save(tmp_path / "other.h5")
    whole, path = (tmp_path / "g.nir").read_bytes(), tmp_path / "bad.nir"
    with pytest.raises(InputError, match="no such file"):
        snn_tsa.load(path)
    for content in (b"", b"text", whole[: len(whole) // 2], (tmp_path / "other.h5").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a NIR graph"):
            snn_tsa.load(path)


def test_opening_a_graph_needs_no_torch(loaded, tmp_path):
    loaded({"n": neuron("LIF")})
    code = "import sys, snn_tsa; snn_tsa.load(sys.argv[1], dt=1e-3); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "g.nir"], check=True)


def test_the_norse_neuron_fires_when_norse_did(data_dir):
    x, membrane, fired = np.loadtxt(data_dir / "nir/lif_norse.csv", delimiter=",").T
    recording = snn_tsa.record(snn_tsa.load(data_dir / "nir/lif_norse.nir", dt=1e-4), x[:, None, None])
    assert np.flatnonzero(recording.spikes["1"]).tolist() == [460, 510, 710, 760]
    np.testing.assert_allclose(recording.membranes["1"].ravel() * (1 - fired), membrane, atol=1e-6)


def test_the_braille_graph_runs_as_in_snntorch_and_is_explained(data_dir):
    import snntorch as snn

    path = data_dir / "nir/braille_noDelay_bias_zero.nir"
    network, nodes, x = snn_tsa.load(path, dt=1e-4), nir.read(path).nodes, spikes(12) * spikes(12)[::-1]
    options = {"reset_mechanism": "zero", "reset_delay": False}
    first, second = snn.Synaptic(0.55, 0.9, **options), snn.Synaptic(0.5, 0.55, **options)
    hidden, expected = torch.zeros(2, 38), []

    def affine(name, values):
        return F.linear(values, torch.tensor(nodes[name].weight), torch.tensor(nodes[name].bias))

    for frame in torch.tensor(x).float():
        hidden = first(affine("fc1", frame) + affine("lif1.w_rec", hidden))[0]
        expected.append(second(affine("fc2", hidden))[0])
    check_output(network, x, torch.stack(expected).numpy())
    assert snn_tsa.explain(network, x, method="path-ns").values.any()


def test_the_braille_graph_that_resets_by_subtraction_runs_as_in_snntorch(data_dir):
    import snntorch as snn

    path, x = data_dir / "nir/braille_noDelay_noBias_subtract.nir", spikes(12) * spikes(12)[::-1]
    weights = {
        name: torch.tensor(node.weight) for name, node in nir.read(path).nodes.items() if hasattr(node, "weight")
    }
    first, second = snn.Synaptic(0.75, 0.85, reset_delay=False), snn.Synaptic(0.45, 0.7, reset_delay=False)
    hidden, expected = torch.zeros(2, 40), []
    for frame in torch.tensor(x).float():
        hidden = first(frame @ weights["fc1"].T + hidden @ weights["lif1.w_rec"].T)[0]
        expected.append(second(hidden @ weights["fc2"].T)[0])
    check_output(snn_tsa.load(path, reset="subtract"), x, torch.stack(expected).numpy())


def test_the_sinabs_network_reads_digits_and_path_s_lights_them_up(data_dir, tmp_path):
    """One recording of each digit. benchmarks/nir_digits.py runs all 100."""
    with zipfile.ZipFile(data_dir / "nmnist/nmnist_small.zip") as archive:
        names = [
            min(n for n in archive.namelist() if f"Test/{digit}/" in n and n.endswith(".bin")) for digit in range(10)
        ]
        x = np.stack(
            [snn_tsa.read_events(archive.extract(n, tmp_path), step=1e-3, start=0, end=0.3).spikes for n in names], 1
        )
    with pytest.raises(InputError, match="Pass dt=1"):
        snn_tsa.load(data_dir / "nir/cnn_sinabs.nir", dt=1e-3)
    e = snn_tsa.explain(snn_tsa.load(data_dir / "nir/cnn_sinabs.nir", dt=1), x, method="path-s")
    assert e.prediction.tolist() == list(range(10))
    check_sum(e)
    counts, support = x.sum((0, 2)), e.values.sum((0, 2)).clip(0)
    digit = counts >= 5  # The background's noise gives a pixel one or two events.
    assert ((support * digit).sum((1, 2)) > 0.9 * support.sum((1, 2))).all()
