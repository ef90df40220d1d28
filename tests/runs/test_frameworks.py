"""Models of SpikingJelly, Norse and Sinabs, run with the real packages."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from tests.capture.test_promises import fingerprint
from tests.runs.test_module_runs import assert_adds_up, assert_close


def layers(neuron, linear=nn.Linear):
    first, second = linear(6, 8), linear(8, 3)
    for layer in (first, second):
        layer.weight.data = 4 * layer.weight.data + 0.4
    return first, neuron(), second, neuron()


def spikingjelly(mode, kind="LIFNode", **options):
    based = "spikingjelly.activation_based"
    neuron, layer, functional = (pytest.importorskip(f"{based}.{name}") for name in ("neuron", "layer", "functional"))
    model = nn.Sequential(*layers(lambda: getattr(neuron, kind)(**options), layer.Linear))
    functional.set_step_mode(model, mode)
    return model, lambda m, x: m(x) if mode == "m" else torch.stack([m(frame) for frame in x]), 0


def norse_cells():
    norse = pytest.importorskip("norse.torch")
    model = norse.SequentialState(*layers(lambda: norse.LIFCell(dt=0.002)))

    def run(m, x):
        state, outputs = None, []
        for frame in x:
            out, state = m(frame, state)
            outputs.append(out)
        return torch.stack(outputs)

    return model, run, 0


def norse_sequences():
    norse = pytest.importorskip("norse.torch")
    return norse.SequentialState(*layers(lambda: norse.LIF(dt=0.002))), lambda m, x: m(x)[0], 0


def sinabs(kind, **options):
    neuron = getattr(pytest.importorskip("sinabs.layers"), kind)
    return nn.Sequential(*layers(lambda: neuron(**options))), lambda m, x: m(x).transpose(0, 1), 1


MODELS = {
    "SpikingJelly, one step": lambda: spikingjelly("s"),
    "SpikingJelly, all steps": lambda: spikingjelly("m"),
    "SpikingJelly, PLIF with a soft reset": lambda: spikingjelly("m", "ParametricLIFNode", v_reset=None),
    "SpikingJelly, IF": lambda: spikingjelly("s", "IFNode", v_reset=0.2),
    "Norse, cells": norse_cells,
    "Norse, sequences": norse_sequences,
    "Sinabs, IAF": lambda: sinabs("IAF"),
    "Sinabs, LIF": lambda: sinabs("LIF", tau_mem=3.0, norm_input=False),
}


@pytest.fixture(params=MODELS)
def case(request):
    """A model that has state left over from other input, an input, and the spikes that it gives from rest."""
    torch.manual_seed(0)
    model, run, axis = MODELS[request.param]()
    x = (torch.rand(12, 5, 6) < 0.5).float().movedim(0, axis)
    with torch.no_grad():
        spikes = run(copy.deepcopy(model).eval(), x)
        run(model, torch.ones(4, 4, 6))
    return model, x, spikes, axis


def test_the_bare_call_explains_the_spike_counts_from_rest_and_restores_the_state(case):
    model, x, spikes, axis = case
    before = fingerprint(model)
    e = snn_tsa.explain(model, x)
    assert fingerprint(model) == before and spikes.any()
    np.testing.assert_array_equal(e.scores, spikes.sum(0))
    assert (e.time_axis, e.readout) == (axis, "count") and e.values.any()


def test_paths_add_up_and_layers_have_their_modules_names(case):
    model, x, spikes, _ = case
    for layer in (None, "1"):
        e = snn_tsa.explain(model, x, method="path-s", layer=layer)
        assert_adds_up(e)
        assert e.values.any()
    np.testing.assert_array_equal(snn_tsa.record(model, x).spikes["3"], spikes)
    assert snn_tsa.explain(model, x, method="tsa-s", readout="membrane").values.any()
    silent = snn_tsa.record(model, x, silence={"1": [0, 5]}).spikes["1"]
    assert not silent[..., [0, 5]].any() and silent.any()


def test_tsa_measures_the_decay():
    torch.manual_seed(0)
    model, x = spikingjelly("m", tau=4.0)[0], (torch.rand(12, 5, 6) < 0.5).float()
    measured, given = (
        snn_tsa.explain(model, x, method="tsa-ns", readout="membrane", **options).values
        for options in ({}, {"gamma": -np.log(0.75)})
    )
    assert_close(measured, given)


def test_the_advice_for_a_static_input_to_a_model_of_all_steps_leads_to_its_scores():
    layer = pytest.importorskip("spikingjelly.activation_based.layer")
    torch.manual_seed(0)
    model, x = spikingjelly("m")[0], torch.rand(5, 1, 4, 5)
    model = nn.Sequential(layer.Conv2d(1, 1, 3, step_mode="m"), layer.Flatten(step_mode="m"), model)
    model[0].weight.data.abs_()
    with pytest.raises(snn_tsa.InputError, match=r"lambda x: model\(x.expand\(4, \*x.shape\)\)"):
        snn_tsa.explain(model, x, steps=4)
    e = snn_tsa.explain(lambda x: model(x.expand(4, *x.shape)), x)
    assert e.time_axis is None and e.values.any()
    np.testing.assert_array_equal(e.scores, model.eval()(x.expand(4, *x.shape)).sum(0).detach())
