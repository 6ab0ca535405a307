"""Random layers in each scheme of quantisation, written with NumPy from their descriptions.

tests/checkpoints holds the same readers to the schemes' own tools."""

import json
from dataclasses import dataclass, field

import numpy as np
from formats import E4M3, from_bf16, save, to_bf16

FP4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@dataclass
class Layer:
    tensors: dict  # by the ends of their names
    values: np.ndarray  # n x k, or a stack of such
    config: dict = field(default_factory=dict)  # its quantization_config

    def named(self, stem):
        return {stem + ending: tensor for ending, tensor in self.tensors.items()}

    @property
    def nbytes(self):
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def save(self, folder, others=None):
        """As the layer "up", beside any other tensors."""
        return save_model(folder, self.named("up.") | (others or {}), self.config)


def save_model(folder, tensors, quantization=None, **config):
    if quantization:
        config["quantization_config"] = quantization
    (folder / "config.json").write_text(json.dumps(config))
    save(folder / "model.safetensors", tensors)
    return folder


def pack(codes, bits):
    """Each row becomes one stream of bits, from the low end of its first word."""
    stream = np.unpackbits(codes.astype(np.uint8)[..., None], -1, bits, "little")
    stream = stream.reshape(len(codes), -1)
    stream = np.pad(stream, [(0, 0), (0, -stream.shape[1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, 1, "little")).view(np.int32)


def spread(table, shape, block):
    """One entry of the table for each element of a matrix."""
    return table.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


class Integers:
    """Codes that count up from 0, with a scale and a zero point for each group."""

    def __init__(self, n, k, bits, group, symmetric, act_order=False, seed=0):
        random = np.random.default_rng([n, k, bits, seed])
        shape = (n, -(-k // group))
        self.codes = random.integers(0, 1 << bits, (n, k))
        self.zeros = random.integers(0, 1 << bits, shape)
        if symmetric:
            self.zeros[:] = 1 << (bits - 1)
        # Exact in both f16 and bf16.
        self.scales = from_bf16(to_bf16(random.uniform(0.001, 0.1, shape)))
        self.index = np.arange(k, dtype=np.int32) // group
        if act_order:
            random.shuffle(self.index)
        levels = np.float32(self.codes - self.zeros[:, self.index])
        self.values = levels * self.scales[:, self.index]


def gptq(n, k, bits=4, group=32, version=1, symmetric=False, **options):
    w = Integers(n, k, bits, group, symmetric, **options)
    zeros = pack(w.zeros.T, bits)
    if version == 1 and bits == 3:
        zeros = pack((w.zeros.T - 1) % 8, bits)
    elif version == 1:
        zeros -= pack(np.ones_like(w.zeros.T), bits)  # with borrows, as GPTQModel does it
    tensors = {
        "qweight": pack(w.codes, bits).T,
        "qzeros": zeros,
        "scales": w.scales.T.astype(np.float16),
        "g_idx": w.index,
    }
    config = {"quant_method": "gptq", "bits": bits, "group_size": group if group < k else -1}
    return Layer(tensors, w.values, config | ({"format": "gptq_v2"} if version == 2 else {}))


def awq(n, k, group=32, seed=0):
    w = Integers(n, k, 4, group, False, seed=seed)
    order = (np.arange(0, n, 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    tensors = {
        "qweight": pack(w.codes[order].T, 4),
        "qzeros": pack(w.zeros[order].T, 4),
        "scales": w.scales.T.astype(np.float16),
    }
    return Layer(tensors, w.values, {"quant_method": "awq", "version": "GEMM", "group_size": group})


def compressed_config(format_name, **weights):
    groups = {"group_0": {"weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format_name, "config_groups": groups}


def packed(n, k, bits=4, group=32, symmetric=True, act_order=False, seed=0):
    w = Integers(n, k, bits, group, symmetric, act_order, seed)
    tensors = {
        "weight_packed": pack(w.codes, bits),
        "weight_scale": to_bf16(w.scales),
        "weight_shape": np.int64([n, k]),
    }
    if not symmetric:
        tensors["weight_zero_point"] = pack(w.zeros.T, bits).T
    if act_order:
        tensors["weight_g_idx"] = w.index
    config = compressed_config("pack-quantized", num_bits=bits, group_size=group)
    return Layer(tensors, w.values, config)


def int8(n, k, group=None, symmetric=True, seed=0):
    w = Integers(n, k, 8, group or k, symmetric, seed=seed)
    tensors = {"weight": np.int8(w.codes - 128), "weight_scale": w.scales}
    if not symmetric:
        tensors["weight_zero_point"] = np.int8(w.zeros - 128)
    return Layer(tensors, w.values, compressed_config("int-quantized", group_size=group))


def from_e4m3(codes):
    exponent, fraction = codes >> 3 & 15, (codes & 7) / 8
    size = np.where(exponent > 0, (1 + fraction) * 2.0**exponent, 2 * fraction) / 128
    return np.float32(np.where(codes & 128, -size, size))


def fp8(shape, block, scale_name="weight_scale_inv", seed=0):
    random = np.random.default_rng([*shape, seed])
    codes = random.choice(np.uint8([code for code in range(256) if code & 127 != 127]), shape)
    grid = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    scales = np.float32(random.uniform(1e-4, 1e-3, grid))
    values = from_e4m3(codes) * spread(scales, shape, block)
    config = {"quant_method": "fp8"}
    if scale_name == "weight_scale_inv":
        config["weight_block_size"] = block
    return Layer({"weight": codes.view(E4M3), scale_name: scales}, values, config)


def mxfp4(shape):
    """As gpt-oss has its stacks."""
    random = np.random.default_rng(shape)
    codes = random.integers(0, 16, shape, np.uint8)
    exponents = random.integers(115, 130, (*shape[:-1], shape[-1] // 32), np.uint8)
    scales = spread(np.float32(2.0 ** (exponents - 127.0)), shape, (1, 32))
    blocks = (codes[..., ::2] | codes[..., 1::2] << 4).reshape(*exponents.shape, 16)
    values = np.concatenate([FP4, -FP4])[codes] * scales
    return Layer({"_blocks": blocks, "_scales": exponents}, values, {"quant_method": "mxfp4"})
