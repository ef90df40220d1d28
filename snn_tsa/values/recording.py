"""The Recording: what happened when a Network ran."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.files import Saveable
from snn_tsa.values.network import INPUT, Network
from snn_tsa.values.network.graph import ByLayer, States, check_network, check_states, neurons_of, shape_of
from snn_tsa.values.network.operations import shape_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Recording(Saveable):
    """The input and every layer's activity, from hooks, the simulator or Lava alike.

    Attributes:
        network: The Network that ran, or None for a model that no Network describes.
        inputs: [time, batch, ...].
        spikes: [time, batch, ...] for each layer of neurons, in signal order.
        membranes: The same for every layer, as snnTorch returns them. A Linear head is here only.
        initial_state: The state before step 0 of each layer that did not start at rest.
        time_axis: Where time lay in the input as it was given; None for a static input.
        rounded: Whether the platform departed from the Network's rule, as fixed point does by rounding.
        operations: Without a Network, the accumulates and multiply-accumulates into each layer, summed over all
            samples. `cost` reads them.
    """

    network: Network  # Typed so for all that need one. `check_model` turns a Recording without one away.
    inputs: np.ndarray
    spikes: ByLayer
    membranes: ByLayer
    initial_state: States = field(default_factory=dict)
    time_axis: int | None = 0
    rounded: bool = False
    operations: ByLayer | None = None

    @property
    def output(self) -> str:
        """The last layer's name."""
        return list(self.membranes)[-1] if self.network is None else self.network.output

    def plot(self, **options: Any) -> "Figure":
        """Draw one sample's input and each layer as a raster, with each neuron's firing rate beside it.

        Keyword Args:
            layers (list): The names of the layers to draw; by default all.
            steps (tuple): `(first, stop)`, read like a slice; by default all.

        `sample`, `start` and `step` are as in `Explanation.plot`.
        """
        from snn_tsa.plots.timelines import plot_recording

        return plot_recording(self, **options)

    def __repr__(self) -> str:
        steps, batch, *shape = self.inputs.shape
        lines = [f"Recording: {steps} steps, batch of {batch}, input {shape_text(shape)}"]
        for name, membranes in self.membranes.items():
            line = f"  {name}: {shape_text(membranes.shape[2:])}"
            if name in self.spikes:
                count = np.count_nonzero(self.spikes[name])
                line += f", {count:,} spikes, firing rate {count / self.spikes[name].size:.3g}"
            lines.append(line)
        return "\n".join(lines)


def signal_of(recording: Recording, source: str, signal: str = "spikes") -> np.ndarray:
    """What `source` sends: the input, or a layer's spikes or membranes."""
    if source == INPUT:
        return recording.inputs
    if signal == "spikes" and source in recording.spikes:
        return recording.spikes[source]
    return recording.membranes[source]


def each_signal(change: Callable[..., Any], *runs: Any) -> dict[str, Any]:
    """The fields `inputs`, `spikes` and `membranes`, with each array made by `change` from those of the `runs`.

    The runs are Recordings, or the engine's Signals.
    """
    first = runs[0]
    return {
        "inputs": change(*(run.inputs for run in runs)),
        "spikes": {name: change(*(run.spikes[name] for run in runs)) for name in first.spikes},
        "membranes": {name: change(*(run.membranes[name] for run in runs)) for name in first.membranes},
    }


def take(recording: Recording, samples: slice | np.ndarray) -> Recording:
    """The part of a recording that belongs to some of its samples."""
    return replace(
        recording,
        **each_signal(lambda values: values[:, samples], recording),
        initial_state={name: state[samples] for name, state in recording.initial_state.items()},
        operations=None,  # They are not known for single samples.
    )


def join(parts: list[Recording]) -> Recording:
    """One recording from those of several batches, each of which started from the Network's own state."""
    first = parts[0]
    if len(parts) == 1:
        return replace(first, inputs=first.inputs.copy())  # It may be the user's own array.
    signals = each_signal(lambda *arrays: np.concatenate(arrays, 1), *parts)
    return replace(first, **signals, operations=summed_operations([part.operations for part in parts]))


def summed_operations(parts: list[ByLayer | None]) -> ByLayer | None:
    """The `operations` of several batches together, or None if those of one are not known."""
    totals: Any = Counter()
    for part in parts:
        if part is None:
            return None
        totals.update(part)
    return dict(totals)


def check_recording(recording: Recording) -> None:
    """Refuse a Recording whose arrays do not have the shapes of one run of its Network."""
    network = recording.network
    rows = np.shape(recording.inputs)[:2]
    if network is None:
        return
    check_network(network)
    for signal, arrays, sources in (
        ("inputs", {INPUT: recording.inputs}, [INPUT]),
        ("spikes", recording.spikes, neurons_of(network)),
        ("membranes", recording.membranes, network.layers),
    ):
        wanted = {source: rows + shape_of(network, source) for source in sources}
        if 0 in rows or wanted != {source: np.shape(array) for source, array in arrays.items()}:
            raise InputError(f"The Recording's {signal} do not fit its Network, which calls for the shapes {wanted}.")
    check_states(network, recording.initial_state, rows[1])
