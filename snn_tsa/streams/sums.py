"""Each step's map summed over its window: for one window at a time, or for all of them from one shared pass.

A shared pass has a `context`, the number of earlier steps that a decision and its sum depend on. Its `add_sums` fills
the `sums` [steps, cells] of a Span, and tells for each step, or for all at once, whether it vouches for the result.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from snn_tsa.analysis.request import Request
from snn_tsa.engine.tangents import Matrices, Tangents, matrices_of
from snn_tsa.engine.tensors import array, flat
from snn_tsa.errors import InputError
from snn_tsa.methods import METHODS, tsa
from snn_tsa.methods.flips import effect
from snn_tsa.methods.method import Margin
from snn_tsa.methods.path import CELL_LIMIT
from snn_tsa.runs.run import Run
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
    """The decisions from step `lead` of `run` on, which is step `start` of the stream. Each array has a row for each.

    Attributes:
        place: Where they lie in the stream.
        lengths: The steps in each window.
        outputs: What the readout gives over each window.
        read: The step of the run that gave each output, or None if that is the window's last.
    """

    def __init__(self, run: Run, start: int, lead: int, window: int, request: Request) -> None:
        readout: Any = run.readout
        self.run, self.lead, count = run, lead, run.steps - lead
        self.place, self.lengths = slice(start, start + count), np.minimum(start + 1 + np.arange(count), window)
        outputs, read = readout.sliding(readout.signal(run.activity)[:, 0], window)
        self.outputs = outputs[lead:] + readout.offset(run.activity)
        self.read = None if read is None else read[lead:]
        self.scores = run.scores_from(self.outputs, self.lengths)
        self.target, self.against = _classes(run, self.scores, request)


def _classes(run: Run, scores: np.ndarray, request: Request) -> tuple[np.ndarray, np.ndarray | None]:
    """The target and the rival for each row of `scores`."""
    target = run.objective.target(scores) if request.target is None else np.full(len(scores), request.target)
    return target, None if request.against is None else np.full_like(target, request.against)


def window_sums(run: Run, request: Request, window: int) -> np.ndarray:
    """Each sample's map, summed over the `window` steps up to its decision, as [batch, cells]."""
    margin = Margin(run, *_classes(run, run.scores, request))
    values = METHODS[request.method].attribute(run, margin, layer=request.layer, **request.options).values
    inside = np.arange(len(values))[:, None] > run.at - window
    return values.reshape(*inside.shape, -1).sum(0, where=inside[..., None], dtype=float)


def shared_pass(windows: Any, request: Request, cells: int) -> "TsaPass | CarriedPass | SpacedPass | None":
    """The pass that suits the `windows` of a stream with so many `cells` a step, if there is one."""
    example = windows.example
    window = windows.window
    is_linear = example.readout in (MEMBRANE, COUNT, MEAN)
    if example.network is None:  # Whether paths are tamed depends on all earlier steps, so they need their own runs.
        suits = is_linear and request.method == "gradient" and not example.together
        return SpacedPass(windows, request) if suits and len(windows.inputs) > 3 * window else None
    if METHODS[request.method].window_sums:
        return TsaPass(example, request, window)
    # Each cell is carried on its own, which only pays if a window has more steps than cells.
    if is_linear and cells <= window and (matrices := matrices_of(example.network)):
        return CarriedPass(matrices, request, window)
    return None


