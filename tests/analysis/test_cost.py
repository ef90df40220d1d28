"""`cost` against NeuroBench's definitions, worked out here by hooks on the user's own model."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from snn_tsa.capture.options import run_options
from snn_tsa.runs.runner import open_runner
from snn_tsa.values.recording import join
from tests.foreign import FOREIGN
from tests.runs.test_frameworks import MODELS
from tests.zoo import BATCH, CASES, Written, leaky, looped, made, spied

LOWERED = [
    "loop inside", "event counts", "analog", "convolution modules", "conv1d", "skip connection",
    "spikes summed in place", "recurrence by cat", "RSynaptic", "RLeaky one to one", "graded spikes",
    "head at each step", "nested blocks with batch norm", "max pooling of a skip",
]  # fmt: skip


def hooked_operations(model, run):
    """The accumulates and multiply-accumulates of a sample: each call again, with 1 for every nonzero and no bias."""
    counts = np.zeros(2)

    def count(module, args):
        x, weight = args[0], (module.weight != 0).float()
        linear = isinstance(module, nn.Linear)
        met = (x != 0).float() @ weight.T if linear else module._conv_forward((x != 0).float(), weight, None)
        for row, operations in zip(x, met, strict=True):
            counts[int(not set(row.abs().unique().tolist()) <= {0, 1})] += operations.sum().item() / BATCH

    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
            module.register_forward_pre_hook(count)
    with torch.no_grad():
        return counts, spied(model, run)[0]


@pytest.mark.parametrize("name", LOWERED)
def test_the_counts_equal_those_of_hooks(name, tmp_path):
    (model, x, options), (hooked, _, _) = made(name), made(name)
    for weight in (p for each in (model, hooked) for key, p in each.named_parameters() if key.endswith("weight")):
        weight.data[weight.abs() < 0.1] = 0
    snn_tsa.record(model, x, **options).save(tmp_path / "run.h5")
    table = snn_tsa.cost(snn_tsa.load(tmp_path / "run.h5")).set_index("layer")
    counts, spikes = hooked_operations(hooked, lambda: CASES[name].run(hooked, x))
    np.testing.assert_allclose(table[["accumulates", "multiply_accumulates"]].sum(), counts)
    assert table["synaptic_operations"].sum() == pytest.approx(counts.sum())
    for layer, fired in spikes.items():
        assert table["spikes"][layer] == fired.count_nonzero().item() / BATCH
        assert table["sparsity"][layer] == pytest.approx((fired == 0).double().mean().item())


def test_operations_belong_to_the_layer_that_they_feed_and_energy_needs_a_price():
    model = nn.Sequential(nn.Linear(2, 3, bias=False), leaky(0.0, reset_mechanism="none"), nn.Linear(3, 2))
    model[0].weight.data[:] = torch.tensor([[1.0, 0.0], [1.0, 0.1], [0.0, 0.0]])
    recording = snn_tsa.record(model, np.array([[[1, 0]], [[0, 2]], [[1, 1]]]))
    table = snn_tsa.cost(recording)
    assert table[["layer", "neurons", "spikes", "accumulates", "multiply_accumulates"]].to_numpy().tolist() == [
        ["1", 3, 4, 5, 1],
        ["2", 0, 0, 8, 0],
    ]
    assert "energy" not in table
    assert snn_tsa.cost(recording, joules_per_operation=2)["energy"].tolist() == [12, 16]
    assert snn_tsa.cost(recording, joules_per_operation=(1, 10))["energy"].tolist() == [15, 8]
    for price in (-1, "1 pJ", (1, 2, 3), float("nan")):
        with pytest.raises(InputError, match="joules_per_operation"):
            snn_tsa.cost(recording, joules_per_operation=price)
    with pytest.raises(InputError, match=r"snn_tsa\.record"):
        snn_tsa.cost(model)


def test_forward_and_recurrent_weights_count_apart_even_if_they_are_equal():
    model = nn.Sequential(nn.Linear(2, 2), snn.RLeaky(0.0, linear_features=2, init_hidden=True))
    for parameter in model.parameters():
        parameter.data.fill_(2)
    table = snn_tsa.cost(snn_tsa.record(model, np.ones((3, 1, 2))))
    assert table[["spikes", "accumulates"]].to_numpy().tolist() == [[6, 3 * 4 + 2 * 4]]


def on_tape(model, x, **options):
    """The Recording of a model, as if no Network described it."""
    runner = open_runner(model, x, run_options(options), network=False, decides=False)
    return join([run.recording() for _, run in runner.runs()])


def counts_of(recording):
    return snn_tsa.cost(recording).set_index("layer")[["accumulates", "multiply_accumulates"]]


@pytest.mark.parametrize("name", [*LOWERED, "RLeaky"])
def test_the_tape_counts_what_the_network_counts(name):
    model, x, options = made(name)
    for weight in (p for key, p in model.named_parameters() if key.endswith("weight")):
        weight.data[weight.abs() < 0.1] = 0
    with_network, without = snn_tsa.record(model, x, **options), on_tape(model, x, **options)
    assert with_network.network is not None
    assert without.network is None
    ours, theirs = (counts[counts.any(axis=1)] for counts in map(counts_of, (without, with_network)))
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    "name", ["lines in a loop", "BNTT", "weights that switch", "ReLU front end", "a gate", "LayerNorm"]
)
def test_without_a_network_the_counts_equal_those_of_hooks_in_any_batches(name, tmp_path):
    (model, x), (hooked, _) = FOREIGN[name].make(), FOREIGN[name].make()
    on_tape(model, x).save(tmp_path / "run.h5")
    counts = counts_of(snn_tsa.load(tmp_path / "run.h5"))
    np.testing.assert_allclose(counts.sum(), hooked_operations(hooked, lambda: hooked(x))[0])
    np.testing.assert_allclose(counts_of(snn_tsa.record(model, x, batch_size=2)).sum(), counts.sum())


@pytest.mark.parametrize("name", ["SpikingJelly, one step", "SpikingJelly, all steps", "Norse, sequences"])
def test_other_frameworks_get_the_counts_of_neurobench(name):
    metrics = pytest.importorskip("neurobench.metrics.workload")
    from neurobench.benchmarks import Benchmark
    from neurobench.models import TorchModel

    torch.manual_seed(0)
    (model, run, _), x = MODELS[name](), (torch.rand(12, 3, 6) < 0.4) * torch.tensor([[1.0], [0.5], [1.0]])
    model[0].weight.data[::2, ::3] = 0
    theirs = []
    for sample in x.split(1, 1):
        wrapped = TorchModel(Written(lambda m, x: run(m.inner, x[0]), inner=deepcopy(model)))
        loader = DataLoader([(sample, 0)])
        found = Benchmark(wrapped, loader, [], [], [[], [metrics.SynapticOperations]]).run(quiet=True)
        theirs.append([found["SynapticOperations"][kind] for kind in ("Effective_ACs", "Effective_MACs")])
    assert np.mean(theirs, 0).all()
    np.testing.assert_allclose(counts_of(on_tape(model, x)).sum(), np.mean(theirs, 0))


def two_layers(between):
    """A model whose first layer repeats its input, and whose second gets `between` of those spikes."""

    def step(m, frame):
        return m.second(between(m.first(frame @ torch.eye(3)))).flatten(1)

    return looped(step, first=leaky(0.0, reset_mechanism="none"), second=leaky())


TOKENS = torch.tensor([[1.0, 1, 0], [0, 1, 0]])
WEIGHTS = torch.tensor([[2.0, 0, 3], [1, 1, 0]])
LOWER = torch.ones(2, 2).tril().bool()


def fused(s, **options):
    return F.scaled_dot_product_attention(s[:, None], s[:, None], 3 * s[:, None], **options)


# The columns of TOKENS have 1, 2 and 0 spikes. So `s @ s.mT` takes 1 + 4 operations, and gives [[2, 1], [1, 1]].
@pytest.mark.parametrize(
    ("between", "expected"),
    [
        pytest.param(lambda s: s @ s.mT @ s, [5 + 6, 0], id="spiking attention"),
        pytest.param(lambda s: s @ s.mT @ (3 * s), [5 + 3, 3], id="only one row of ones"),
        pytest.param(lambda s: (s @ s.mT).softmax(-1) @ (3 * s), [5, 6], id="softmax attention"),
        pytest.param(fused, [5, 6], id="fused"),
        pytest.param(lambda s: fused(s, is_causal=True), [5 + 2, 3], id="causal"),
        pytest.param(lambda s: fused(s, attn_mask=LOWER), [5 + 2, 3], id="masked"),
        pytest.param(lambda s: torch.einsum("bni,oi->bno", s, WEIGHTS), [2 + 2, 0], id="einsum"),
        pytest.param(lambda s: WEIGHTS @ (3 * s).mT, [0, 2 + 2], id="weights first"),
        pytest.param(lambda s: s @ WEIGHTS[0], [1, 0], id="a vector of weights"),
        pytest.param(lambda s: F.conv_transpose1d(s, WEIGHTS[:, None], stride=2), [2 * 2 + 2, 0], id="transposed"),
        pytest.param(lambda s: (torch.complex(s, s) @ WEIGHTS.T.cfloat()).abs(), [0, 2 + 2], id="complex"),
        pytest.param(lambda s: s * s.flip(1), [0, 0], id="a mask"),
    ],
)
def test_products_solved_by_hand(between, expected):
    recording = on_tape(two_layers(between), TOKENS.expand(4, 5, 2, 3), time_axis=0)
    assert counts_of(recording).to_numpy().tolist() == [[4 * 3, 0], [4 * expected[0], 4 * expected[1]]]
    energy = snn_tsa.cost(recording, joules_per_operation=(1, 10))["energy"]
    assert energy.tolist() == [12, 4 * expected[0] + 40 * expected[1]]


def test_an_lstm_counts_its_input_and_recurrent_weights():
    model = two_layers(lambda s: model.lstm(s)[0])
    model.lstm = nn.LSTM(3, 5, batch_first=True, bidirectional=True)
    counts = counts_of(on_tape(model, TOKENS.expand(4, 5, 2, 3), time_axis=0))
    assert counts.iloc[1].tolist() == [4 * 2 * 3 * 20, 4 * 2 * 5 * 20]


def test_a_current_that_comes_too_late_counts_for_its_layer_and_a_head_has_a_row():
    def model(x):
        u, current, total = x.new_zeros(x.shape[1], 2), 0, 0
        for frame in x:
            u = 0.5 * u + current
            total, current = total + (u > 0.5).float(), frame @ WEIGHTS.T
        return total @ WEIGHTS.clone()

    counts = counts_of(on_tape(model, TOKENS[0].expand(4, 5, 3), time_axis=0))
    assert counts.T.to_dict("list") == {"spikes1": [4 * 3, 0], "<output>": [0, 4]}


def test_operations_that_were_not_counted_are_unknown_and_have_no_energy():
    bilinear = nn.Bilinear(3, 3, 2)
    recording = on_tape(two_layers(lambda s: bilinear(s, s)), TOKENS.expand(4, 5, 2, 3), time_axis=0)
    assert counts_of(recording).isna().all(axis=1).tolist() == [False, True]
    older = replace(recording, operations=None)
    assert counts_of(older).isna().all(axis=None)
    assert snn_tsa.cost(older)["spikes"][0] == 4 * 3
    for each in (recording, older):
        with pytest.raises(UnsupportedModelError, match="energy"):
            snn_tsa.cost(each, joules_per_operation=1e-12)
