"""`snn-tsa reproduce`: the paper's tables and figures."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from snn_tsa.cli.options import AsJson


def reproduce(
    out: Annotated[Path, typer.Option(help="The folder to write the tables and figures into.")],
    data: Annotated[
        Path | None, typer.Option(help="A folder with uci-adl/ and tsa-paper/. Without it, both are downloaded.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Run a subset, in seconds instead of minutes.")] = False,
    as_json: AsJson = False,
) -> None:
    """Regenerate the paper's Tables III and IV and Figures 2 to 7, with our methods as further rows."""
    from snn_tsa.paper import reproduction

    results = reproduction.reproduce(out.expanduser(), data and data.expanduser(), quick=quick)
    print(results.to_json() if as_json else results)
    print(f"The tables and figures are in {out}", file=sys.stderr)
