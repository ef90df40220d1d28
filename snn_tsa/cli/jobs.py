"""A command's files: the options that say how to read them, and the one batch that they become."""

import json
import sys
from ast import literal_eval
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial, wraps
from inspect import Signature, getfullargspec, signature
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Argument, Option

import snn_tsa
from snn_tsa.errors import InputError, check_cells, check_choice, warn

if TYPE_CHECKING:
    from numpy import ndarray

    from snn_tsa.data import Events
    from snn_tsa.values.network import Network

HDF5 = (".h5", ".hdf5")
_reading = partial(Option, None, rich_help_panel="Reading the files")


def parsed(text: str) -> Any:
    """The value that a text spells in JSON, as a number or in Python, or else the text."""
    for parse in (json.loads, float, literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text


def listed(text: str | None, parse: Callable = str) -> Any:
    """The items between the commas of an option, or None if it was not given."""
    return text and [parse(item.strip()) for item in text.split(",")]


@dataclass
class Files:
    """The arguments that name a command's files, and the options that say how to read them."""

    network: Path = Argument(help="A saved Network, a .nir or netx file, or a saved Recording with its own input.")
    inputs: list[Path] | None = Argument(None, help="Logs, tables or event files, or saved Recordings.")
    dt: float | None = _reading(help="For a .nir graph: the seconds in a step, or 1 if it counts steps.")
    reset: str | None = _reading(help="For a .nir graph: how its neurons reset, zero or subtract.")
    reset_delay: bool | None = _reading(help="Whether that reset comes a step late, as in snnTorch.")
    exporter: str | None = _reading(help="For a .nir graph: the tool that wrote it, or nir for none.")
    input_shape: tuple[int, int, int] | None = _reading(help="For a netx file: its images' size.", metavar="C H W")
    step: float | None = _reading(help="Seconds in a step of the input files. By default the network's.")
    start: Any = _reading(
        help="Where to start in the input files: a date and time, or seconds.", parser=parsed, metavar="TIME"
    )
    end: Any = _reading(help="Where to end.", parser=parsed, metavar="TIME")
    read: list[str] | None = _reading(
        help="Another option of read_events, such as dayfirst=true, time_unit=ms or item=3.", metavar="NAME=VALUE"
    )
    channels: str | None = _reading(help="Names for the network's inputs, in its order.", metavar="A,B,...")
    window: int | None = _reading(help="Cut each input into samples of this many steps.", min=1)
    static: int | None = _reading(
        help="Each input is a static array of samples, shown for N steps.", min=1, metavar="N"
    )

    def flags_of(self, function: Callable) -> dict[str, Any]:
        """Those keywords of `load` or of `read_events` that the user gave by flags of their own."""
        keywords = getfullargspec(function).kwonlyargs
        return {name: value for name, value in vars(self).items() if value is not None and name in keywords}

    @property
    def for_events(self) -> dict[str, Any]:
        """All keywords of `read_events` that the user gave."""
        options = settings(self.read)
        for name in options:
            check_choice(name, "A name in --read", getfullargspec(snn_tsa.read_events).kwonlyargs)
        return options | self.flags_of(snn_tsa.read_events)

    def load(self, path: Path, beside: Path | None = None) -> Any:
        """What `path` holds. The options of `load` are not for a saved value `beside` a file of another tool."""
        ending = path.suffix.lower()
        if beside and ending in HDF5 and beside.suffix.lower() not in HDF5:
            return snn_tsa.load(path)
        value = snn_tsa.load(path, **self.flags_of(snn_tsa.load))
        if ending == ".nir" and "reset=" in str(value.reset):  # The graph records none, so one was assumed.
            print("note: the reset is", value.reset.replace("reset=", "--reset"), file=sys.stderr)
        return value

    def protect(self, out: Path, other: Path | None = None) -> None:
        """Refuse to write `out` if the command reads it, under whatever name or link. It also reads `other`."""
        for source in filter(None, [self.network, other, *(self.inputs or ())]):
            with suppress(OSError):  # One of the two does not exist.
                if out.expanduser().samefile(source.expanduser()):
                    raise InputError(f"Writing {out} would overwrite the input {source}. Choose another --out.")


def reads_files(command: Callable) -> Callable:
    """Give a command the arguments and options of `Files`. It gets them together, as its first argument.

    An `--out` that would replace one of the files is refused.
    """
    network, *shared = signature(Files).parameters.values()
    _, *own = signature(command).parameters.values()
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (network, *own, *shared)]

    @wraps(command)
    def with_files(**given: Any) -> None:
        files = Files(*(given.pop(name) for name in signature(Files).parameters))
        if out := given["out"]:
            files.protect(out, given.get("other"))
        command(files, **given)

    vars(with_files)["__signature__"] = Signature(parameters)
    return with_files


