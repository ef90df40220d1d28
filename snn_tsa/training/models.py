"""The snnTorch models that `train` fits, and their forward pass on the compiled loops over time."""

from collections.abc import Mapping, Sequence
from math import exp
from typing import Any

import numpy as np
import snntorch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from snn_tsa.engine.backward import Backpropagation
from snn_tsa.engine.forward import Signals, fill
from snn_tsa.engine.tensors import array, delayed
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron, State
from snn_tsa.values.network.spikes import SNNTORCHS_GRADIENT

PAPER_ALPHA = exp(-0.1)
PAPER_ARCHITECTURES = {  # Layer sizes and the membrane's decay, by task and number of layers.
    ("adl", 1): ((14, 11), exp(-0.1)),
    ("adl", 2): ((14, 100, 11), exp(-1)),
    ("adl", 3): ((14, 50, 25, 11), exp(-0.1)),
    ("synthetic", 1): ((3, 4), exp(-1)),
    ("synthetic", 2): ((3, 10, 4), exp(-1)),
    ("synthetic", 3): ((3, 10, 10, 4), exp(-1)),
}
LAYER = "neurons"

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
        modules = self.children()
        return [(fc, next(modules)) for fc in modules]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        layers = self.layers()
        states = [[x.new_zeros(x.shape[1], fc.out_features) for _ in range(self.states)] for fc, _ in layers]
        spikes = []
        membranes = []
        for signal in x:
            for (fc, lif), state in zip(layers, states, strict=True):
                earlier_spikes = state[0]
                state[:] = lif(fc(signal.to(x.dtype)), *state[1:])
                signal = earlier_spikes if self.delays else state[0]
            spikes.append(state[0])
            membranes.append(state[-1])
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
        is_hidden = number < model.depth
        x = _Neurons.apply(currents, beta, lif, state, is_hidden, model.slope)
        if model.delays and is_hidden:
            x = delayed(x, under_way)
    return x


class _Neurons(torch.autograd.Function):
    """One layer over all steps, which the engine runs as a Network of its own. The reset is detached.

    Its currents give spikes if it is hidden, and else membranes.
    """

    @staticmethod
    def forward(
        ctx: Any, currents: Tensor, beta: Tensor, lif: Any, state: Tensor, is_hidden: bool, slope: float
    ) -> Tensor:
        shape = currents.shape[2:]
        reset = lif.reset_mechanism.replace("zero", "zero-new")  # That is how Synaptic neurons do it.
        neuron = Neuron("", array(beta), array(lif.threshold), np.asarray(getattr(lif, "alpha", 0)), reset=reset)
        network = Network(shape, {LAYER: Layer(shape, neuron)}, (Connection(INPUT, LAYER),))
        membrane, current = array(state).copy()
        signals = Signals(network, {LAYER: State(membrane, current, np.zeros_like(current))}, currents)
        fill(signals)
        state.copy_(signals.ends[LAYER].view_as(state))
        ctx.kept = signals, membrane, lif.threshold, is_hidden, slope
        return (signals.spikes if is_hidden else signals.membranes)[LAYER].detach()

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        signals, start, threshold, is_hidden, slope = ctx.kept
        membranes = signals.membranes[LAYER]
        if is_hidden and slope:  # The engine knows only the arctangent.
            given = given / (membranes - threshold).abs_().mul_(slope).add_(1).square_()
        gradients = {(LAYER, "spikes" if is_hidden and not slope else "membranes"): given}
        Backpropagation(signals, gradients, SNNTORCHS_GRADIENT).run()
        d_currents = gradients[INPUT, "spikes"]
        d_beta = None
        if ctx.needs_input_grad[1]:  # For Leaky neurons, the gradient by the current is that by the membrane.
            later = np.einsum("tbn,tbn->bn", array(d_currents[1:]), array(membranes[:-1]))
            d_beta = torch.from_numpy(later + array(d_currents[0]) * start).sum(0)
        return d_currents, d_beta, None, None, None, None
