"""The default call on networks that others trained, as the benchmarks build them."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import snn_tsa


@pytest.fixture
def benchmarks(data_dir, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module


@pytest.mark.parametrize(("kind", "accuracy"), [("alif", 0.708), ("brf", 0.861), ("rf", 0.850)])
def test_the_heartbeat_networks_reach_their_accuracy_and_are_explained(benchmarks, kind, accuracy):
    handwritten = benchmarks("handwritten")
    model, (x, labels) = handwritten.Heartbeat(kind), handwritten.heartbeats("test")
    outputs = model(x)
    assert (outputs.argmax(2) == labels)[10:].float().mean() == pytest.approx(accuracy, abs=1e-3)
    e = snn_tsa.explain(model, x[:200, :20])
    np.testing.assert_allclose(e.scores, outputs[199, :20], atol=1e-4)
    assert 0 < np.abs(e.values).max() < 10 * np.abs(e.scores).max()


def test_tiny_thresholds_leave_the_default_map_stable(benchmarks):
    model, x = benchmarks("trained").watch()
    noise = 1e-3 * torch.randn(x.shape, generator=torch.Generator().manual_seed(2))
    e = snn_tsa.explain(model, x)
    again = snn_tsa.explain(model, x + noise, target=e.target)
    assert np.mean([np.corrcoef(e.values[:, n].ravel(), again.values[:, n].ravel())[0, 1] for n in range(50)]) > 0.95
