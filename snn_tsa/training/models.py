"""The snnTorch models that `train` fits, and their forward pass on the compiled loops over time."""

from collections.abc import Mapping, Sequence
from math import exp
from typing import Any

import numpy as np
import snntorch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snn_tsa.engine.adjoints import Adjoints, History, retreat
from snn_tsa.engine.cells import Cells, advance
from snn_tsa.engine.tensors import array, delayed, flat
from snn_tsa.values.network.neurons import Parameters, Reset

PAPER_ALPHA = exp(-0.1)
PAPER_ARCHITECTURES = {  # Layer sizes and the membrane's decay, by task and number of layers.
    ("adl", 1): ((14, 11), exp(-0.1)),
    ("adl", 2): ((14, 100, 11), exp(-1)),
    ("adl", 3): ((14, 50, 25, 11), exp(-0.1)),
    ("synthetic", 1): ((3, 4), exp(-1)),
    ("synthetic", 2): ((3, 10, 4), exp(-1)),
    ("synthetic", 3): ((3, 10, 10, 4), exp(-1)),
}
TERMS = {  # A zero reset is that of Synaptic neurons.
    "none": Reset(),
    "subtract": Reset(subtract=True),
    "zero": Reset(clear_new=True),
}

Values = Mapping[str, Tensor]
"""Weights and decays, named as in the model's `state_dict`."""


class Layered(nn.Module):
    """Layers `fc1`, `lif1`, `fc2`, `lif2` and so on. The largest output membrane names the class.

    Attributes:
        states: How many values a layer of neurons returns: its spikes first, and its membranes last.
        delays: Whether spikes reach the next layer a step later.
        slope: That of a fast sigmoid as the surrogate in training, or 0 for snnTorch's arctangent.
    """

    readout = "membrane"
    states = 2
    delays = False
    slope = 0

    def __init__(self, sizes: Sequence[int], neurons: Sequence[nn.Module], bias: bool) -> None:
        super().__init__()
        self.depth = len(neurons)
        for number, lif in enumerate(neurons, 1):
            self.add_module(f"fc{number}", nn.Linear(sizes[number - 1], sizes[number], bias))
            self.add_module(f"lif{number}", lif)

    def layers(self) -> list[tuple[Any, Any]]:
        """Each layer's weights and neurons."""
        modules = list(self.children())
        return list(zip(modules[::2], modules[1::2], strict=True))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        layers = self.layers()
        states = [[x.new_zeros(x.shape[1], fc.out_features) for _ in range(self.states)] for fc, _ in layers]
        spikes = []
        membranes = []
        for signal in x:
            for index, (fc, lif) in enumerate(layers):
                earlier_spikes, *state = states[index]
                states[index] = lif(fc(signal.to(x.dtype)), *state)
                signal = earlier_spikes if self.delays else states[index][0]
            spikes.append(states[-1][0])
            membranes.append(states[-1][-1])
        return torch.stack(spikes), torch.stack(membranes)


