from tests.datasets.conftest import network

__all__ = ["network"]
