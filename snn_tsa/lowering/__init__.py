"""From a Capture to a Network.

`steps` reads what one step of a layer computes, and `equations` makes a Neuron and its current of that. snnTorch's own
neurons are read in `snntorch_neurons`. `routes` follows each current back to the layers that it comes from, and
`assembly` puts the Network together. `lowered` and the `recorder` then hold it against runs of the model.
"""
