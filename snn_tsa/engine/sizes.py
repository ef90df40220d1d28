"""The gamma rule on a Network: a layer's current, and the summed size of the contributions to it, under autograd."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.engine.chain import on_device
from snn_tsa.engine.tensors import delayed, full_precision
from snn_tsa.values.network import INPUT, Connection, Network
from snn_tsa.values.network.graph import incoming
from snn_tsa.values.network.operations import Bias, MaxPool
from snn_tsa.values.network.spikes import gamma_slopes


def current_and_size(network: Network, name: str, sent: Callable[[Connection], Tensor]) -> tuple[Any, Any]:
    """Both are [time, batch, ...], as is what was `sent` into each connection.

    A contribution is the product of one of a connection's last weights and its input. Biases do not count.
    """
    current = size = 0
    for connection in incoming(network, name):
        if connection.source == INPUT or network.layers[connection.source].neuron:
            values = sent(connection)
            sizes = values.abs()
        else:  # It only sums other connections.
            values, sizes = current_and_size(network, connection.source, sent)
        lead = values.shape[:2]
        weighed = False
        values, sizes = (delayed(part, steps=connection.delay).flatten(0, 1) for part in (values, sizes))
        for operation in connection.operations:
            with full_precision(values):
                values, sizes = _after(on_device(operation, network.dtype, values.device), values, sizes, weighed)
            weighed |= operation.learned
        current = current + values.unflatten(0, lead)
        size = size + sizes.unflatten(0, lead)
    return current, size


@torch.inference_mode(False)
@torch.enable_grad()
def divided_slopes(
    network: Network, name: str, sent: Callable[[Connection], Tensor], d_currents: Tensor, gamma: float
) -> tuple[Tensor, dict[Connection, Tensor]]:
    """Divide the slopes by a layer's currents into those that go on as on paths, and the rest.

    The rest follows the sizes of the contributions, and is given as slopes by what was `sent` into each connection.
    """
    signals: dict[Connection, Tensor] = {}
    current, size = current_and_size(network, name, lambda c: signals.setdefault(c, sent(c).clone().requires_grad_()))
    on_current, on_size = gamma_slopes(current.detach(), size.detach(), gamma)
    rest = torch.autograd.grad(size, list(signals.values()), d_currents * on_size)
    return d_currents * on_current, dict(zip(signals, rest, strict=True))


def _after(operation: Any, values: Tensor, sizes: Tensor, weighed: bool) -> tuple[Tensor, Tensor]:
    """The result of an operation on `values`, and the sizes of the contributions in it.

    `weighed` says whether the values have passed weights.
    """
    if isinstance(operation, MaxPool):
        result, winners = torch.ops.aten.max_pool2d_with_indices(values, *operation.window, operation.ceil_mode)
        if not weighed:  # Tied spikes share, as on paths. A member of -1 is the padding.
            windows = F.pad(values.flatten(2), (0, 1), value=-torch.inf)[..., operation.members(values.shape[1:])]
            result = windows.amax(3).view_as(result)
        return result, sizes.flatten(2).gather(2, winners.flatten(2)).view_as(result)
    result = operation.forward(values)
    if operation.learned:
        vars(operation)["weight"] = operation.weight.abs()
        sizes = values.abs()
    return result, sizes if isinstance(operation, Bias) else operation.forward(sizes).abs()
