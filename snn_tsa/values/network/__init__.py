"""What a model is: layers, neuron rules, connections and their operations. Plain NumPy data."""

from snn_tsa.values.network.graph import INPUT, Connection, Layer, Network, Scaling
from snn_tsa.values.network.neurons import Neuron, State

__all__ = ["INPUT", "Connection", "Layer", "Network", "Neuron", "Scaling", "State"]
