"""amxgemm.h, as ctypes sees it. Every call releases the GIL."""

import ctypes
import operator
import struct
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from ._errors import BY_STATUS, InvalidError

DType = Literal[
    "f32", "bf16", "f16", "s8", "u8", "s32", "s4",
    "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k",
    "iq4_nl", "iq4_xs", "mxfp4", "fp8",
]  # fmt: skip
Layout = Literal["nk", "kn"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
Transport = Literal["socket", "ring"]
Kind = Literal["weight", "tensor", "metadata"]

DTYPES: dict[DType | None, int] = {name: i for i, name in enumerate((None, *get_args(DType)))}
LAYOUTS = {name: i for i, name in enumerate(get_args(Layout))}
ACTIVATIONS = {name: i for i, name in enumerate((None, *get_args(Activation)))}
TRANSPORTS = {name: i for i, name in enumerate((None, *get_args(Transport)))}
KINDS = {name: i for i, name in enumerate(get_args(Kind), 1)}
REPLACE, PUBLIC, TRANSIENT, EXTEND = 1, 2, 4, 8
MAX_RANK = 8
INTERLEAVED = 1

# The types that may be given as plain bytes: the elements of a block, and its bytes.
BLOCKS: dict[DType, tuple[int, int]] = {
    "fp8": (1, 1), "mxfp4": (32, 17), "iq4_nl": (32, 18), "iq4_xs": (256, 136),
    "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34),
    "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176),
    "q6_k": (256, 210),
}  # fmt: skip


class Options(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("priority", c_int32),
        ("transport", c_int),
        ("connect_timeout_ms", c_int64),
        ("stall_timeout_ms", c_int64),
    ]


class Description(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("data", c_void_p),
        ("n", c_int64),
        ("k", c_int64),
        ("ld", c_int64),
        ("dtype", c_int),
        ("layout", c_int),
        ("store_as", c_int),
        ("flags", c_uint32),
        ("group_size", c_int64),
        ("scales", c_void_p),
        ("zero_points", c_void_p),
        ("activation_bits", c_int64),
        ("group_index", c_void_p),
    ]


class Info(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("id", c_uint64),
        ("n", c_int64),
        ("k", c_int64),
        ("group_size", c_int64),
        ("packed_bytes", c_uint64),
        ("dtype", c_int),
        ("flags", c_uint32),
        ("content_hash", ctypes.c_uint8 * 16),
        ("activation_bits", c_int64),
        ("experts", c_int64),
    ]


class ModelDescription(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("prefix", c_char_p),
        ("flags", c_uint32),
        ("reserved", c_uint32),
    ]


class ModelInfo(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("prefix", c_char_p),
        ("version", c_uint64),
        ("entries", c_int64),
        ("bytes", c_uint64),
        ("flags", c_uint32),
        ("owner", c_uint32),
    ]


class Entry(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("kind", c_int),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("type", c_char_p),
        ("bytes", c_uint64),
        ("weight", c_uint64),
        ("layout", c_int),
        ("reserved", c_uint32),
    ]


Visitor = ctypes.CFUNCTYPE(c_int, ctypes.POINTER(ModelInfo), c_void_p)


class Route(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("per_row", c_int64),
        ("experts", c_void_p),
        ("ldexperts", c_int64),
        ("factors", c_void_p),
        ("ldfactors", c_int64),
        ("up", c_uint64),
        ("down", c_uint64),
        ("up_bias", c_void_p),
        ("down_bias", c_void_p),
        ("flags", c_uint32),
        ("limit", ctypes.c_float),
        ("slope", ctypes.c_float),
        ("up_offset", ctypes.c_float),
    ]


# amxgemm_op. One is made for every call, and packing is quicker than filling in a Structure.
OP = struct.Struct(
    "N"  # struct_size
    "ff"  # alpha, beta
    "Qq"  # weight, m
    "PqPq"  # a, lda, c, ldc
    "iiii"  # a_dtype, c_dtype, activation, a_zero_point
    "PPPq"  # a_scales, bias, mul, ldmul
    "P"  # routing
)

lib = ctypes.CDLL(str(Path(__file__).with_name("libamxgemm.abi3.so")))
lib.amxgemm_connect.argtypes = [c_char_p, c_void_p, c_void_p]
lib.amxgemm_disconnect.argtypes = [c_void_p]
lib.amxgemm_disconnect.restype = None
lib.amxgemm_alloc.argtypes = [c_void_p, c_size_t, c_void_p]
lib.amxgemm_free.argtypes = [c_void_p, c_void_p]
lib.amxgemm_register.argtypes = [c_void_p, c_void_p, c_void_p]
lib.amxgemm_register_stack.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p]
lib.amxgemm_lookup.argtypes = [c_void_p, c_char_p, c_void_p]
lib.amxgemm_unregister.argtypes = [c_void_p, c_uint64]
lib.amxgemm_read_rows.argtypes = [c_void_p, c_uint64, c_void_p, c_size_t, c_void_p]
lib.amxgemm_describe.argtypes = [c_void_p, c_uint64, c_void_p]
lib.amxgemm_hash.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p]
lib.amxgemm_draft_begin.argtypes = [c_void_p, c_void_p, c_void_p]
lib.amxgemm_draft_add_weight.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p]
lib.amxgemm_draft_add_held.argtypes = [c_void_p, c_void_p]
lib.amxgemm_draft_add_bytes.argtypes = [c_void_p, c_void_p, c_void_p]
lib.amxgemm_draft_publish.argtypes = [c_void_p, c_void_p]
lib.amxgemm_draft_discard.argtypes = [c_void_p]
lib.amxgemm_draft_discard.restype = None
lib.amxgemm_model_drop.argtypes = [c_void_p, c_char_p]
lib.amxgemm_model_list.argtypes = [c_void_p, Visitor, c_void_p]
lib.amxgemm_model_open.argtypes = [c_void_p, c_char_p, c_uint64, c_void_p]
lib.amxgemm_model_close.argtypes = [c_void_p]
lib.amxgemm_model_close.restype = None
lib.amxgemm_model_describe.argtypes = [c_void_p, c_void_p]
lib.amxgemm_model_entry.argtypes = [c_void_p, c_int64, c_void_p]
lib.amxgemm_model_read.argtypes = [c_void_p, c_char_p, c_uint64, c_size_t, c_void_p]
lib.amxgemm_matmul_list.argtypes = [c_void_p, c_char_p, c_size_t]
lib.amxgemm_submit.argtypes = [c_void_p, c_char_p, c_size_t, c_void_p]
lib.amxgemm_wait.argtypes = [c_void_p, c_uint64, c_int]
lib.amxgemm_wait_any.argtypes = [c_void_p, c_int, c_void_p]
lib.amxgemm_event_fd.argtypes = [c_void_p]
lib.amxgemm_cancel.argtypes = [c_void_p, c_uint64]
lib.amxgemm_last_error.restype = c_char_p

libc: Any = ctypes.CDLL(None, use_errno=True)

Choice = TypeVar("Choice")


def check(status: int) -> None:
    if status:
        raise BY_STATUS[status](lib.amxgemm_last_error().decode(errors="replace"))


def enumerator(what: str, value: Choice, choices: Mapping[Choice, int]) -> int:
    if value not in choices:
        raise InvalidError(f"{what} {value!r} is not one of {', '.join(map(repr, choices))}")
    return choices[value]


def integer(what: str, value: int, bits: int) -> int:
    """ctypes would drop the high bits without a word."""
    if not -(1 << bits - 1) <= operator.index(value) < 1 << bits - 1:
        raise InvalidError(f"{what} {value} does not fit in {bits} bits")
    return value


def string(what: str, value: bytes) -> bytes:
    """C would stop reading at a zero byte."""
    if b"\0" in value:
        raise InvalidError(f"{what} {value!r} contains a zero byte")
    return value


def name(value: str) -> bytes:
    return string("the name", value.encode())
