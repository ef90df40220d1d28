"""A model's own operations: logged as it runs, and then followed back.

`log` keeps the operations. `flow` finds the spikes among them, and `layers` groups those. `rules` writes each
operation as a linear map, and `passes` carries slopes back through these maps. `exits` notices values that leave torch.
"""
