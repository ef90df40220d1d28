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

from snn_tsa.analysis.request import Question
from snn_tsa.engine.cells import flat
from snn_tsa.engine.chain import Chain
from snn_tsa.engine.forward import Signals, signals_of
from snn_tsa.engine.kernels.compiling import compiled
from snn_tsa.engine.tensors import array, delayed, tensor
from snn_tsa.errors import InputError
from snn_tsa.methods import tsa
from snn_tsa.runs.verdict import Verdict
from snn_tsa.streams.sliding import Readings
from snn_tsa.values.network import INPUT, Connection, Network
from snn_tsa.values.network.graph import incoming, is_recurrent
from snn_tsa.values.network.operations import MaxPool
from snn_tsa.values.recording import Recording

SHARING = ("tsa-ns", "tsa-s", "sam")
TINY = 1e-200  # Running sums that decay any further soon become denormal floats, which are slow.


class SharedPass:
    """`verdict` is any verdict of the stream. It tells the readout."""

    def __init__(self, network: Network, verdict: Verdict, question: Question, window: int) -> None:
        self._network, self._window, self._silences = network, window, question.method == "tsa-ns"
        self._source = INPUT if question.layer is None else question.layer
        self._per_step = verdict.readout not in tsa.AT_ONE_STEP
        gamma = question.options.get("gamma")
        self._betas = {name: tsa.decay_of(network, name, verdict, gamma) for name in network.layers}
        if growing := [name for name, beta in self._betas.items() if np.abs(beta).max() > 1]:
            raise InputError(
                f"by_channel needs decays of size 1 or less, and layer {growing[0]!r} has more. Pass gamma=."
            )
        self._reach = tsa.reach(self._betas[network.output], network.dtype)
        self.context = min(window, self._reach + 1) if verdict.readout == "membrane" else window
        """How many earlier steps a decision and its sum depend on."""
        self._chains = {
            c: (Chain(network, c, "cpu"), Chain(network, tsa.unweighted(c) if question.method == "sam" else c, "cpu"))
            for c in network.connections
            if not is_recurrent(network, c)
        }

    def add_sums(self, recording: Recording, readings: Readings, target: np.ndarray, sums: np.ndarray) -> None:
        """Add to `sums` [steps, cells] for the last steps of `recording`, which explain `target` [steps]."""
        total = len(recording.inputs)
        now = np.arange(total - len(target), total)
        read = now if readings.steps is None else readings.steps[now, target]
        first = np.maximum(now - self._window + 1, 0)
        low = np.maximum(first, read - self._reach)
        scores = readings.scores[-len(now) :]
        probability = _probability(scores / (now - first + 1)[:, None] if self._per_step else scores, target)
        signals, output = signals_of(recording, "cpu"), self._network.layers[self._network.output]
        for c in np.flatnonzero(np.bincount(target)):
            steps = np.flatnonzero(target == c)
            rows, ends = _union(low[steps], read[steps])
            seed = tensor(np.arange(output.size) == c, self._network.dtype).view(1, 1, *output.shape)
            lengths = read[steps] - low[steps] + 1
            for rate, delay, shares in self._routes(self._network.output, seed, signals, torch.from_numpy(rows)):
                # What arrives at a window's first step over a delay was sent before the window.
                _add_windows(array(flat(shares)), rate, ends, lengths - delay, probability[steps], steps, sums)

    def _routes(
        self, name: str, relevance: Tensor, signals: Signals, rows: Tensor
    ) -> Iterator[tuple[float, int, Tensor]]:
        """Each route from layer `name` back to the source: its rate, its first delay, and `G` at the steps `rows`."""
        for rate, received in _by_decay(relevance, self._betas[name]):
            for connection in (c for c in incoming(self._network, name) if c in self._chains):
                if connection.source == INPUT and self._source != INPUT:
                    continue
                sent = signals.sent(connection)
                spiking = connection.source == INPUT or sent is signals.spikes.get(connection.source)
                shares = self._through(connection, received, sent, rows)
                if spiking:
                    shares = self._times_spikes(shares, sent, rows - connection.delay)
                if spiking and connection.source == self._source:
                    yield rate, connection.delay, shares
                else:
                    for earlier, delay, found in self._routes(connection.source, shares, signals, rows):
                        yield rate * earlier, delay, found

    def _through(self, connection: Connection, received: Tensor, sent: Tensor, rows: Tensor) -> Tensor:
        """`received` may have one step that stands for all. So may the result, unless a max pooling has winners."""
        true, linear = self._chains[connection]
        if not any(isinstance(operation, MaxPool) for operation in connection.operations):
            return linear.backward(received, {})
        operands = true.operands((delayed(sent) if connection.delay else sent)[rows])
        return linear.backward(received.expand(len(rows), *received.shape[1:]), operands)

    def _times_spikes(self, shares: Tensor, sent: Tensor, rows: Tensor) -> Tensor:
        result = np.empty((len(rows), sent[0].numel()), self._network.dtype)
        silence = result.dtype.type(-self._silences / result.shape[1])
        _multiply(array(flat(shares)), array(flat(sent)), rows.numpy(), silence, result)
        return torch.from_numpy(result).view(len(rows), *sent.shape[1:])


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


def _probability(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    by_class = torch.from_numpy(scores).T.contiguous()  # A softmax along a short last axis is slow.
    return array(by_class.softmax(0))[target, np.arange(len(target))]


@compiled
def _union(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps that lie in any range from `low` to `high`, and the place of each `high` among them."""
    first, last = low.min(), high.max()
    opened = np.zeros(last - first + 2, np.int64)
    for j in range(len(low)):
        opened[low[j] - first] += 1
        opened[high[j] - first + 1] -= 1
    inside = np.cumsum(opened) > 0
    return np.flatnonzero(inside) + first, np.cumsum(inside)[high - first] - 1


@compiled
def _multiply(shares: np.ndarray, sent: np.ndarray, rows: np.ndarray, silence: float, result: np.ndarray) -> None:
    """`result = shares * sent[rows]`, with `silence` for each zero of `sent`. Nothing is sent before step 0."""
    nothing = np.zeros_like(sent[0])
    for k, row in enumerate(rows):
        share, n, filled = shares[min(k, len(shares) - 1)], sent[row] if row >= 0 else nothing, result[k]
        for i in range(len(filled)):
            filled[i] = share[i] * (silence if n[i] == 0 else n[i])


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
