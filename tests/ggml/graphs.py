"""Enough of ggml, through ctypes, to run a graph as llama.cpp does: under ggml's scheduler."""

import ctypes
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p

import numpy as np
from places import BACKEND, LLAMA_BIN

TYPES = {np.dtype(np.float32): 0, np.dtype(np.int32): 26}
Q4_K = 12
USAGE_ANY, USAGE_WEIGHTS = 0, 1

library = ctypes.CDLL(str(LLAMA_BIN / "libggml.so"), ctypes.RTLD_GLOBAL)


class InitParams(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


def call(name, *arguments):
    """Integers go as 64 bits, which suits any narrower parameter too. So does the result."""
    function = getattr(library, f"ggml_{name}")
    function.restype = c_int64
    wrappers = {int: c_int64, float: c_float}
    return function(*(wrappers.get(type(value), lambda same: same)(value) for value in arguments))


def load_backend():
    assert call("backend_load", bytes(BACKEND))


class Graph:
    """Any other attribute makes a node: `graph.add(a, b)` is ggml_add. Shapes are NumPy's."""

    def __init__(self, device, usage=USAGE_WEIGHTS):
        self.backends = [call("backend_init_by_name", name, None) for name in (device, b"CPU")]
        self.context, self.weights = (call("init", InitParams(1 << 20, None, True)) for _ in "ab")
        self.graph = call("new_graph", self.context)
        self.usage, self.values, self.scheduler = usage, {}, None

    def __getattr__(self, name):
        return lambda *arguments: call(name, self.context, *arguments)

    def tensor(self, context, values):
        shape = (c_int64 * values.ndim)(*reversed(values.shape))
        tensor = call("new_tensor", context, TYPES[values.dtype], values.ndim, shape)
        self.values[tensor] = values
        return tensor

    def quantised_weight(self, kind, values):
        rows, width = values.shape
        blocks = np.empty(rows * call("row_size", kind, width), np.uint8)
        call("quantize_chunk", kind, values.ctypes.data, blocks.ctypes.data, 0, rows, width, None)
        tensor = call("new_tensor_2d", self.weights, kind, width, rows)
        self.values[tensor] = blocks
        return tensor

    def weight(self, values):
        return self.tensor(self.weights, values)

    def input(self, values):
        """A copy, since the allocator never reuses an input's memory, and should be tempted to."""
        tensor = self.tensor(self.context, values)
        call("set_input", tensor)
        return self.cont(tensor)

    def expand(self, node):
        call("build_forward_expand", self.graph, node)
        return node

    def set(self, tensor, values):
        call("backend_tensor_set", tensor, values.ctypes.data, 0, values.nbytes)

    def allocate(self, outputs):
        self.outputs = outputs
        for output in outputs:
            call("set_output", self.expand(output))
        self.buffer = call("backend_alloc_ctx_tensors", self.weights, self.backends[0])
        call("backend_buffer_set_usage", self.buffer, self.usage)
        backends = (c_void_p * 2)(*self.backends)
        self.scheduler = call("backend_sched_new", backends, None, 2, 2048, 0, 0)
        for output in outputs:
            call("backend_sched_set_tensor_backend", self.scheduler, output, self.backends[0])
        call("backend_sched_alloc_graph", self.scheduler, self.graph)
        for tensor, values in self.values.items():
            self.set(tensor, values)
        return self

    def compute(self):
        """Returns all the outputs, flattened."""
        assert call("backend_sched_graph_compute", self.scheduler, self.graph) & 0xFFFFFFFF == 0
        results = [np.empty(call("nelements", output), np.float32) for output in self.outputs]
        for output, result in zip(self.outputs, results, strict=True):
            call("backend_tensor_get", output, result.ctypes.data, 0, result.nbytes)
        return np.concatenate(results)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.scheduler:
            call("backend_sched_free", self.scheduler)
            call("backend_buffer_free", self.buffer)
        for backend in self.backends:
            call("backend_free", backend)
        for context in (self.context, self.weights):
            call("free", context)
