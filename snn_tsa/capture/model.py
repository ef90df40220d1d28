"""What a user's model holds, and copies of it. A model is a torch module, or a function that may call some."""

import copy
import inspect
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from enum import Enum
from functools import partial
from math import isfinite
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.capture.options import ReadoutOption
from snn_tsa.errors import InputError, UnsupportedModelError
from snn_tsa.tape.log import Tape
from snn_tsa.values.network.graph import Names
from snn_tsa.values.readouts import READOUTS

Modules = dict[str, nn.Module]
Weights = dict[str, Tensor]
"""Values for some of a model's parameters and buffers, by their names."""
Path = tuple[Any, ...]
"""The names and numbers that lead from a model to something that it holds."""
Contents = dict[Path, Any]
NUMBERS = {int, float}
PLAIN = {type(None), bool, str, *NUMBERS}
LIBRARIES = {*sys.stdlib_module_names, "torch", "snntorch", "numpy"}
DEEPEST = 4
"""How far below a module its objects are followed. They may lead to a trainer, and from there to all the data."""


def parts_of(value: Any, depth: int = 0) -> dict[Any, Any]:
    """What `value` refers to, by name or number. An object of a library, or one that lies too deep, is not opened."""
    if isinstance(value, dict | list | tuple | deque) and depth < 2 * DEEPEST:
        return value if isinstance(value, dict) else dict(enumerate(value))
    if isinstance(value, nn.Module):
        return vars(value)
    if depth > DEEPEST or isinstance(value, Enum | type | Tensor) or hasattr(type(value), "__del__"):
        return {}
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, FunctionType):
        return _variables(value) if value.__globals__.get("__name__") not in LIBRARIES and _is_own(value) else {}
    return getattr(value, "__dict__", {}) if isinstance(value, SimpleNamespace) or _is_own(type(value)) else {}


def _is_own(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] not in LIBRARIES


def _variables(function: FunctionType) -> dict[str, Any]:
    """The global variables that a function names, its default arguments, and its closure."""
    codes = [function.__code__]
    found = {"<defaults>": function.__defaults__}
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        found |= {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def contents_of(model: Any, depth: int = 0) -> Iterator[tuple[Path, Any]]:
    """The model and all the objects that it holds, with the numbers that are attributes of its modules."""
    opened = set()
    waiting = [(Path(), model, depth)]
    while waiting:
        path, value, depth = waiting.pop()
        yield path, value
        if type(value) in NUMBERS or id(value) in opened:
            continue
        opened.add(id(value))
        depth, skipped = (0, PLAIN - NUMBERS) if isinstance(value, nn.Module) else (depth, PLAIN)
        for key, part in reversed(list(parts_of(value, depth).items())):
            if type(part) not in skipped and not (isinstance(part, dict) and not part):
                waiting.append(((*path, key), part, depth + 1))


class Copies(dict[int, Any]):
    """The copy of each object, by the original's `id`. Put an entry in beforehand to replace an object.

    `copy.deepcopy` cannot do this. It fails on the state that training leaves, and does not look into functions.
    A function is copied only if it leads to a module, and shares its other variables, such as a log, with the original.
    """

    def of_model(self, model: Any) -> Any:
        """The copy of a module, or of a function with all of its variables, since those may be its state."""
        return self._rebuilt(model, 0, shares=False)

    def of(self, value: Any, depth: int = 0) -> Any:
        """The copy of `value`, which is made only once."""
        if type(value) in PLAIN:
            return value
        if type(value) in (dict, OrderedDict, set) and not value:  # Each module has a dozen of these.
            return type(value)()
        if id(value) not in self:
            shares = isinstance(value, FunctionType | MethodType | partial)
            self[id(value)] = value if shares and not _has_module(value, depth) else self._rebuilt(value, depth, shares)
        return self[id(value)]

    def _rebuilt(self, value: Any, depth: int, shares: bool) -> Any:
        """A new `value`, made of the copies of its parts. If it `shares`, only parts with modules are copied."""
        if isinstance(value, Tensor):
            clone = value.detach().clone()
            return nn.Parameter(clone, False) if isinstance(value, nn.Parameter) else clone
        if isinstance(value, torch.jit.ScriptModule):
            return copy.deepcopy(value)
        if isinstance(value, nn.Module):
            module = self[id(value)] = object.__new__(type(value))  # Its parts may refer back to it.
            attributes = vars(module)
            attributes |= {key: self.of(part, 1) for key, part in list(vars(value).items())}
            attributes.pop("_compiled_call_impl", None)  # Code that torch has compiled belongs to the original.
            if "_orig_mod" in dict(module.named_children()):
                attributes["forward"] = module._orig_mod
            return module
        parts = {
            key: part if shares and not _has_module(part, depth + 1) else self.of(part, depth + 1)
            for key, part in list(parts_of(value, depth).items())
        }
        is_container = isinstance(value, dict | list | deque)
        if not parts:
            return (
                copy.copy(value) if is_container or isinstance(value, set | np.ndarray) or _is_blank(value) else value
            )
        if isinstance(value, FunctionType):
            return with_variables(value, parts)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, parts["self"])
        if isinstance(value, partial):
            return partial(parts["func"], *parts["args"], **parts["keywords"])
        if isinstance(value, tuple):
            known = type(value) is tuple or hasattr(value, "_make")
            return getattr(value, "_make", tuple)(parts.values()) if known else value
        result = copy.copy(value)
        for key, part in parts.items():  # A module may be a key too.
            (result if is_container else vars(result))[self.get(id(key), key)] = part
        return result


