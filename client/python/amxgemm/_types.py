"""The types of a model's tensors, which are spelt as safetensors spells them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._array import Array, check_tensor
from ._errors import UnsupportedError

# NumPy and torch have the same names for those that both have.
_IN_NUMPY = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "F32": "float32", "F64": "float64", "C64": "complex64", "C128": "complex128",
}  # fmt: skip
NAMES = _IN_NUMPY | {
    "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
_TYPES = {name: type_ for type_, name in NAMES.items()}


def type_of(what: str, array: Array) -> str:
    if isinstance(array, np.ndarray):
        name = array.dtype.name
    else:
        check_tensor(what, array)
        is_dense = array.layout == sys.modules["torch"].strided
        name = str(array.dtype if is_dense else array.layout).removeprefix("torch.")
    if name not in _TYPES:
        raise UnsupportedError(f"{what} is {name}, which a model cannot hold")
    return _TYPES[name]


def to_bytes(array: Array) -> NDArray[np.uint8]:
    """Little-endian and in row-major order; a view where the array is that already."""
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    if not array.numel():
        return np.empty(0, np.uint8)
    dense = array.detach().resolve_conj().resolve_neg().contiguous()
    return np.asarray(dense.as_strided([dense.numel()], [1]).view(sys.modules["torch"].uint8))


def to_array(data: NDArray[np.uint8], type_: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Of the types that NumPy lacks, BF16 is widened to float32, and the others stay bytes."""
    if type_ == "BF16":
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return data.view(_IN_NUMPY[type_]).reshape(shape) if type_ in _IN_NUMPY else data
