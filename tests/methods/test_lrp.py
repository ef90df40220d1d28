"""The gamma rule: by hand, against explicit matrices, and alike however a network is written or run."""

import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn

import snn_tsa
from snn_tsa.runs.tape_run import TapeRun
from tests.foreign import FOREIGN
from tests.runs.test_module_runs import assert_adds_up, by_operations, forget_the_neurons  # noqa: F401
from tests.zoo import CASES, QUIET, Written, made

pytestmark = pytest.mark.filterwarnings("ignore:Inhibition")

LONG = {"time_axis": None, "steps": 20}


def assert_same_map(found, expected):
    found, expected = (e.values.sum(0) if e.time_axis is None else e.values for e in (found, expected))
    assert expected.any()
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4 * abs(expected).max())


def one_hidden_neuron(weights, beta=0.5):
    model = nn.Sequential(nn.Linear(len(weights), 1, bias=False), snn.Leaky(beta, init_hidden=True), nn.Linear(1, 1))
    model[0].weight.data[:], model[2].weight.data[:], model[2].bias.data[:] = torch.tensor(weights), 1, 0
    return model


@pytest.mark.parametrize("on_tape", [False, True])
def test_each_step_shares_its_part_of_a_spike_in_favour_of_its_own_sign(on_tape):
    """The currents are -0.4 and 1.8, so they have -1/8 and 9/8 of the membrane 1.6 that fires. Gamma is 6."""
    model, x = one_hidden_neuron([2.0, -1.0]), np.array([[[0.3, 1.0]], [[1.0, 0.2]]], np.float32)
    e = (
        by_operations(model, x, "lrp", readout="count")
        if on_tape
        else snn_tsa.explain(model, x, method="lrp", readout="count")
    )
    expected = [-1 / 8 * np.array([0.6, -7]) / -6.4, 9 / 8 * np.array([14, -0.2]) / 13.8]
    np.testing.assert_allclose(e.values[:, 0], expected, atol=1e-6)
    np.testing.assert_allclose([e.margin, e.bias_share, e.residual], [[1], [0], [0]], atol=1e-6)


def dense_layers(beta, reset="subtract"):
    torch.manual_seed(0)
    layers = [
        nn.Linear(7, 9),
        nn.BatchNorm1d(9),
        snn.Leaky(beta, 0.2, init_hidden=True, reset_mechanism=reset),
        nn.Linear(9, 8),
    ]
    layers[1].weight.data, layers[1].running_mean = torch.randn(9), torch.randn(9) / 4
    return nn.Sequential(*layers, snn.Leaky(beta, 0.2, init_hidden=True, reset_mechanism=reset), nn.Linear(8, 1)).eval()


def by_matrices(model, x, first, second, gammas):
    """The rule with every contribution spelled out, for the activity [..., neurons] of `dense_layers`."""
    gain = model[1].weight / (model[1].running_var + model[1].eps).sqrt()
    folded = gain[:, None] * model[0].weight, (model[0].bias - model[1].running_mean) * gain + model[1].bias
    relevance = second * model[5].weight[0]
    for inputs, (weight, bias), gamma in zip(
        (first, x), ((model[3].weight, model[3].bias), folded), gammas, strict=True
    ):
        z = inputs[..., None, :] * weight
        shares = z + gamma * z * (z > 0)
        relevance = (shares * (relevance / (shares.sum(-1) + (1 + gamma / 2) * bias))[..., None]).sum(-2)
    return relevance.detach()


@pytest.mark.parametrize("gamma", [0.25, 2])
def test_without_memory_each_step_follows_the_rule_with_the_norm_folded_in(gamma):
    model, x = dense_layers(beta=0, reset="none"), torch.randn(6, 4, 7, generator=torch.Generator().manual_seed(1))
    spikes = [torch.tensor(s) for s in snn_tsa.record(model, x).spikes.values()]
    e = snn_tsa.explain(model, x, method="lrp", gamma=gamma)
    np.testing.assert_allclose(e.values, by_matrices(model, x, *spikes, (gamma, gamma)) / 6, atol=1e-6)
    assert_adds_up(e)


