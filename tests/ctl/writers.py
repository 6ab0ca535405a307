"""Saves files with the formats' own packages, as users do."""

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType


def noise(rows, columns, seed=0):
    """Values that use all of f32's bits, and whose size differs from one block to the next."""
    random = np.random.default_rng([rows, columns, seed])
    sizes = 2.0 ** random.integers(-6, 3, (rows, columns // 32 + 1)).repeat(32, axis=1)
    return (random.standard_normal((rows, columns)) * sizes[:, :columns]).astype(np.float32)


class Encoded:
    """A GGUF tensor of any type."""

    def __init__(self, type_name, data):
        self.type = GGMLQuantizationType[type_name]
        self.data = data

    @classmethod
    def of(cls, type_name, values):
        return cls(type_name, gguf.quantize(values, GGMLQuantizationType[type_name]))

    @classmethod
    def random(cls, type_name, shape):
        """The package quantises to few types, but any bits with finite scales are a block."""
        kind = GGMLQuantizationType[type_name]
        elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        count = np.prod(shape) // elements
        blocks = np.random.default_rng(shape).integers(0, 256, (4 * count + 32, block_bytes), "u1")
        with np.errstate(all="ignore"):
            is_moderate = (np.abs(gguf.dequantize(blocks, kind)) < 2**20).all(axis=1)
        return cls(type_name, blocks[is_moderate][:count].reshape(*shape[:-1], -1))

    @property
    def values(self):
        return gguf.dequantize(self.data, self.type)


def save_gguf(path, tensors, prepare=None, **options):
    """A tensor is an array or Encoded. `prepare` gets the writer first, to add metadata."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if prepare:
        prepare(writer)
    for name, tensor in tensors.items():
        if isinstance(tensor, Encoded):
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def save_safetensors(path, tensors, metadata=None):
    """As safetensors.numpy.save_file, but with uint16 for the bf16 that NumPy lacks."""
    specs = {
        name: safetensors.TensorSpec(
            dtype="bfloat16" if array.dtype == np.uint16 else array.dtype.name,
            shape=array.shape,
            data_ptr=array.ctypes.data,
            data_len=array.nbytes,
        )
        for name, array in tensors.items()
    }
    safetensors.serialize_file(specs, path, metadata)
    return path