class TsaPass:
    """TSA and SAM at every step, from running sums.

    Along one route through the layers, whose decays multiply to `rate`, the map of the decision at step `t` is

        A_t[k] = P_t[c] * rate ** (read - k + 1) * G[c, k]

    `read` is the step that the readout reads, and `G`, the product of spikes and weights at step `k`, does not depend
    on `t`. With the running sum `S[k] = rate * (S[k - 1] + G[c, k])`, the window from `low` to `read` sums to

        P_t[c] * (S[read] - rate ** (read - low + 1) * S[low - 1])
    """

    def __init__(self, example: Run, request: Request, window: int) -> None:
        method: Any = METHODS[request.method]
        self._silences = method.window_sums["silences"]
        self._weighted = method.window_sums["weighted"]
        self._source, self._betas = request.layer or INPUT, tsa.decays(example, request.options.get("gamma"))
        if any(np.abs(beta).max() > 1 for beta in self._betas.values()):
            raise InputError("by_channel needs decays of size 1 or less, and a layer has more. Pass gamma=.")
        self.context = window + method.lead(example, request.options)

    def add_sums(self, span: Span, sums: np.ndarray) -> bool:
        run = span.run
        target = span.target
        now = np.arange(span.lead, run.steps)
        read = now if span.read is None else span.read[now - span.lead, target.clip(max=span.read.shape[1] - 1)]
        covered = span.lengths - (now - read)
        probability = tsa.probability(run, span.scores, span.lengths, target)
        for c in np.unique(target):
            chosen = target == c
            direction = run.objective.direction(span.scores[:1], np.array([c])).astype(sums.dtype)
            seed = torch.from_numpy(direction).view(1, 1, *run.shapes[run.output])
            for rate, delay, shares in self._routes(run, run.output, seed, np.arange(run.steps)):
                running = lfilter([rate], [1, -rate], np.pad(array(flat(shares)), ((1, 0), (0, 0))), 0)
                # What arrives at a window's first steps over a delay was sent before the window.
                ends = read[chosen] + 1
                lengths = (covered[chosen] - delay).clip(0)
                inside = running[ends] - rate ** lengths[:, None] * running[ends - lengths]
                sums[chosen] += probability[chosen, None] * inside
        return True

    def _routes(self, run: Run, name: str, relevance: Tensor, rows: np.ndarray) -> Iterator[tuple[float, int, Tensor]]:
        """Each route from layer `name` back to the source: its rate, its first delay, and `G` at the steps `rows`."""
        for link in run.links(name, rows, weighted=self._weighted):
            for rate, received in _by_decay(relevance, self._betas[name]):
                if link.source == self._source and link.arriving is not None:
                    yield rate, link.delay, tsa.share_of(link, received, self._silences)
                elif link.source != INPUT:
                    share = tsa.share_of(link, received, self._silences)
                    lag = tsa.lag_of(link)
                    earlier = self._routes(run, link.source, share, np.maximum(rows - lag, 0))
                    for before, delay, shares in earlier:
                        yield rate * before, lag + delay, shares * before**lag


def _by_decay(relevance: Tensor, beta: np.ndarray) -> Iterator[tuple[float, Tensor]]:
    """Split a layer's relevance among its groups of neurons with the same decay."""
    for rate in np.unique(beta).tolist():
        part = relevance * torch.as_tensor(beta == rate)
        if part.any():
            yield rate, part


