"""`snn-tsa inspect`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.cli.explain import report_of
from snn_tsa.errors import InputError
from snn_tsa.files import write_figure

if TYPE_CHECKING:
    from snn_tsa.data import Events
    from snn_tsa.values.network import Network
    from snn_tsa.values.recording import Recording


@shared.reads_files
def inspect(
    file: Annotated[Path, typer.Argument(help="Anything that snn_tsa saved, a .nir or netx file, or an input file.")],
    inputs: shared.Inputs = None,
    out: Annotated[
        Path | None, typer.Option(help="Save as .h5 or as a .html page, or plot as .png, .pdf or .svg.")
    ] = None,
    as_json: shared.AsJson = False,
    *,
    reading: shared.Reading,
) -> None:
    """Show what a file holds. Given a network and inputs, run it and show how each layer fires.

    \b
    Examples:
      snn-tsa inspect cnn.nir --dt 1
      snn-tsa inspect log.csv --step 60 --read dayfirst=true --json
      snn-tsa inspect net.h5 log.csv --out rasters.png
    """
    ending = shared.checked_out(out, [file, *(inputs or ())], ".h5", ".html", *shared.PICTURES)
    saved, clock = jobs.is_saved(file), {}
    value: Any
    if inputs:
        job = jobs.job_of(file, inputs, reading)
        job.check_one_length()
        value, clock = snn_tsa.record(job.network, job.x, **job.layout), job.clock
    elif reading.channels or reading.window or reading.static or (reading.for_events if saved else reading.for_load):
        raise InputError(f"Not all of these options apply to {file} alone. See --help.")
    else:
        value = jobs.loaded(file, reading) if saved else jobs.events_in(file, reading.for_events)
    if out and not hasattr(value, "plot" if ending in shared.PICTURES else "save"):
        raise InputError(f"For --out {out}, give a network and an input to run it on.")
    if out and ending not in shared.PICTURES:
        value.save(out)
    elif out:
        write_figure(out, value.plot(**clock))
    facts: dict[str, Any] = {"kind": type(value).__name__, **_facts(value)}
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    print(value)
    if isinstance(value, snn_tsa.Network):
        print(*(f"  {key}: {', '.join(facts[key])}\n" for key in ("channels", "classes") if facts[key]), sep="", end="")
    for name, total in facts.get("totals", {}).items():
        print(f"  {name if name.isprintable() else repr(name)}: {total:,.10g}")


def _facts(value: Any) -> dict[str, Any]:
    if isinstance(value, snn_tsa.Network):
        return _of_network(value)
    if isinstance(value, snn_tsa.Recording):
        return _of_recording(value)
    if isinstance(value, snn_tsa.Explanation):
        return report_of(value, 5)
    return _of_events(value) if hasattr(value, "spikes") else {"description": repr(value)}


def _of_network(network: "Network") -> dict[str, Any]:
    layers = {
        name: {
            "shape": layer.shape,
            "neuron": layer.neuron and str(layer.neuron),
            "from": [str(connection) for connection in network.connections if connection.target == name],
        }
        for name, layer in network.layers.items()
    }
    keys = ("input_shape", "readout", "channels", "classes", "step", "reset")
    return {key: getattr(network, key) for key in keys} | {"layers": layers}


def _of_recording(recording: "Recording") -> dict[str, Any]:
    steps, samples = recording.inputs.shape[:2]
    if recording.network is None:
        facts: dict[str, Any] = {
            "layers": {name: {"shape": values.shape[2:]} for name, values in recording.membranes.items()}
        }
    else:
        facts = _of_network(recording.network)
    for name, spikes in recording.spikes.items():
        count = int((spikes != 0).sum())
        facts["layers"][name] |= {"spikes": count, "firing_rate": count / spikes.size}
    return {"steps": steps, "samples": samples} | facts


def _of_events(events: "Events") -> dict[str, Any]:
    sums = events.spikes.sum(0, dtype="float64")
    totals = dict(zip(events.channels, sums.tolist(), strict=True)) if events.channels else {"all channels": sums.sum()}
    start = events.start.isoformat() if hasattr(events.start, "isoformat") else float(events.start)
    known = {"shape": events.spikes.shape, "start": start, "step": events.step, "label": events.label}
    return known | {"channels": events.channels, "totals": totals}
