"""Copies of a user's model with all that it holds, so that a run never touches the original.

`copy.deepcopy` cannot do this. It fails on the state that training leaves, and does not look into functions.
"""

import copy
import inspect
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Path = tuple[Any, ...]
PLAIN = {type(None), bool, int, float, str}
LIBRARIES = {*sys.stdlib_module_names, "torch", "snntorch", "numpy"}
DEEPEST = 4
"""How far below a module its objects are followed. They may lead to a trainer, and from there to all the data."""


def parts_of(value: Any, depth: int) -> dict[Any, Any]:
    """What `value` refers to, by name or number. An object of a library, or one that lies too deep, is not opened."""
    if isinstance(value, dict):
        return value if depth < 2 * DEEPEST else {}
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value)) if depth < 2 * DEEPEST else {}
    if isinstance(value, nn.Module):
        return vars(value)
    if depth > DEEPEST:
        return {}
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, FunctionType):
        return _variables(value) if value.__globals__.get("__name__") not in LIBRARIES and _is_own(value) else {}
    opaque = isinstance(value, Enum | type | Tensor) or hasattr(type(value), "__del__")
    return (
        getattr(value, "__dict__", {})
        if isinstance(value, SimpleNamespace) or (_is_own(type(value)) and not opaque)
        else {}
    )


def _is_own(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] not in LIBRARIES


def _variables(function: FunctionType) -> dict[str, Any]:
    """The global variables that a function names, its default arguments, and its closure."""
    codes, found = [function.__code__], {"<defaults>": function.__defaults__}
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        found |= {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def walk(value: Any, path: Path = (), depth: int = 0, seen: set[int] | None = None) -> Iterator[tuple[Path, Any]]:
    """`value` and all that it holds, each with the names that lead to it."""
    seen = set() if seen is None else seen
    yield path, value
    if not isinstance(value, Tensor) and id(value) not in seen:
        seen.add(id(value))
        for key, part in list(parts_of(value, depth).items()):
            if type(part) not in PLAIN and not (isinstance(part, dict) and not part):
                yield from walk(part, (*path, key), 1 if isinstance(value, nn.Module) else depth + 1, seen)


class Copies(dict[int, Any]):
    """The copy of each object, by the original's `id`. Put an entry in beforehand to replace an object.

    A function is copied only if it leads to a module, and shares its other variables, such as a log, with the original.
    """

    def of_model(self, model: Any) -> Any:
        """The copy of a module, or of a function with all of its variables, since those may be its state."""
        return self._rebuilt(model, 0, shares=False)

    def of(self, value: Any, depth: int = 0) -> Any:
        if type(value) in PLAIN:
            return value
        if type(value) in (dict, OrderedDict) and not value:  # Each module has a dozen of these.
            return type(value)()
        if id(value) not in self:
            shares = isinstance(value, FunctionType | MethodType | partial)
            self[id(value)] = value if shares and not _has_module(value, depth) else self._rebuilt(value, depth, shares)
        return self[id(value)]

    def _rebuilt(self, value: Any, depth: int, shares: bool) -> Any:
        if isinstance(value, Tensor):
            clone = value.detach().clone()
            return nn.Parameter(clone, False) if isinstance(value, nn.Parameter) else clone
        if isinstance(value, torch.jit.ScriptModule):
            return copy.deepcopy(value)
        if isinstance(value, nn.Module):
            depth, self[id(value)] = 0, object.__new__(type(value))
        if not (parts := parts_of(value, depth)):
            return (
                copy.copy(value)
                if isinstance(value, dict | list | deque | set | np.ndarray) or _is_blank(value)
                else value
            )
        parts = {
            key: part if shares and not _has_module(part, depth + 1) else self.of(part, depth + 1)
            for key, part in list(parts.items())
        }
        if isinstance(value, FunctionType):
            return with_variables(value, parts)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, parts["self"])
        if isinstance(value, partial):
            return partial(parts["func"], *parts["args"], **parts["keywords"])
        if isinstance(value, tuple):
            known = type(value) is tuple or hasattr(value, "_make")
            return getattr(value, "_make", tuple)(parts.values()) if known else value
        result = self[id(value)] if isinstance(value, nn.Module) else copy.copy(value)
        target = result if isinstance(value, dict | list | deque) else vars(result)
        for key, part in parts.items():
            target[self.get(id(key), key) if isinstance(key, nn.Module) else key] = part
        if isinstance(result, nn.Module):  # Code that torch has compiled belongs to the original.
            target.pop("_compiled_call_impl", None)
            if "_orig_mod" in result._modules:
                target["forward"] = result._modules["_orig_mod"]
        return result


def _is_blank(value: Any) -> bool:
    """Whether `value` is an object of the user's own that has no attributes yet."""
    return getattr(value, "__dict__", None) == {} and not inspect.isroutine(value) and _is_own(type(value))


def _has_module(value: Any, depth: int) -> bool:
    return any(isinstance(part, nn.Module) for _, part in walk(value, depth=depth))


def with_variables(function: FunctionType, variables: dict[str, Any]) -> FunctionType:
    """A copy of `function` in which some `variables` have other values."""
    code, originals = function.__code__, _variables(function)
    changed = {name: value for name, value in variables.items() if value is not originals[name]}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(changed.pop(name)) if name in changed else cell for name, cell in cells)
    defaults = changed.pop("<defaults>", function.__defaults__)
    result = FunctionType(
        code, function.__globals__ | changed if changed else function.__globals__, None, defaults, closure
    )
    result.__kwdefaults__, result.__module__ = function.__kwdefaults__, function.__module__
    return result
