"""All that snn_tsa uses of torch's private parts. `make test-oldest` and `make test-newest` show that they still hold.

torch has no public way to see operations at its dispatcher, to ask how one is defined, to tell whether a tensor was
written to, or to walk nested outputs. The public ways to a module's own tensors are too slow for every step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten  # noqa: F401

COMPOUND = torch._C.DispatchKey.CompositeImplicitAutograd


class DispatchMode(TorchDispatchMode):
    """While it is entered, every operation goes to its `__torch_dispatch__`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Spares the seconds that importing torch's compiler takes.


def schema_of(function: Any) -> Any:
    """The signature of one of torch's operations, which says what it writes to."""
    return function._schema


def is_compound(function: Any) -> bool:
    """Whether torch defines an operation by others, as it does `linear`."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), COMPOUND)


def by_its_parts(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a compound operation as those others."""
    return function._op_dk(COMPOUND, *args, **kwargs)


def writes_to(tensor: Tensor) -> int:
    """How often a tensor was changed in place."""
    return tensor._version


def buffers_of(module: nn.Module) -> dict[str, Any]:
    return module._buffers
