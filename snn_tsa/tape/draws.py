"""Random numbers for a model that asks for them. Each sample has a generator of its own, and none is global."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
FILLS = {"rand": aten.uniform_, "rand_like": aten.uniform_, "randn": aten.normal_, "randn_like": aten.normal_}
ELEMENTWISE = {"bernoulli", "poisson", "uniform", "normal", "exponential"}


class Generators:
    """Draws for a batch whose samples have these `seeds`. The last seed is for what belongs to no sample.

    A tensor with several axes of the batch's size has its samples on axis 1 if it has `time_first_axes` or more.
    """

    def __init__(self, seeds: Sequence[int], time_first_axes: float = float("inf")) -> None:
        self._batch = len(seeds) - 1
        self._time_first_axes = time_first_axes
        self._generator = cache(lambda sample, device: torch.Generator(device).manual_seed(int(seeds[sample])))

    def draw(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        """What torch's random `operation` gives for these arguments."""
        name = operation.__name__
        first = args[0]
        kwargs.pop("generator", None)
        if name in FILLS:
            empty = aten.empty_like if isinstance(first, Tensor) else aten.empty
            return self.draw(FILLS[name], empty(*args, **kwargs))
        shape = first.shape if isinstance(first, Tensor) and name.rstrip("_") in ELEMENTWISE else ()
        axes = [axis for axis, size in enumerate(shape[:2]) if size == self._batch]
        if not axes:
            device = first.device if isinstance(first, Tensor) else kwargs.get("device", "cpu")
            try:
                return operation(*args, **kwargs, generator=self._generator(-1, device))
            except RuntimeError:  # It takes no generator.
                return operation(*args, **kwargs)
        axis = axes[-1] if first.ndim >= self._time_first_axes else axes[0]
        parts = []
        for sample in range(self._batch):
            own = [arg.expand(shape).select(axis, sample).clone() if isinstance(arg, Tensor) else arg for arg in args]
            parts.append(operation(*own, **kwargs, generator=self._generator(sample, first.device)))
        drawn = torch.stack(parts, axis)
        return first.copy_(drawn) if name.endswith("_") else drawn
