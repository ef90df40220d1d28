"""Streams through a model that no Network describes."""

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

from snn_tsa import InputError, explain, explain_stream, streams
from snn_tsa.streams.windows import ModelWindows
from tests.foreign import FOREIGN
from tests.streams.test_streams import assert_close, assert_sums_match

WINDOW = 7


@pytest.fixture(autouse=True)
def short_trace(monkeypatch):
    monkeypatch.setattr(streams, "BEYOND_WINDOW", 0)
    monkeypatch.setattr("snn_tsa.streams.windows.FEWEST_STEPS", 6)


def made(name):
    model, x = FOREIGN[name].make()
    return model, torch.cat([x[:, 0], x[:6, 1]])


@pytest.mark.parametrize("name", ["lines in a loop", "a head with a ReLU", "convolution over time"])
@pytest.mark.parametrize("method", ["auto", "path-s"])
def test_the_state_is_carried_from_step_0(name, method):
    model, x = made(name)
    options = {"method": method} | ({"readout": "membrane"} if name == "convolution over time" else {})
    stream = explain_stream(model, x, window=WINDOW, **options)
    for t in (3, 17):
        whole, e = explain(model, x[: t + 1, None], **options), stream[t]
        assert_close(e.values, whole.values[-WINDOW:])
        assert_close(e.scores, whole.scores)
        if method == "path-s":
            np.testing.assert_allclose(e.values.sum() + e.bias_share + e.residual, e.margin, atol=1e-4)
    assert_sums_match(stream, [0, 5, 12, 17])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "path-ns", "target": 0, "against": 1},
        {"readout": "mean", "layer": "lif1"},
        {"readout": "first-spike", "silence": {"lif1": [2]}},
        {"method": "tsa-ns", "readout": "max"},
    ],
    ids=str,
)
def test_a_readout_of_all_steps_covers_each_window(options):
    model, x = made("LayerNorm")
    stream = explain_stream(model, x, window=WINDOW, **options)
    assert_sums_match(stream, [0, 6, 7, 13, 17])
    if not options:
        assert_close(stream[13].scores[0], made("LayerNorm")[0](x[:14, None])[7:, 0].sum(0).detach().numpy())


def test_a_run_that_would_not_fit_in_memory_is_refused():
    model, x = made("a head with a ReLU")
    stream = explain_stream(model, np.broadcast_to(x[0].numpy(), (1_000_000, 6)), window=WINDOW)
    assert stream[20].values.any()
    with pytest.raises(InputError, match="runs from step 0"):
        stream[-1]


@pytest.mark.parametrize(
    "options", [{"readout": "membrane"}, {"readout": "count", "against": 0, "target": 1}, {"readout": "mean"}], ids=str
)
@pytest.mark.parametrize(("beta", "fades"), [(0.3, True), (0.99, False)])
def test_windows_share_their_runs_only_where_the_gradient_fades(monkeypatch, beta, fades, options):
    alone, batches = [], ModelWindows.batches
    monkeypatch.setattr(ModelWindows, "batches", lambda self, steps: alone.extend(steps) or batches(self, steps))
    monkeypatch.setattr("snn_tsa.runs.tape_run.TapeRun.room_for", lambda self, steps: 37 if fades else 200)
    torch.manual_seed(0)
    hidden, last = (snn.Leaky(beta, 0.3, init_hidden=True, output=output) for output in (False, True))
    model = nn.Sequential(nn.Linear(6, 12), hidden, nn.Linear(12, 3), nn.Tanh(), last)
    nn.init.uniform_(model[2].weight, 0, 0.3)
    stream = explain_stream(model, torch.bernoulli(torch.full((130, 6), 0.5)), window=WINDOW, **options)

    assert_sums_match(stream, [2, 23, 70, 129])
    assert len(alone) == (0 if fades else 130)
