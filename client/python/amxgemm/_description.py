"""Describes arrays to the library, as one weight or as the experts of a stack."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, get_args

from . import _library as c
from ._array import Array, dense, for_each_group, matrix
from ._errors import InvalidError, UnsupportedError
from ._library import DType, Layout


class Storage(TypedDict, total=False):
    """The keywords of `Client.register` that say what a weight is."""

    layout: Layout
    store_as: DType | None
    group_size: int | None
    scales: "Array | Sequence[Array] | None"
    zero_points: "Array | Sequence[Array] | None"
    group_index: "Array | Sequence[Array] | None"
    s4_columns: int | None
    bytes_of: DType | None
    activation_bits: int | None


class Described(NamedTuple):
    descriptions: "ctypes.Array[c.Description]"
    experts: int  # 0 unless it is a stack
    arrays: object  # that the descriptions point to


class Source(NamedTuple):
    """The arrays of one weight, or those of a stack. All but `data` may be None."""

    data: Any
    scales: Any
    zero_points: Any
    group_index: Any


def describe_all(
    data: object,
    name: str | None,
    flags: int,
    *,
    layout: Layout = "nk",
    store_as: DType | None = None,
    group_size: int | None = None,
    scales: object = None,
    zero_points: object = None,
    group_index: object = None,
    s4_columns: int | None = None,
    bytes_of: DType | None = None,
    activation_bits: int | None = None,
) -> Described:
    common = c.Description(
        struct_size=ctypes.sizeof(c.Description),
        name=None if name is None else c.name(name),
        layout=c.enumerator("layout", layout, c.LAYOUTS),
        store_as=c.enumerator("store_as", store_as, c.DTYPES),
        flags=flags,
        activation_bits=c.integer("activation_bits", activation_bits or 0, 64),
    )
    whole = Source(data, scales, zero_points, group_index)
    experts = split(whole)
    described = [
        describe(source, common, group_size, s4_columns, bytes_of) for source in experts or [whole]
    ]
    descriptions = (c.Description * len(described))(*(found for found, _ in described))
    return Described(descriptions, len(experts), (common, described))


def elements_in(size: int, dtype: DType) -> int:
    """Of a row of so many bytes."""
    if dtype not in c.BLOCKS:
        raise InvalidError(f"bytes_of is {dtype!r}, and can only be one of {', '.join(c.BLOCKS)}")
    elements, block_bytes = c.BLOCKS[dtype]
    if size % block_bytes:
        raise InvalidError(f"a row of {size} bytes is not whole {dtype} blocks of {block_bytes}")
    return size // block_bytes * elements


def default_group_size(store_as: DType | None) -> int:
    """Sixteen levels are too few for a whole channel."""
    return 32 if store_as == "s4" else 0


def split(whole: Source) -> list[Source]:
    """The experts of a stack; none if it is one weight."""
    if not isinstance(whole.data, Sequence) and getattr(whole.data, "ndim", 0) != 3:
        return []
    count = len(whole.data)
    if count == 0:
        raise InvalidError("data is empty, and a stack needs at least one expert")
    for what, table in whole._asdict().items():
        if table is not None and len(table) != count:
            raise InvalidError(f"{what} is for {len(table)} experts, and data has {count}")
    return [Source(*(None if part is None else part[e] for part in whole)) for e in range(count)]


def describe(
    source: Source,
    common: c.Description,
    group_size: int | None,
    s4_columns: int | None,
    bytes_of: DType | None,
) -> tuple[c.Description, Source]:
    """Completes a copy of `common`. Also returns the arrays that it points to."""
    data, scales, zero_points, group_index = source
    store_as = (None, *get_args(DType))[common.store_as]
    address, rows, columns, stride, dtype = matrix("data", data)
    if data.ndim != 2:
        raise InvalidError(
            f"data has the shape {tuple(data.shape)}, and needs two dimensions (a stack: three)"
        )
    if s4_columns is not None:
        if dtype not in ("s8", "u8") or columns != (s4_columns + 1) // 2:
            raise InvalidError(
                f"{s4_columns} s4 values need rows of {(s4_columns + 1) // 2} bytes, and data"
                f" has rows of {columns} {dtype}"
            )
        columns, stride, dtype = s4_columns, 2 * stride, "s4"
    if bytes_of is not None:
        if dtype != "u8":
            raise InvalidError(f"bytes_of needs data of u8, not {dtype}")
        dtype = bytes_of
        columns, stride = elements_in(columns, dtype), elements_in(stride, dtype)
    elif dtype == "u8":
        raise UnsupportedError("data is u8; say what its bytes are, with bytes_of or s4_columns")
    n, k = (columns, rows) if common.layout == c.LAYOUTS["kn"] else (rows, columns)
    if group_size is None:
        group_size = 0 if dtype == store_as else default_group_size(store_as)
        if group_size:  # the library has one group size, for what it is given and stores
            groups = math.ceil(k / group_size)
            scales = for_each_group("scales", scales, "f32", n, groups)
            zero_points = for_each_group("zero_points", zero_points, "s8", n, groups)
    groups = math.ceil(k / group_size) if group_size > 0 else 1

    found = c.Description.from_buffer_copy(common)
    found.data, found.n, found.k, found.ld, found.dtype = address, n, k, stride, c.DTYPES[dtype]
    found.group_size = c.integer("group_size", group_size, 64)
    found.scales = dense("scales", scales, "f32", n, groups)
    found.zero_points = dense("zero_points", zero_points, "s8", n, groups)
    found.group_index = dense("group_index", group_index, "s32", k)
    return found, Source(data, scales, zero_points, group_index)
