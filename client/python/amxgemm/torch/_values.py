"""Reads the values of a model's entries as tensors, and compares tensors with them."""

import ctypes
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .._client import Client
from .._description import describe_all
from .._errors import UnsupportedError
from .._library import check, lib
from .._model import Model
from .._types import NAMES, to_bytes
from .._weight import Weight
from ._tensor import from_bytes

_BATCH_VALUES = 1 << 20


def read(client: Client, stored: Model, name: str, dtype: torch.dtype) -> Tensor:
    entry = stored.entries[name]
    if entry.kind == "tensor":
        if entry.type not in NAMES:
            raise UnsupportedError(f"{name} is {entry.type} in {stored.name!r}, which torch lacks")
        data = from_bytes(stored.read(name), entry.shape, getattr(torch, NAMES[entry.type]))
        return data.to(dtype)
    tensor = torch.empty(entry.shape, dtype=dtype, device="cpu")
    for ours, theirs in _batches(client, stored.weight(name), _by_channel(stored, name, tensor)):
        ours.copy_(theirs)
    return tensor


def holds(client: Client, stored: Model, name: str, tensor: Tensor) -> bool:
    """Whether the entry was made of this tensor's values, or gives them in this tensor's type."""
    tensor = tensor.detach()
    if stored.entries[name].kind == "tensor":
        return _equal(read(client, stored, name, tensor.dtype), tensor)
    if _would_make(client, stored, name, tensor):
        return True
    batches = _batches(client, stored.weight(name), _by_channel(stored, name, tensor))
    return all(_equal(theirs.to(ours.dtype), ours) for ours, theirs in batches)


def _would_make(client: Client, stored: Model, name: str, tensor: Tensor) -> bool:
    """By hashes, which is quick, and sees past quantising."""
    entry, weight = stored.entries[name], stored.weight(name)
    if entry.type not in ("F32", "BF16", "F16", "I8", "F8_E4M3"):
        return False
    given = tensor.to(getattr(torch, NAMES[entry.type])).contiguous()
    if given.dtype != tensor.dtype and not _equal(given.to(tensor.dtype), tensor):
        return False
    descriptions, experts, _arrays = describe_all(
        given, None, 0, layout=entry.layout, store_as=weight.dtype, group_size=weight.group_size
    )
    connection, content_hash = client._connection(), ctypes.create_string_buffer(16)
    check(lib.amxgemm_hash(connection.handle, descriptions, experts, content_hash))
    return content_hash.raw == weight.content_hash


def _by_channel(stored: Model, name: str, tensor: Tensor) -> Tensor:
    """A view of experts x n x k."""
    stack = tensor.view(1, *tensor.shape) if tensor.ndim == 2 else tensor
    return stack.mT if stored.entries[name].layout == "kn" else stack


def _batches(client: Client, weight: Weight, stack: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Some channels of the stack, and the same ones of the weight as f32."""
    step = max(_BATCH_VALUES // weight.k, 1)
    for e, expert in enumerate(stack):
        for first in range(0, weight.n, step):
            ours = expert[first : first + step]
            rows = np.arange(len(ours)) + e * weight.n + first
            yield ours, torch.from_numpy(client.read_rows(weight, rows))


def _equal(a: Tensor, b: Tensor) -> bool:
    """A NaN equals itself, and 0 equals -0."""
    return torch.equal(a, b) or np.array_equal(to_bytes(a), to_bytes(b))
