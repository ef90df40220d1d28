"""`snn-tsa timing`."""

from pathlib import Path
from typing import Annotated

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.files import write_figure, write_text


@shared.reads_files
def timing(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    labels: shared.Labels = None,
    readout: shared.Readout = "auto",
    task: shared.Task = "auto",
    seed: Annotated[int, typer.Option(help="For the shuffling.")] = 0,
    out: Annotated[Path | None, typer.Option(help="A .csv table or .png, .pdf, .svg plot.")] = None,
    as_json: shared.AsJson = False,
    *,
    reading: shared.Reading,
) -> None:
    """Test how many steps a network needs, how far back it looks, and whether it uses timing or only rates.

    \b
    Examples:
      snn-tsa timing net.h5 batch.npy --labels labels.npy --out timing.png
      snn-tsa timing net.h5 log.csv --window 200 --json
    """
    ending = shared.checked_out(out, [network, *(inputs or ())], ".csv", *shared.PICTURES)
    job = jobs.job_of(network, inputs, reading)
    if job.x is not None:
        job.check_one_length()
    truth = jobs.labels_in(labels, job.network.classes)
    result = snn_tsa.timing(job.model, job.x, truth, readout=readout, task=task, seed=seed, **job.layout)
    print(result.table.to_json(orient="records", indent=2) if as_json else result)
    if out and ending == ".csv":
        write_text(out, result.table.to_csv(index=False))
    elif out:
        write_figure(out, result.plot())