@pytest.mark.parametrize("as_network", [False, True])
def test_a_long_static_input_follows_the_rule_on_mean_rates(as_network):
    model, x = dense_layers(beta=0.9), torch.randn(4, 7, generator=torch.Generator().manual_seed(1))
    rates = [torch.tensor(s).mean(0) for s in snn_tsa.record(model, x, **LONG).spikes.values()]
    e = snn_tsa.explain(model, x, method="lrp", **LONG) if as_network else by_operations(model, x, "lrp", **LONG)
    np.testing.assert_allclose(e.values.sum(0), by_matrices(model, x, *rates, (6 * (8 / 9) ** 2, 6)), atol=1e-6)
    np.testing.assert_allclose(e.residual, 0, atol=1e-6)


def test_a_neuron_that_fired_against_its_mean_current_is_withheld_and_does_not_explode():
    """Its excitation comes at once, and a stronger inhibition builds up. With gamma, their means cancel."""

    def step(m, x):
        return m.head(m.late(m.mix(torch.cat([x, m.slow(x)], 1))))

    neurons = {
        "slow": snn.Leaky(1.0, 2.5, init_hidden=True),
        "late": snn.Leaky(0.0, 0.5, init_hidden=True, reset_mechanism="none"),
    }
    model = Written(step, mix=nn.Linear(2, 1, bias=False), head=nn.Linear(1, 1, bias=False), **neurons)
    model.mix.weight.data[:], model.head.weight.data[:] = torch.tensor([1, -3.6]), 1
    e = snn_tsa.explain(model, np.ones((1, 1), np.float32), method="lrp", gamma=0, **LONG)
    assert e.margin[0] > 0.5 and not e.values.any()
    np.testing.assert_allclose(e.residual, e.margin)


@QUIET
@pytest.mark.parametrize("name", CASES)
def test_both_kinds_of_run_give_one_map_that_adds_up(name):
    model, x, options = made(name)
    try:
        theirs = snn_tsa.explain(model, x, method="lrp", **options)
    except snn_tsa.UnsupportedModelError as refusal:
        assert "recurrent" in str(refusal) and "recurrent" in str(snn_tsa.explain(model, x, method="sam", **options))
        return
    ours = by_operations(model, x, "lrp", **options)
    assert_adds_up(theirs)
    np.testing.assert_allclose(ours.like_input(), theirs.like_input(), atol=1e-5 * max(1, abs(theirs.values).max()))


@QUIET
@pytest.mark.parametrize("name", FOREIGN)
def test_a_small_gamma_gives_paths_on_any_model(name):
    model, x = FOREIGN[name].make()
    try:
        e = snn_tsa.explain(model, x, method="lrp", gamma=1e-9)
    except snn_tsa.UnsupportedModelError as refusal:
        assert "recurrent" in str(refusal)
        return
    assert_same_map(e, snn_tsa.explain(model, x, method="path-s"))


class Residual(nn.Module):
    """Four convolutions with a shortcut. `spelling` says what its neurons are, and where its loop is."""

    def __init__(self, spelling, steps, pool=F.avg_pool2d):
        super().__init__()
        torch.manual_seed(0)
        self.convs = nn.ModuleList(nn.Conv2d(inputs, 4, 3, padding=1) for inputs in (2, 4, 4, 4))
        self.norm, self.head = nn.BatchNorm2d(4), nn.Linear(4, 3)
        self.norm.weight.data = torch.tensor([1.5, -1, 0.5, 2])
        self.spelling, self.steps, self.pool = spelling, steps, pool
        if spelling != "lines":
            neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
            mode = "m" if spelling == "all steps at once" else "s"
            self.neurons = nn.ModuleList(neuron.IFNode(0.5, None, step_mode=mode) for _ in range(4))
        self.eval()

    def fire(self, n, current, shortcut=None):
        if self.spelling == "lines":
            u = self.u[n] + current if shortcut is None else self.u[n] + current + shortcut
            spikes = (u >= 0.5).float()
            self.u[n] = u - 0.5 * spikes
            return spikes
        current = current if shortcut is None else current + shortcut
        if self.spelling == "all steps at once":
            return self.neurons[n](current.unflatten(0, (self.steps, -1))).flatten(0, 1)
        return self.neurons[n](current)

    def step(self, x):
        first = self.fire(0, F.max_pool2d(self.norm(self.convs[0](x)), 2))
        third = self.fire(2, self.convs[2](self.fire(1, self.convs[1](first))), 0.4 * first)
        return self.head(self.fire(3, 3 * self.convs[3](self.pool(third, 2))).mean((2, 3)))

    def forward(self, x):
        self.u = [0.0] * 4
        if self.spelling == "one step":
            return self.step(x)
        if self.spelling == "all steps at once":
            return self.step(x.repeat(self.steps, 1, 1, 1)).unflatten(0, (self.steps, -1)).mean(0)
        return sum(self.step(x) for _ in range(self.steps)) / self.steps


