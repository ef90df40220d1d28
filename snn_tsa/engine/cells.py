"""A layer's neurons for a whole batch, flattened to *cells*, and the loops that take them forward through time.

Sequences are [time, cells]. `states` is [slots, states, cells], and step `t` leads from slot `t` to the next, counted
round and round. So two slots are enough, and one more than the steps keeps the whole course.

The loops are kernels on the CPU and torch code elsewhere, as `compiling.py` describes. Numba leaves out a branch on an
*argument* that is None, which is why `rare` and `dynamics` are handed down beside the Cells that hold them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.compiling import TINY, ZERO, each, flushed, in_kernels, inlined, lean
from snn_tsa.engine.products import add_feedback
from snn_tsa.engine.tensors import Device, array, tensor
from snn_tsa.values.network import Layer, State
from snn_tsa.values.network.neurons import NEVER, Parameters, Reset
from snn_tsa.values.network.spikes import ONE, larger

inlined(larger)
in_kernels(torch.where, lambda condition, a, b: a if condition else b)
in_kernels(torch.clamp, lambda value, low, high: min(max(value, low), high))
in_kernels(torch.floor, lambda value: np.floor(value))
in_kernels(torch.round, lambda value: np.rint(value))
in_kernels(torch.searchsorted, lambda levels, value: np.searchsorted(levels, value))


class RareTerms(NamedTuple):
    """The fields of `Neuron` that most neurons lack. `lowest` has a value for each cell, and `levels` may be empty."""

    counts: bool
    rounds: bool
    most_spikes: np.float32
    lowest: Tensor
    levels: Tensor


class Dynamics(NamedTuple):
    """The rule `z = factors[r] @ (z, x, 1)` of a neuron with further states.

    Attributes:
        factors: [2, n, n + 2, cells].
        used: [n, n + 2], whether any cell has such a factor.
        slack: The share by which a threshold is lowered if reaching it is enough. It makes that the next number below.
        resets: Room for each cell's `r`.
    """

    factors: Tensor
    used: Any
    slack: float
    resets: Tensor


class Cells(NamedTuple):
    """`parameters` has a row for each of the `Parameters`. `start` has rows of `U` and `I`, or of all states."""

    parameters: Tensor
    terms: Reset
    start: Tensor
    rare: RareTerms | None
    dynamics: Dynamics | None

    @property
    def has_kernel(self) -> bool:
        return self.start.is_cpu

    def states(self, slots: int = 2) -> Tensor:
        """Room for the states of a run, with the start in the first slot."""
        states = self.start.new_empty(slots, *self.start.shape)
        states[0] = self.start
        return states

    def loop(self, kernel: Any, *arguments: Any) -> Callable[[int, int], None]:
        """A function that runs a loop over time on these cells, from a first step to just before another."""
        if self.has_kernel:
            return partial(kernel, *_as_arrays((self, *arguments)))
        return partial(kernel.py_func, self, *arguments)


def _as_arrays(values: tuple[Any, ...]) -> Any:
    """A tuple of the same kind in which all tensors are NumPy arrays, also in the tuples within it."""
    converted = [
        array(value) if isinstance(value, Tensor) else _as_arrays(value) if isinstance(value, tuple) else value
        for value in values
    ]
    return tuple.__new__(type(values), converted)


def cells_of(layer: Layer, batch: int, state: State | None, dtype: str, device: Device) -> Cells:
    """The neurons of a `layer` for a `batch` that starts from `state`, or from rest."""
    neuron = layer.neuron
    assert neuron is not None

    def rows(*values: Any) -> Tensor:
        stacked = np.empty((len(values), batch, *layer.shape), dtype)
        for index, value in enumerate(values):
            stacked[index] = value
        return torch.from_numpy(stacked).flatten(1).to(device)

    rare = dynamics = None
    if not neuron.is_usual:
        lowest = rows(-NEVER if neuron.lowest is None else neuron.lowest)[0]
        levels = tensor(np.sort([] if neuron.levels is None else neuron.levels), dtype, device)
        rare = RareTerms(neuron.counts, bool(neuron.rounds), np.float32(neuron.most_spikes), lowest, levels)
    start: Any = (state.membrane, state.current) if state else (0, 0)
    if neuron.dynamics is not None:
        start = (state.membrane, *state.current.swapaxes(0, 1)) if state else [0] * neuron.dynamics.shape[1]
        factors = tensor(neuron.dynamics, dtype, device).flatten(3)
        slack = np.finfo(dtype).eps * 0.6 * neuron.inclusive
        dynamics = Dynamics(factors.tile(batch), array(factors).any((0, 3)), slack, rows(0)[0])
    return Cells(rows(*neuron.parameters(dtype)), neuron.terms, rows(*start), rare, dynamics)


class Replay(NamedTuple):
    """What the rule gives at each step, if it goes on from the recorded `membranes` of the step before.

    Attributes:
        crossings: The membranes `u` that met the threshold.
        states: The whole course of a neuron with further states.
        worst: Rows of each cell's largest current, largest membrane, and largest departure from the rule.
    """

    membranes: Tensor
    crossings: Tensor
    states: Tensor
    worst: Tensor


def replayed(cells: Cells, currents: Tensor, spikes: Tensor, membranes: Tensor) -> Replay:
    """The Replay of recorded steps. It overwrites `currents`."""
    states = cells.states(len(currents) + 1 if cells.dynamics else 2)
    replay = Replay(membranes, currents, states, currents.new_zeros(3, currents.shape[1]))
    cells.loop(advance, states, spikes, currents, None, True, replay)(0, len(currents))
    return replay


@lean
def advance(
    cells: Cells,
    states: Tensor,
    spikes: Tensor,
    values: Tensor,
    feedback: Any,
    given: Any,
    replay: Any,
    first: int,
    stop: int,
) -> None:
    """Fill `spikes`, and replace the input currents in `values` by the membranes.

    Args:
        feedback: The weights of the layer's own loop as `add_feedback` takes them, or None.
        given: True if the `spikes` are given, so that the neurons follow them. Otherwise None.
        replay: A Replay to fill if the membranes are given too, or None. `values` are then its crossings.
    """
    for t in range(first, stop):
        old = states[t % len(states)]
        new = states[(t + 1) % len(states)]
        recorded = given is not None and t > 0
        if feedback is not None and t:
            add_feedback(spikes[t - 1], feedback, False, values[t])
        _mix_states(cells, cells.dynamics, old, new, values[t], spikes[t - 1], recorded)
        for i in each(old.shape[1]):
            x = values[t, i]
            exact, r, p = _integrate(cells, cells.rare, cells.dynamics, old, new, x, spikes[t - 1, i], recorded, i)
            u = _rounded(exact, cells.rare)
            if given is None:
                s = fire(u, p.threshold, cells.rare)
                spikes[t, i] = s * p.spike_size
            else:
                s = (spikes[t, i] != 0) * ONE
            if replay is None:
                values[t, i] = new[0, i] = flushed(_settled(u, s, r, p, cells.terms), p.threshold)
            else:
                membrane = replay.membranes[t, i]
                departure = _departure(exact, s, r, spikes[t, i], membrane, p, cells.terms, cells.rare)
                worst = replay.worst
                worst[0, i] = larger(abs(x), worst[0, i])
                worst[1, i] = larger(abs(membrane), worst[1, i])
                worst[2, i] = larger(departure, worst[2, i])
                values[t, i] = u
                new[0, i] = membrane


@inlined
def _integrate(
    cells: Cells, rare: Any, dynamics: Any, old: Tensor, new: Tensor, x: Any, sent: Any, recorded: bool, i: Any
) -> tuple[Any, Any, Parameters]:
    """The cells' unrounded `u`, their `r` and their Parameters, from the `old` states. It writes the `new` current.

    `sent` is their last spike, if that was `recorded`. The order of operations is snnTorch's.
    """
    if dynamics is not None:
        new[-1, i] -= dynamics.slack * (abs(new[-1, i]) + TINY)
        return new[0, i], dynamics.resets[i], parameters_at(cells, new[-1, i], i)
    p = parameters_at(cells, cells.parameters[3, i], i)
    terms = cells.terms
    membrane = old[0, i]
    r = reset_of(membrane, sent, recorded, p, terms, rare)
    current = flushed(p.alpha * old[1, i] + p.gain * x, ONE)
    new[1, i] = _rounded(current, rare)
    if rare is not None:
        membrane = larger(membrane, rare.lowest[i])
    decayed = p.beta * ((ONE - terms.clear_old * r) * membrane)
    return (decayed + current - terms.subtract * r * p.drop) * (ONE - terms.clear_new * r), r, p


@inlined
def _settled(u: Any, s: Any, r: Any, p: Parameters, terms: Reset) -> Any:
    """The membrane `V` after an instant reset, if there is one."""
    return u - (s - r) * (terms.subtract_now * p.threshold + terms.clear_now * u)


@inlined
def _departure(u: Any, s: Any, r: Any, sent: Any, membrane: Any, p: Parameters, terms: Reset, rare: Any) -> Any:
    """How far a recorded spike and membrane lie from the unrounded crossing `u`. A wrong spike counts its distance."""
    if rare is not None and rare.counts:
        return abs(u - membrane) + abs(sent - fire(membrane, p.threshold, rare) * p.spike_size)
    if rare is not None and len(rare.levels):  # A membrane halfway between two levels may go to either.
        nudge = np.float32(2e-5) * (rare.levels[-1] - rare.levels[0])
        low = _rounded(u - nudge, rare)
        high = _rounded(u + nudge, rare)
        u = torch.where(abs(membrane - _settled(low, s, r, p, terms)) < (high - low) / 2, low, high)
    wrong = abs(s - (u > p.threshold) * ONE) * (p.spike_size != 0) * abs(u - p.threshold)
    return abs(membrane - _settled(u, s, r, p, terms)) + wrong + abs(sent - s * p.spike_size)


@inlined
def _mix_states(cells: Cells, dynamics: Any, old: Tensor, new: Tensor, x: Tensor, sent: Tensor, recorded: bool) -> None:
    """For neurons with further states, write all `new` ones."""
    if dynamics is None:
        return
    note_resets(cells, dynamics, old, sent, recorded)
    states, count = old.shape
    for a in range(states):
        for i in each(count):
            new[a, i] = factor_of(dynamics, a, states, i) * x[i] + factor_of(dynamics, a, states + 1, i)
        for b in range(states):
            if dynamics.used[a, b]:
                for i in each(count):
                    new[a, i] += factor_of(dynamics, a, b, i) * old[b, i]
        for i in each(count):
            new[a, i] = flushed(new[a, i], ONE)


@inlined
def note_resets(cells: Cells, dynamics: Dynamics, old: Tensor, sent: Tensor, recorded: bool) -> None:
    for i in each(len(sent)):
        dynamics.resets[i] = spike_of(old[0, i], sent[i], recorded, parameters_at(cells, old[-1, i], i), None)


@inlined
def factor_of(dynamics: Dynamics, a: int, b: int, i: Any) -> Any:
    """The factor from column `b` to state `a` at the step whose resets were noted."""
    return torch.where(dynamics.resets[i] > 0, dynamics.factors[1, a, b, i], dynamics.factors[0, a, b, i])


@inlined
def parameters_at(cells: Cells, threshold: Any, i: Any) -> Parameters:
    rows = cells.parameters
    return Parameters(rows[0, i], rows[1, i], rows[2, i], threshold, rows[4, i], rows[5, i])


@inlined
def fire(u: Any, threshold: Any, rare: Any) -> Any:
    """The number of spikes that the membranes `u` give. `rare` is the RareTerms, the Neuron itself, or None."""
    if rare is not None and rare.counts:
        return torch.clamp(
            torch.round(u / threshold) if rare.rounds else torch.floor(u / threshold), ZERO, rare.most_spikes
        )
    return (u > threshold) * ONE


@inlined
def spike_of(u: Any, sent: Any, recorded: bool, p: Parameters, rare: Any) -> Any:
    """The spikes of the membranes `u`: those that were `sent` if they are `recorded`, and else the rule's own.

    A silenced neuron sends nothing but still fires, and a count is always taken from the membrane.
    """
    own = fire(u, p.threshold, rare)
    if rare is not None and rare.counts:
        return own
    return torch.where((p.spike_size != 0) & bool(recorded), (sent != 0) * ONE, own)


@inlined
def reset_of(old: Any, sent: Any, recorded: bool, p: Parameters, terms: Reset, rare: Any) -> Any:
    """`r`. It is the last spike, unless an instant reset has moved the membrane since. Several clear it only once."""
    r = spike_of(old, sent, recorded and not (terms.subtract_now or terms.clear_now), p, rare)
    if rare is not None and terms.clear_old:
        return torch.clamp(r, ZERO, ONE)
    return r


@inlined
def _rounded(values: Any, rare: Any) -> Any:
    """`values` at the nearest of the neuron's levels, if it has any. A tie goes down."""
    if rare is None or not len(rare.levels):
        return values
    above = torch.clamp(torch.searchsorted(rare.levels, values), 1, len(rare.levels) - 1)
    low = rare.levels[above - 1]
    high = rare.levels[above]
    return torch.where(values - low <= high - values, low, high)
