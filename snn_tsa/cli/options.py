"""The arguments and options that several commands share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

import snn_tsa
from snn_tsa.errors import InputError, SnnTsaError
from snn_tsa.files import check_writable

PICTURES = (".png", ".pdf", ".svg")


def _reading(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Reading the files", **more)


Saved = Annotated[Path, typer.Argument(help="A saved Network, a .nir graph, or a saved Recording with its own input.")]
Inputs = Annotated[list[Path] | None, typer.Argument(help="Logs, tables or event files, or saved Recordings.")]
AsJson = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Labels = Annotated[
    str | None, typer.Option(help="Each sample's true class or value, in a list or in a .npy file.", metavar="A,B,...")
]
Task = Annotated[str, typer.Option(help="auto, classes, multilabel or regression.")]
Readout = Annotated[str, typer.Option(help="auto, membrane, count, mean, max or first-spike.")]


def settings(pairs: list[str] | None, option: str) -> dict[str, Any]:
    """NAME=VALUE texts as keywords. A value is JSON, or else text."""
    found: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{option} takes NAME=VALUE, not {pair!r}.")
        name = name.replace("-", "_")
        found[name] = {"True": True, "False": False}.get(text, text)
        with suppress(ValueError):
            found[name] = json.loads(text)
    return found


def checked_out(out: Path | None, sources: list[Path], *endings: str) -> str | None:
    """The ending of `out`, once it is known that the work has a place, and that none of `sources` is lost to it."""
    if out and out.suffix.lower() not in endings:
        raise InputError(f"--out must end in {', '.join(endings)}, not {out.name!r}.")
    if out:
        check_writable(out.expanduser())
        check_not_an_input(out, sources)
    return out.suffix.lower() if out else None


def check_not_an_input(out: Path, sources: list[Path]) -> None:
    """Refuse to write a file that the command reads, under whatever name or link."""
    for source in sources:
        with suppress(OSError):  # One of the two does not exist.
            if out.expanduser().samefile(source.expanduser()):
                raise InputError(f"Writing {out} would overwrite the input {source}. Choose another --out.")


@dataclass(frozen=True)
class Reading:
    """The options that say how a command reads its files."""

    dt: Annotated[float | None, _reading("For a .nir graph: the seconds in a step, or 1 if it counts steps.")] = None
    reset: Annotated[str | None, _reading("For a .nir graph: how its neurons reset, zero or subtract.")] = None
    reset_delay: Annotated[bool | None, _reading("Whether that reset comes a step late, as in snnTorch.")] = None
    exporter: Annotated[str | None, _reading("For a .nir graph: the tool that wrote it, or nir for none.")] = None
    step: Annotated[float | None, _reading("Seconds in a step of the input files. By default the network's.")] = None
    start: Annotated[str | None, _reading("Where to start in the input files: a date and time, or seconds.")] = None
    end: Annotated[str | None, _reading("Where to end.")] = None
    read: Annotated[
        list[str] | None,
        _reading("Another option of read_events, such as dayfirst=true, time_unit=ms or item=3.", metavar="NAME=VALUE"),
    ] = None
    channels: Annotated[str | None, _reading("Names for the network's inputs, in its order.", metavar="A,B,...")] = None
    window: Annotated[int | None, _reading("Cut each input into samples of this many steps.", min=1)] = None
    static: Annotated[
        int | None, _reading("Each input is a static array of samples, shown for N steps.", min=1, metavar="N")
    ] = None

    @property
    def for_load(self) -> dict[str, Any]:
        """The keywords of `load` that the user gave."""
        names = list(signature(snn_tsa.load).parameters)[1:]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def for_events(self) -> dict[str, Any]:
        """The keywords of `read_events` that the user gave."""
        options = settings(self.read, "--read")
        for name in ("step", "start", "end"):
            if (value := getattr(self, name)) is not None:
                options[name] = value
                with suppress(ValueError):
                    options[name] = float(value)
        known = list(signature(snn_tsa.read_events).parameters)[1:]
        if unknown := [name for name in options if name not in known]:
            raise InputError(f"--read knows {', '.join(known)}, but not {unknown[0]}.")
        return options


@contextmanager
def naming_flags() -> Iterator[None]:
    """Add, to an error that names arguments of `load` or `read_events`, how to give them to a command."""
    try:
        yield
    except SnnTsaError as error:
        own = [field.name for field in fields(Reading)]
        known = [*signature(snn_tsa.load).parameters, *signature(snn_tsa.read_events).parameters]
        named = [name for name in known if re.search(rf"\b{name}=", str(error))]
        flags = [f"--{name.replace('_', '-')}" if name in own else f"--read {name}=..." for name in named]
        flags += ["--no-reset-delay"] * ("reset_delay" in named)
        raise type(error)(f"{error} Here that is {', '.join(flags)}" if flags else error) from None


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Reading`. It gets them together, as its argument `reading`."""
    shared = [option.replace(kind=option.KEYWORD_ONLY) for option in signature(Reading).parameters.values()]
    own = [option for option in signature(command).parameters.values() if option.name != "reading"]

    @wraps(command)
    def with_options(**given: Any) -> None:
        command(reading=Reading(**{option.name: given.pop(option.name) for option in shared}), **given)

    vars(with_options)["__signature__"] = Signature([*own, *shared])
    with_options.__annotations__ = {option.name: option.annotation for option in (*own, *shared)}
    return with_options