def settings(pairs: list[str] | None) -> dict[str, Any]:
    """NAME=VALUE texts as keywords. Each value is `parsed`."""
    found = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"Expected NAME=VALUE, not {pair!r}.")
        found[name.replace("-", "_")] = parsed(text)
    return found


@dataclass
class Job:
    """A command's network and its input.

    Attributes:
        model: The Network, or a Recording that brings its own input.
        input: The keywords of a call that give `x` and its layout.
        at: The step whose decision is meant, for all samples or for each.
        clock: The keywords that tell a plot each sample's time of step 0.
    """

    model: Any
    network: "Network"
    input: dict[str, Any]
    at: Any
    clock: dict[str, Any]

    def for_lava(self, **options: Any) -> dict[str, Any]:
        """The keywords of a call of `snn_tsa_lava`, which takes a Recording's Network and input apart."""
        given = self.input or {"x": getattr(self.model, "inputs", None), "time_axis": 0}
        return dict(given, network=self.network, **options)

    def class_in(self, text: str | None) -> Any:
        """The number of the class that a text names, or else the value that it spells."""
        classes = self.network.classes or ()
        return classes.index(text) if text in classes else text and parsed(text)

    def labels(self, text: str | None) -> Any:
        """What `--labels` lists, or what the file that it names holds."""
        import numpy as np

        if not (text and text.lower().endswith(".npy")):
            return listed(text, self.class_in)
        try:
            return np.load(Path(text).expanduser())
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read --labels {text} as an array: {error}") from None


def is_saved(path: Path) -> bool:
    """Whether a file is for `load`, and not for `read_events`."""
    import h5py

    with suppress(OSError), h5py.File(path.expanduser()) as file:
        return "format_version" in file.attrs or not ("spikes" in file or "nwb_version" in file.attrs)
    return path.suffix.lower() in (".nir", ".net", *HDF5)


def job_of(files: Files, *, at: int | None = None, beside: Path | None = None, needs_input: bool = True) -> Job:
    """The network, and the input files as one batch. `beside` is as in `Files.load`.

    If only the decision `at` one step is meant, the samples may differ in length. Shorter ones are filled up with
    silence, and a negative step counts from each sample's own end. Without `needs_input`, a Network may come alone.
    """
    import numpy as np
    import pandas as pd

    from snn_tsa.data.events import folded
    from snn_tsa.values.arguments import checked_names, indices, padded

    saved = files.load(files.network, beside)
    network = saved.network if isinstance(saved, snn_tsa.Recording) else saved
    if not isinstance(network, snn_tsa.Network):
        raise InputError(f"{files.network} must hold a Network, or a Recording of a model that a Network describes.")
    order = checked_names(listed(files.channels), network.input_shape[0], "--channels")
    if order and set(map(folded, order)) != set(map(folded, network.channels or ())):
        network = replace(network, channels=order)
    if not files.inputs:
        if files.for_events or files.window or files.static:
            raise InputError("There is no input file, so the options for reading one do not apply.")
        if isinstance(saved, snn_tsa.Recording):
            return Job(replace(saved, network=network), network, {}, at, {})
        if needs_input:
            raise InputError(f"{files.network} holds a Network, so an input file must follow it.")
        return Job(network, network, {}, at, {})

    samples = []
    starts = []
    dated_steps = set()
    for path in files.inputs:
        events = _batch_in(path, network, files)
        if not network.channels and (len(events.channels or ()),) == network.input_shape:
            network = replace(network, channels=events.channels)  # The first file that has names gives their order.
        x = _fitted(events, events.channels or order, network, path)
        if is_dated := isinstance(events.start, datetime):
            dated_steps.add(events.step)

        # Cut each sample into windows, and note the time at which each starts.
        length = files.window or len(x)
        if len(x) < length:
            raise InputError(f"{path} has {len(x)} steps, fewer than --window.")
        if rest := len(x) % length:
            warn(f"The last {rest} steps of {path} do not fill a window, so they are left out.")
        for sample in x.swapaxes(0, 1):
            for first in range(0, len(x) - rest, length):
                samples.append(sample[first : first + length])
                starts.append(pd.Timedelta(seconds=first * events.step) + events.start if is_dated else None)

    lengths: Any = np.array(list(map(len, samples)))
    longest = lengths.max()
    if lengths.min() < longest:
        if at is None:
            raise InputError("The inputs differ in length. Cut them to one with --start and --end, or --window.")
        indices(at, "at", 1, lengths.min())
        at %= lengths
    check_cells(longest * len(samples) * prod(network.input_shape), "The inputs", "Pass fewer samples or steps.")
    x = np.stack([padded(sample, longest) for sample in samples], 1)
    given = {"x": x[0], "time_axis": None, "steps": files.static} if files.static else {"x": x, "time_axis": 0}
    clock = {"start": starts, "step": dated_steps.pop()} if len(dated_steps) == 1 else {}
    return Job(network, network, given, at, clock)


