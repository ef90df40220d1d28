"""Each step's map summed over its window: for one window at a time, or for all of them from one shared pass.

A shared pass gives the sums [steps, cells] of a Span, with NaN at each step for which it cannot vouch.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from snn_tsa.analysis.request import Request
from snn_tsa.engine.tangents import Tangents, has_tangents
from snn_tsa.engine.tensors import array, flat
from snn_tsa.errors import InputError
from snn_tsa.methods import METHODS, tsa
from snn_tsa.methods.flips import effect
from snn_tsa.methods.method import Margin
from snn_tsa.methods.path import CELL_LIMIT
from snn_tsa.runs.run import Run
from snn_tsa.values.arguments import by_cell
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.spikes import SURROGATE, SpikeRule
from snn_tsa.values.readouts import COUNT, MAX, MEAN, MEMBRANE, Slopes

ROUNDING = 8
"""By how many of the float type's smallest steps a sum may be off, beside the largest sum near it."""
FADED = 1e-6
"""The share of a map that may lie beyond the steps that it is taken to reach."""
SHORTEST_GAP = 16
MARGIN = 1e4
"""How much faster than needed the past must fade. It leaves room for the bound, in which nothing cancels."""


class Span:
    """A decision at every step of `run`, over the `window` steps up to it. Each array has a row for each step.

    Attributes:
        lengths: The steps in each window.
        outputs: What the readout gives over each window.
        read: The step that gave each output, or None if that is the window's last.
        source: What the maps attribute to, [steps, cells].
    """

    def __init__(self, run: Run, window: int, request: Request) -> None:
        readout: Any = run.readout
        self.run = run
        self.window = window
        self.request = request
        self.lengths = np.minimum(1 + np.arange(run.steps), window)
        outputs, self.read = readout.sliding(readout.signal(run.activity)[:, 0], window)
        self.outputs = outputs + readout.offset(run.activity)
        self.scores = run.scores_from(self.outputs, self.lengths)
        self.target = _target(run, self.scores, request)
        self.source = run.source(request.layer).reshape(run.steps, -1)

    def margin_weights(self) -> np.ndarray:
        """Each decision's margin, as weights on the output layer's activity at a step that it reads."""
        run = self.run
        scale = np.asarray(run.scale(self.lengths), self.outputs.dtype)
        weights = run.objective.weights(self.scores, self.target, self.request.against)
        weights = run.objective.on_outputs(weights, self.outputs * scale)[0] * scale
        return weights / self.lengths[:, None] if run.readout is MEAN else weights


def _target(run: Run, scores: np.ndarray, request: Request) -> np.ndarray:
    """The output that is explained for each row of `scores`."""
    return run.objective.target(scores) if request.target is None else np.full(len(scores), request.target)


def window_sums(run: Run, request: Request, window: int) -> np.ndarray:
    """Each sample's map, summed over the `window` steps up to its decision, as [batch, cells]."""
    margin = Margin(run, _target(run, run.scores, request), request.against)
    values = METHODS[request.method].attribute(run, margin, layer=request.layer, **request.options).values
    inside = np.arange(len(values))[:, None] > run.at - window
    return values.reshape(*inside.shape, -1).sum(0, where=inside[..., None], dtype=float)


def shared_pass(windows: Any, request: Request, cells: int) -> Callable[[Span], np.ndarray] | None:
    """The pass that suits the `windows` of a stream with so many `cells` a step, if there is one."""
    example = windows.example
    is_linear = example.readout in (MEMBRANE, COUNT, MEAN)
    if example.network is None:  # Whether paths are tamed depends on all earlier steps, so they need their own runs.
        suits = is_linear and request.method == "gradient" and not example.together
        return partial(_spaced_sums, windows.copies) if suits and len(windows.inputs) > 3 * windows.window else None
    if form := METHODS[request.method].window_sums:
        return partial(_tsa_sums, form["silences"], form["weighted"])
    # Each cell is carried on its own, which only pays if a window has more steps than cells.
    if is_linear and cells <= windows.window and has_tangents(example.network):
        return _carried_sums
    return None


