"""What a torch module tells about itself before it runs."""

from itertools import chain

import torch
from torch import nn

from snn_tsa.capture.options import ReadoutOption
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.values.readouts import READOUTS


def check_model(model: nn.Module) -> None:
    for name, values in chain(model.named_parameters(), model.named_buffers()):
        if nn.parameter.is_lazy(values) or not values.is_floating_point() or not values.numel() or values.is_sparse:
            continue
        if values.element_size() < 4:
            raise UnsupportedModelError(f"{name!r} is {values.dtype}. Convert the model with model.float().")
        kind, extremes = name.rpartition(".")[2], torch.stack(values.detach().aminmax())
        may_be_infinite = kind == "threshold" or not isinstance(values, nn.Parameter)
        if kind not in ("mem", "syn", "spk") and (extremes.isnan() if may_be_infinite else ~extremes.isfinite()).any():
            raise InputError(f"The model's {name!r} holds NaN or infinity. Weights must be finite.")


def placement(model: nn.Module) -> tuple[torch.device, str]:
    """The device that the model is on, and the name of the float type that it computes in."""
    values = next((t for t in chain(model.parameters(), model.buffers()) if t.is_floating_point()), torch.zeros(()))
    return values.device, "float64" if values.dtype == torch.float64 else "float32"


def readout_for(model: nn.Module, readout: ReadoutOption) -> ReadoutOption:
    """The user's readout, or for "auto" the one that the model's own `readout` attribute names."""
    own = getattr(model, "readout", None)
    return own if readout == "auto" and isinstance(own, str) and own in READOUTS else readout


def own_names(model: nn.Module, attribute: str, count: int) -> tuple[str, ...] | None:
    """The model's `channels` or `classes` attribute, if it is a list of as many names as are needed."""
    names = getattr(model, attribute, None)
    fits = isinstance(names, list | tuple) and len(names) == count and all(isinstance(n, str) for n in names)
    return tuple(names) if fits and names else None
