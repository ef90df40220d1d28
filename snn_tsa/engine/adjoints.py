"""The loop that takes a gradient back through time in a layer's neurons. `cells.py` explains its terms."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.cells import Cells, factor_of, note_resets, parameters_at, reset_of, spike_of
from snn_tsa.engine.compiling import ZERO, each, flushed, in_kernels, inlined, inlined_sums, lean
from snn_tsa.engine.products import add_feedback
from snn_tsa.values.network.spikes import ONE, larger, loop_factor, surrogate_gain

BY_RESET, CONSTANTS = -2, -1
"""The rows of an adjoint that follow those of the states."""

inlined(surrogate_gain)
inlined(loop_factor)
in_kernels(torch.sum, lambda value, axis: value)


class History(NamedTuple):
    """What a layer did. `crossings` are the membranes that met the `thresholds`, which are [time or 1, cells].

    For a neuron with further states, `states` has their whole course.
    """

    spikes: Tensor
    membranes: Tensor
    crossings: Tensor
    thresholds: Tensor
    states: Any = None


class Adjoints(NamedTuple):
    """The gradients of one pass through a layer.

    Attributes:
        spikes: The gradient by the spikes. If it has only one step, that stands for all.
        membranes: The same for the membranes.
        currents: The result. It holds the `SpikeRule.scales` until it is filled.
        carried: Rows of the gradient by each state before the steps so far. They are followed by what the next step
            passes back to a spike through the neuron itself, and by the share of constants.
        tames_resets: Whether the spike that resets is tamed like the one that is sent.
    """

    spikes: Tensor
    membranes: Tensor
    currents: Tensor
    carried: Tensor
    surrogate: bool
    tamed: bool
    tames_resets: bool


class Loop(NamedTuple):
    """What comes back around to a layer's spikes.

    Attributes:
        arriving: Gathers those slopes, for each step.
        shares: The `SpikeRule.loop_share` of each sample, or 0 where it is not tamed.
        bounds: Each sample's bound. If there are none, `arriving` is the gradient by the spikes itself.
    """

    arriving: Tensor
    shares: Tensor
    bounds: Tensor


class Traces(NamedTuple):
    """For a neuron with further states, which of those are *traces*, that is, made of its own spikes alone.

    A gradient takes all that spikes do to the other states for a reset, which is a constant, unless a trace sets the
    size of a reset. A spike only gates a state that is no trace. On paths it has half of its product with a trace, and
    so that the spelling of a reset does not matter, it then has half of every reset.

    Attributes:
        sized: Whether a spike changes what any trace adds to a state that is no trace.
        slopes: Room for the gradient by each new state.
    """

    is_trace: np.ndarray
    sized: bool
    slopes: Tensor


def traces_of(cells: Cells) -> Traces | None:
    if cells.dynamics is None:
        return None
    used = cells.dynamics.used
    changes = cells.dynamics.factors.diff(dim=0)[0]
    analog = used[:, -2]
    for _ in analog:
        analog = analog | (used[:, :-2] & analog).any(1)
    return Traces(~analog, bool(changes[analog][:, np.flatnonzero(~analog)].any()), torch.empty_like(cells.start))


@lean
def retreat(
    cells: Cells, history: History, d: Adjoints, loop: Any, feedback: Any, traces: Any, first: int, stop: int
) -> None:
    """Fill `d.currents` for the steps from `stop - 1` back to `first`.

    Args:
        loop: The layer's Loop, or None.
        feedback: The weights of its own loop as `add_feedback` takes them, or None.
        traces: Its Traces, or None.
    """
    for t in range(stop - 1, first - 1, -1):
        if loop is not None and len(loop.bounds):
            _bound_the_loop(loop, d, t)
        if traces is not None:
            _step_with_states(cells, history, d, traces, loop.arriving[t - 1], t)
        elif d.surrogate:  # Each kind of pass gets vector code of its own.
            _step(cells, cells.rare, history, d, True, t)
        else:
            _step(cells, cells.rare, history, d, False, t)
        if feedback is not None and t:
            add_feedback(d.currents[t], feedback, True, loop.arriving[t - 1])


@inlined
def slopes_of_step(
    cells: Cells,
    rare: Any,
    history: History,
    given: tuple[Any, Any],
    surrogate: bool,
    tamed: bool,
    scales: tuple[Any, Any],
    t: int,
    i: Any,
) -> tuple[Any, ...]:
    """One step back through the rule of `Neuron`, from the `given` gradients by what was sent and by `V`.

    Gives the Parameters, the gradients by `I` and by `U`, and the share of constants.

    On paths, a spike is its membrane times a gain, and so is the threshold that a reset subtracts. With the
    surrogate, a reset is a constant. Only snnTorch's own gradient, which is not `tamed`, passes through the
    instant one. `scales` are those of `_spike_slope` for `s` and for `r`.
    """
    p = parameters_at(cells, cells.parameters[3, i], i)
    terms = cells.terms
    before = history.membranes[t - 1] if t else cells.start[0]
    old = before[i]
    u = history.crossings[t, i]
    s = spike_of(u, history.spikes[t, i], True, p, rare)
    r = reset_of(old, history.spikes[t - 1, i], t > 0, p, terms, rare)
    if rare is not None and rare.counts and surrogate:  # Above the threshold, each further one gives a further spike.
        u = torch.where(u < p.threshold, u, p.threshold)

    d_sent, d_new = given
    d_spike = d_sent * p.spike_size
    gain, share = _spike_slope(u, s, p.threshold, surrogate, scales[0])
    taken = terms.subtract_now * p.threshold
    through_reset = (taken + terms.clear_now * u) * (not tamed) if surrogate else taken
    d_u = d_new * (ONE - terms.clear_now * (s - r) - through_reset * gain) + d_spike * gain
    d_current = d_u * (ONE - terms.clear_new * r)
    d_old = d_current * p.beta * (ONE - terms.clear_old * r)
    if not surrogate:
        d_reset = d_new * taken - d_current * terms.subtract * p.drop
        old_gain, old_constant = _spike_slope(old, r, p.threshold, False, scales[1])
        d_old = d_old + d_reset * old_gain
        share = (d_spike - d_new * taken) * share + d_reset * old_constant
    if rare is not None:
        share = share + d_old * rare.lowest[i] * (old <= rare.lowest[i])
        d_old = d_old * (old > rare.lowest[i])
    return p, d_current, d_old, share


@inlined
def _spike_slope(u: Any, s: Any, threshold: Any, surrogate: bool, scale: Any) -> tuple[Any, Any]:
    """The gain of the spikes `s` by their membrane, and on paths the part of `s` that is a constant.

    Only a spike that no input need cause is a constant. `scale` is one of `SpikeRule.scales`.
    """
    if surrogate:
        return surrogate_gain(u, threshold, scale), s - s
    caused = s * (u > 0) * (threshold > 0)
    return caused / torch.where(caused > 0, larger(u, scale), ONE), s - caused


@inlined
def _step(cells: Cells, rare: Any, history: History, d: Adjoints, surrogate: bool, t: int) -> None:
    d_spikes = d.spikes[t % len(d.spikes)]
    d_membranes = d.membranes[t % len(d.membranes)]
    carried = d.carried
    # Without the %, LLVM would look for overlap in all steps at once, find some, and not use its vector code.
    d_currents = d.currents[t % len(d.currents)]
    old_scales = d.currents[(t - 1) % len(d.currents)]
    for i in each(len(d_spikes)):
        scales = d_currents[i], old_scales[i] if d.tames_resets and t else ZERO
        given = d_spikes[i], carried[0, i] + d_membranes[i]
        p, d_step, d_old, share = slopes_of_step(cells, rare, history, given, surrogate, d.tamed, scales, t, i)
        d_current = flushed(carried[1, i] + d_step, ONE)
        carried[0, i] = flushed(d_old, ONE)
        carried[1, i] = p.alpha * d_current
        d_currents[i] = p.gain * d_current
        if not surrogate:
            carried[BY_RESET, i] = -d_step * p.drop * d.tames_resets
            carried[CONSTANTS, i] += share


@inlined
def _step_with_states(cells: Cells, history: History, d: Adjoints, traces: Traces, arriving: Tensor, t: int) -> None:
    """The step back for a neuron with further states. What a gradient returns to its last spikes joins `arriving`."""
    d_spikes = d.spikes[t % len(d.spikes)]
    d_membranes = d.membranes[t % len(d.membranes)]
    carried = d.carried
    old = history.states[t]
    new = history.states[t + 1]
    d_new = traces.slopes
    dynamics: Any = cells.dynamics
    states, count = old.shape
    note_resets(cells, dynamics, old, history.spikes[t - 1], t > 0)
    for a in range(states):
        for i in each(count):
            d_new[a, i] = flushed(carried[a, i], ONE)
            carried[a, i] = 0
    for i in each(count):
        p = parameters_at(cells, new[-1, i], i)
        s = spike_of(new[0, i], history.spikes[t, i], True, p, None)
        gain, constant = _spike_slope(new[0, i], s, p.threshold, d.surrogate, d.currents[t, i])
        d_spike = carried[BY_RESET, i] + d_spikes[i] * p.spike_size
        d_new[0, i] += d_spike * gain + d_membranes[i]
        d_new[-1, i] -= d_spike * gain * d.surrogate
        carried[CONSTANTS, i] += d_spike * constant
        carried[BY_RESET, i] = d.currents[t, i] = 0

    d_fired = carried[BY_RESET]
    share = ONE if d.surrogate else np.float32(0.5)
    for a in range(states):
        # The weight of the slope by what a spike adds to this state.
        of_spike = ONE if traces.is_trace[a] else share if traces.sized else ONE * (not d.surrogate)
        for b in range(states):
            if not dynamics.used[a, b] or (traces.is_trace[b] and not of_spike):
                continue
            by_spike = share * traces.is_trace[b]
            given_up = by_spike * (not d.surrogate)
            for i in each(count):
                change = d_new[a, i] * (dynamics.factors[1, a, b, i] - dynamics.factors[0, a, b, i])
                carried[b, i] += d_new[a, i] * factor_of(dynamics, a, b, i) - given_up * dynamics.resets[i] * change
                d_fired[i] += by_spike * change * old[b, i]
        for i in each(count):
            silent = dynamics.factors[0, a, -1, i]
            added = d_new[a, i] * (dynamics.factors[1, a, -1, i] - silent)
            d.currents[t, i] += d_new[a, i] * factor_of(dynamics, a, states, i)
            d_fired[i] += of_spike * added
            carried[CONSTANTS, i] += d_new[a, i] * silent + (ONE - of_spike) * dynamics.resets[i] * added
    for i in each(count):
        if d.surrogate:
            arriving[i] += d_fired[i] * (t > 0)
            d_fired[i] = 0
        elif not t:
            carried[CONSTANTS, i] += dynamics.resets[i] * d_fired[i]


@inlined_sums
def _bound_the_loop(loop: Loop, d: Adjoints, t: int) -> None:
    """Add what has come around to the gradient by the spikes of step `t`, within the bound of each sample."""
    shape = len(loop.bounds), -1
    direct = d.spikes[t].reshape(shape).T
    looped = loop.arriving[t].reshape(shape).T
    by_reset = d.carried[BY_RESET].reshape(shape).T
    for sample in each(len(loop.bounds)):
        outside: Any = 0.0
        around: Any = 0.0
        for i in each(len(direct)):  # The factor 1.0 gives a kernel float64, in which no square overflows.
            outside += torch.sum((1.0 * direct[i, sample] + by_reset[i, sample]) ** 2, 0)
            around += torch.sum((1.0 * looped[i, sample]) ** 2, 0)
        factor, loop.bounds[sample] = loop_factor(outside**0.5, around**0.5, loop.bounds[sample], loop.shares[sample])
        factor = torch.where(loop.shares[sample] > 0, factor, 1.0)
        for i in each(len(direct)):
            direct[i, sample] += factor * looped[i, sample]
