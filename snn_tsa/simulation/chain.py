"""A connection on a device: its operations over all steps at once, forward and backward."""

import numpy as np
import torch
from torch import Tensor

from snn_tsa.network import Connection, Network
from snn_tsa.network.connections import Bias, MaxPool, Reshape
from snn_tsa.network.graph import shapes_along
from snn_tsa.simulation.operations import prepare
from snn_tsa.simulation.pooling import to_winners
from snn_tsa.simulation.tensors import Device, array, delayed

Contests = dict[int, Tensor]
"""The input of each max pooling, by its place in the chain. The way back needs it to find the winners."""


class Chain:
    """All tensors are [time, batch, ...]."""

    def __init__(self, network: Network, connection: Connection, device: Device) -> None:
        self.connection = connection
        self.has_bias = any(isinstance(operation, Bias) for operation in connection.operations)
        self._shapes = shapes_along(network, connection)
        self._passes = [
            prepare(operation, shape, network.dtype, device)
            for operation, shape in zip(connection.operations, self._shapes, strict=False)
        ]

    def forward(self, arriving: Tensor, contests: Contests | None = None) -> Tensor:
        """The current that the signal `arriving` gives. The input of each max pooling is put in `contests`."""
        x, fresh = arriving.flatten(0, 1), False
        for i, (operation, step) in enumerate(zip(self.connection.operations, self._passes, strict=True)):
            if contests is not None and isinstance(operation, MaxPool):
                contests[i] = x.unflatten(0, arriving.shape[:2])
            x = x.add_(step.forward(x.new_zeros(()))) if fresh and isinstance(operation, Bias) else step.forward(x)
            fresh = fresh or not isinstance(operation, Reshape)
        return x.unflatten(0, arriving.shape[:2])

    def current(self, sent: Tensor, contests: Contests | None = None) -> Tensor:
        """The current that the source's signal gives, after the connection's delay."""
        if not self.connection.delay:
            return self.forward(sent, contests)
        first = self.forward(torch.zeros_like(sent[:1, :1]))[0] if self.has_bias else 0.0
        return delayed(self.forward(sent, contests), first)

    def contests(self, arriving: Tensor) -> Contests:
        found: Contests = {}
        if any(isinstance(operation, MaxPool) for operation in self.connection.operations):
            self.forward(arriving, found)
        return found

    def backward(
        self,
        gradient: Tensor,
        contests: Contests,
        *,
        share_ties: bool = True,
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
        for i, operation in reversed(list(enumerate(operations))):
            forward, backward, at_events = self._passes[i]
            if isinstance(operation, Bias) and bias_share is not None:
                total = g.unflatten(0, lead).sum(0)
                bias_share += array((total * forward(total.new_zeros(()))).reshape(lead[1], -1).sum(1))
            if backward is None:
                assert isinstance(operation, MaxPool)
                g = to_winners(operation, contests[i].flatten(0, 1), g, share_ties=share_ties)
            elif at_events and events is not None and i == first:
                g = at_events(g, events.reshape(len(g), *self._shapes[i]))
            else:
                g = backward(g)
        return g.unflatten(0, lead)
