import numpy as np
import pytest
import torch

from snn_tsa import evaluate, trace
from snn_tsa.capture.options import RunOptions
from snn_tsa.evaluation.batch import Batch, Settings
from snn_tsa.evaluation.explainers import random_maps
from snn_tsa.methods.flips import changed
from snn_tsa.runs.runner import open_runner
from tests import zoo
from tests.runs.test_tracing import Model, X


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("snn_tsa.runs.batching.batch_cells", lambda network: 1500)


def batch_of(model, x, at, **options):
    runner = open_runner(model, x, RunOptions(**options))
    run = runner.run(slice(0, 5), at)
    return Batch(Settings(runner, run, x, None, None, None, None, 0, None), slice(0, 5), run, run, run, random_maps)


def copies(run, seed=0):
    """Cells, and ranks that fall with time."""
    cells = run.inputs.reshape(*run.inputs.shape[:2], -1)
    age = np.arange(len(cells))[::-1, None, None]
    return cells, (age + np.random.default_rng(seed).choice([0, 1, 99], cells.shape)).astype(np.int32)


@pytest.mark.parametrize(
    "name",
    [
        "loop inside", "Synaptic", "RSynaptic", "feedback through two layers", "learned initial state", "instant reset",
        "head after a sum", "largest membrane", "first spikes", "output never fires", "max pooling of spikes",
    ],
)  # fmt: skip
def test_changed_copies_decide_as_whole_runs_do(small_batches, name):
    model, x, _ = zoo.made(name)
    batch = batch_of(model, x, [11, 9, 11, 4, 10])
    run = batch.run
    cells, ranks = copies(run)
    found = batch.decisions_after(ranks, [np.arange(14)] * 5)

    for k in range(14):
        whole = run.rerun(changed(cells, ranks < k).reshape(x.shape))
        np.testing.assert_array_equal(np.array(found)[:, k], whole.target)


def test_changed_copies_decide_as_snntorch_does(small_batches):
    model, x, _ = zoo.made("loop inside")

    def readout(spikes, membranes):
        return membranes.std(0)

    batch = batch_of(model, x, -1, readout=readout)
    cells, ranks = copies(batch.run)
    found = np.array(batch.decisions_after(ranks, [np.arange(14)] * 5))
    expected = [readout(*model(torch.tensor(changed(cells, ranks < k)))).argmax(1) for k in range(14)]

    np.testing.assert_array_equal(found.T, expected)
    assert (found != found[:, :1]).any()


def test_correctness_reruns_the_network_of_a_model_that_is_written_by_hand(monkeypatch):
    model, x = Model(by_hand=True), X[:20]
    options = {"methods": "path-s", "measures": "correctness", "at": [19, 7, 19, 12], "batch_size": 3}
    expected = evaluate(trace(model, x), x, **options)
    monkeypatch.setattr("snn_tsa.runs.tape_run.TapeRun.rerun", lambda *_: pytest.fail("The model itself was rerun."))
    found = evaluate(model, x, **options)
    assert all(found[method]["correctness"].curve == expected[method]["correctness"].curve for method in found)
