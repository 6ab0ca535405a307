"""The operators that a shared weight serves without reading all of its values.

Each gives None for a case that it leaves to be done on the values.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._ops import ops
from ._products import FLOATING
from ._stored import stored_of
from ._weight import CPU, OPERATORS, ReadOnly, SharedWeight, aten, values_of


def _is_matrix(tensor: Tensor) -> bool:
    return isinstance(tensor, SharedWeight) and not tensor.form.is_stack


def _times(weight: SharedWeight, x: Tensor, bias: Tensor | None) -> Tensor:
    """x W^T + bias. For a range of channels, all are computed."""
    first, channels = weight.form.first, weight.form.channels
    n = weight.shape[-1 if weight.form.is_transposed else -2]
    is_fused = n == channels and (bias is None or bias.shape == (n,))
    out: Tensor = ops.linear(x, weight.handle, bias if is_fused else None, channels)
    if is_fused:
        return out
    out = out[..., first : first + n]
    return out.contiguous() if bias is None else out + bias


def _product(rank: int, a: Any, b: Any, bias: Any = None) -> Tensor | None:
    """PyTorch has the errors for operands that do not fit."""
    operands = [a, b] if bias is None else [a, b, bias]
    if not all(t.is_cpu and t.layout == torch.strided and not t.is_nested for t in operands):
        return None
    if not all(t.dtype == a.dtype for t in operands) or not a.ndim == b.ndim == rank:
        return None
    if a.shape[-1] != b.shape[-2] or a.shape[:-2] != b.shape[:-2]:
        return None
    if _is_matrix(b) and b.form.is_transposed:
        return _times(b, values_of(a), values_of(bias))
    if _is_matrix(a) and not a.form.is_transposed and bias is None:
        return _times(a, values_of(b).mT, None).mT.contiguous()
    return None


def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor | None:
    return _product(2, a, b, bias) if alpha == beta == 1 and bias.ndim < 2 else None


def _rows(weight: Any, indexes: Any) -> Tensor | None:
    is_table = isinstance(weight, SharedWeight) and weight.is_whole_matrix
    if not is_table or weight.form.is_transposed or indexes.dtype not in (torch.int32, torch.int64):
        return None
    rows: Tensor = ops.rows(weight.handle, indexes, weight.shape[1])
    return rows.to(weight.dtype)


def _index(weight: Any, indexes: Sequence[Tensor | None]) -> Tensor | None:
    rows = indexes[0]
    if len(indexes) != 1 or rows is None or rows.dtype not in (torch.int32, torch.int64):
        return None
    return _rows(weight, torch.where(rows < 0, rows + weight.shape[0], rows))


def _select(weight: Any, dim: int, index: int) -> Tensor | None:
    """One row of a table, or one expert."""
    if not isinstance(weight, SharedWeight) or dim != 0 or not -len(weight) <= index < len(weight):
        return None
    form, index = weight.form, index % len(weight)
    if not form.is_stack:
        row = _rows(weight, torch.tensor(index, device="cpu"))
        return None if row is None else ReadOnly(row)
    expert = form._replace(is_stack=False, first=index * form.channels + form.first)
    view = SharedWeight(weight.handle, expert, weight.dtype, weight.shape[1:], weight.stride()[1:])
    return ReadOnly(view.read())


def _alias(weight: Any) -> Tensor | None:
    if not isinstance(weight, SharedWeight):
        return None
    return SharedWeight(weight.handle, weight.form, weight.dtype, weight.shape, weight.stride())


def _convert(weight: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor | None:
    """Another floating type changes what products and reads give, and nothing that is stored."""
    stays = options.get("device") in (None, CPU)
    if not isinstance(weight, SharedWeight) or not stays or dtype == weight.dtype:
        return None
    if dtype not in FLOATING or not weight.is_contiguous():
        return None
    return SharedWeight(weight.handle, weight.form, dtype, weight.shape)


def _copy(weight: Any, source: Any, *_: object) -> Tensor | None:
    """A model may load its own state_dict."""
    if not (isinstance(weight, SharedWeight) and isinstance(source, SharedWeight)):
        return None
    ours, theirs = (
        (stored_of(t.handle).blocks, t.form, t.shape, t.dtype) for t in (weight, source)
    )
    return weight if ours == theirs else None


def _permute(weight: Any, dims: Sequence[int]) -> Tensor | None:
    rank = weight.ndim
    swapped = [*range(rank - 2), rank - 1, rank - 2]
    if not isinstance(weight, SharedWeight) or [d + rank if d < 0 else d for d in dims] != swapped:
        return None
    form = weight.form._replace(is_transposed=not weight.form.is_transposed)
    shape, strides = ([each[d] for d in swapped] for each in (weight.shape, weight.stride()))
    return SharedWeight(weight.handle, form, weight.dtype, shape, strides)


def _transpose(weight: Any, a: int, b: int) -> Tensor | None:
    rank = weight.ndim
    is_last_two = {d + rank if d < 0 else d for d in (a, b)} == {rank - 2, rank - 1}
    return _permute(weight, [*range(rank - 2), rank - 1, rank - 2]) if is_last_two else None


def _repeat(weight: Any, shape: Sequence[int], *_: object, **__: object) -> Tensor | None:
    """`matmul` expands a matrix to the other operand's batch, if that is not contiguous."""
    if not _is_matrix(weight) or weight.ndim != 2 or tuple(shape[-2:]) != weight.shape:
        return None
    if any(size < 0 for size in shape):
        return None
    strides = [0] * (len(shape) - 2) + list(weight.stride())
    return SharedWeight(weight.handle, weight.form, weight.dtype, shape, strides)


