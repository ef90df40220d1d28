"""The loops over time for neurons with further states: `z = dynamics[r] @ (z, x, 1)`, and `s = z[0] > z[-1]`.

Sequences are [time, cells], and states [n, cells].
"""

from dataclasses import replace

import torch
from torch import Tensor

from snn_tsa.engine.cells import Cells
from snn_tsa.values.network.spikes import larger, path_gain, surrogate_gain


def _next(cells: Cells, z: Tensor, x: Tensor, fired: Tensor) -> Tensor:
    matrix = torch.where(fired, cells.dynamics[1], cells.dynamics[0])
    z = (matrix * torch.cat([z, x[None], torch.ones_like(z[:1])])).sum(1)
    if cells.neuron.inclusive:
        z[-1] = z[-1].nextafter(z.new_tensor(-torch.inf))
    return z


def forward(currents: Tensor, cells: Cells, state: Tensor, spikes: Tensor, membranes: Tensor) -> None:
    """Fill `spikes` and `membranes`, and move `state` past the last step."""
    for t, x in enumerate(currents):
        state.copy_(_next(cells, state, x, state[0] > state[-1]))
        spikes[t], membranes[t] = (state[0] > state[-1]) * cells.named.spike_size, state[0]


def states(currents: Tensor, cells: Cells, spikes: Tensor | None, membranes: Tensor | None = None) -> Tensor:
    """The states [time, n, cells]. Each step goes on from the recorded `spikes` and `membranes`, if there are any."""
    z, found = cells.start, []
    fired = z[0] > z[-1]
    for t, x in enumerate(currents):
        found.append(z := _next(cells, z, x, fired))
        z = z if membranes is None else torch.cat([membranes[t : t + 1], z[1:]])
        own = z[0] > z[-1]
        fired = own if spikes is None else torch.where(cells.named.spike_size == 0, own, spikes[t] != 0)
    return torch.stack(found)


def start_of(currents: Tensor, cells: Cells, spikes: Tensor, seen: Tensor, noise: Tensor) -> Tensor:
    """The least start that gives the `seen` membranes and thresholds [time, 2, cells], if a start at zero does not."""

    def shown(start: Tensor) -> Tensor:
        start = torch.cat([start, start[:1].clamp_min(0)])  # A neuron that starts at its threshold has not fired.
        return states(currents, replace(cells, start=start), spikes)[:, [0, -1]].flatten(0, 1).double()

    zeros = torch.zeros_like(cells.start[1:])
    errors = seen.flatten(0, 1) - shown(zeros)
    if errors.abs().max() <= noise:
        return torch.zeros_like(cells.start)
    responses = torch.stack(
        [shown(zeros + unit[:, None]) - shown(zeros) for unit in torch.eye(len(zeros)).to(zeros)], 1
    )
    start = (torch.linalg.pinv(responses.permute(2, 0, 1), rtol=1e-4) @ errors.T[:, :, None])[:, :, 0].T.to(zeros)
    start *= start.abs() > noise
    return torch.cat([start, start[:1].clamp_min(0)])


class Backward:
    """A pass back, step by step. A *trace* is a state that is made of the neuron's own spikes alone.

    A gradient takes all that spikes do to the other states for a reset, which is a constant. It reaches the traces
    only through the threshold, and through a reset whose size they set. On paths a spike only gates another state,
    and shares its product with a trace by half.

    Attributes:
        adapts: Whether slopes come back to the spikes through the threshold.
    """

    def __init__(
        self, currents: Tensor, cells: Cells, history: tuple[Tensor, ...], surrogate: bool, scaled: bool
    ) -> None:
        self._cells, self._surrogate, self._scaled = cells, surrogate, scaled
        spikes, membranes, _ = history
        self.states = states(currents, cells, spikes, membranes)
        self.states[:, 0] = membranes
        self._fired = torch.where(cells.named.spike_size == 0, membranes > self.states[:, -1], spikes != 0)
        used = cells.dynamics.ne(0).any(3).any(0)
        analog = used[:, -2]
        for _ in analog:
            analog = analog | (used[:, :-2] & analog).any(1)
        self._traces = ~analog[:, None]
        self.adapts = surrogate and bool(used[-1, :-2].any() or cells.dynamics[:, -1].diff(dim=0).any())
        self._d_fired = torch.zeros_like(membranes[0])

    def step(self, t: int, d_spikes: Tensor, d_membranes: Tensor, adjoint: Tensor, d_currents: Tensor) -> Tensor:
        """As `kernels.backward` for one step. Gives the slopes by the spikes of the step before."""
        cells, (u, *_, threshold), s = self._cells, self.states[t], self._fired[t].to(adjoint.dtype)
        d_z, scale = adjoint[:-2], d_currents[t] if self._scaled else float(self._surrogate)
        d_spike = self._d_fired + (d_spikes[t] * cells.named.spike_size if len(d_spikes) else 0)
        if self._surrogate:
            gain = surrogate_gain(u, threshold, scale)
            d_z[-1] -= d_spike * gain
        else:
            gain, constant = path_gain(u, s, threshold, larger(u, scale))
            adjoint[-2] += d_spike * constant
            adjoint[-1] += d_spike * (scale > u) * (s - constant - gain * u)
        d_z[0] += d_spike * gain + (d_membranes[t] if len(d_membranes) else 0)

        old = self.states[t - 1] if t else cells.start
        r = self._fired[t - 1] if t else old[0] > old[-1]
        silent, fired = cells.dynamics
        moved = t > 1 or bool(cells.start.any())  # At the first step from rest, a trace is still a constant.
        if self._surrogate:
            by_trace, by_other = d_z * self._traces, d_z * ~self._traces
            d_old = (by_trace[:, None] * torch.where(r, fired, silent)).sum(0)
            around = (by_other[:, None] * torch.where(r, fired, silent)).sum(0)
            around[:-2] *= ~self._traces
            sizes = (fired - silent)[:, :-2] * self._traces * moved
            d_sizes = (by_other[:, None] * sizes).sum(0)
            adjoint[:-2], d_currents[t] = (d_old + around)[:-2] + r * d_sizes, around[-2]
            return ((by_trace + by_other * sizes.any(1)) * (fired - silent)[:, -1] + d_sizes * old).sum(0)
        d_silent, d_change = ((d_z[:, None] * matrix).sum(0) for matrix in (silent, fired - silent))
        shared = d_change[:-2] * self._traces * (0.5 if moved else 1)
        self._d_fired = d_change[-1] + (shared * old).sum(0)
        adjoint[:-2], d_currents[t] = d_silent[:-2] + r * (d_change[:-2] - shared), d_silent[-2]
        adjoint[-2] += d_silent[-1] + (0 if t else r * self._d_fired)
        return self._d_fired
