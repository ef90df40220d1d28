"""Read a command's network and input files into one batch."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import signature
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import snn_tsa
from snn_tsa.cli.options import Reading
from snn_tsa.errors import InputError, check_cells, warn

if TYPE_CHECKING:
    import numpy as np

    from snn_tsa.data import Events
    from snn_tsa.values.network import Network
    from snn_tsa.values.recording import Recording


@dataclass(frozen=True)
class Job:
    """`x` is None for a Recording. `at` is each sample's last step, and `clock` tells plots the time of step 0.

    `layout` holds the keywords that say that `x` is static. Without them it is [time, batch, ...].
    """

    model: "Network | Recording"
    x: "np.ndarray | None" = None
    at: Any = -1
    clock: dict[str, Any] = field(default_factory=dict)
    layout: dict[str, Any] = field(default_factory=dict)

    @property
    def network(self) -> "Network":
        return self.model.network if isinstance(self.model, snn_tsa.Recording) else self.model


def is_saved(path: Path) -> bool:
    """Whether a file is for `load`, and not for `read_events`."""
    import h5py

    with suppress(OSError), h5py.File(path.expanduser()) as file:
        return "spikes/times" not in file or "format_version" in file.attrs
    return path.suffix.lower() in (".nir", ".h5", ".hdf5")


def events_in(path: Path, options: dict[str, Any]) -> "Events":
    try:
        return snn_tsa.read_events(path, **options)
    except InputError as error:
        named = [name for name in signature(snn_tsa.read_events).parameters if f"{name}=" in str(error)]
        flags = [f"--{name}" if name in ("step", "start", "end") else f"--read {name}=..." for name in named]
        raise InputError(f"{error} Here that is {' or '.join(flags)}" if flags else error) from None


def job_of(path: Path, files: list[Path] | None, reading: Reading) -> Job:
    """The network in `path`, and `files` as one batch. Shorter samples are filled up with silence."""
    import numpy as np

    from snn_tsa.values.arguments import checked_names

    options, channels, window, static = reading.for_events, reading.channels, reading.window, reading.static
    saved = snn_tsa.load(path, dt=reading.dt)
    network = saved.network if isinstance(saved, snn_tsa.Recording) else saved
    if not isinstance(network, snn_tsa.Network):
        raise InputError(f"{path} must hold a Network or a Recording, not {type(saved).__name__}.")
    if channels is not None:
        names = [name.strip() for name in channels.split(",")]
        network = replace(network, channels=checked_names(names, network.input_shape[0], "--channels"))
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
    batches = []
    for file in files:
        network, x, clock = _samples(file, network, options, bool(static))
        batches.append(_cut(x, window, file) if window else x)
    if static:
        x = np.concatenate(batches, 1)[0]
        check_cells(static * x.size, "The inputs", "Pass fewer samples or steps.")
        return Job(network, x, np.full(len(x), static - 1), layout={"time_axis": None, "steps": static})
    lengths = np.array([len(x) for x in batches for _ in range(x.shape[1])])
    check_cells(lengths.max() * len(lengths) * prod(network.input_shape), "The inputs", "Pass fewer files.")
    padded = [np.pad(x, [(0, lengths.max() - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in batches]
    return Job(network, np.concatenate(padded, 1), lengths - 1, clock if len(lengths) == 1 and not window else {})


def _samples(
    path: Path, network: "Network", options: dict[str, Any], static: bool
) -> tuple["Network", "np.ndarray", dict[str, Any]]:
    """One file's input [time, batch, ...], of one step if `static`, and its clock.

    The network takes the file's names if it has none.
    """
    from snn_tsa.data import match_channels

    shape, clock = network.input_shape, {}
    if static and path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"--static is for an array [batch, ...] in a .npy or .npz file, not for {path}.")
    if is_saved(path):
        saved = snn_tsa.load(path)
        if not isinstance(saved, snn_tsa.Recording) or options:
            raise InputError(f"As an input, {path} must hold a Recording, and it takes no options for reading.")
        if network.channels and saved.network.channels not in (None, network.channels):
            raise InputError(f"{path} was recorded with other channels than the network's.")
        x = saved.inputs
    else:
        events = events_in(path, options | {"kind": "table"}) if static else _events_for(network, path, options)
        if events.channels and network.channels:
            absent = {"bias"} - {name.lower() for name in events.channels}
            if always_on := [name for name in network.channels if name.lower() in absent]:
                warn(f"{path} has no channel {always_on[0]!r}, so that input spikes at every step.")
            events = match_channels(events, network.channels, always_on=always_on)
        elif events.channels and (len(events.channels),) == shape:
            warn(f"The network's inputs have no names. Took them to be {', '.join(events.channels)}; see --channels.")
            network = replace(network, channels=events.channels)
        batched = events.spikes.shape[2:] == shape != events.spikes.shape[1:]
        x = events.spikes[None] if static else events.spikes if batched else events.spikes[:, None]
        clock = {"start": events.start, "step": events.step} if hasattr(events.start, "year") else {}
    if shape not in (x.shape[2:], (prod(x.shape[2:]),)):
        advice = " With --static, its first axis is the batch." * static
        raise InputError(f"The network takes {shape} at each step, but {path} gives {x.shape[2:]}.{advice}")
    return network, x.reshape(*x.shape[:2], *shape), clock


def _events_for(network: "Network", path: Path, options: dict[str, Any]) -> "Events":
    """In a list of events a number is a position among the network's inputs, of which some may be silent."""
    with warnings.catch_warnings(record=True) as caught:
        events = events_in(path, options)
    shape, found = network.input_shape, events.spikes.shape[1:]
    if events.channels:
        positions = all(name.isdecimal() and name not in (network.channels or ()) for name in events.channels)
    else:  # N-MNIST and SHD have a size of their own, which another must not replace.
        positions = found[1:] == shape if path.suffix.lower() in (".bin", ".h5", ".hdf5") else found != shape
    if positions and "shape" not in options:
        with suppress(InputError):
            events, caught = snn_tsa.read_events(path, shape=shape, **options), []
    for warning in caught:
        warn(str(warning.message))
    if events.spikes.ndim - 1 < len(found):
        warn(f"The network takes {shape} at each step, so the events of both polarities in {path} were added up.")
    return events


def _cut(x: "np.ndarray", window: int, path: Path) -> "np.ndarray":
    count, rest = divmod(len(x), window)
    if not count:
        raise InputError(f"{path} has {len(x)} steps, fewer than --window {window}.")
    if rest:
        warn(f"The last {rest} steps of {path} do not fill a window, so they are left out.")
    windows = x[: count * window].reshape(count, window, *x.shape[1:]).swapaxes(0, 1).swapaxes(1, 2)
    return windows.reshape(window, -1, *x.shape[2:])