class LeakyClassifier(Layered):
    """Dense layers of Leaky neurons that each learn their decay. Hidden ones reset by subtraction, output ones never.

    It takes [time, batch, inputs], and returns the output layer's spikes and membranes as [time, batch, classes].

    Args:
        sizes: The number of inputs, of neurons in each hidden layer, and of classes.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        resets = ["subtract"] * (len(sizes) - 2) + ["none"]
        neurons = [
            snntorch.Leaky(torch.full([size], 0.9), learn_beta=True, reset_mechanism=reset)
            for size, reset in zip(sizes[1:], resets, strict=True)
        ]
        super().__init__(sizes, neurons, bias=True)


class PaperNetwork(Layered):
    """Dense layers of Synaptic neurons with a zero reset and no biases. Spikes reach the next layer a step later.

    It takes [time, batch, inputs], and returns the output layer's spikes and membranes as [time, batch, classes].
    """

    states = 3
    delays = True
    slope = 100

    def __init__(self, sizes: Sequence[int], beta: float) -> None:
        neurons = [snntorch.Synaptic(PAPER_ALPHA, beta, reset_mechanism="zero") for _ in sizes[1:]]
        super().__init__(sizes, neurons, bias=False)


def rest(model: Layered, batch: int) -> list[Tensor]:
    """For each layer, its membranes and synaptic currents before the first step, as [2, batch, neurons]."""
    return [torch.zeros(2, batch, fc.out_features, dtype=torch.float32) for fc, _ in model.layers()]


def run(model: Layered, values: Values, x: Tensor, states: list[Tensor]) -> Tensor:
    """The output membranes of `model` with `values` in place of its own. `states` moves past the last step."""
    for number, ((_, lif), state) in enumerate(zip(model.layers(), states, strict=True), 1):
        under_way = (state[0] > lif.threshold).to(x.dtype)
        currents = F.linear(x, values[f"fc{number}.weight"], values.get(f"fc{number}.bias"))
        beta = values.get(f"lif{number}.beta", lif.beta)
        x, membranes = _Neurons.apply(currents, beta, lif, state, model.slope)
        if model.delays and number < model.depth:
            x = delayed(x, under_way)
    return membranes


class _Neurons(torch.autograd.Function):
    """One layer over all steps: currents give spikes and membranes. The reset is detached."""

    @staticmethod
    def forward(
        ctx: Any, currents: Tensor, beta: Tensor, lif: Any, state: Tensor, slope: float
    ) -> tuple[Tensor, Tensor]:
        parameters = Parameters(alpha=getattr(lif, "alpha", 0), beta=beta, threshold=lif.threshold, drop=lif.threshold)
        rows = currents.new_empty(len(parameters), *currents.shape[1:])
        for number, value in enumerate(parameters):
            rows[number] = value
        cells = ctx.cells = Cells(flat(rows), TERMS[lif.reset_mechanism], flat(state).clone())
        ctx.threshold = lif.threshold
        ctx.slope = slope
        spikes, membranes, states = currents.new_empty(currents.shape), currents.contiguous().clone(), cells.states()
        cells.loop(advance, states, flat(spikes), flat(membranes), None, None, None)(0, len(spikes))
        state.copy_(states[len(spikes) % 2].view_as(state))
        ctx.save_for_backward(spikes, membranes)
        ctx.set_materialize_grads(False)
        return spikes, membranes

    @staticmethod
    def backward(ctx: Any, d_spikes: Tensor | None, d_membranes: Tensor | None) -> tuple[Tensor | None, ...]:
        spikes, membranes = ctx.saved_tensors
        if ctx.slope and d_spikes is not None:  # The kernel knows only the arctangent.
            divisor = (membranes - ctx.threshold).abs_().mul_(ctx.slope).add_(1).square_()
            d_spikes, d_membranes = None, d_spikes / divisor
        d_currents, d_beta = torch.ones_like(membranes), None  # The arctangent has the width 1.
        by_spikes, by_membranes = (
            flat(torch.zeros_like(membranes[:1]) if d is None else d) for d in (d_spikes, d_membranes)
        )
        adjoints = Adjoints(
            by_spikes,
            by_membranes,
            flat(d_currents),
            torch.zeros(4, membranes[0].numel(), dtype=torch.float32),
            surrogate=True,
        )
        history = History(flat(spikes), flat(membranes), flat(membranes))
        ctx.cells.loop(retreat, history, adjoints, None, None)(0, len(spikes))
        if ctx.needs_input_grad[1]:  # For Leaky neurons, the gradient by the current is that by the membrane.
            later = np.einsum("tc,tc->c", array(adjoints.currents[1:]), array(history.membranes[:-1]))
            d_beta = (torch.from_numpy(later) + adjoints.currents[0] * ctx.cells.start[0]).view_as(d_currents[0]).sum(0)
        return d_currents, d_beta, None, None, None
