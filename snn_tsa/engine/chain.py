"""A connection on a device: its operations over all steps at once, forward and backward."""

import numpy as np
import torch
from torch import Tensor

from snn_tsa.engine.operations import prepare
from snn_tsa.engine.tensors import Device, array, delayed, full_precision
from snn_tsa.values.network import Connection, Network
from snn_tsa.values.network.graph import shapes_along
from snn_tsa.values.network.operations import Bias, Linear, Nonlinear, Reshape

Operands = dict[int, Tensor]
"""What each nonlinear operation of a chain was given, by its place in the chain. The way back needs it."""


class Chain:
    """A connection that is ready to run on [time, batch, ...] tensors."""

    def __init__(self, network: Network, connection: Connection, device: Device) -> None:
        self.connection = connection
        self.has_bias = any(isinstance(operation, Bias) for operation in connection.operations)
        self.is_affine = not any(isinstance(operation, Nonlinear) for operation in connection.operations)
        self._shapes = shapes_along(network, connection)
        self._passes = [
            prepare(operation, shape, network.dtype, device)
            for operation, shape in zip(connection.operations, self._shapes, strict=False)
        ]

    def forward(self, arriving: Tensor, operands: Operands | None = None) -> Tensor:
        """The current that the signal `arriving` gives. `operands` is filled, if it is given."""
        x, fresh = arriving.flatten(0, 1), False
        for i, (operation, step) in enumerate(zip(self.connection.operations, self._passes, strict=True)):
            if operands is not None and isinstance(operation, Nonlinear):
                operands[i] = x.unflatten(0, arriving.shape[:2])
            with full_precision(x):
                x = x.add_(step.forward(x.new_zeros(()))) if fresh and isinstance(operation, Bias) else step.forward(x)
            fresh = fresh or not isinstance(operation, Reshape)
        return x.unflatten(0, arriving.shape[:2])

    def current(self, sent: Tensor, operands: Operands | None = None) -> Tensor:
        """The current that the source's signal gives, after the connection's delay."""
        if not self.connection.delay:
            return self.forward(sent, operands)
        first = self.forward(torch.zeros_like(sent[:1, :1]))[0] if self.has_bias else 0.0
        return delayed(self.forward(sent, operands), first, self.connection.delay)

    def operands(self, arriving: Tensor) -> Operands:
        found: Operands = {}
        if not self.is_affine:
            self.forward(arriving, found)
        return found

    def backward(
        self,
        gradient: Tensor,
        operands: Operands,
        *,
        on_paths: bool = True,
        bias_share: np.ndarray | None = None,
        events: Tensor | None = None,
    ) -> Tensor:
        """From the gradient by the current to the gradient by the arriving signal.

        Each bias, times the gradient where it enters, is added to `bias_share` [batch] if that is given. Given the
        arriving signal as `events`, the result need only be right where that is nonzero.
        """
        operations, lead = self.connection.operations, gradient.shape[:2]
        first = next((i for i, operation in enumerate(operations) if not isinstance(operation, Reshape)), None)
        g = gradient.flatten(0, 1)
        for i, step in reversed(list(enumerate(self._passes))):
            if isinstance(operations[i], Bias) and bias_share is not None:
                total = g.unflatten(0, lead).sum(0)
                bias_share += array((total * step.forward(total.new_zeros(()))).reshape(lead[1], -1).sum(1))
            with full_precision(g):
                if step.on_paths:
                    g = (step.on_paths if on_paths else step.backward)(g, operands[i].flatten(0, 1))
                elif step.at_events and events is not None and i == first:
                    g = step.at_events(g, events.reshape(len(g), *self._shapes[i]))
                else:
                    shape = (len(g), *self._shapes[i])
                    g = step.backward(g, g.new_empty_strided(shape, [0] * len(shape)))
        return g.unflatten(0, lead)

    def as_feedback(self, like: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For a layer's own loop: its weights [neurons, neurons] or factors [1, neurons], and the biases."""
        silence = torch.zeros_like(like[:1, :1])
        matrices = [operation.weight.T for operation in self.connection.operations if isinstance(operation, Linear)]
        offset = array(self.forward(silence).flatten())
        weights = matrices[0] if matrices else array(self.backward(silence + 1, {})).reshape(1, -1)
        return np.array(weights, offset.dtype, order="C"), offset
