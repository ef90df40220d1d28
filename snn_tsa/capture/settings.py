"""The global settings and random generators, which are changed while a model runs and are then put back."""

import pickle
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import snntorch
import torch
from torch import nn
from torch.backends import cuda, cudnn, mha, mkldnn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from snn_tsa.capture.model import Modules, neurons_of


@contextmanager
def overridden(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while. One that has this value already may be another thread's to put back."""
    old = getattr(owner, name)
    with ExitStack() as undo:
        if old != value:
            undo.callback(setattr, owner, name, old)
            setattr(owner, name, value)
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Keep a GPU from rounding the factors of float32 products to 10 bits. torch 2.9 renamed the setting."""
    if hasattr(cudnn, "conv"):
        convolutions, name, exact = cudnn.conv, "fp32_precision", "ieee"
    else:
        convolutions, name, exact = cudnn, "allow_tf32", False  # type: ignore[assignment]
    with overridden(convolutions, name, exact), overridden(cuda.matmul, name, exact):
        yield


@contextmanager
def exact_floats() -> Iterator[None]:
    """Compute in each tensor's own type, without autocast or TF32. This holds for the whole of a public call."""
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        if torch.cuda.is_initialized():
            stack.enter_context(_without_tf32())
        yield


class _AsOnCpu(TorchFunctionMode):
    """Denies that a tensor is on a GPU. lava-dl then computes with torch, and not with kernels of its own."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return False if func == torch.Tensor.is_cuda.__get__ else func(*args, **kwargs or {})  # type: ignore[attr-defined]


@contextmanager
def plain_operations(modules: Modules, device: torch.device) -> Iterator[None]:
    """The settings under which a copy of a model runs. Fused kernels are off, since they hide their operations."""
    with ExitStack() as stack:
        # A forward that calls `snntorch.utils.reset` clears every neuron on this list.
        settings = [overridden(snntorch.SpikingNeuron, "instances", list(neurons_of(modules).values()))]
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        for module in modules.values():
            if isinstance(module, nn.RNNBase):
                settings += [overridden(library, "enabled", False) for library in (cudnn, mkldnn)]
            elif getattr(module, "backend", None) in ("cupy", "triton"):  # SpikingJelly before version 2
                settings.append(overridden(module, "backend", "torch"))
        if device.type != "cpu":
            settings += [_without_tf32(), sdpa_kernel(SDPBackend.MATH)]
            if any(type(module).__module__.startswith("lava.") for module in modules.values()):
                stack.enter_context(_AsOnCpu())
        for setting in settings:
            stack.enter_context(setting)
        yield


def _generators() -> list[torch.Generator]:
    """torch's global generators. Those of the GPUs exist once one of them is in use."""
    return [torch.default_generator, *torch.cuda.default_generators]


def random_state() -> bytes:
    """The state of all global generators, in a form that can be compared."""
    torchs = [generator.get_state().numpy() for generator in _generators()]
    return pickle.dumps((random.getstate(), np.random.get_state(), torchs))


def restore_random_state(state: bytes) -> None:
    python, numpy, torchs = pickle.loads(state)
    random.setstate(python)
    np.random.set_state(numpy)
    for generator, values in zip(_generators(), torchs, strict=False):
        generator.set_state(torch.from_numpy(values))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for code that can draw from no others, and put them back afterwards."""
    state = random_state()
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        for generator in _generators():
            generator.manual_seed(seed)
        yield
    finally:
        restore_random_state(state)
