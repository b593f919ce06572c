import pytest

from tfscst import Transformer


def pytest_itemcollected(item):
    """Marks the Transformer's cases as slow, since tracing its gradients takes several seconds."""
    if hasattr(item, "callspec") and item.callspec.params.get("kind") is Transformer:
        item.add_marker(pytest.mark.slow)