def _reshape(weight: Any, shape: Sequence[int], *_: object) -> Tensor | None:
    if not _is_matrix(weight) or math.prod(shape) != weight.numel():
        return None
    matrix = weight.shape[-2:], weight.stride()[-2:]
    return _repeat(SharedWeight(weight.handle, weight.form, weight.dtype, *matrix), shape)


def _slice(
    weight: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor | None:
    """Of channels, as for some rows of a table or one of attention's packed projections."""
    if not _is_matrix(weight) or weight.ndim != 2 or dim != int(weight.form.is_transposed):
        return None
    if step != 1 or not all(isinstance(bound, int | None) for bound in (start, end)):
        return None
    shape = list(weight.shape)
    channels = range(shape[dim])[start:end]
    shape[dim] = len(channels)
    form = weight.form._replace(first=weight.form.first + channels.start)
    return SharedWeight(weight.handle, form, weight.dtype, shape, weight.stride())


def _split(weight: Any, sizes: Sequence[int] | int, dim: int = 0) -> list[Tensor] | None:
    total = weight.shape[dim]
    if isinstance(sizes, int) and sizes > 0:
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)]
    if not isinstance(sizes, Sequence) or sum(sizes) != total or min(sizes, default=0) <= 0:
        return None
    ends = itertools.accumulate(sizes)
    pieces = [_slice(weight, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]
    return [piece for piece in pieces if piece is not None] or None


OPERATORS |= {
    aten.mm.default: lambda a, b: _product(2, a, b),
    aten.bmm.default: lambda a, b: _product(3, a, b),
    aten.addmm.default: _addmm,
    aten.embedding.default: lambda weight, indexes, *_: _rows(weight, indexes),
    aten.index_select.default: lambda w, dim, i: _rows(w, i) if dim == 0 and i.ndim == 1 else None,
    aten.index.Tensor: _index,
    aten.select.int: _select,
    aten.detach.default: _alias,
    aten.alias.default: _alias,
    aten._to_copy.default: _convert,
    aten.copy_.default: _copy,
    aten.t.default: lambda weight: _permute(weight, [1, 0]),
    aten.transpose.int: _transpose,
    aten.permute.default: _permute,
    aten.expand.default: _repeat,
    aten.view.default: _reshape,
    aten._reshape_alias.default: _reshape,
    aten.slice.Tensor: _slice,
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split,
}
