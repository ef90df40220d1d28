"""The `snn-tsa` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
import warnings
from typing import Any

from snn_tsa.cli.commands import app
from snn_tsa.errors import SnnTsaError


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake gives one line on standard error, and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            sys.exit(app(arguments, prog_name="snn-tsa", standalone_mode=False) or 0)
        except (SnnTsaError, OSError) as error:
            message = str(error)
            if "=" in message and "--" not in message:  # The library names a keyword.
                message += " Here name=value is --name value, or --read name=value if --help has no such option."
        except Exception as error:
            if not hasattr(error, "format_message"):  # Typer's usage errors have no public class.
                raise
            message = error.format_message()
    if message:
        print("error:", *message.split(), file=sys.stderr)
    sys.exit(2)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print("warning:", *str(message).split(), file=sys.stderr)
