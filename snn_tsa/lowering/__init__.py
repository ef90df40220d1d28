"""From a Capture to a Network.

`connections` follows each layer's current back to the layers that it comes from, `neurons` reads each layer's rule,
and `network` puts them together. `check` then holds that Network against runs of the model.
"""
