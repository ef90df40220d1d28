"""`snn-tsa check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.files import write_figure, write_text


@shared.reads_files
def check(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    labels: shared.Labels = None,
    readout: shared.Readout = "auto",
    task: shared.Task = "auto",
    out: Annotated[Path | None, typer.Option(help="A .csv table of the findings, or a .png, .pdf, .svg plot.")] = None,
    as_json: shared.AsJson = False,
    *,
    reading: shared.Reading,
) -> None:
    """Look for silent or saturated layers, input on the wrong scale, a short memory and outputs that tie.

    \b
    Examples:
      snn-tsa check net.h5 batch.npy --labels labels.npy
      snn-tsa check cnn.nir */*.bin --dt 1 --step 0.001 --end 0.3 --out checkup.png
    """
    ending = shared.checked_out(out, [network, *(inputs or ())], ".csv", *shared.PICTURES)
    job = jobs.job_of(network, inputs, reading)
    if job.x is not None:
        job.check_one_length()
    truth = jobs.labels_in(labels, job.network.classes)
    checkup = snn_tsa.check(job.model, job.x, truth, readout=readout, task=task, **job.layout)
    if out and ending == ".csv":
        write_text(out, checkup.findings.to_csv(index=False))
    elif out:
        write_figure(out, checkup.plot())
    tables = {name: json.loads(getattr(checkup, name).to_json(orient="records")) for name in ("findings", "layers")}
    print(json.dumps(tables | {"accuracy": checkup.accuracy, "notes": checkup.notes}, indent=2) if as_json else checkup)