def _batch_in(path: Path, network: "Network", files: Files) -> "Events":
    """One file's input, as Events whose spikes are [time, batch, ...]. A static input has one step."""
    import numpy as np

    from snn_tsa.data.events import Events, folded

    options = files.for_events
    if files.static:
        if path.suffix.lower() not in (".npy", ".npz") or files.window or options.keys() - {"item"}:
            raise InputError(
                "--static is for an array [batch, ...] in a .npy or .npz file. That has no time, so it goes with no "
                "--window, --step, --start or --end, and with no --read but item=."
            )
        events = snn_tsa.read_events(path, kind="table", **options)
        return replace(events, spikes=events.spikes[None])
    if is_saved(path):
        saved = snn_tsa.load(path)
        if not isinstance(saved, snn_tsa.Recording) or options:
            raise InputError(f"As an input, {path} must hold a Recording, and it takes no options for reading.")
        names = saved.network.channels if saved.network else None
        if names and network.channels and set(map(folded, names)) != set(map(folded, network.channels)):
            raise InputError(f"{path} was recorded with other channels than the network's.")
        return Events(saved.inputs, names, start=0, step=1)

    events = _events_in(path, network, options)
    x = events.spikes
    if events.from_table and not events.channels:  # An array may be a whole batch, laid out as for the model.
        axis, steps, _ = network.traced_on or (0, 0, 0)
        if axis is None:
            raise InputError(
                f"The network's model takes a static input. If {path} holds such samples, pass --static {steps}."
            )
        if x.ndim == len(network.input_shape) + 2 and (axis or x.shape[2:] == network.input_shape):
            return replace(events, spikes=np.moveaxis(x, axis, 0))
    return replace(events, spikes=x[:, None])


def _events_in(path: Path, network: "Network", options: dict[str, Any]) -> "Events":
    """A file's events in the network's steps. Positions in a list of events are those among the network's inputs."""
    options = {"step": network.step} | options
    read = partial(snn_tsa.read_events, path, **options)
    shape = options.get("shape", network.input_shape)
    try:
        events = read()
    except InputError as error:  # A shape without an axis for the polarities would add them up unasked.
        if "Pass shape=" not in str(error) or len(network.input_shape) == 2:
            raise
        return read(shape=shape)
    names = events.channels
    if names and all(name.isdecimal() and name not in (network.channels or ()) for name in names):
        with suppress(InputError):
            return read(shape=shape)
    if names and not (events.from_table or network.channels or network.input_shape == (1,)):
        raise InputError(
            f"The network's inputs have no names, and {path} gives its channels no order. "
            f"List them in the network's order, as in --channels '{','.join(names)}'."
        )
    return events


def _fitted(batch: "Events", names: tuple[str, ...] | None, network: "Network", path: Path) -> "ndarray":
    """The spikes of a file's `batch`, whose channels have these `names`, in the network's shape and order."""
    from snn_tsa.data import match_channels

    x = batch.spikes
    shape = network.input_shape
    if shape == (prod(x.shape[2:]),):
        x = x.reshape(*x.shape[:2], -1)
    inputs = network.channels
    if names and inputs and names != inputs:
        always_on = [name for name in inputs if name.lower() == "bias" and "bias" not in map(str.lower, names)]
        if always_on:
            warn(f"{path} has no channel {always_on[0]!r}, so that input spikes at every step.")
        named = replace(batch, spikes=x.swapaxes(1, 2), channels=names)
        x = match_channels(named, inputs, always_on=always_on).spikes.swapaxes(1, 2)
    if x.shape[2:] != shape:
        raise InputError(
            f"The network takes {shape} at each step, but {path} gives {x.shape[2:]}. The first axis is time, or with "
            "--static the batch. To add up both polarities of a camera, pass --read 'shape=[HEIGHT,WIDTH]'."
        )
    return x
