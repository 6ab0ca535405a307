"""Finds the matrix in a NumPy array or a torch tensor, without copying it or importing torch."""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError
from ._library import DType

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "NDArray[Any] | torch.Tensor"

_NAMES: dict[str, DType] = {
    "float32": "f32",
    "bfloat16": "bf16",
    "float16": "f16",
    "int8": "s8",
    "uint8": "u8",
    "int32": "s32",
    "float8_e4m3fn": "fp8",
}


class Matrix(NamedTuple):
    """An array's last dimension makes the columns, and all the others the rows."""

    address: int
    rows: int
    columns: int
    stride: int  # elements from one row to the next
    dtype: DType


@functools.cache
def dtype_name(what: str, dtype: object) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in _NAMES:
        raise InvalidError(f"{what} is {name}, which is not one of {', '.join(_NAMES)}")
    return _NAMES[name]


def matrix(what: str, array: Array, *, written: bool = False) -> Matrix:
    if isinstance(array, np.ndarray):
        if written and not array.flags.writeable:
            raise InvalidError(f"{what} is read-only")
        address, strides, unit = array.ctypes.data, array.strides, array.itemsize
    else:
        check_tensor(what, array)
        if array.is_neg():
            raise InvalidError(f"{what} is a view that negates its memory; pass its resolve_neg()")
        address, strides, unit = array.data_ptr(), array.stride(), 1
    dtype = dtype_name(what, array.dtype)
    return Matrix(address, *_flatten(what, array.shape, strides, unit), dtype)


def dense(what: str, array: "Array | None", dtype: DType, rows: int, columns: int = 1) -> int:
    """The address of an optional array that has no stride in C. One column may be a vector."""
    if array is None:
        return 0
    found = matrix(what, array)
    if found.dtype != dtype:
        raise InvalidError(f"{what} is {found.dtype}, not {dtype}")
    is_vector = columns == 1 and (found.rows, found.columns) == (1, rows)
    if not is_vector and (found.rows, found.columns) != (rows, columns):
        wanted = f"{rows} values" if columns == 1 else f"{rows} x {columns}"
        raise InvalidError(f"{what} has the shape {tuple(array.shape)}, and needs {wanted}")
    if found.stride != found.columns:
        raise InvalidError(f"{what} has gaps between its rows; pass a contiguous copy")
    return found.address


def for_each_group(
    what: str, array: "Array | None", dtype: DType, channels: int, groups: int
) -> "Array | None":
    """Repeats an optional array's one value for each channel, as channels x groups."""
    if array is None:
        return None
    dense(what, array, dtype, channels, 1)
    return array.reshape(-1)[np.arange(channels).repeat(groups)].reshape(channels, groups)


def result_for(a: Array, *last_dimensions: int) -> Array:
    """An array of a's kind for its product: of a's type if that is floating, and else of f32."""
    is_floating = matrix("a", a).dtype in ("f32", "bf16", "f16")
    shape = (*a.shape[:-1], *last_dimensions)
    if isinstance(a, np.ndarray):
        return np.empty(shape, a.dtype if is_floating else np.float32)
    return a.new_empty(shape, dtype=a.dtype if is_floating else sys.modules["torch"].float32)


def check_tensor(what: str, tensor: "torch.Tensor") -> None:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        raise InvalidError(f"{what} is a {type(tensor).__name__}, not a NumPy array or a tensor")
    if not tensor.is_cpu:
        raise InvalidError(f"{what} is on the device {tensor.device}, not the CPU")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InvalidError(f"{what} requires a gradient, and amxgemm has none; use torch.no_grad()")


def _flatten(
    what: str, shape: Sequence[int], strides: Sequence[int], unit: int
) -> tuple[int, int, int]:
    """Returns rows, columns and stride. `unit` is an element's size in the terms of `strides`."""
    if not shape:
        raise InvalidError(f"{what} is a scalar")
    rows, columns = 1, shape[-1]
    stride = columns * unit
    is_regular = columns == 1 or strides[-1] == unit
    for axis in range(len(shape) - 2, -1, -1):
        if shape[axis] > 1 and rows == 1:
            stride = strides[axis]
        elif shape[axis] > 1:
            is_regular = is_regular and strides[axis] == rows * stride
        rows *= shape[axis]
    if rows * columns == 0:
        return rows, columns, columns
    # Copying here would hide from an op what an earlier one of its list writes.
    if not is_regular or stride < columns * unit or stride % unit:
        raise InvalidError(
            f"{what} of shape {tuple(shape)} and strides {tuple(strides)} is not made of evenly"
            " spaced, contiguous rows; pass a contiguous copy"
        )
    return rows, columns, stride // unit
