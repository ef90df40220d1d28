"""From a Capture to a Network.

`steps` reads what one step of a layer computes, and `rules` makes a Neuron and its current of that. snnTorch's own
neurons are read in `neurons`. `connections` follows each current back to the layers that it comes from, and `network`
puts them together. `check` then holds that Network against runs of the model.
"""
