"""A model gives the same results on a GPU as on the CPU. These tests run wherever torch finds one."""

import os

import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from tests.foreign import FOREIGN, on_currents
from tests.runs.test_frameworks import MODELS, spikingjelly
from tests.runs.test_module_runs import assert_close, forget_the_neurons  # noqa: F401
from tests.zoo import CASES, QUIET, Case, made

DEVICE = os.environ.get("SNN_TSA_TEST_DEVICE", "cuda" if torch.cuda.is_available() else "")
pytestmark = [
    pytest.mark.skipif(not DEVICE, reason="needs a GPU"),
    QUIET,
    pytest.mark.filterwarnings("ignore:Inhib|No decision"),
]


def attention(m, x):
    heads = m.qkv(x).unflatten(2, (3, 1, 2, 8)).flatten(0, 1).unbind(1)
    return m.mix(nn.functional.scaled_dot_product_attention(*heads).view(*x.shape[:2], 16))


FUSED = {
    "LSTM": Case(lambda: on_currents(lambda m, x: 4 * m.rnn(x)[0], rnn=nn.LSTM(6, 8))),
    "GRU": Case(lambda: on_currents(lambda m, x: 4 * m.rnn(x)[0], rnn=nn.GRU(6, 8))),
    "fused attention": Case(lambda: on_currents(attention, qkv=nn.Linear(6, 48), mix=nn.Linear(16, 8))),
}


def built(name):
    """A model, its input and its options, the same each time."""
    if name in CASES:
        return made(name)
    if name in MODELS:
        torch.manual_seed(0)
        model, _, axis = MODELS[name]()
        return model, (torch.rand(12, 5, 6) < 0.5).float().movedim(0, axis), {}
    return *(FOREIGN | FUSED)[name].make(), {}


def on_both(name, call):
    """What `call(model, x, **options)` gives on the CPU, and on the device."""
    results = []
    for device in ("cpu", DEVICE):
        model, x, options = built(name)
        results.append(call(model.to(device), torch.as_tensor(x).to(device), **options))
    return results


def attempt(model, x, **options):
    try:
        return snn_tsa.explain(model, x, **options)
    except snn_tsa.UnsupportedModelError as error:
        return error


@pytest.mark.parametrize("method", ["auto", "path-ns", "gradient", "lrp", "tsa-ns"])
@pytest.mark.parametrize("name", [*CASES, *FOREIGN, *FUSED, *MODELS])
def test_maps_are_those_of_the_cpu(name, method):
    expected, found = on_both(name, lambda model, x, **options: attempt(model, x, method=method, **options))
    assert type(found) is type(expected), found
    if not isinstance(expected, Exception):
        assert found.method == expected.method
        assert_close(found.inputs, expected.inputs)
        assert_close(found.scores, expected.scores, 1e-4)
        assert_close(found.values, expected.values, 1e-3)


def rows(table):
    return table.select_dtypes("number").to_numpy(float, na_value=-1)


def hidden(model, x):
    return next(iter(snn_tsa.record(model, x).spikes))


CALLS = {
    "lookahead": lambda model, x: snn_tsa.explain(model, x, method="lookahead").margin,
    "integrated-gradients": lambda model, x: snn_tsa.explain(model, x, method="integrated-gradients").values,
    "sam": lambda model, x: snn_tsa.explain(model, x, method="sam").values,
    "a hidden layer": lambda model, x: snn_tsa.explain(model, x, layer=hidden(model, x)).values,
    "an earlier step": lambda model, x: snn_tsa.explain(model, x, at=5, batch_size=2).values,
    "silence": lambda model, x: snn_tsa.explain(model, x, silence={hidden(model, x): [0, 3]}).values,
    "record": lambda model, x: snn_tsa.record(model, x).membranes[hidden(model, x)],
    "trace": lambda model, x: snn_tsa.explain(snn_tsa.trace(model, x), x).values,
    "counterfactual": lambda model, x: snn_tsa.counterfactual(model, x).found,
    "timeline": lambda model, x: snn_tsa.timeline(model, x).scores,
    "rank_neurons": lambda model, x: rows(snn_tsa.rank_neurons(model, x).sort_index()).sum(0),
    "cost": lambda model, x: rows(snn_tsa.cost(snn_tsa.record(model, x))),
    "check": lambda model, x: rows(snn_tsa.check(model, x).layers),
    "timing": lambda model, x: rows(snn_tsa.timing(model, x).table),
    "compare": lambda model, x: rows(snn_tsa.compare(model, model, x).layers),
    "evaluate": lambda model, x: rows(
        snn_tsa.evaluate(model, x, methods=["gradient"], measures=["flip-area"]).to_frame()
    ),
    "stream": lambda model, x: (
        snn_tsa.explain_stream(model, x[:, 0].repeat(5, *[1] * (x.ndim - 2)), window=8)[30].values
    ),
}
KINDS = ["event counts", "RLeaky convolution", "lines in a loop", "spiking attention", "SpikingJelly, all steps"]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("call", CALLS)
def test_other_calls_give_the_results_of_the_cpu(name, call):
    if (name, call) == ("spiking attention", "trace"):
        pytest.skip("It has no Network.")
    expected, found = on_both(name, lambda model, x, **_: CALLS[call](model, x))
    assert_close(np.asarray(found, float), np.asarray(expected, float), 1e-3)


@pytest.mark.parametrize("name", KINDS)
def test_a_data_set_has_the_maps_of_one_call(name, tmp_path):
    model, x, _ = built(name)
    expected = snn_tsa.explain(model, x)
    found = snn_tsa.explain_dataset(model.to(DEVICE), list(x.unbind(1)), tmp_path / "maps.h5", progress=False)
    assert_close(found[:].values, expected.values, 1e-3)


@pytest.mark.parametrize("backend", ["cupy", "triton"])
def test_spikingjellys_own_kernels_give_the_map_of_its_torch_backend(backend):
    pytest.importorskip(backend)
    results = []
    for device in ("cpu", DEVICE):
        torch.manual_seed(0)
        model, x = spikingjelly("m")[0].to(device), (torch.rand(12, 5, 6) < 0.5).float().to(device)
        for neurons in model[1::2] if device != "cpu" else ():
            neurons.backend = backend
        results.append(snn_tsa.explain(model, x).values)
    assert_close(*results, 1e-3)


def test_a_call_leaves_the_generator_of_the_device_and_keeps_drawn_spikes_apart_from_the_batch_size():
    model, x, _ = built("event counts")
    model, rates = model.to(DEVICE), (x / 4).clamp(0, 1).to(DEVICE)
    drawing = nn.Sequential(model)
    drawing.register_forward_pre_hook(lambda _, args: torch.bernoulli(args[0]))
    state = torch.get_device_module(DEVICE).get_rng_state if DEVICE != "cpu" else torch.get_rng_state
    before = state()
    whole, parts = (snn_tsa.explain(drawing, rates, batch_size=size) for size in (5, 2))
    assert torch.equal(state(), before)
    assert_close(whole.values, parts.values)
