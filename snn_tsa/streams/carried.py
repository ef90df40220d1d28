"""The gradient or the paths at every step of a stream, summed over each window, from one pass forward.

Without a loop, a network is linear once its spikes are known. So each channel's share of the output is carried
forward, and that gives the sum over the whole past. It is the sum over the window if earlier input has faded, which
a bound shows: the shares' sizes are carried too, and made to grow with their age.

A readout of all steps adds up the shares over the window. It must leave out what spikes before the window still do in
it. A pass back for each output gives all that a spike ever does, and that is taken off as the spike leaves the window.

The steps for which this cannot be shown to give the method's own map are left to be explained one by one.
"""

import numpy as np

from snn_tsa.engine.tangents import Matrices, Tangents
from snn_tsa.methods.flips import effect
from snn_tsa.methods.method import LinearForm
from snn_tsa.methods.path import CELL_LIMIT
from snn_tsa.runs.run import Run
from snn_tsa.streams.decisions import Decisions
from snn_tsa.values.network import INPUT
from snn_tsa.values.readouts import COUNT, MAX, MEAN, MEMBRANE, Slopes

READOUTS = (MEMBRANE, COUNT, MEAN)
ROUNDING = 8
"""By how many of the float type's smallest steps a sum may be off, beside the largest sum near it."""
MARGIN = 1e4
"""How much faster than needed the past must fade. It leaves room for the bound, in which nothing cancels."""


class CarriedPass:
    """For the Runs of a Network with these `matrices`, under one of `READOUTS`.

    Attributes:
        context: How many earlier steps a decision and its sum depend on.
    """

    def __init__(self, matrices: Matrices, form: LinearForm, layer: str | None, window: int) -> None:
        self._matrices, self._form, self._layer, self.context = matrices, form, layer, window

    def add_sums(self, run: Run, decisions: Decisions, sums: np.ndarray) -> np.ndarray:
        """Fill `sums` [steps, cells] for the last steps of `run`. Gives those of them that it cannot vouch for."""
        window, lead, dtype = self.context, run.steps - len(sums), sums.dtype
        start, x = max(0, lead - window), run.source(self._layer).reshape(run.steps, -1)
        amounts = effect(np.ones((), dtype), x).astype(dtype, copy=False) if self._form.silences else x
        signal = "spikes" if run.readout.reads_spikes(run.activity) else "membranes"
        tangents = Tangents(run.recording(), self._matrices, self._form.rule, self._layer or INPUT, signal)
        weights = np.zeros((run.steps, decisions.outputs.shape[1]), dtype)
        weights[lead:] = decisions.weights(run) / (decisions.steps[:, None] if run.readout is MEAN else 1)

        tolerance = ROUNDING * float(np.finfo(dtype).eps)
        growth = (MARGIN / tolerance) ** (1 / window)
        beyond = 0.0
        if run.steps > window:
            with np.errstate(all="ignore"):
                beyond = (np.abs(weights) @ tangents.bound(amounts, start, growth).max(0)).max() * tolerance / MARGIN
                beyond /= 1 if run.readout.last_step_only else growth - 1
            if not np.isfinite(beyond):
                return np.ones(len(sums), bool)

        found, step, total = np.zeros(x.shape, dtype if run.readout.last_step_only else float), start, 0.0
        for shares in tangents.shares(amounts, start):
            if not run.readout.last_step_only:
                shares = shares.cumsum(0, dtype=float) + total
                total = shares[-1]
            steps = slice(step, step := step + len(shares))
            found[steps] = np.einsum("tck,tk->tc", shares, weights[steps])
        if not run.readout.last_step_only and run.steps > window:
            for output, weight in enumerate(weights[start + window :].T):
                ever = self._slopes(run, signal, output) * amounts
                found[start + window :] -= weight[:, None] * ever[start:-window].cumsum(0, dtype=float)
        sums[:] = found[lead:]
        if not beyond <= tolerance * np.abs(sums).max() < np.inf:
            return np.ones(len(sums), bool)
        if self._form.rule.surrogate:
            return np.zeros(len(sums), bool)
        return self._irregular(run, decisions, tangents.bound(x, start, 1.0), weights[lead:])

    def _slopes(self, run: Run, signal: str, output: int) -> np.ndarray:
        """The slopes [time, cells] of one output's sum over all steps."""
        seed = np.zeros_like(run.activity.membranes)
        seed[..., output] = 1
        slopes = Slopes(seed, None) if signal == "spikes" else Slopes(None, seed)
        found = run.back(slopes, self._form.rule, self._layer, silences=self._form.silences)
        return found.slopes.reshape(run.steps, -1)

    def _irregular(self, run: Run, decisions: Decisions, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The steps at which paths may explode, or start at an output that never fired. `path.py` treats both."""
        size, window, count = np.abs(decisions.scores).max(1), self.context, len(weights)
        sizes = sizes if run.readout.last_step_only else COUNT.sliding(sizes, window)[0]
        if run.readout.reads_spikes(run.activity):
            silent = COUNT.sliding(np.abs(COUNT.signal(run.activity)[:, 0]), window)[0][-count:] == 0
            silent = silent.all(1) if decisions.against is None else (silent & (weights != 0)).any(1)
        else:
            largest = MAX.sliding(np.abs(run.activity.membranes).max(2), window)[0][-count:, 0]
            size, silent = np.maximum(size, largest * abs(run.scaling.factor)), False
        return silent | ~((sizes[-count:] * np.abs(weights)).sum(1) <= CELL_LIMIT * np.where(size > 0, size, np.inf))