def _tsa_sums(silences: bool, weighted: bool, span: Span) -> np.ndarray:
    """TSA and SAM at every step, from running sums.

    Along one route through the layers, whose decays multiply to `rate`, the map of the decision at step `t` is

        A_t[k] = P_t[c] * rate ** (read - k + 1) * G[c, k]

    `read` is the step that the readout reads, and `G`, the product of spikes and weights at step `k`, does not depend
    on `t`. With the running sum `S[k] = rate * (S[k - 1] + G[c, k])`, the window from `low` to `read` sums to

        P_t[c] * (S[read] - rate ** (read - low + 1) * S[low - 1])
    """
    run = span.run
    betas = tsa.decays(run, span.request.options.get("gamma"))
    if any(abs(beta).max() > 1 for beta in betas.values()):
        raise InputError("by_channel needs decays of size 1 or less, and a layer has more. Pass gamma=.")

    def routes(name: str, relevance: Tensor, rows: np.ndarray) -> Iterator[tuple[float, int, Tensor]]:
        """Each route from layer `name` back to the source: its rate, its first delay, and `G` at the steps `rows`."""
        for link in run.links(name, rows, weighted=weighted):
            for rate in np.unique(betas[name]).tolist():
                received = relevance * torch.as_tensor(betas[name] == rate)
                if not received.any():
                    continue
                share = tsa.share_of(link, received, silences)
                if link.source == (span.request.layer or INPUT) and link.arriving is not None:
                    yield rate, link.delay, share
                else:
                    lag = tsa.lag_of(link)
                    for before, delay, shares in routes(link.source, share, np.maximum(rows - lag, 0)):
                        yield rate * before, lag + delay, shares * before**lag

    now = np.arange(run.steps)
    read = now if span.read is None else span.read[now, span.target.clip(max=span.read.shape[1] - 1)]
    covered = span.lengths - (now - read)
    sums = np.zeros_like(span.source)
    for c in np.unique(span.target):
        chosen = span.target == c
        ends = read[chosen] + 1
        direction = run.objective.direction(span.scores[:1], np.array([c])).astype(sums.dtype)
        seed = torch.from_numpy(direction).view(1, 1, *run.shapes[run.output])
        for rate, delay, shares in routes(run.output, seed, now):
            running = lfilter([rate], [1, -rate], np.pad(array(flat(shares)), ((1, 0), (0, 0))), 0)
            # What arrives at a window's first steps over a delay was sent before the window.
            lengths = (covered[chosen] - delay).clip(0)
            sums[chosen] += running[ends] - rate ** lengths[:, None] * running[ends - lengths]
    return sums * tsa.probability(run, span.scores, span.lengths, span.target)[:, None]


@np.errstate(all="ignore")
def _carried_sums(span: Span) -> np.ndarray:
    """The gradient or the paths at every step, from one pass forward through a Network.

    Without a loop, a network is linear once its spikes are known. So each channel's share of the output is
    carried forward, and that gives the sum over the whole past. It is the sum over the window if earlier input has
    faded, which a bound shows: the shares' sizes are carried too, and made to grow with their age.

    A readout of all steps adds up the shares over the window. It must leave out what spikes before the window still do
    in it. A pass back for each output gives all that a spike ever does, which is taken off as it leaves the window.
    """
    run = span.run
    window = span.window
    layer = span.request.layer
    form: Any = METHODS[span.request.method].linear_form
    adds_up = not run.readout.last_step_only
    has_past = run.steps > window
    amounts = effect(span.source.dtype.type(1), span.source) if form.silences else span.source
    signal = "spikes" if run.reads_spikes else "membranes"
    tangents = Tangents(run.recording(), form.rule, layer or INPUT, signal)
    weights = span.margin_weights()

    tolerance = ROUNDING * float(np.finfo(amounts.dtype).eps)
    beyond = 0.0  # The most that spikes before a window add to it, in units of the tolerance.
    if has_past:
        growth = (MARGIN / tolerance) ** (1 / window)
        beyond = (abs(weights) @ tangents.bound(amounts, growth).max(0)).max() / MARGIN
        beyond /= growth - 1 if adds_up else 1

    sums = np.empty(amounts.shape)
    step = 0
    total = 0.0
    for shares in tangents.shares(amounts):
        if adds_up:
            shares = shares.cumsum(0, dtype=float) + total
            total = shares[-1]
        steps = slice(step, step + len(shares))
        sums[steps] = np.einsum("tck,tk->tc", shares, weights[steps])
        step = steps.stop
    if adds_up and has_past:
        for output, weight in enumerate(weights[window:].T):
            seed = np.zeros_like(run.activity.membranes)
            seed[..., output] = 1
            ever = _slopes_by_source(run, seed, form.rule, layer, form.silences)[:, 0] * amounts
            sums[window:] -= weight[:, None] * ever[:-window].cumsum(0, dtype=float)

    if not beyond <= abs(sums).max() < np.inf:
        return amounts * np.nan
    if not form.rule.surrogate:
        sums[~_has_plain_paths(span, tangents.bound(span.source, 1), weights)] = np.nan
    return sums


