"""`snn-tsa lava`: set Lava up, run a saved network on it, compare that run with the model's, and export it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.cli.compare import report_of
from snn_tsa.files import write_figure

app = typer.Typer(help="Run a network on Lava, the simulator for Loihi chips.", no_args_is_help=True)

Precision = Annotated[str, typer.Option(help="float, or fixed for Loihi's integer arithmetic.")]
Compact = Annotated[bool, typer.Option("--compact", help="One synapse of 8 bits for each weight, in place of two.")]
Approximate = Annotated[bool, typer.Option("--approximate", help="Change a rule that no stock process follows.")]
Headroom = Annotated[float, typer.Option(help="How many times the usual room each state gets in fixed point.")]
Timeout = Annotated[float, typer.Option(help="Seconds without progress after which to give up.")]


@app.command()
def setup() -> None:
    """Fetch Lava 0.10.0 into the cache, unless it is there or installed."""
    from snn_tsa_lava.installing import setup

    print(f"Lava is ready in {setup()}")


@app.command()
@shared.reads_files
def run(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    *,
    out: Annotated[Path, typer.Option(help="Where to save the Recording.")],
    precision: Precision = "float",
    compact: Compact = False,
    approximate: Approximate = False,
    headroom: Headroom = 1,
    timeout: Timeout = 60,
    reading: shared.Reading,
) -> None:
    """Run a network on Lava, and save the spikes and membranes that come back."""
    import snn_tsa_lava

    shared.checked_out(out, [network, *(inputs or ())], ".h5", ".hdf5")
    job = jobs.job_of(network, inputs, reading)
    model, x = _batch(job)
    mapping = _mapping(precision, compact, approximate, headroom)
    recording = snn_tsa_lava.run(model, x, timeout=timeout, **mapping, **job.layout)
    recording.save(out)
    print(recording)


@app.command()
@shared.reads_files
def compare(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    out: Annotated[Path | None, typer.Option(help="A picture of one sample: both runs, and where they part.")] = None,
    as_json: shared.AsJson = False,
    labels: shared.Labels = None,
    precision: Precision = "fixed",
    method: Annotated[str, typer.Option(help="The method that explains both runs.")] = "path-s",
    compact: Compact = False,
    approximate: Approximate = False,
    headroom: Headroom = 1,
    timeout: Timeout = 60,
    *,
    reading: shared.Reading,
) -> None:
    """Report what changes when a network moves to Lava, why, and whether a chip could run it."""
    import snn_tsa_lava

    shared.checked_out(out, [network, *(inputs or ())], *shared.PICTURES)
    job = jobs.job_of(network, inputs, reading)
    model, x = _batch(job)
    mapping = _mapping(precision, compact, approximate, headroom)
    truth = jobs.labels_in(labels, model.classes)
    comparison = snn_tsa_lava.compare(model, x, truth, method=method, timeout=timeout, **mapping, **job.layout)
    print(json.dumps(_report(comparison), indent=2) if as_json else comparison)
    if out:
        write_figure(out, comparison.plot(**job.clock))


@app.command()
@shared.reads_files
def export(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    *,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    precision: Precision = "fixed",
    compact: Compact = False,
    approximate: Approximate = False,
    headroom: Headroom = 1,
    reading: shared.Reading,
) -> None:
    """Write a folder with the network, its input if one is given, and a script that needs nothing but Lava."""
    import snn_tsa_lava
    from snn_tsa_lava.exporting import FILES

    for name in FILES:
        shared.check_not_an_input(out / name, [network, *(inputs or ())])
    saved, x, layout = jobs.loaded(network, reading), None, {}
    if inputs or isinstance(saved, snn_tsa.Recording):
        job = jobs.job_of(network, inputs, reading)
        (saved, x), layout = _batch(job), job.layout
    folder = snn_tsa_lava.export(saved, out, x=x, **_mapping(precision, compact, approximate, headroom), **layout)
    given = "input.npy" if x is None else folder / "input.npy"
    print(f"Where Lava is installed, run: python {folder / 'run.py'} {given} spikes.npz")
    for obstacle in json.loads((folder / "network.json").read_text())["chip_obstacles"]:
        print(f"It would not run on a chip: {obstacle}.")


def _report(comparison: Any) -> dict[str, Any]:
    return report_of(comparison) | {"causes": comparison.causes.to_dict("index"), "fits_chip": comparison.fits_chip}


def _mapping(precision: str, compact: bool, approximate: bool, headroom: float) -> dict[str, Any]:
    """The keywords that say how a network becomes Lava's processes."""
    return {"precision": precision, "compact": compact, "approximate": approximate, "headroom": headroom}


def _batch(job: jobs.Job) -> tuple[Any, Any]:
    """The Network, and its input."""
    if isinstance(job.model, snn_tsa.Recording):
        return job.model.network, job.model.inputs
    job.check_one_length()
    return job.model, job.x
