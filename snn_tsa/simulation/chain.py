"""A connection on a device: its operations over all steps at once, forward and backward."""

import torch
from torch import Tensor

from snn_tsa.network import Connection, Network
from snn_tsa.network.connections import Bias, MaxPool
from snn_tsa.network.graph import shapes_along
from snn_tsa.simulation.operations import prepare, to_winners
from snn_tsa.simulation.tensors import Device, delayed


class Chain:
    """All tensors are [time, batch, ...]."""

    def __init__(self, network: Network, connection: Connection, device: Device) -> None:
        self.connection = connection
        self._passes = [
            prepare(operation, shape, network.dtype, device)
            for operation, shape in zip(
                connection.operations, shapes_along(network, connection), strict=False
            )
        ]

    def forward(self, arriving: Tensor) -> Tensor:
        """The current that the signal `arriving` gives."""
        x = arriving.flatten(0, 1)
        for step in self._passes:
            x = step.forward(x)
        return x.unflatten(0, arriving.shape[:2])

    def current(self, sent: Tensor) -> Tensor:
        """The current that the source's signal gives, after the connection's delay."""
        if not self.connection.delay:
            return self.forward(sent)
        return delayed(self.forward(sent), self.forward(torch.zeros_like(sent[:1, :1]))[0])

    def contests(self, sent: Tensor) -> dict[int, Tensor]:
        """The input of each max pooling, by its place in the chain. `backward` needs it to find the winners."""
        pools = [i for i, step in enumerate(self._passes) if step.backward is None]
        if not pools:
            return {}
        x = (delayed(sent) if self.connection.delay else sent).flatten(0, 1)
        found = {}
        for i in range(pools[-1] + 1):
            if i in pools:
                found[i] = x.unflatten(0, sent.shape[:2])
            x = self._passes[i].forward(x) if i < pools[-1] else x
        return found

    def backward(
        self,
        gradient: Tensor,
        contests: dict[int, Tensor],
        *,
        share_ties: bool = True,
        bias_share: Tensor | None = None,
    ) -> Tensor:
        """From the gradient by the current to the gradient by the arriving signal.

        Each bias, times the gradient where it enters, is added to `bias_share` [batch] if that is given.
        """
        lead = gradient.shape[:2]
        g = gradient.flatten(0, 1)
        for i, operation in reversed(list(enumerate(self.connection.operations))):
            forward, backward = self._passes[i]
            if isinstance(operation, Bias) and bias_share is not None:
                total = g.unflatten(0, lead).sum(0)
                bias_share += (total * forward(total.new_zeros(()))).reshape(lead[1], -1).sum(1)
            if backward is None:
                assert isinstance(operation, MaxPool)
                g = to_winners(operation, contests[i].flatten(0, 1), g, share_ties=share_ties)
            else:
                g = backward(g)
        return g.unflatten(0, lead)
