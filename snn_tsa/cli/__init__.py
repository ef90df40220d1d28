"""The `snn-tsa` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
import warnings
from typing import Annotated, Any

import typer

from snn_tsa import __version__
from snn_tsa.cli import check, compare, demo, evaluate, explain, inspect, lava, reproduce, timing, train
from snn_tsa.errors import SnnTsaError

app = typer.Typer(
    help="Explain why a spiking neural network decided as it did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(train.train)
app.command()(inspect.inspect)
app.command()(check.check)
app.command()(explain.explain)
app.command()(evaluate.evaluate)
app.command()(timing.timing)
app.command()(compare.compare)
app.command()(reproduce.reproduce)
app.add_typer(lava.app, name="lava")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"snn-tsa {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """The options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake gives one line on standard error, and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status = app(arguments, prog_name="snn-tsa", standalone_mode=False)
        except typer.Abort:
            status = 130
        except (SnnTsaError, OSError) as error:
            status = _refuse(str(error))
        except Exception as error:
            if not hasattr(error, "format_message"):  # Typer's usage errors have no public class.
                raise
            status = _refuse(error.format_message())
    sys.exit(status if isinstance(status, int) else 0)


def _refuse(message: str) -> int:
    if message:
        print("error:", *message.split(), file=sys.stderr)
    return 2


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print("warning:", *str(message).split(), file=sys.stderr)
