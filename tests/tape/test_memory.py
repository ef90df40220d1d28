"""The tape holds only what a pass back needs, and refuses a run that cannot fit."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa.tape import log
from snn_tsa.tape.flow import Flow
from tests.foreign import FOREIGN, Integrator
from tests.runs.test_module_runs import assert_close, by_operations, forget_the_neurons  # noqa: F401
from tests.zoo import CASES, QUIET, made


@QUIET
@pytest.mark.filterwarnings("ignore:Inhibition")
@pytest.mark.parametrize("name", [*list(CASES)[::3], *FOREIGN])
def test_letting_go_of_tensors_changes_no_map(name, monkeypatch):
    results = []
    for large in (10**9, 1):
        monkeypatch.setattr(log, "LARGE", large)
        model, x, options = made(name) if name in CASES else (*FOREIGN[name].make(), {})
        results.append([by_operations(model, x, method, **options) for method in ("path-ns", "gradient")])
    for expected, found in zip(*results, strict=True):
        assert_close(found.values, expected.values)


def test_of_leaky_neurons_it_holds_the_membranes_and_a_byte_for_each_spike():
    steps, x = 6, torch.rand(4, 8, 32, 32)
    convolution, neurons, tape = nn.Conv2d(8, 8, 1), Integrator(), log.Tape()
    with torch.no_grad(), tape:
        tape.source("input", 0, x)
        membranes = []
        for _ in range(steps):
            neurons(convolution(x))
            membranes.append(neurons.u)
    calls = Flow(tape.entries, x.dtype).calls.values()
    results = [call.results[0] for call in calls]
    assert sum(result.held.nbytes for result in results if result.held is not None) <= steps * x.numel() * (4 + 4 + 1)
    assert len(results) > 7 * steps
    compared = [call.args[0] for call in calls if call.name == "gt"]
    assert all(torch.equal(operand.values, u - 0.5) for operand, u in zip(compared, membranes, strict=True))


TOO_LARGE = """
import resource, psutil, torch, snn_tsa

def model(x):
    u, counts = 0, 0
    for frame in x:
        u = 0.9 * u + frame[:, :, None] * torch.ones({cells})
        counts = counts + (u > 1).float().mean(2)
    return counts

x = torch.rand(400, 1, 4)
limit = psutil.Process().memory_info().vms + (3 << 29)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    snn_tsa.explain(model, x)
except snn_tsa.InputError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
@pytest.mark.parametrize("cells", [1 << 19, 1 << 29], ids=["many steps", "one huge tensor"])
def test_a_sample_that_cannot_fit_is_refused_with_advice(cells):
    ran = subprocess.run([sys.executable, "-c", TOO_LARGE.format(cells=cells)], capture_output=True, text=True)
    assert "does not fit in the memory" in ran.stdout and "fewer steps" in ran.stdout, ran.stdout + ran.stderr


def test_each_sample_has_its_own_residual_wherever_a_rounded_tensor_holds_it():
    def model(x):
        u, total = 0, 0
        for frame in x:
            u = 0.5 * u + frame
            total = total + (u > 1).float()
        return ((total @ weights).T.contiguous() * 10).round().T / 10

    torch.manual_seed(0)
    weights, x = torch.randn(5, 3), torch.rand(6, 300, 5)
    e = snn_tsa.explain(model, x, method="path-s", target=0, against=1)
    counts = torch.as_tensor(snn_tsa.record(model, x).spikes["spikes1"]).sum(0)
    rounding = model(x) - counts @ weights
    assert_close(e.residual, (rounding[:, 0] - rounding[:, 1]).numpy())
    assert_close(e.bias_share, 0 * e.residual)
    assert e.residual.any()
