"""Keeps small tensors that stay in the process from holding the memory of weights that left it."""

from pathlib import Path

import torch
from torch import Tensor

from ._inventory import Part

# Workers share the pages of a larger tensor, through a fork or the checkpoint's mapping.
_LARGE_BYTES = 1 << 20


def release_checkpoint(parts: list[Part]) -> None:
    """Gives memory of its own to each that lies in a mapped file, or in a moved weight's storage.

    Two that overlap are left as they are, since a change to one must show in the other.
    """
    plain = [part for part in parts if _has_memory(part.tensor)]
    storages = {_storage_of(part.tensor) for part in plain if part.layout}
    mappings = _private_file_mappings()
    local = [(part, _span_of(part.tensor)) for part in plain if not part.layout]
    local.sort(key=lambda each: each[1].start)
    reach = 0
    for index, (part, span) in enumerate(local):
        is_last = index + 1 == len(local)
        is_alone = reach <= span.start and (is_last or span.stop <= local[index + 1][1].start)
        reach, tensor = max(reach, span.stop), part.tensor
        is_small = tensor.nbytes < _LARGE_BYTES and not part.is_quantised
        is_holding = _storage_of(tensor) in storages or any(span.start in m for m in mappings)
        if is_alone and is_small and is_holding:
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = tensor.detach().clone()


def _has_memory(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and tensor.is_cpu and not tensor.is_nested and tensor.numel() > 0


def _span_of(tensor: Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def _storage_of(tensor: Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _private_file_mappings() -> set[range]:
    """A shared mapping may be how processes talk to one another."""
    lines = map(bytes.split, Path("/proc/self/maps").read_bytes().splitlines())
    return {
        range(*(int(end, 16) for end in addresses.split(b"-")))
        for addresses, access, _, _, inode, *_ in lines
        if access in (b"rw-p", b"r--p") and inode != b"0"
    }
