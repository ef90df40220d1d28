"""The engine: a Network and an input give a Recording, and a pass back through it gives gradients.

`forward` and `backward` take a whole Network through its layers. They use a `chain` for each connection, and the loops
over time in `cells` and `adjoints` for each layer's neurons. `tangents` runs the pass back the other way, for streams.
"""
