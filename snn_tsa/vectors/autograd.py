"""Torch modules and functions of tensors, and their gradients."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snn_tsa.vectors.slopes import nudge_for

BLOCK_CELLS = 1 << 18


class TorchCall:
    """Calls `model` in eval mode, with tensors like its own or else like `example`, and leaves it as it was."""

    def __init__(self, model: Any, shape: tuple[int, ...], example: Tensor | None) -> None:
        self._model, self._shape = model, shape
        own = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else ()
        like = next((t for t in chain(own, [example]) if t is not None and t.is_floating_point()), torch.zeros(()))
        self._dtype, self._device = like.dtype, like.device
        self.eps = torch.finfo(like.dtype).eps

    def blocks(self, x: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        size = max(1, BLOCK_CELLS // x.shape[1])
        for rows in (slice(start, start + size) for start in range(0, len(x), size)):
            yield rows, torch.tensor(x[rows], dtype=self._dtype, device=self._device)

    def __call__(self, x: Tensor) -> Any:
        with ExitStack() as stack:
            for module in self._model.modules() if isinstance(self._model, nn.Module) else ():
                stack.callback(setattr, module, "training", module.training)
                module.training = False
            return self._model(x.reshape(-1, *self._shape).clone())

    def plain(self, x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            found = [self(block) for _, block in self.blocks(x)]
        return np.concatenate([np.atleast_1d(_numbers(part)) for part in found])

    def differentiates(self, x: np.ndarray) -> bool:
        with torch.inference_mode(False), torch.enable_grad():
            block = next(self.blocks(x[:2]))[1].requires_grad_()
            try:
                return torch.autograd.grad(self(block).sum(), block)[0] is not None
            except (RuntimeError, TypeError, AttributeError):  # It leaves torch on the way, or detaches.
                return False


def _numbers(result: Any) -> Any:
    if not isinstance(result, Tensor):
        return result
    return (result.float() if result.dtype == torch.bfloat16 else result).detach().cpu().numpy()


@dataclass(frozen=True)
class Autograd:
    """The `Surface` of a call that torch can differentiate. `output` says what the call gives."""

    outputs: Callable[[np.ndarray], np.ndarray]
    call: TorchCall
    output: str

    def gradient(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """A gradient is zero if it is no larger than its change within the rounding of `x`."""
        jitter = 4 * self.call.eps * np.abs(x) * np.random.default_rng(0).uniform(0.5, 1, x.shape[1])
        found, *near = (self._exact(x + side * jitter, chosen) for side in (0, 1, -1))
        noise = np.min([np.abs(other - found).max(1) for other in near], axis=0)
        return np.where((np.abs(found).max(1) <= noise)[:, None], 0, np.where(np.isfinite(found), found, np.nan))

    def nudge(self, x: np.ndarray) -> np.ndarray:
        return nudge_for(x, self.call.eps)

    def _exact(self, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        found = np.empty_like(x)
        with torch.inference_mode(False), torch.enable_grad():
            for rows, block in self.call.blocks(x):
                y = self.call(block.requires_grad_()).reshape(len(block), -1).double()
                if self.output != "values" and y.shape[1] == 1:
                    y = torch.cat([0 * y if self.output == "logits" else 1 - y, y], 1)
                y = y.softmax(1) if self.output == "logits" else y
                found[rows] = _numbers(torch.autograd.grad(y, block, torch.tensor(chosen[rows]).to(y))[0])
        return found
