"""The loops over time in plain torch, for any device and any rule. Arguments are as in `kernels/neurons.py`."""

import torch
from torch import Tensor

from snn_tsa.values.network import neurons as rule

Terms = tuple[float, ...]


def nearest(values: Tensor, levels: Tensor | None) -> Tensor:
    """`values` rounded to the nearest of the sorted `levels`, downward at a tie."""
    if levels is None:
        return values
    above = torch.searchsorted(levels, values.contiguous()).clamp(1, len(levels) - 1)
    low, high = levels[above - 1], levels[above]
    return torch.where(values - low <= high - values, low, high)


def resets(fired: Tensor, old: Tensor, threshold: Tensor, terms: Terms) -> Tensor:
    """`r`. It is the last spike, unless an instant reset has moved the membrane since."""
    return (old > threshold if terms[3] + terms[4] else fired != 0).to(old.dtype)


def forward(
    currents: Tensor,
    parameters: Tensor,
    terms: Terms,
    state: Tensor,
    spikes: Tensor,
    membranes: Tensor,
    levels: Tensor | None = None,
    *,
    given_spikes: bool = False,
) -> None:
    """With `given_spikes`, `spikes` is read and not written."""
    p = rule.Parameters(*parameters)
    membrane, current = state
    fired = membrane > p.threshold
    for t, x in enumerate(currents):
        r = resets(fired, membrane, p.threshold, terms)
        current = p.alpha * current + p.gain * x
        u = nearest(rule.crossing(membrane, current, r, p, terms), levels)
        current = nearest(current, levels)
        fired = (spikes[t] != 0 if given_spikes else u > p.threshold).to(u.dtype)
        membrane = membranes[t] = rule.settled(u, fired, r, p, terms)
        if not given_spikes:
            spikes[t] = fired * p.spike_size
    state[0], state[1] = membrane, current


def backward(
    history: tuple[Tensor, Tensor, Tensor],
    start: Tensor,
    d_spikes: Tensor,
    d_membranes: Tensor,
    parameters: Tensor,
    terms: Terms,
    surrogate: bool,
    scaled: bool,
    adjoint: Tensor,
    d_currents: Tensor,
    first: int,
    stop: int,
    errors: tuple[Tensor, Tensor] | None = None,
) -> None:
    """With `errors`, the rounding of `u` and of `V` at each step, their share goes to the residual."""
    spikes, membranes, crossings = history
    p = rule.Parameters(*parameters)
    d_old, d_current, constants, residual = adjoint
    for t in reversed(range(first, stop)):
        fired, old = (spikes[t - 1], membranes[t - 1]) if t else (start[0] > p.threshold, start[0])
        d_spike = d_spikes[t] * p.spike_size if len(d_spikes) else torch.zeros_like(old)
        d_new = d_old + d_membranes[t] if len(d_membranes) else d_old
        s, r = (spikes[t] != 0).to(old.dtype), resets(fired, old, p.threshold, terms)
        scale = d_currents[t] if scaled else float(surrogate)
        d_u, d_step, d_old, share, withheld = rule.backward(
            d_spike, d_new, old, crossings[t], s, r, p, terms, surrogate, scale, scaled
        )
        total = d_current + d_step
        d_currents[t], d_current = p.gain * total, p.alpha * total
        constants += share
        residual += withheld
        if errors:
            residual += d_u * errors[0][t] + d_new * errors[1][t]
    adjoint[0], adjoint[1] = d_old, d_current