class CarriedPass:
    """The gradient or the paths at every step, from one pass forward through a Network with these `matrices`.

    Without a loop, a network is linear once its spikes are known. So each channel's share of the output is
    carried forward, and that gives the sum over the whole past. It is the sum over the window if earlier input has
    faded, which a bound shows: the shares' sizes are carried too, and made to grow with their age.

    A readout of all steps adds up the shares over the window. It must leave out what spikes before the window still do
    in it. A pass back for each output gives all that a spike ever does, which is taken off as it leaves the window.

    The steps for which this cannot be shown to give the method's own map are left to be explained one by one.
    """

    def __init__(self, matrices: Matrices, request: Request, window: int) -> None:
        form: Any = METHODS[request.method].linear_form
        self._rule, self._silences = form
        self._matrices, self._layer, self.context = matrices, request.layer, window

    def add_sums(self, span: Span, sums: np.ndarray) -> Any:
        run, window, dtype = span.run, self.context, sums.dtype
        adds_up = not run.readout.last_step_only
        has_past = run.steps > window
        start = max(0, span.lead - window)
        x = run.source(self._layer).reshape(run.steps, -1)
        amounts = effect(dtype.type(1), x) if self._silences else x
        signal = "spikes" if run.readout.reads_spikes(run.activity) else "membranes"
        tangents = Tangents(run.recording(), self._matrices, self._rule, self._layer or INPUT, signal)
        weights = np.zeros((run.steps, span.outputs.shape[1]), dtype)
        weights[span.lead :] = _margin_weights(span)

        tolerance = ROUNDING * float(np.finfo(dtype).eps)
        beyond = 0.0
        if has_past:
            growth = (MARGIN / tolerance) ** (1 / window)
            with np.errstate(all="ignore"):
                beyond = (np.abs(weights) @ tangents.bound(amounts, start, growth).max(0)).max() * tolerance / MARGIN
                beyond /= growth - 1 if adds_up else 1
            if not np.isfinite(beyond):
                return False

        found, step, total = np.zeros(x.shape, float if adds_up else dtype), start, 0.0
        for shares in tangents.shares(amounts, start):
            if adds_up:
                shares = shares.cumsum(0, dtype=float) + total
                total = shares[-1]
            steps = slice(step, step + len(shares))
            found[steps] = np.einsum("tck,tk->tc", shares, weights[steps])
            step = steps.stop
        if adds_up and has_past:
            for output, weight in enumerate(weights[start + window :].T):
                ever = self._slopes(run, output) * amounts
                found[start + window :] -= weight[:, None] * ever[start:-window].cumsum(0, dtype=float)
        sums[:] = found[span.lead :]

        if not beyond <= tolerance * np.abs(sums).max() < np.inf:
            return False
        return self._rule.surrogate or self._has_plain_paths(span, tangents.bound(x, start, 1.0), weights[span.lead :])

    def _slopes(self, run: Run, output: int) -> np.ndarray:
        """The slopes [time, cells] of one output's sum over all steps."""
        seed = np.zeros_like(run.activity.membranes)
        seed[..., output] = 1
        return _slopes_by_source(run, seed, self._rule, self._layer, self._silences)[:, 0]

    def _has_plain_paths(self, span: Span, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The steps at which no path explodes, or starts at an output that never fired. `path.py` treats both."""
        run, window, count = span.run, self.context, len(weights)
        size = np.abs(span.scores).max(1)
        silent = np.False_
        sizes = sizes if run.readout.last_step_only else COUNT.sliding(sizes, window)[0]
        if run.readout.reads_spikes(run.activity):
            unfired = COUNT.sliding(np.abs(COUNT.signal(run.activity)[:, 0]), window)[0][-count:] == 0
            silent = unfired.all(1) | unfired.any(1, where=weights > 0 if span.against is None else weights != 0)
        else:
            largest = MAX.sliding(np.abs(run.activity.membranes).max(2), window)[0][-count:, 0]
            size = np.maximum(size, largest * abs(run.scaling.factor))
        claimed = (sizes[-count:] * np.abs(weights)).sum(1)
        return ~silent & (claimed <= CELL_LIMIT * np.where(size > 0, size, np.inf))


class SpacedPass:
    """The gradient at every step for a module without a Network, from copies of the whole stream.

    One copy serves many decisions in a single pass back, if they lie so far apart that each one's gradient has faded
    before it reaches the window of the one before. The last decision's gradient tells how far that is. For each of the
    others it is checked, and a window that a later gradient may reach is left to be explained on its own.
    """

    context = 0

    def __init__(self, windows: Any, request: Request) -> None:
        self._windows = windows
        self._layer = request.layer

    def add_sums(self, span: Span, sums: np.ndarray) -> Any:
        total, window, weights = len(sums), self._windows.window, _margin_weights(span)
        steps = np.arange(total)[:, None]

        def maps(run: Run, ages: np.ndarray) -> np.ndarray:
            """The maps [time, batch, cells] where each step lies `ages` [time, batch] before its next decision."""
            reads = (ages < (1 if run.readout.last_step_only else window)) & (steps + ages < total)
            seed = weights.take(steps + ages, 0, mode="clip") * reads[..., None]
            slopes = _slopes_by_source(run, seed, SURROGATE, self._layer, True)
            return effect(slopes, run.source(self._layer).reshape(slopes.shape))

        up_to_step = np.abs(maps(span.run, total - 1 - steps)).sum((1, 2)).cumsum(dtype=float)
        reach = max(window, np.sum(~(up_to_step <= FADED * up_to_step[-1]))) + SHORTEST_GAP
        spacing = 3 * reach // 2
        if 2 * spacing > total or not np.isfinite(up_to_step[-1]):
            return False

        copies = self._windows.copies(spacing)
        beyond = np.zeros(total + 2 * spacing)
        for start in range(0, spacing, len(copies.at)):
            offsets = start + np.arange(len(copies.at))
            ages = np.where(offsets < spacing, (offsets - steps) % spacing, total)
            values = maps(copies, ages)
            decisions = steps + ages
            inside = (ages < window) & (decisions < total)
            oldest = (5 * reach // 4 <= ages) & (ages < spacing)
            np.add.at(sums, decisions[inside], values[inside])
            np.add.at(beyond, decisions[oldest], np.abs(values[oldest]).sum(1))
        sizes = np.abs(sums).sum(1)
        return np.isfinite(sizes) & (beyond[spacing:-spacing] <= FADED * sizes)


def _slopes_by_source(run: Run, seed: np.ndarray, rule: SpikeRule, layer: str | None, silences: bool) -> np.ndarray:
    """The slopes [time, batch, cells] of the sum of `seed` times the signal that the readout reads."""
    slopes = Slopes(seed, None) if run.readout.reads_spikes(run.activity) else Slopes(None, seed)
    return run.back(slopes, rule, layer, silences=silences).slopes.reshape(*seed.shape[:2], -1)


def _margin_weights(span: Span) -> np.ndarray:
    """Each decision's margin, as weights on the output layer's activity at a step that it reads."""
    run = span.run
    scale = np.asarray(run.scale(span.lengths), span.outputs.dtype)
    weights = run.objective.weights(span.scores, span.target, span.against)
    weights = run.objective.on_outputs(weights, span.outputs * scale)[0] * scale
    return weights / span.lengths[:, None] if run.readout is MEAN else weights
