"""What a model tells about itself before it runs. It is a torch module, or a function that may call some."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from snn_tsa.capture.copies import walk
from snn_tsa.capture.options import ReadoutOption
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.values.readouts import READOUTS

Modules = dict[str, nn.Module]


def modules_of(model: Any) -> Modules:
    """A model's modules by name. If a function calls several, their names begin with those of its variables."""
    outermost, inner = {}, set()
    for path, value in [((), model)] if isinstance(model, nn.Module) else walk(model):
        if isinstance(value, nn.Module) and value not in inner:
            outermost[".".join(map(str, path))] = value
            inner |= {module for _, module in nn.Module.named_modules(value)}
    prefixes = [""] if len(outermost) == 1 else outermost
    named = (
        nn.Module.named_modules(root, prefix=name) for name, root in zip(prefixes, outermost.values(), strict=True)
    )
    return {name: module for each in named for name, module in each}


def tensors_of(modules: Modules) -> Iterator[tuple[str, Tensor]]:
    """The parameters and buffers by name. Some frameworks give `parameters()` another meaning, so it is not asked."""
    for owner, module in modules.items():
        for name, values in (*module._parameters.items(), *module._buffers.items()):
            if values is not None:
                yield f"{owner}.{name}".lstrip("."), values


def label(name: str, modules: Modules) -> str:
    """A module, as a message names it."""
    kind = f" ({type(modules[name]).__name__})" if name in modules else ""
    return f"{name!r}{kind}" if name else f"the model's forward{kind}"


def check_weights(modules: Modules) -> None:
    for name, values in tensors_of(modules):
        if nn.parameter.is_lazy(values):
            raise InputError(f"The model's {name!r} has no values yet. Run the model once, or load its weights.")
        if not values.is_floating_point() or not values.numel() or values.layout is not torch.strided:
            continue
        if values.element_size() < 4:
            raise UnsupportedModelError(f"{name!r} is {values.dtype}. Convert the model with model.float().")
        kind, extremes = name.rpartition(".")[2], torch.stack(values.detach().aminmax())
        may_be_infinite = kind == "threshold" or not isinstance(values, nn.Parameter)
        if kind not in ("mem", "syn", "spk") and (extremes.isnan() if may_be_infinite else ~extremes.isfinite()).any():
            raise InputError(f"The model's {name!r} holds NaN or infinity. Weights must be finite.")


def placement(model: Any) -> tuple[torch.device, str]:
    """The device that the model is on, and the name of the float type that it computes in."""
    tensors = [values for _, values in tensors_of(modules_of(model))] or [part for _, part in walk(model)]
    floats = [values for values in tensors if isinstance(values, Tensor) and values.is_floating_point()]
    values = min(floats, key=lambda values: not isinstance(values, nn.Parameter), default=torch.zeros(()))
    return values.device, "float64" if values.dtype == torch.float64 else "float32"


def readout_for(model: Any, readout: ReadoutOption) -> ReadoutOption:
    """The user's readout, or for "auto" the one that the model's own `readout` attribute names."""
    own = getattr(model, "readout", None)
    return own if readout == "auto" and isinstance(own, str) and own in READOUTS else readout


def own_names(model: Any, attribute: str, count: int) -> tuple[str, ...] | None:
    """The model's `channels` or `classes` attribute, if it is a list of as many names as are needed."""
    names = getattr(model, attribute, None)
    fits = isinstance(names, list | tuple) and len(names) == count and all(isinstance(n, str) for n in names)
    return tuple(names) if fits and names else None
