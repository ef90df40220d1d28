import numpy as np
import pytest
import torch
from snn_tsa.runs.subjects import traced

from snn_tsa.capture.driver import Calling
from snn_tsa.evaluation import reruns
from snn_tsa.methods.flips import changed
from tests import zoo


@pytest.fixture
def short_strides(monkeypatch):
    monkeypatch.setattr(reruns, "SHORTEST_STRIDE", 2)
    monkeypatch.setattr(reruns, "batch_cells", lambda network: 1500)


def copies(decision, seed=0):
    """Cells, and ranks that fall with time, so that the copies start at many steps."""
    cells = decision.inputs.reshape(*decision.inputs.shape[:2], -1)
    age = np.arange(len(cells))[::-1, None, None]
    return cells, (age + np.random.default_rng(seed).choice([0, 1, 99], cells.shape)).astype(np.int32)


@pytest.mark.parametrize(
    "name",
    [
        "loop inside", "Synaptic", "RSynaptic", "feedback through two layers", "learned initial state", "instant reset",
        "head after a sum", "largest membrane", "first spikes", "output never fires", "max pooling of spikes",
    ],
)  # fmt: skip
def test_restarted_copies_decide_as_whole_runs_do(short_strides, name):
    model, x, _ = zoo.made(name)
    decision = traced(model, x, Calling()).decide(slice(0, 5), [11, 9, 11, 4, 10])
    cells, ranks = copies(decision)
    found = reruns.Reruns(decision, cells, lambda: None).predictions(ranks, [np.arange(14)] * 5)

    for k in range(14):
        whole = decision.on(changed(cells, ranks < k).reshape(x.shape))
        np.testing.assert_array_equal(np.array(found)[:, k], whole.prediction)


def test_restarted_copies_decide_as_snntorch_does(short_strides):
    model, x, _ = zoo.made("loop inside")

    def readout(spikes, membranes):
        return membranes.std(0)

    decision = traced(model, x, Calling(), readout).decide(slice(0, 5), -1)
    cells, ranks = copies(decision)
    found = np.array(reruns.Reruns(decision, cells, lambda: None).predictions(ranks, [np.arange(14)] * 5))
    expected = [readout(*model(torch.tensor(changed(cells, ranks < k)))).argmax(1) for k in range(14)]

    np.testing.assert_array_equal(found.T, expected)
    assert (found != found[:, :1]).any()
