"""What the numpy and safetensors packages save comes back from the daemon with the same values."""

import numpy as np
import pytest
import safetensors.numpy
from formats import from_bf16, to_bf16
from numpy.testing import assert_array_equal
from writers import noise, save_safetensors

N, K = 37, 70
ARRAYS = {
    "f32": noise(N, K),
    "f16": noise(N, K).astype(np.float16),
    "s8": np.arange(N * K).astype(np.int8).reshape(N, K),
}


@pytest.mark.parametrize("dtype", ARRAYS)
def test_numpy_save(ctl, dtype):
    w = ARRAYS[dtype]
    forms = {
        "plain": w,
        "fortran": np.asfortranarray(w),
        "swapped": w.astype(w.dtype.newbyteorder()),
        "strided": w.repeat(2, axis=1)[:, ::2],
    }
    for name, array in forms.items():
        ctl.load_array(name, array)
        assert ctl.weights()[name]["dtype"] == dtype
        assert_array_equal(ctl.read(name), w)


def test_safetensors_save_file(ctl, tmp_path):
    model = tmp_path / "model.safetensors"
    others = {"bias": noise(1, N)[0], "mask": np.ones((2, 2), bool), "step": np.array(7)}
    safetensors.numpy.save_file(ARRAYS | others, model, {"format": "pt", "note": "é\n"})
    assert "3 other tensors" in ctl.run("load", model).stdout
    assert {name: weight["dtype"] for name, weight in ctl.weights().items()} == {
        dtype: dtype for dtype in ARRAYS
    }
    for name, w in ARRAYS.items():
        assert_array_equal(ctl.read(name), w)


def test_safetensors_bfloat16(ctl, tmp_path):
    bits = to_bf16(noise(N, K))
    ctl.run("load", save_safetensors(tmp_path / "model.safetensors", {"w": bits}))
    assert ctl.weights()["w"]["dtype"] == "bf16"
    assert_array_equal(ctl.read("w"), from_bf16(bits))


def test_every_finite_f16_keeps_its_value(ctl):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    w = every[np.isfinite(every)].reshape(-1, 64)
    ctl.load_array("w", w)
    assert_array_equal(ctl.read("w"), w)
