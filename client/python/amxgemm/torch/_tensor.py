"""Tensors over memory that torch did not allocate."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from .._client import Client
from .._errors import InvalidError


def zeros(client: Client, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """`Client.zeros` for tensors, including those of bfloat16, which NumPy lacks."""
    if any(dim < 0 for dim in shape):
        raise InvalidError(f"the shape {tuple(shape)} has a negative dimension")
    return from_bytes(client.zeros(math.prod(shape) * dtype.itemsize, np.uint8), shape, dtype)


def from_bytes(data: NDArray[np.uint8], shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    if not data.size:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(data).view(dtype).view(shape)
