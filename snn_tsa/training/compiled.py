"""A model's forward pass on the compiled loops over time, with gradients for weights and Leaky decays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.engine.kernels import neurons as kernels
from snn_tsa.engine.tensors import array, delayed
from snn_tsa.training.models import Layered, PaperNetwork
from snn_tsa.values.network.neurons import Parameters, Reset

PAPER_SLOPE = 100
TERMS = {  # A zero reset is that of Synaptic neurons.
    "none": Reset(0, 0, 0, 0, 0),
    "subtract": Reset(1, 0, 0, 0, 0),
    "zero": Reset(0, 0, 1, 0, 0),
}

Values = Mapping[str, Tensor]
"""Weights and decays, named as in the model's `state_dict`."""


def rest(model: Layered, batch: int) -> list[Tensor]:
    """For each layer, its membranes and synaptic currents before the first step, as [2, batch, neurons]."""
    return [torch.zeros(2, batch, fc.out_features, dtype=torch.float32) for fc, _ in model.layers()]


def run(model: Layered, values: Values, x: Tensor, states: list[Tensor]) -> Tensor:
    """The output membranes of `model` with `values` in place of its own. `states` moves past the last step.

    The paper's networks get the fast-sigmoid surrogate, and Leaky ones snnTorch's arctangent.
    """
    paper = isinstance(model, PaperNetwork)
    for number, ((_, lif), state) in enumerate(zip(model.layers(), states, strict=True), 1):
        under_way = (state[0] > lif.threshold).to(x.dtype)
        currents = F.linear(x, values[f"fc{number}.weight"], values.get(f"fc{number}.bias"))
        beta = values.get(f"lif{number}.beta", lif.beta)
        x, membranes = _Neurons.apply(currents, beta, lif, state, PAPER_SLOPE if paper else None)
        if paper and number < model.depth:
            x = delayed(x, under_way)
    return membranes


class _Neurons(torch.autograd.Function):
    """One layer over all steps: currents give spikes and membranes. The reset is detached."""

    @staticmethod
    def forward(
        ctx: Any, currents: Tensor, beta: Tensor, lif: Any, state: Tensor, slope: float | None
    ) -> tuple[Tensor, Tensor]:
        parameters = Parameters(alpha=getattr(lif, "alpha", 0), beta=beta, threshold=lif.threshold, drop=lif.threshold)
        rows = currents.new_empty(len(parameters), *currents.shape[1:])
        for number, value in enumerate(parameters):
            rows[number] = value
        ctx.rule = _cells(rows), tuple(map(np.float32, TERMS[lif.reset_mechanism]))
        ctx.start = state.clone()
        ctx.threshold, ctx.slope = lif.threshold, slope
        spikes, membranes = currents.new_empty(currents.shape), currents.new_empty(currents.shape)
        kernels.forward(_cells(currents), *ctx.rule, _cells(state), _cells(spikes), _cells(membranes))
        ctx.save_for_backward(spikes, membranes)
        ctx.set_materialize_grads(False)
        return spikes, membranes

    @staticmethod
    def backward(ctx: Any, d_spikes: Tensor | None, d_membranes: Tensor | None) -> tuple[Tensor | None, ...]:
        spikes, membranes = ctx.saved_tensors
        if ctx.slope and d_spikes is not None:  # The kernel knows only the arctangent.
            divisor = (membranes - ctx.threshold).abs_().mul_(ctx.slope).add_(1).square_()
            d_spikes, d_membranes = None, d_spikes / divisor
        d_currents, d_beta = torch.empty_like(membranes), None
        given = [_cells(membranes[:0] if d is None else d) for d in (d_spikes, d_membranes)]
        history = _cells(spikes), _cells(membranes), _cells(membranes)
        adjoint = np.zeros((4, membranes[0].numel()), np.float32)
        kernels.backward(
            history, _cells(ctx.start), *given, *ctx.rule, True, False, adjoint, _cells(d_currents), 0, len(spikes)
        )
        if ctx.needs_input_grad[1]:  # For Leaky neurons, the gradient by the current is that by the membrane.
            later = np.einsum("tc,tc->c", _cells(d_currents)[1:], _cells(membranes)[:-1])
            d_beta = (torch.from_numpy(later).view_as(d_currents[0]) + d_currents[0] * ctx.start[0]).sum(0)
        return d_currents, d_beta, None, None, None


def _cells(values: Tensor) -> np.ndarray:
    """[rows, batch, neurons] as [rows, cells], in the same memory if that is contiguous."""
    return array(values.flatten(1).contiguous())
