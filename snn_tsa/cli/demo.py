"""`snn-tsa demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the picture and the Explanation.")] = Path("out"),
    data: Annotated[
        Path | None,
        Option(
            metavar="FOLDER",
            help="Explain a real breakfast. The folder holds the UCI ADL files and the published adl/ weights, "
            "at its top or in uci-adl/ and tsa-paper/.",
        ),
    ] = None,
    download: Annotated[bool, Option("--download", help="Explain a real breakfast from downloaded data.")] = False,
) -> None:
    """Train a small network and explain one of its decisions. It needs no data and no network."""
    out.mkdir(parents=True, exist_ok=True)

    from snn_tsa.demo import breakfast, synthetic_decision

    print(*(breakfast(out, data) if data or download else synthetic_decision(out)), sep="\n")
