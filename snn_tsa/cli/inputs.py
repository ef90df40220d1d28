"""What the commands share: the options that say how to read a network and its inputs, and that reading."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import signature
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import snn_tsa
from snn_tsa.errors import InputError, check_cells, warn

if TYPE_CHECKING:
    import numpy as np

    from snn_tsa.data import Events
    from snn_tsa.network import Network
    from snn_tsa.recording import Recording

PICTURES = (".png", ".pdf", ".svg")


def _reading(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Reading the files", **more)


Saved = Annotated[Path, typer.Argument(help="A saved Network, a .nir graph, or a saved Recording with its own input.")]
Inputs = Annotated[list[Path] | None, typer.Argument(help="Logs, tables or event files, or saved Recordings.")]
AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Readout = Annotated[str, typer.Option(help="auto, membrane, count, mean, max or first-spike.")]
Dt = Annotated[float | None, _reading("For a .nir graph, the length of a step in the graph's unit of time.")]
Step = Annotated[float | None, _reading("Seconds in a step of the input files.")]
Start = Annotated[str | None, _reading("Where to start in the input files: a date and time, or seconds.")]
End = Annotated[str | None, _reading("Where to end.")]
Read = Annotated[
    list[str] | None,
    _reading("Another option of read_events, such as dayfirst=true, time_unit=ms or item=3.", metavar="NAME=VALUE"),
]
Channels = Annotated[str | None, _reading("Names for the network's inputs, in its order.", metavar="A,B,...")]
Window = Annotated[int | None, _reading("Cut each input into samples of this many steps.", min=1)]


@dataclass(frozen=True)
class Job:
    """`x` is None for a Recording. `at` is each sample's last step, and `clock` tells plots the time of step 0."""

    model: "Network | Recording"
    x: "np.ndarray | None" = None
    at: Any = -1
    clock: dict[str, Any] = field(default_factory=dict)

    @property
    def network(self) -> "Network":
        return self.model.network if isinstance(self.model, snn_tsa.Recording) else self.model


def settings(pairs: list[str] | None, option: str) -> dict[str, Any]:
    """NAME=VALUE texts as keywords. A value is JSON, or else text."""
    found: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, not {pair!r}.")
        name = name.replace("-", "_")
        found[name] = {"True": True, "False": False}.get(text, text)
        with suppress(ValueError):
            found[name] = json.loads(text)
    return found


def reading_options(step: float | None, start: str | None, end: str | None, read: list[str] | None) -> dict[str, Any]:
    """The keywords of `read_events` that the user gave."""
    options = settings(read, "--read")
    for name, value in (("step", step), ("start", start), ("end", end)):
        if value is not None:
            options[name] = value
            with suppress(ValueError):
                options[name] = float(value)
    known = list(signature(snn_tsa.read_events).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"--read knows {', '.join(known)}, but not {unknown[0]}.")
    return options


def checked_out(out: Path | None, *endings: str) -> str | None:
    """The ending of `out`, once it is known that the work will not be lost for want of a place to put it."""
    if out and out.suffix.lower() not in endings:
        raise InputError(f"--out must end in {', '.join(endings)}, not {out.name!r}.")
    if out and not out.expanduser().parent.is_dir():
        raise InputError(f"Cannot write {out}: the folder {out.parent} does not exist.")
    return out.suffix.lower() if out else None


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


def job_of(
    path: Path,
    files: list[Path] | None,
    options: dict[str, Any],
    *,
    dt: float | None = None,
    channels: str | None = None,
    window: int | None = None,
) -> Job:
    """The network in `path`, and `files` as one batch. Shorter samples are filled up with silence."""
    import numpy as np

    from snn_tsa.arrays import checked_names

    saved = snn_tsa.load(path, dt=dt)
    network = saved.network if isinstance(saved, snn_tsa.Recording) else saved
    if not isinstance(network, snn_tsa.Network):
        raise InputError(f"{path} must hold a Network or a Recording, not {type(saved).__name__}.")
    if channels is not None:
        network = replace(network, channels=checked_names(channels.split(","), network.input_shape[0], "--channels"))
    if not files:
        if not isinstance(saved, snn_tsa.Recording):
            raise InputError(f"{path} holds a Network, so an input file must follow it.")
        if options or window:
            raise InputError(f"{path} holds its own input, so the options for reading input files do not apply.")
        return Job(replace(saved, network=network))

    batches = []
    for file in files:
        network, x, clock = _samples(file, network, options)
        batches.append(_cut(x, window, file) if window else x)
    lengths = np.array([len(x) for x in batches for _ in range(x.shape[1])])
    check_cells(lengths.max() * len(lengths) * prod(network.input_shape), "The inputs", "Pass fewer files.")
    padded = [np.pad(x, [(0, lengths.max() - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in batches]
    return Job(network, np.concatenate(padded, 1), lengths - 1, clock if len(lengths) == 1 and not window else {})


def _samples(path: Path, network: "Network", options: dict[str, Any]) -> tuple["Network", "np.ndarray", dict[str, Any]]:
    """One file's input [time, batch, ...] and its clock. The network takes the file's names if it has none."""
    from snn_tsa.data import match_channels

    shape, clock = network.input_shape, {}
    if is_saved(path):
        saved = snn_tsa.load(path)
        if not isinstance(saved, snn_tsa.Recording) or options:
            raise InputError(f"As an input, {path} must hold a Recording, and it takes no options for reading.")
        if network.channels and saved.network.channels not in (None, network.channels):
            raise InputError(f"{path} was recorded with other channels than the network's.")
        x = saved.inputs
    else:
        events = events_in(path, options)
        numbered = all(name.isdecimal() and name not in (network.channels or ()) for name in events.channels or ())
        if numbered and (events.channels or events.spikes.shape[1:] != shape):
            with suppress(InputError):  # In a list of events a number is a position, and some may be silent.
                events = snn_tsa.read_events(path, **{"shape": shape, **options})
        if events.channels and network.channels:
            absent = {"bias"} - {name.lower() for name in events.channels}
            if always_on := [name for name in network.channels if name.lower() in absent]:
                warn(f"{path} has no channel {always_on[0]!r}, so that input spikes at every step.")
            events = match_channels(events, network.channels, always_on=always_on)
        elif events.channels and (len(events.channels),) == shape:
            warn(f"The network's inputs have no names. Took them to be {', '.join(events.channels)}; see --channels.")
            network = replace(network, channels=events.channels)
        x = events.spikes if events.spikes.shape[2:] == shape != events.spikes.shape[1:] else events.spikes[:, None]
        clock = {"start": events.start, "step": events.step} if hasattr(events.start, "year") else {}
    if shape not in (x.shape[2:], (prod(x.shape[2:]),)):
        raise InputError(f"The network takes {shape} at each step, but {path} gives {x.shape[2:]}.")
    return network, x.reshape(*x.shape[:2], *shape), clock


def _cut(x: "np.ndarray", window: int, path: Path) -> "np.ndarray":
    count, rest = divmod(len(x), window)
    if not count:
        raise InputError(f"{path} has {len(x)} steps, fewer than --window {window}.")
    if rest:
        warn(f"The last {rest} steps of {path} do not fill a window, so they are left out.")
    windows = x[: count * window].reshape(count, window, *x.shape[1:]).swapaxes(0, 1).swapaxes(1, 2)
    return windows.reshape(window, -1, *x.shape[2:])
