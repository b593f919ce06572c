"""The large product that measures PyTorch's rate."""

from functools import cache

import torch
from worker import PRODUCT_SIDE

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_matrix = cache(lambda: torch.randn(PRODUCT_SIDE, PRODUCT_SIDE, device=_DEVICE))


def large_product() -> float:
    return float((_matrix() @ _matrix())[0, 0])
