"""Writes and reads .safetensors without amxgemmctl's help, or any package but NumPy."""

import json
import struct

import numpy as np

INDEX_NAME = "model.safetensors.index.json"

# NumPy has no bf16, so an array of uint16 stands for one. Records of a byte stand for 8-bit floats.
E4M3, E5M2, E8M0 = (np.dtype([(name, "u1")]) for name in ("e4m3", "e5m2", "e8m0"))
DTYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "U32": "<u4",
    "F8_E4M3": E4M3,
    "F8_E5M2": E5M2,
    "F8_E8M0": E8M0,
    "I8": "i1",
    "U8": "u1",
    "BOOL": "?",
}
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def to_bf16(values):
    """Truncates."""
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def from_bf16(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def matrix(rows, columns, dtype=np.float32, seed=0):
    """Small whole numbers, whose products are exact in every type."""
    least = 0 if np.dtype(dtype).kind == "u" else -8
    return (
        np.random.default_rng([rows, columns, seed])
        .integers(least, 9, (rows, columns))
        .astype(dtype)
    )


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def frame(header, data=b""):
    """A file around any header, right or wrong. It is not padded, so the data is unaligned."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(tensors):
    header, data = {"__metadata__": {}}, bytearray()
    for name, array in tensors.items():
        end = len(data) + array.nbytes
        header[name] = entry(TYPE_NAMES[array.dtype], array.shape, len(data), end)
        data += array.tobytes()
    return frame(header, data)


def save(path, tensors):
    path.write_bytes(safetensors(tensors))
    return path


def read(path):
    """Maps a .safetensors file's tensors, of the types above."""
    file = np.memmap(path, np.uint8, "r")
    start = 8 + struct.unpack("<Q", file[:8])[0]
    return {
        name: file[start:][slice(*tensor["data_offsets"])]
        .view(DTYPES[tensor["dtype"]])
        .reshape(tensor["shape"])
        for name, tensor in json.loads(file[8:start].tobytes()).items()
        if name != "__metadata__" and tensor["dtype"] in DTYPES
    }