def replacing(modules: Modules, weights: Weights | None) -> Copies:
    """Copies in which `weights` stand for the parameters of those names."""
    own = dict(tensors_of(modules)) if weights else {}
    return Copies({id(own[name]): nn.Parameter(values.clone(), False) for name, values in (weights or {}).items()})


def _is_blank(value: Any) -> bool:
    """Whether `value` is an object of the user's own that has no attributes yet."""
    return getattr(value, "__dict__", None) == {} and not inspect.isroutine(value) and _is_own(type(value))


def _has_module(value: Any, depth: int) -> bool:
    return any(isinstance(part, nn.Module) for _, part in contents_of(value, depth))


def with_variables(function: FunctionType, variables: dict[str, Any]) -> FunctionType:
    """A copy of `function` in which some `variables` have other values."""
    code = function.__code__
    originals = _variables(function)
    changed = {name: value for name, value in variables.items() if value is not originals[name]}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(changed.pop(name)) if name in changed else cell for name, cell in cells)
    defaults = changed.pop("<defaults>", function.__defaults__)
    result = FunctionType(
        code, function.__globals__ | changed if changed else function.__globals__, None, defaults, closure
    )
    result.__kwdefaults__ = function.__kwdefaults__
    result.__module__ = function.__module__
    return result


def modules_of(model: Any) -> Modules:
    """A model's modules by name. If a function calls several, their names begin with those of its variables."""
    if isinstance(model, nn.Module):
        return dict(nn.Module.named_modules(model))
    found = Modules()
    outermost = []
    seen = set[nn.Module]()
    for path, value in contents_of(model):
        if isinstance(value, nn.Module) and value not in seen:
            outermost.append(value)
            found.update(nn.Module.named_modules(value, seen, ".".join(map(str, path))))
    return modules_of(outermost[0]) if len(outermost) == 1 else found


def tensors_of(modules: Modules) -> Iterator[tuple[str, Tensor]]:
    """The parameters and buffers by name. Some frameworks give `parameters()` another meaning, so it is not asked."""
    for owner, module in modules.items():
        for name, values in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            if values is not None:
                yield f"{owner}.{name}".lstrip("."), values


def label(name: str, modules: Modules) -> str:
    """A module, as a message names it."""
    kind = f" ({type(modules[name]).__name__})" if name in modules else ""
    return f"{name!r}{kind}" if name else f"the model's forward{kind}"


def check_weights(modules: Modules) -> None:
    """Refuse weights that have no values yet, are in half precision, or are not finite."""
    for name, values in tensors_of(modules):
        if nn.parameter.is_lazy(values):
            raise InputError(f"The model's {name!r} has no values yet. Run the model once, or load its weights.")
        if not values.is_floating_point() or values.layout is not torch.strided:
            continue
        if values.element_size() < 4:
            raise UnsupportedModelError(f"{name!r} is {values.dtype}. Convert the model with model.float().")
        kind = name.rpartition(".")[2]
        if kind in ("mem", "syn", "spk") or isfinite(values.sum().item()):  # The first are snnTorch's state.
            continue
        if values.isnan().any() or (isinstance(values, nn.Parameter) and kind != "threshold"):
            raise InputError(f"The model's {name!r} holds NaN or infinity. Weights must be finite.")


def placement(model: Any) -> tuple[torch.device, str]:
    """The device that the model is on, and the name of the float type that it computes in."""
    tensors = list(tensors_of(modules_of(model))) or contents_of(model)
    floats = [values for _, values in tensors if isinstance(values, Tensor) and values.is_floating_point()]
    values = min(floats, key=lambda values: not isinstance(values, nn.Parameter), default=torch.zeros(()))
    return values.device, "float64" if values.dtype == torch.float64 else "float32"


def readout_for(model: Any, readout: ReadoutOption) -> ReadoutOption:
    """The user's readout, or for "auto" the one that the model's own `readout` attribute names."""
    own = getattr(model, "readout", None)
    return own if readout == "auto" and isinstance(own, str) and own in READOUTS else readout


def own_names(model: Any, attribute: str, count: int) -> Names:
    """The model's `channels` or `classes` attribute, if it is a list of as many names as are needed."""
    names = getattr(model, attribute, None)
    fits = isinstance(names, list | tuple) and len(names) == count and all(isinstance(name, str) for name in names)
    return tuple(names) if fits else None  # type: ignore[arg-type]


def kind_of(module: object) -> str | None:
    """The name of the nearest snnTorch neuron class that `module` derives from, if there is one."""
    for cls in type(module).__mro__:
        if cls.__module__.startswith("snntorch._neurons") and cls.__name__ != "RecurrentOneToOne":
            return cls.__name__
    return None


def neurons_of(modules: Modules) -> dict[str, Any]:
    return {name: module for name, module in modules.items() if kind_of(module)}


def rounding_logged(modules: Modules, tape: Tape) -> ExitStack:
    """Let each `state_quant` be one operation on the tape. Its search for a level has no slope."""
    stack = ExitStack()
    for neuron in neurons_of(modules).values():
        attributes = neuron.__dict__
        if callable(quantize := attributes.get("state_quant")):
            attributes["state_quant"] = partial(tape.as_rounding, quantize)
            stack.callback(attributes.update, state_quant=quantize)
    return stack