def _has_plain_paths(span: Span, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The steps at which no path explodes, or starts at an output that never fired. `path.py` treats both."""
    run = span.run
    size = abs(span.scores).max(1)
    silent = np.False_
    if not run.readout.last_step_only:
        sizes = COUNT.sliding(sizes, span.window)[0]
    if run.reads_spikes:
        unfired = COUNT.sliding(abs(COUNT.signal(run.activity)[:, 0]), span.window)[0] == 0
        silent = unfired.all(1) | unfired.any(1, where=weights > 0 if span.request.against is None else weights != 0)
    else:
        largest = MAX.sliding(abs(run.activity.membranes).max(2), span.window)[0][:, 0]
        size = np.maximum(size, largest * abs(run.scaling.factor))
    claimed = (sizes * abs(weights)).sum(1)
    return ~silent & (claimed <= CELL_LIMIT * np.where(size > 0, size, np.inf))


def _spaced_sums(copies_of: Callable[[int], Run], span: Span) -> np.ndarray:
    """The gradient at every step for a module without a Network, from copies of the whole stream.

    One copy serves many decisions in a single pass back, if they lie so far apart that each one's gradient has faded
    before it reaches the window of the one before. The last decision's gradient tells how far that is. For each of the
    others it is checked, and a window that a later gradient may reach is left to be explained on its own.
    """
    total = span.run.steps
    window = span.window
    layer = span.request.layer
    weights = span.margin_weights()
    steps = np.arange(total)[:, None]
    sums = np.zeros(span.source.shape)

    def maps(run: Run, ages: np.ndarray) -> np.ndarray:
        """The maps [time, batch, cells] where each step lies `ages` [time, batch] before its next decision."""
        reads = (ages < (1 if run.readout.last_step_only else window)) & (steps + ages < total)
        seed = weights.take(steps + ages, 0, mode="clip") * reads[..., None]
        return effect(_slopes_by_source(run, seed, SURROGATE, layer, True), span.source[:, None])

    up_to_step = abs(maps(span.run, total - 1 - steps)).sum((1, 2)).cumsum(dtype=float)
    reach = max(window, np.sum(~(up_to_step <= FADED * up_to_step[-1]))) + SHORTEST_GAP
    spacing = 3 * reach // 2
    if 2 * spacing > total:
        return sums * np.nan

    copies = copies_of(spacing)
    beyond = np.zeros(total + 2 * spacing)
    for start in range(0, spacing, len(copies.at)):
        offsets = start + np.arange(len(copies.at))
        ages = np.where(offsets < spacing, (offsets - steps) % spacing, total)
        values = maps(copies, ages)
        decisions = steps + ages
        inside = (ages < window) & (decisions < total)
        oldest = (5 * reach // 4 <= ages) & (ages < spacing)
        np.add.at(sums, decisions[inside], values[inside])
        np.add.at(beyond, decisions[oldest], abs(values[oldest]).sum(1))
    sums[~(beyond[spacing:-spacing] <= FADED * abs(sums).sum(1))] = np.nan
    return sums


def _slopes_by_source(run: Run, seed: np.ndarray, rule: SpikeRule, layer: str | None, silences: bool) -> np.ndarray:
    """The slopes [time, batch, cells] of the sum of `seed` times the signal that the readout reads."""
    slopes = Slopes(seed, None) if run.reads_spikes else Slopes(None, seed)
    return by_cell(run.back(slopes, rule, layer, silences=silences).slopes)
