"""The error for a model that no Network describes."""

from snn_tsa.errors import InputError, UnsupportedModelError


class UntraceableError(UnsupportedModelError):
    """The model runs, but no Network describes it. It can still be explained from its own operations."""

    def __str__(self) -> str:
        return f"{self.args[0]} So no Network describes this model. explain(model, x) and record work without one."


class MisfitError(UntraceableError, InputError):
    """A layer changed its batch, or was cleared halfway. Under a Recorder, that is a fault of the user's loop."""
