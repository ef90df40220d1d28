"""`cost` against NeuroBench's definitions, worked out here by hooks on the user's own model."""

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from tests.foreign import FOREIGN
from tests.zoo import BATCH, CASES, STEPS, leaky, made, spied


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


@pytest.mark.parametrize(
    "name", ["loop inside", "event counts", "analog", "convolution modules", "conv1d", "skip connection",
             "spikes summed in place", "recurrence by cat", "RSynaptic", "RLeaky one to one", "graded spikes",
             "head at each step", "nested blocks with batch norm", "max pooling of a skip"]
)  # fmt: skip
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


def test_without_a_network_spikes_are_counted_and_operations_are_unknown():
    model, x = FOREIGN["LayerNorm"].make()
    recording = snn_tsa.record(model, x)
    table = snn_tsa.cost(recording).set_index("layer")
    fired = spied(model, lambda: model(x))[0]["lif1"].sum().item()
    assert table["spikes"]["lif1"] == fired / BATCH
    assert table["sparsity"]["lif1"] == pytest.approx(1 - fired / (STEPS * BATCH * 8))
    assert table[["synaptic_operations", "accumulates", "multiply_accumulates"]].isna().all(axis=None)
    with pytest.raises(UnsupportedModelError, match="energy"):
        snn_tsa.cost(recording, joules_per_operation=1e-12)
