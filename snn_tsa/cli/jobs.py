"""Read a command's network and input files into one batch."""

import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import snn_tsa
from snn_tsa.cli.options import Reading, naming_flags
from snn_tsa.errors import InputError, check_cells, warn

if TYPE_CHECKING:
    import numpy as np

    from snn_tsa.data import Events
    from snn_tsa.values.network import Network
    from snn_tsa.values.recording import Recording


@dataclass(frozen=True)
class Job:
    """`x` is None for a Recording. `at` is each sample's last step, and `clock` tells plots each one's time of step 0.

    `layout` holds the keywords that say whether `x` is [time, batch, ...] or static.
    """

    model: "Network | Recording"
    x: "np.ndarray | None" = None
    at: Any = -1
    clock: dict[str, Any] = field(default_factory=dict)
    layout: dict[str, Any] = field(default_factory=lambda: {"time_axis": 0})

    @property
    def network(self) -> "Network":
        return self.model.network if isinstance(self.model, snn_tsa.Recording) else self.model

    def check_one_length(self) -> None:
        """Refuse samples of several lengths, for a command whose result would include the steps that fill them up."""
        if len(set(self.at)) > 1:
            raise InputError("The inputs differ in length. Cut them to one with --start and --end, or --window.")


def is_saved(path: Path) -> bool:
    """Whether a file is for `load`, and not for `read_events`."""
    import h5py

    with suppress(OSError), h5py.File(path.expanduser()) as file:
        return "format_version" in file.attrs or not ("spikes" in file or "nwb_version" in file.attrs)
    return path.suffix.lower() in (".nir", ".h5", ".hdf5")


def loaded(path: Path, reading: Reading) -> Any:
    with naming_flags():
        return snn_tsa.load(path, **reading.for_load)


def note_reset(path: Path, network: "Network") -> None:
    """Say which reset was assumed for a NIR graph that records none."""
    if path.suffix.lower() == ".nir" and "reset=" in (network.reset or ""):
        print(f"note: the reset is {network.reset}".replace("reset=", "--reset"), file=sys.stderr)


def events_in(path: Path, options: dict[str, Any]) -> "Events":
    with naming_flags():
        return snn_tsa.read_events(path, **options)