IMAGES = torch.randn(3, 2, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("spelling", ["own loop", "all steps at once", "lines", "network", "one by one"])
@pytest.mark.parametrize(("steps", "pool"), [(5, F.avg_pool2d), (16, F.avg_pool2d), (16, F.max_pool2d)])
def test_a_deep_network_gives_one_default_map_however_it_is_written(spelling, steps, pool):
    model, options = Residual("one step", steps, pool), {"time_axis": None, "steps": steps}
    expected = snn_tsa.explain(model, IMAGES, **options)
    if spelling == "network":
        found = snn_tsa.explain(snn_tsa.trace(model, IMAGES, **options), IMAGES, **options)
    elif spelling == "one by one":
        found = snn_tsa.explain(model, IMAGES, batch_size=1, **options)
    else:
        found = snn_tsa.explain(Residual(spelling, steps, pool), IMAGES, time_axis=None)
    assert found.method == expected.method == "lrp"
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)
    assert_same_map(found, expected)
    assert_adds_up(found)


def test_counts_need_no_tape_of_all_steps(monkeypatch):
    model = Residual("one step", 20)
    expected = by_operations(model, IMAGES, "lrp", **LONG)
    monkeypatch.setattr(TapeRun, "_captured", None)
    e = snn_tsa.explain(model, IMAGES, **LONG)
    assert_same_map(e, expected)
    np.testing.assert_array_equal(e.history, expected.history)
    np.testing.assert_array_equal(e.values[0], e.values[-1])


class Fading(Residual):
    """Its input fades from the fourth step on, which its first steps do not show."""

    def step(self, x):
        self.shown = self.shown + (x * 0 + 1) if hasattr(self, "shown") else x * 0 + 1
        return super().step(x if self.shown.max() < 4 else x / 2)


@pytest.mark.parametrize("model", [lambda: Residual("one step", 20, F.max_pool2d), lambda: Fading("one step", 20)])
def test_where_rates_do_not_give_the_currents_the_rule_goes_through_time(model):
    e = snn_tsa.explain(model(), IMAGES, **LONG)
    np.testing.assert_allclose(
        e.values, snn_tsa.explain(model(), IMAGES.repeat(20, 1, 1, 1, 1), method="lrp").values, atol=1e-7
    )


def test_a_sample_does_not_depend_on_the_steps_at_which_the_others_are_read():
    model = Residual("one step", 20)
    mixed = snn_tsa.explain(model, IMAGES, at=[19, 7, 19], **LONG)
    assert_same_map(mixed[0], snn_tsa.explain(model, IMAGES, **LONG)[0])
    assert_same_map(mixed[1], snn_tsa.explain(model, IMAGES, at=7, **LONG)[1])
    assert not mixed.values[8:, 1].any()


