"""What a model is: layers, neuron rules, connections and readouts. Plain NumPy data."""

from snn_tsa.network.connections import Connection
from snn_tsa.network.graph import INPUT, Layer, Network
from snn_tsa.network.neurons import Neuron, State

__all__ = ["INPUT", "Connection", "Layer", "Network", "Neuron", "State"]
