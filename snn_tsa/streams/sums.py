"""TSA and SAM at every step of a stream, summed over each window, from one pass.

Along one route through the layers, whose decays multiply to `rate`, the map of the decision at step `t` is

    A_t[k] = P_t[c] * rate ** (read - k + 1) * G[c, k]

`read` is the step that the readout reads, and `G`, the product of spikes and weights at step `k`, does not depend
on `t`. With the running sum `S[k] = rate * (S[k - 1] + G[c, k])`, the window from `low` to `read` sums to

    P_t[c] * (S[read] - rate ** (read - low + 1) * S[low - 1])

`G[c]` is computed only at the steps that a decision for class `c` reaches back to.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from snn_tsa.analysis.request import Request
from snn_tsa.engine.cells import flat
from snn_tsa.engine.kernels.compiling import compiled
from snn_tsa.engine.tensors import array, tensor
from snn_tsa.errors import InputError
from snn_tsa.methods import tsa
from snn_tsa.runs.run import Run
from snn_tsa.streams.decisions import Decisions
from snn_tsa.values.network import INPUT

TINY = 1e-200  # Running sums that decay any further soon become denormal floats, which are slow.


class TsaPass:
    """`example` is any Run of the stream. `silences` and `weighted` are as in `tsa`.

    Attributes:
        context: How many earlier steps a decision and its sum depend on.
    """

    def __init__(self, example: Run, request: Request, window: int, lead: int, silences: bool, weighted: bool) -> None:
        self._window, self._silences, self._weighted = window, silences, weighted
        self._source = INPUT if request.layer is None else request.layer
        self._betas = tsa.decays(example, request.options.get("gamma"))
        if growing := [name for name, beta in self._betas.items() if np.abs(beta).max() > 1]:
            raise InputError(
                f"by_channel needs decays of size 1 or less, and layer {growing[0]!r} has more. Pass gamma=."
            )
        self._reach = tsa.reach(self._betas[example.output], example.inputs.dtype)
        self.context = (min(window, self._reach) if example.readout.last_step_only else window) + lead

    def add_sums(self, run: Run, decisions: Decisions, sums: np.ndarray) -> np.ndarray:
        """Add to `sums` [steps, cells] for the last steps of `run`. Gives those that are left to do, which is none."""
        scores, read, target = decisions.scores, decisions.read, decisions.target
        now, direction = np.arange(run.steps - len(target), run.steps), run.objective.direction
        last = now if read is None else read[np.arange(len(now)), np.minimum(target, read.shape[1] - 1)]
        first = np.maximum(now - self._window + 1, 0)
        low, probability = np.maximum(first, last - self._reach), tsa.probability(run, scores, now - first + 1, target)
        for c in np.flatnonzero(np.bincount(target)):
            steps = np.flatnonzero(target == c)
            rows, ends = _union(low[steps], last[steps])
            seed = tensor(direction(scores[:1], np.array([c])), str(run.inputs.dtype)).view(
                1, 1, *run.shapes[run.output]
            )
            for rate, delay, shares in self._routes(run, run.output, seed, rows):
                # What arrives at a window's first steps over a delay was sent before the window.
                lengths = np.maximum(last[steps] - low[steps] + 1 - delay, 0)
                _add_windows(array(flat(shares)), rate, ends, lengths, probability[steps], steps, sums)
        return np.zeros(len(sums), bool)

    def _routes(self, run: Run, name: str, relevance: Tensor, rows: np.ndarray) -> Iterator[tuple[float, int, Tensor]]:
        """Each route from layer `name` back to the source: its rate, its first delay, and `G` at the steps `rows`."""
        for link in run.links(name, rows, weighted=self._weighted):
            for rate, received in _by_decay(relevance, self._betas[name]):
                if link.source == self._source and link.arriving is not None:
                    yield rate, link.delay, tsa.share_of(link, received, self._silences)
                elif link.source != INPUT:
                    share, lag = tsa.share_of(link, received, self._silences), tsa.lag_of(link)
                    earlier = self._routes(run, link.source, share, np.maximum(rows - lag, 0))
                    for before, delay, shares in earlier:
                        yield rate * before, lag + delay, shares * before**lag if lag else shares


def _by_decay(relevance: Tensor, beta: np.ndarray) -> Iterator[tuple[float, Tensor]]:
    """Split a layer's relevance among its groups of neurons with the same decay."""
    rates = np.unique(beta).tolist()
    if len(rates) == 1:
        yield rates[0], relevance
        return
    relevant = array(relevance.any(0))
    for rate in rates:
        if (relevant & (beta == rate)).any():
            yield rate, relevance * torch.from_numpy(np.asarray(beta == rate))


def _union(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps that lie in any range from `low` to `high`, and the place of each `high` among them."""
    opened, closed = np.bincount(low, minlength=high.max() + 2), np.bincount(high + 1)
    inside = np.cumsum(opened - closed) > 0
    return np.flatnonzero(inside), np.cumsum(inside)[high] - 1


@compiled
def _add_windows(
    shares: np.ndarray,
    rate: float,
    ends: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray,
    steps: np.ndarray,
    sums: np.ndarray,
) -> None:
    """To `sums[steps]` add the `lengths` rows of `shares` up to `ends`, each decayed by its age, times `weights`."""
    running, powers = np.zeros((len(shares) + 1, shares.shape[1])), np.ones(len(shares) + 1)
    for k in range(len(shares)):
        powers[k + 1] = 0.0 if abs(powers[k]) < TINY else rate * powers[k]
        for i in range(shares.shape[1]):
            value = rate * (running[k, i] + shares[k, i])
            running[k + 1, i] = 0.0 if abs(value) < TINY else value
    for j, step in enumerate(steps):
        end, length = ends[j] + 1, lengths[j]
        for i in range(shares.shape[1]):
            sums[step, i] += weights[j] * (running[end, i] - powers[length] * running[end - length, i])
