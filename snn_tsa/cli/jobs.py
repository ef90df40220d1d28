"""A command's files: the options that say how to read them, and the one batch that they become."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from inspect import Signature, signature
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Argument, Option

import snn_tsa
from snn_tsa.errors import InputError, check_cells, warn

if TYPE_CHECKING:
    from numpy import ndarray

    from snn_tsa.data import Events
    from snn_tsa.values.network import Network

_reading = partial(Option, None, rich_help_panel="Reading the files")


def parsed(text: str) -> Any:
    """The JSON value or the number that a text spells, or else the text."""
    for parse in (json.loads, float):
        with suppress(ValueError):
            return parse(text)
    return {"True": True, "False": False}.get(text, text)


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
        return {name: value for name, value in vars(self).items() if value is not None and name in _keywords(function)}

    @property
    def for_events(self) -> dict[str, Any]:
        """All keywords of `read_events` that the user gave."""
        options = settings(self.read, "--read")
        known = _keywords(snn_tsa.read_events)
        if unknown := options.keys() - known:
            raise InputError(f"--read knows {', '.join(known)}, but not {min(unknown)}.")
        return options | self.flags_of(snn_tsa.read_events)

    def load(self, path: Path, beside: Path | None = None) -> Any:
        """What `path` holds. The options of `load` are not for a saved value `beside` a file of another tool."""
        own = [file.suffix.lower() in (".h5", ".hdf5") for file in (path, beside or path)]
        return snn_tsa.load(path, **{} if own == [True, False] else self.flags_of(snn_tsa.load))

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


def settings(pairs: list[str] | None, option: str) -> dict[str, Any]:
    """NAME=VALUE texts as keywords. A value is JSON, or else text."""
    found: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, not {pair!r}.")
        found[name.replace("-", "_")] = parsed(text)
    return found


def _keywords(function: Callable) -> list[str]:
    return list(signature(function).parameters)[1:]


@dataclass
class Job:
    """A command's network and its input.

    Attributes:
        model: The Network, or a Recording that brings its own input.
        input: The keywords of a call that give `x` and its layout.
        last: Each sample's last step.
        clock: The keywords that tell a plot each sample's time of step 0.
    """

    model: Any
    network: "Network"
    input: dict[str, Any]
    last: Any
    clock: dict[str, Any]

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
    return path.suffix.lower() in (".nir", ".net", ".h5", ".hdf5")


def note_reset(path: Path, network: "Network") -> None:
    """Say which reset was assumed for a NIR graph that records none."""
    if path.suffix.lower() == ".nir" and "reset=" in str(network.reset):
        print(f"note: the reset is {network.reset}".replace("reset=", "--reset"), file=sys.stderr)


def job_of(files: Files, *, any_lengths: bool = False, beside: Path | None = None) -> Job:
    """The network, and the input files as one batch. With `any_lengths`, shorter samples are filled up with silence.

    `beside` is as in `Files.load`.
    """
    import numpy as np
    import pandas as pd

    from snn_tsa.data.events import folded
    from snn_tsa.values.arguments import checked_names

    path, options, window, static = files.network, files.for_events, files.window, files.static
    saved = files.load(path, beside)
    network = saved.network if isinstance(saved, snn_tsa.Recording) else saved
    if not isinstance(network, snn_tsa.Network):
        raise InputError(f"{path} must hold a Network, or a Recording of a model that a Network describes.")
    note_reset(path, network)
    order = checked_names(listed(files.channels), network.input_shape[0], "--channels")
    if order and set(map(folded, order)) != set(map(folded, network.channels or ())):
        network = replace(network, channels=order)
    if not files.inputs:
        if isinstance(saved, snn_tsa.Network):
            raise InputError(f"{path} holds a Network, so an input file must follow it.")
        if options or window or static:
            raise InputError(f"{path} holds its own input, so the options for reading input files do not apply.")
        return Job(replace(saved, network=network), network, {}, -1, {})
    if static and (window or options.keys() - {"item"}):
        raise InputError(
            "A static input has no time, so --static goes with no --window, --step, --start or --end, "
            "and with no --read but item=."
        )

    samples, starts, steps = [], [], set()
    for path in files.inputs:
        x, names, dated = _input_in(path, network, options, static)

        # Put the channels in the network's order. A network without names takes those of the first file.
        if names and not network.channels and (len(names),) == network.input_shape:
            network = replace(network, channels=names)
        names = names or order
        if names and network.channels and names != network.channels:
            position = {folded(name): place for place, name in enumerate(names)}
            if sorted(position) != sorted(map(folded, network.channels)):
                raise InputError(f"{path} was recorded with other channels than the network's.")
            x = x[:, :, [position[folded(name)] for name in network.channels]]

        # Cut each sample into windows, and note the time at which each starts.
        total = len(x)
        length = window or total
        if total < length:
            raise InputError(f"{path} has {total} steps, fewer than --window {window}.")
        if rest := total % length:
            warn(f"The last {rest} steps of {path} do not fill a window, so they are left out.")
        for sample in x.swapaxes(0, 1):
            for first in range(0, total - rest, length):
                samples.append(sample[first : first + length])
                starts.append(dated and pd.Timestamp(dated.start) + pd.Timedelta(seconds=first * dated.step))
        if dated:
            steps.add(dated.step)

    lengths = np.array([static or len(sample) for sample in samples])
    if np.ptp(lengths) and not any_lengths:
        raise InputError("The inputs differ in length. Cut them to one with --start and --end, or --window.")
    check_cells(lengths.max() * len(samples) * prod(network.input_shape), "The inputs", "Pass fewer samples or steps.")
    if static:
        given = {"x": np.concatenate(samples), "time_axis": None, "steps": static}
    else:
        x = np.zeros((lengths.max(), len(samples), *network.input_shape), np.result_type(*{s.dtype for s in samples}))
        for row, sample in enumerate(samples):
            x[: len(sample), row] = sample
        given = {"x": x, "time_axis": 0}
    return Job(network, network, given, lengths - 1, {"start": starts, "step": steps.pop()} if len(steps) == 1 else {})


def _input_in(
    path: Path, network: "Network", options: dict[str, Any], static: int | None
) -> tuple["ndarray", tuple[str, ...] | None, "Events | None"]:
    """One file's input [time, batch, ...], the names of its channels, and its Events if those have a date.

    A `static` input has one step.
    """
    from snn_tsa.values.arguments import network_input

    shape = network.input_shape
    dated = None
    if static and path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"--static is for an array [batch, ...] in a .npy or .npz file, not for {path}.")
    if is_saved(path):
        saved = snn_tsa.load(path)
        if not isinstance(saved, snn_tsa.Recording) or options:
            raise InputError(f"As an input, {path} must hold a Recording, and it takes no options for reading.")
        x = saved.inputs
        names = saved.network.channels if saved.network else None
    else:
        events = _events_in(path, network, dict(options, kind="table", step=None) if static else options)
        x = events.spikes
        names = events.channels
        if static:
            x = x[None]
        elif network.traced_on and events.from_table and not names:  # It is laid out as for the model.
            axis, steps, _ = network.traced_on
            if axis is None:
                raise InputError(
                    f"The network's model takes a static input. If {path} holds such samples, pass --static {steps}."
                )
            x = network_input(network, x, axis)[0] if x.ndim == len(shape) + 2 else x[:, None]
        elif not events.from_table or x.shape[2:] != shape:
            x = x[:, None]
        if hasattr(events.start, "year") and x.shape[1] == 1:
            dated = events

    frame = x.shape[2:]
    if shape not in (frame, (prod(frame),)):
        raise InputError(
            f"The network takes {shape} at each step, but {path} gives {frame}. The first axis is time, or with "
            "--static the batch. To add up both polarities of a camera, pass --read 'shape=[HEIGHT,WIDTH]'."
        )
    return x.reshape(*x.shape[:2], *shape), names, dated


def _events_in(path: Path, network: "Network", options: dict[str, Any]) -> "Events":
    """A file's events in the network's steps, with named channels in the network's order."""
    from snn_tsa.data import match_channels

    options = {"step": network.step} | options
    read = partial(snn_tsa.read_events, path, **options)
    shape = options.get("shape", network.input_shape)
    inputs = network.channels or ()
    try:
        events = read()
    except InputError as error:  # A shape without an axis for the polarities would add them up unasked.
        if "Pass shape=" not in str(error) or len(network.input_shape) == 2:
            raise
        events = read(shape=shape)
    if events.channels and all(name.isdecimal() and name not in inputs for name in events.channels):
        with suppress(InputError):  # In a list of events, a number is a position among the inputs.
            events = read(shape=shape)

    names = events.channels
    if names and inputs:
        always_on = [name for name in inputs if name.lower() == "bias" and "bias" not in map(str.lower, names)]
        if always_on:
            warn(f"{path} has no channel {always_on[0]!r}, so that input spikes at every step.")
        return match_channels(events, inputs, always_on=always_on)
    if names and not events.from_table and network.input_shape != (1,):
        raise InputError(
            f"The network's inputs have no names, and {path} gives its channels no order. "
            f"List them in the network's order, as in --channels '{','.join(names)}'."
        )
    return events
