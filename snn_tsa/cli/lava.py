"""`snn-tsa lava`: set Lava up, run a saved network on it, and compare that run with the model's."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import snn_tsa
from snn_tsa.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from snn_tsa.network import Network

app = typer.Typer(help="Run a network on Lava, the simulator for Loihi chips.", no_args_is_help=True)

Saved = Annotated[Path, typer.Argument(help="A saved Network, or a saved Recording with its own input.")]
Inputs = Annotated[list[Path] | None, typer.Argument(help="Logs or event files, one sample each, or saved Recordings.")]
Precision = Annotated[str, typer.Option(help="float, or fixed for Loihi's integer arithmetic.")]
Step = Annotated[float | None, typer.Option(help="Seconds in a step of the input files.")]
Moment = Annotated[str | None, typer.Option(help="A date and time, or seconds, in the input files.")]
Timeout = Annotated[float, typer.Option(help="Seconds without progress after which to give up.")]


@app.command()
def setup() -> None:
    """Fetch Lava 0.10.0 into the cache, unless it is there or installed."""
    from snn_tsa_lava.installing import setup

    print(f"Lava is ready in {setup()}")


@app.command()
def run(
    network: Saved,
    inputs: Inputs = None,
    *,
    out: Annotated[Path, typer.Option(help="Where to save the Recording.")],
    precision: Precision = "float",
    step: Step = None,
    start: Moment = None,
    end: Moment = None,
    timeout: Timeout = 60,
) -> None:
    """Run a network on Lava, and save the spikes and membranes that come back."""
    import snn_tsa_lava

    recording = snn_tsa_lava.run(
        *_job(network, inputs, step, start, end),
        precision=precision,  # type: ignore[arg-type]
        timeout=timeout,
    )
    recording.save(out)
    print(recording)


@app.command()
def compare(
    network: Saved,
    inputs: Inputs = None,
    out: Annotated[Path | None, typer.Option(help="A picture of the first sample's two explanations.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Report as JSON.")] = False,
    precision: Precision = "fixed",
    method: Annotated[str, typer.Option(help="The method that explains both runs.")] = "path-s",
    step: Step = None,
    start: Moment = None,
    end: Moment = None,
    timeout: Timeout = 60,
) -> None:
    """Report what changes when a network moves to Lava: decisions, spikes, weights and explanations."""
    import snn_tsa_lava
    from matplotlib.backend_bases import FigureCanvasBase

    if out and out.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"--out must name a picture, such as a .png, .svg or .pdf file, not {out}.")
    comparison = snn_tsa_lava.compare(
        *_job(network, inputs, step, start, end),
        precision=precision,  # type: ignore[arg-type]
        method=method,
        timeout=timeout,
    )
    report = {key: value for key, value in vars(comparison).items() if key != "explanations"}
    print(json.dumps(report | {"fits_chip": comparison.fits_chip}, indent=2) if as_json else comparison)
    if out:
        comparison.plot().savefig(out)


def _job(
    path: Path, files: list[Path] | None, step: float | None, start: str | None, end: str | None
) -> tuple["Network", "np.ndarray"]:
    import numpy as np

    saved = snn_tsa.load(path)
    network = saved.network if isinstance(saved, snn_tsa.Recording) else saved
    if not isinstance(network, snn_tsa.Network):
        raise InputError(f"{path} must hold a Network or a Recording, not {type(saved).__name__}.")
    if not files and saved is network:
        raise InputError(f"{path} holds a Network, so an input file must follow it.")
    span = {"step": step, "start": _moment(start), "end": _moment(end)}
    batches = [_samples(file, network, span) for file in files or [path]]
    if len({len(batch) for batch in batches}) > 1:
        raise InputError("The inputs differ in length. Cut them to one span with --start and --end.")
    return network, np.concatenate(batches, 1)


def _samples(path: Path, network: "Network", span: dict[str, Any]) -> "np.ndarray":
    """The input [time, batch, ...] that one file holds."""
    from math import prod

    import h5py

    from snn_tsa.data.events import match_channels

    ours = False
    with suppress(OSError), h5py.File(path) as file:
        ours = "format_version" in file.attrs
    if ours:
        saved = snn_tsa.load(path)
        if not isinstance(saved, snn_tsa.Recording) or any(value is not None for value in span.values()):
            raise InputError(f"As an input, {path} must hold a Recording, and it takes no --step, --start or --end.")
        if network.channels and saved.network.channels not in (None, network.channels):
            raise InputError(f"{path} was recorded with other channels than the network's.")
        x = saved.inputs
    else:
        events = snn_tsa.read_events(path, **span)
        if network.channels and events.channels:
            absent = {"bias"} - {name.lower() for name in events.channels}
            always_on = [name for name in network.channels if name.lower() in absent]
            events = match_channels(events, network.channels, always_on=always_on)
        x = events.spikes if events.spikes.shape[2:] == network.input_shape else events.spikes[:, None]
    if network.input_shape not in (x.shape[2:], (prod(x.shape[2:]),)):
        raise InputError(f"The network takes {network.input_shape} at each step, but {path} gives {x.shape[2:]}.")
    return x.reshape(*x.shape[:2], *network.input_shape)


def _moment(text: str | None) -> float | str | None:
    with suppress(ValueError):
        return None if text is None else float(text)
    return text