def job_of(path: Path, files: list[Path] | None, reading: Reading) -> Job:
    """The network in `path`, and `files` as one batch. Shorter samples are filled up with silence."""
    import numpy as np

    from snn_tsa.data.events import folded
    from snn_tsa.values.arguments import checked_names

    options, channels, window, static = reading.for_events, reading.channels, reading.window, reading.static
    saved = loaded(path, reading)
    network = saved.network if isinstance(saved, snn_tsa.Recording) else saved
    if network is None:
        raise InputError(f"{path} is a Recording of a model that no Network describes. Explain that model in Python.")
    if not isinstance(network, snn_tsa.Network):
        raise InputError(f"{path} must hold a Network or a Recording, not {type(saved).__name__}.")
    note_reset(path, network)
    names = None if channels is None else [name.strip() for name in channels.split(",")]
    order = checked_names(names, network.input_shape[0], "--channels")
    if order and set(map(folded, order)) != set(map(folded, network.channels or ())):
        network = replace(network, channels=order)
    if not files:
        if not isinstance(saved, snn_tsa.Recording):
            raise InputError(f"{path} holds a Network, so an input file must follow it.")
        if options or window or static:
            raise InputError(f"{path} holds its own input, so the options for reading input files do not apply.")
        return Job(replace(saved, network=network))

    if static and (window or options.keys() - {"item"}):
        raise InputError(
            "A static input has no time, so --static goes with no --window, --step, --start or --end, "
            "and with no --read but item=."
        )
    batches, clocks = [], []
    for file in files:
        network, x, clock = _samples(file, network, order, options, bool(static))
        batches.append(_cut(x, window, file) if window else x)
        clocks += [(clock, sample * (window or 0)) for sample in range(batches[-1].shape[1])]
    if static:
        x = np.concatenate(batches, 1)[0]
        check_cells(static * x.size, "The inputs", "Pass fewer samples or steps.")
        return Job(network, x, np.full(len(x), static - 1), layout={"time_axis": None, "steps": static})
    lengths = np.array([len(x) for x in batches for _ in range(x.shape[1])])
    check_cells(lengths.max() * len(lengths) * prod(network.input_shape), "The inputs", "Pass fewer files.")
    padded = [np.pad(x, [(0, lengths.max() - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in batches]
    return Job(network, np.concatenate(padded, 1), lengths - 1, _joined(clocks))


def labels_in(text: str | None, classes: tuple[str, ...] | None) -> Any:
    """What `--labels` lists, or what the file that it names holds."""
    import numpy as np

    if text is None:
        return None
    if text.lower().endswith(".npy"):
        try:
            return np.load(Path(text).expanduser(), allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read --labels {text} as an array: {error}") from None
    items = [item.strip() for item in text.split(",")]
    try:
        return [classes.index(item) if classes and item in classes else float(item) for item in items]
    except ValueError:
        return items


def _joined(clocks: list[tuple[dict[str, Any], int]]) -> dict[str, Any]:
    """The options of a plot, from the clock of each sample's file and the step in it at which the sample starts."""
    import pandas as pd

    steps = {clock["step"] for clock, _ in clocks if clock}
    if len(steps) != 1:
        return {}
    (step,) = steps
    starts = [
        pd.Timestamp(clock["start"]) + pd.Timedelta(seconds=first * step) if clock else None for clock, first in clocks
    ]
    return {"start": starts, "step": step}


def _samples(
    path: Path, network: "Network", order: tuple[str, ...] | None, options: dict[str, Any], static: bool
) -> tuple["Network", "np.ndarray", dict[str, Any]]:
    """One file's input [time, batch, ...], of one step if `static`, and its clock.

    `order` names the channels of a file that has no names. The network takes a table's names if it has none.
    """
    from snn_tsa.data.events import folded

    shape, clock = network.input_shape, {}
    if static and path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"--static is for an array [batch, ...] in a .npy or .npz file, not for {path}.")
    if is_saved(path):
        saved = snn_tsa.load(path)
        if not isinstance(saved, snn_tsa.Recording) or options:
            raise InputError(f"As an input, {path} must hold a Recording, and it takes no options for reading.")
        x, order = saved.inputs, (saved.network and saved.network.channels) or order
    else:
        events = events_in(path, options | {"kind": "table"}) if static else _events_for(network, path, options)
        if events.channels:
            network, events = _matched(network, events, path)
        order = events.channels or order
        batched = events.from_table and events.spikes.shape[2:] == shape != events.spikes.shape[1:]
        x = events.spikes[None] if static else events.spikes if batched else events.spikes[:, None]
        if network.traced_on and events.from_table and not (static or events.channels):
            x = _as_the_model_takes_it(network, events.spikes, path)
        dated = hasattr(events.start, "year") and x.shape[1] == 1
        clock = {"start": events.start, "step": events.step} if dated else {}
    if shape not in (x.shape[2:], (prod(x.shape[2:]),)):
        advice = " With --static, its first axis is the batch." * static
        advice += f" To add up both polarities, pass --read 'shape={list(shape)}'." * (x.shape[2:] == (2, *shape))
        raise InputError(f"The network takes {shape} at each step, but {path} gives {x.shape[2:]}.{advice}")
    x = x.reshape(*x.shape[:2], *shape)
    if order and network.channels and order != network.channels:
        position = {folded(name): i for i, name in enumerate(order)}
        if sorted(position) != sorted(map(folded, network.channels)):
            raise InputError(f"{path} was recorded with other channels than the network's.")
        x = x[:, :, [position[folded(name)] for name in network.channels]]
    return network, x, clock


def _as_the_model_takes_it(network: "Network", array: "np.ndarray", path: Path) -> "np.ndarray":
    """An `array` as [time, batch, ...], for a Network whose model does not take time first."""
    from snn_tsa.values.arguments import network_input

    assert network.traced_on
    axis, steps, _ = network.traced_on
    if axis is None:
        raise InputError(
            f"The network's model takes a static input. If {path} holds such samples, pass --static {steps}."
        )
    is_batch = array.ndim == len(network.input_shape) + 2
    return network_input(network, array, axis)[0] if is_batch else array[:, None]


def _events_for(network: "Network", path: Path, options: dict[str, Any]) -> "Events":
    """A file's events in the network's steps. In a list of events, a number is a position among its inputs."""
    options = {"step": network.step} | options
    sized: dict[str, Any] = {"shape": network.input_shape} | options
    try:
        events = events_in(path, options)
    except InputError as error:  # A shape without an axis for the polarities would add them up unasked.
        if "Pass shape=" not in str(error) or len(network.input_shape) == 2:
            raise
        return events_in(path, sized)
    if events.channels and all(name.isdecimal() and name not in (network.channels or ()) for name in events.channels):
        with suppress(InputError):
            return snn_tsa.read_events(path, **sized)
    return events


def _matched(network: "Network", events: "Events", path: Path) -> tuple["Network", "Events"]:
    """The events with their channels in the network's order, and the network with names."""
    from snn_tsa.data import match_channels

    assert events.channels
    if network.channels:
        absent = {"bias"} - {name.lower() for name in events.channels}
        if always_on := [name for name in network.channels if name.lower() in absent]:
            warn(f"{path} has no channel {always_on[0]!r}, so that input spikes at every step.")
        with naming_flags():
            return network, match_channels(events, network.channels, always_on=always_on)
    if not events.from_table and network.input_shape != (1,):
        raise InputError(
            f"The network's inputs have no names, and {path} gives its channels no order. "
            f"List them in the network's order, as in --channels '{','.join(events.channels)}'."
        )
    fits = (len(events.channels),) == network.input_shape
    return replace(network, channels=events.channels) if fits else network, events


def _cut(x: "np.ndarray", window: int, path: Path) -> "np.ndarray":
    count, rest = divmod(len(x), window)
    if not count:
        raise InputError(f"{path} has {len(x)} steps, fewer than --window {window}.")
    if rest:
        warn(f"The last {rest} steps of {path} do not fill a window, so they are left out.")
    windows = x[: count * window].reshape(count, window, *x.shape[1:]).swapaxes(0, 1).swapaxes(1, 2)
    return windows.reshape(window, -1, *x.shape[2:])
