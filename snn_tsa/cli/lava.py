"""`snn-tsa lava`: set Lava up, run a saved network on it, and compare that run with the model's."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.errors import InputError
from snn_tsa.files import write_figure

app = typer.Typer(help="Run a network on Lava, the simulator for Loihi chips.", no_args_is_help=True)

Precision = Annotated[str, typer.Option(help="float, or fixed for Loihi's integer arithmetic.")]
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
    timeout: Timeout = 60,
    reading: shared.Reading,
) -> None:
    """Run a network on Lava, and save the spikes and membranes that come back."""
    import snn_tsa_lava

    shared.checked_out(out, [network, *(inputs or ())], ".h5", ".hdf5")
    job = jobs.job_of(network, inputs, reading)
    recording = snn_tsa_lava.run(
        *_batch(job),
        precision=precision,  # type: ignore[arg-type]
        timeout=timeout,
        **job.layout,
    )
    recording.save(out)
    print(recording)


@app.command()
@shared.reads_files
def compare(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    out: Annotated[Path | None, typer.Option(help="A picture of the first sample's two explanations.")] = None,
    as_json: shared.AsJson = False,
    precision: Precision = "fixed",
    method: Annotated[str, typer.Option(help="The method that explains both runs.")] = "path-s",
    timeout: Timeout = 60,
    *,
    reading: shared.Reading,
) -> None:
    """Report what changes when a network moves to Lava: decisions, spikes, weights and explanations."""
    import snn_tsa_lava

    shared.checked_out(out, [network, *(inputs or ())], *shared.PICTURES)
    job = jobs.job_of(network, inputs, reading)
    comparison = snn_tsa_lava.compare(
        *_batch(job),
        precision=precision,  # type: ignore[arg-type]
        method=method,
        timeout=timeout,
        **job.layout,
    )
    report = {key: value for key, value in vars(comparison).items() if key != "explanations"}
    print(json.dumps(report | {"fits_chip": comparison.fits_chip}, indent=2) if as_json else comparison)
    if out:
        write_figure(out, comparison.plot(**job.clock))


def _batch(job: jobs.Job) -> tuple[Any, Any]:
    """The Network, and its input."""
    if isinstance(job.model, snn_tsa.Recording):
        return job.model.network, job.model.inputs
    if len(set(job.at)) > 1:
        raise InputError("The inputs differ in length. Cut them to one with --start and --end, or --window.")
    return job.model, job.x
