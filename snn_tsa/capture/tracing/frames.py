"""What an operation on whole tensors does to one frame: one sample at one step.

Every operation that computes works on rows, each on its own: a matrix product on its last axis, a convolution
on images, a sum of two tensors on pairs of cells. Rows are sorted by their frame, so it does not matter where
a tensor has its time and batch axes, or whether they are merged.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from snn_tsa.capture.tracing.symbols import STATIC, Indescribable, Labelled, Signal, Symbols, earlier
from snn_tsa.values.network.operations import Bias, Gather, Reshape
from snn_tsa.values.network.shapes import Shape

MOST_PATTERNS = 8


def per_frame(symbols: Symbols, rows: Labelled, build: Callable[[Labelled], Signal], width: int) -> np.ndarray:
    """The labels [rows, width] of an operation that turns each of `rows` [rows, cells] into `width` cells.

    `build` gets one frame's rows, whose labels hold a delay in place of the step, and gives the result.
    """
    labels, constants = rows.labels, np.where(rows.labels == 0, rows.values, 0)
    result = np.zeros((len(labels), width), np.int64)
    live = np.flatnonzero(labels.any(1))
    if not live.size:
        return result
    copies = np.arange(len(live))
    if (symbols.step(labels[live]) == STATIC).all():  # A static input that was repeated for each step.
        kept, copies = _distinct(labels[live], constants[live])
        labels, constants = labels[live[kept]], constants[live[kept]]
    else:
        labels, constants = labels[live], constants[live]

    step, sample, patterns = _locate(symbols, labels)
    frame = symbols.frame(step, sample)
    order = np.argsort(frame, kind="stable")
    counts = np.unique(frame, return_counts=True)[1]
    if (counts != counts[0]).any():
        raise Indescribable("treats steps or samples unevenly")
    members = order.reshape(len(counts), -1)
    found = np.empty((len(labels), width), np.int64)
    index = np.arange(members.shape[1] * width).reshape(-1, width)
    for _ in range(MOST_PATTERNS):
        pattern = Labelled(patterns[members[0]], constants[members[0]])
        alike = ((patterns[members] == pattern.labels) & (constants[members] == pattern.values)).all((1, 2))
        same, members = members[alike], members[~alike]
        found[same] = symbols.labels(build(pattern), step[same, None], sample[same, None], index)
        if not len(members):
            result[live] = found[copies]
            return result
    raise Indescribable("differs from step to step or from sample to sample")


def _distinct(labels: np.ndarray, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows, in their order, and which of those each row equals."""
    keys = np.concatenate([labels, constants.astype(np.float64).view(np.int64)], 1)
    rows = np.ascontiguousarray(keys).view(np.dtype((np.void, keys.shape[1] * 8))).ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[inverse]


def _locate(symbols: Symbols, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's latest step and its sample, and its labels relative to those."""
    traced, steps, samples = labels != 0, symbols.step(labels), symbols.sample(labels)
    step, sample = steps.max(1), samples.max(1)
    if (traced & (samples != sample[:, None])).any():
        raise Indescribable("mixes the samples of a batch (is the batch axis where `time_axis` puts it?)")
    delays = np.where(steps == STATIC, 0, step[:, None] - steps)
    if delays.max() > symbols.longest_delay:
        raise Indescribable("mixes values of different steps, as a convolution over time does")
    patterns = np.where(traced, labels - symbols.frame(steps, samples) + symbols.frame(delays, 0), 0)
    return step, sample, patterns


def natural_shape(symbols: Symbols, labels: np.ndarray) -> Shape:
    """A shape for cells that are worked on one by one: that of the signal they came from, if it fits."""
    shape: Shape = symbols.node(int(labels.max())).shape
    return shape if prod(shape) == labels.size else (labels.size,)


def assemble(symbols: Symbols, cells: Labelled, shape: Shape) -> Signal:
    """The signal of `shape` that a frame's cells make up."""
    labels, constants = cells.labels.reshape(shape), cells.values.reshape(shape)
    index = symbols.index(labels)
    origins = labels - index
    total = None
    for origin in np.unique(origins[labels != 0]).tolist():
        part = earlier(symbols.node(origin), symbols.step(origin))
        taken = np.where(origins == origin, index, -1)
        whole = np.array_equal(taken.ravel(), np.arange(prod(part.shape)))
        part = symbols.then(part, Reshape(shape) if whole else Gather(taken))
        total = part if total is None else symbols.plus(total, part)
    assert total is not None
    return symbols.then(total, Bias(compact(constants))) if constants.any() else total


def compact(values: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to `values`."""
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values.reshape(()) if values.size == 1 else values


def one_signal(symbols: Symbols, cells: Labelled, shape: Shape) -> tuple[Signal, np.ndarray]:
    """The signal that `cells` [rows, ...] holds in every row, and the step of each row.

    Row `i` must belong to sample `i % batch`.
    """
    rows = Labelled(*(part.reshape(len(part), -1) for part in cells))
    if not rows.labels.any(1).all():
        raise Indescribable("does not depend on the input at every step")
    step, sample, patterns = _locate(symbols, rows.labels)
    if (sample != np.arange(len(sample)) % symbols.batch).any():
        raise Indescribable("does not have the batch on its first axis")
    constants = np.where(rows.labels == 0, rows.values, 0)
    if (patterns != patterns[0]).any() or (constants != constants[0]).any():
        raise Indescribable("differs from step to step or from sample to sample")
    return assemble(symbols, Labelled(patterns[0], constants[0]), shape), step
