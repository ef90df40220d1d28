"""The loops over time in plain torch, for any device and any rule. `kernels/neurons.py` describes their arguments."""

import torch
from torch import Tensor

from snn_tsa.engine.cells import Cells
from snn_tsa.values.network import Neuron
from snn_tsa.values.network import neurons as rule
from snn_tsa.values.network.spikes import path_gain

Terms = tuple[float, ...]


def nearest(values: Tensor, levels: Tensor | None) -> Tensor:
    """`values` rounded to the nearest of the sorted `levels`, downward at a tie."""
    if levels is None:
        return values
    above = torch.searchsorted(levels, values.contiguous()).clamp(1, len(levels) - 1)
    low, high = levels[above - 1], levels[above]
    return torch.where(values - low <= high - values, low, high)


def fire(u: Tensor, threshold: Tensor, neuron: Neuron) -> Tensor:
    """The spikes of the membranes `u`."""
    if not neuron.counts:
        return (u > threshold).to(u.dtype)
    return (torch.round if neuron.rounds else torch.floor)(u / threshold).clamp(0, neuron.most_spikes)


def resets(fired: Tensor, old: Tensor, threshold: Tensor, terms: Terms, neuron: Neuron) -> Tensor:
    """`r`. It is the last spike, unless an instant reset has moved the membrane since. Several clear it only once."""
    if neuron.counts:
        return fire(old, threshold, neuron).clamp(max=1 if terms[1] else torch.inf)
    return (old > threshold if terms[3] + terms[4] else fired != 0).to(old.dtype)


def forward(
    currents: Tensor,
    cells: Cells,
    state: Tensor,
    spikes: Tensor,
    membranes: Tensor,
    *,
    given_spikes: bool = False,
) -> None:
    """With `given_spikes`, `spikes` is read and not written."""
    p, terms, levels, neuron = cells.named, cells.terms, cells.levels, cells.neuron
    membrane, current = state
    fired = membrane > p.threshold
    for t, x in enumerate(currents):
        r = resets(fired, membrane, p.threshold, terms, neuron)
        current = p.alpha * current + p.gain * x
        u = nearest(rule.crossing(cells.raised(membrane), current, r, p, terms), levels)
        current = nearest(current, levels)
        fired = (spikes[t] != 0).to(u.dtype) if given_spikes else fire(u, p.threshold, neuron)
        membrane = membranes[t] = rule.settled(u, fired, r, p, terms)
        if not given_spikes:
            spikes[t] = fired * p.spike_size
    state[0], state[1] = membrane, current


def backward(
    history: tuple[Tensor, Tensor, Tensor],
    cells: Cells,
    d_spikes: Tensor,
    d_membranes: Tensor,
    surrogate: bool,
    scaled: bool,
    adjoint: Tensor,
    d_currents: Tensor,
    first: int,
    stop: int,
    errors: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Gives the gradient by the first step's `I`.

    With `errors`, the rounding of `u` and of `V` at each step, their share goes to the residual.
    """
    spikes, membranes, crossings = history
    p, terms, start, neuron = cells.named, cells.terms, cells.start, cells.neuron
    d_old, d_current, constants, residual = adjoint
    for t in reversed(range(first, stop)):
        fired, old = (spikes[t - 1], membranes[t - 1]) if t else (start[0] > p.threshold, start[0])
        d_spike = d_spikes[t] * p.spike_size if len(d_spikes) else torch.zeros_like(old)
        d_new = d_old + d_membranes[t] if len(d_membranes) else d_old
        s, r = (spikes[t] != 0).to(old.dtype), resets(fired, old, p.threshold, terms, neuron)
        u = crossings[t]
        if neuron.counts:  # Above the threshold, each further one gives a further spike.
            s, u = fire(u, p.threshold, neuron), u.minimum(p.threshold) if surrogate else u
        scale = d_currents[t] if scaled else float(surrogate)
        d_u, d_step, d_old, share, withheld = rule.backward(
            d_spike, d_new, old, u, s, r, p, terms, surrogate, scale, scaled
        )
        if cells.lowest is not None:
            share, d_old = share + d_old * cells.lowest * (old <= cells.lowest), d_old * (old > cells.lowest)
        if scaled and not surrogate and t and neuron.drop is not None:  # The spike that resets is tamed too.
            free, tamed = (path_gain(old, r, p.threshold, size)[0] for size in (old, old.maximum(d_currents[t - 1])))
            excess = d_step * p.drop * (free - tamed)
            d_old, withheld = d_old + excess, withheld - excess * old
        total = d_current + d_step
        d_currents[t], d_current = p.gain * total, p.alpha * total
        constants += share
        residual += withheld
        if errors:
            residual += d_u * errors[0][t] + d_new * errors[1][t]
    adjoint[0], adjoint[1] = d_old, d_current
    return d_step