@pytest.mark.parametrize(
    "options",
    [{"layer": "neurons.1"}, {"silence": {"neurons.1": {"channel": [0]}}}, {"target": ("neurons.2", {"channel": 1})}],
)
def test_counts_agree_on_hidden_layers(options):
    model = Residual("one step", 20)
    found = snn_tsa.explain(model, IMAGES, **LONG, **options)
    assert_same_map(found, snn_tsa.explain(snn_tsa.trace(model, IMAGES, **LONG), IMAGES, **LONG, **options))
    assert_adds_up(found)


def test_a_negative_gamma_is_refused():
    with pytest.raises(snn_tsa.InputError, match="gamma must be"):
        snn_tsa.explain(one_hidden_neuron([1.0]), np.ones((3, 1, 1)), method="lrp", gamma=-1)


def test_on_counts_a_rival_that_never_fired_changes_the_map():
    model = nn.Sequential(nn.Linear(4, 3, bias=False), snn.Leaky(1.0, init_hidden=True))
    model[0].weight.data = torch.tensor([[0.3, 0.2, 0, 0], [0, 0, -0.4, 0], [0, 0, 0, -0.2]])
    x = np.ones((1, 4), np.float32)
    first, second = (snn_tsa.explain(model, x, method="lrp", against=c, **LONG) for c in (1, 2))
    # The largest current, 0.5, is worth the winner's spikes.
    for e, expected in ((first, [0.6, 0.4, 0.8, 0]), (second, [0.6, 0.4, 0, 0.4])):
        np.testing.assert_allclose(e.values.sum(0)[0] / e.margin, expected, atol=1e-6)


@pytest.mark.parametrize(("method", "steps"), [("lrp", 5), ("lrp", 16), ("path-s", 5), ("gradient", 5)])
def test_a_call_in_inference_mode_gives_the_same_map(method, steps):
    model, options = Residual("one step", steps), {"method": method, "time_axis": None, "steps": steps}
    expected = snn_tsa.explain(model, IMAGES, **options)
    with torch.inference_mode():
        assert_same_map(snn_tsa.explain(model, IMAGES, **options), expected)


class MembraneShortcuts(nn.Module):
    """Each block adds to a stream of currents, in place."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convs = nn.ModuleList(nn.Conv2d(inputs, 3, 3, padding=1) for inputs in (2, 3, 3, 3))
        self.neurons = nn.ModuleList(snn.Leaky(0.9, 0.3, init_hidden=True) for _ in range(4))
        self.head = nn.Linear(3 * 64, 3)

    def forward(self, x):
        stream = self.convs[0](x)
        for conv, neurons in zip(self.convs[1:], self.neurons, strict=False):
            block = conv(neurons(stream).to(x.dtype))
            block += stream
            stream = block
        return self.head(self.neurons[3](stream).to(x.dtype).flatten(1))


@pytest.mark.parametrize("steps", [5, 16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_shortcuts_between_currents_give_one_map(steps, dtype):
    model, x, options = MembraneShortcuts().to(dtype), IMAGES.to(dtype), {"time_axis": None, "steps": steps}
    expected = snn_tsa.explain(snn_tsa.trace(model, x, **options), x, **options)
    assert_adds_up(expected)
    assert_same_map(by_operations(model, x, "lrp", **options), expected)
    assert_same_map(snn_tsa.explain(model, x, **options), expected)


def test_other_calls_give_the_default_of_a_deep_network(tmp_path):
    model, options = Residual("one step", 20), {"target": ("neurons.2", {"channel": 1})} | LONG
    options["silence"] = {"neurons.1": {"channel": np.array([0])}}
    explained = snn_tsa.explain_dataset(model, list(IMAGES), tmp_path / "maps.h5", progress=False, **options)
    assert_same_map(explained[:], snn_tsa.explain(model, IMAGES, **options))
    assert explained[:].target_unit == "channel"
    every = snn_tsa.explain(model, IMAGES, target="all", **LONG)
    np.testing.assert_allclose(every.values[2], snn_tsa.explain(model, IMAGES, target=2, **LONG).values, atol=1e-7)
    assert snn_tsa.evaluate(model, IMAGES, measures="flip-area", progress=False, **LONG)["lrp"]["flip-area"].value <= 1
