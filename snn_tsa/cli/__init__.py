"""The `snn-tsa` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import re
import sys
import warnings
from typing import Any

import typer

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
        except typer.Abort:
            sys.exit(130)
        except (SnnTsaError, OSError) as error:
            message = _with_flags(str(error))
        except Exception as error:
            if not hasattr(error, "format_message"):  # Typer's usage errors have no public class.
                raise
            message = error.format_message()
    if message:
        print("error:", *message.split(), file=sys.stderr)
    sys.exit(2)


def _with_flags(message: str) -> str:
    """The library's message, and if it names a keyword, how to give that to a command."""
    if (keyword := re.search(r"\b([a-z_]+)=", message)) and "--" not in message:
        flag = keyword[1].replace("_", "-")
        return f"{message} Here that is --{flag}, or --read {keyword[0]}... if --help has no such option."
    return message


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print("warning:", *str(message).split(), file=sys.stderr)
