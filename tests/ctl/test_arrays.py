"""NumPy's files as it saves them by default: integers, other ranks, and several at once."""

import numpy as np
import pytest
from formats import matrix, save
from numpy.testing import assert_array_equal

W = np.arange(12).reshape(3, 4)


def test_integers_of_any_width_load_exactly(ctl):
    for code in ["<i2", ">i2", "<i4", ">i4", "<i8", ">i8", "u1", "<u2", ">u4", "<u8", "?"]:
        w = matrix(5, 7, code)
        if w.dtype.kind != "b":
            w[0, :2] = np.iinfo(w.dtype).min, 1 << 8 * w.itemsize - 2
        ctl.load_array("w", np.asfortranarray(w) if ">" in code else w, "--replace")
        assert_array_equal(ctl.read("w"), w)


@pytest.mark.parametrize("value", [2**24 + 1, -(2**53) - 1, 2**63 - 1, 2**64 - 1])
def test_an_integer_that_no_type_holds_is_refused(empty_ctl, tmp_path, value):
    np.save(tmp_path / "w.npy", np.array([[value]]))
    assert f"the integer {value} exactly" in empty_ctl.fail("load", tmp_path / "w.npy")


def test_integers_multiply_exactly(ctl):
    ctl.load_array("w", W)
    ctl.load_array("small", W, "--store-as=s8")
    assert_array_equal(ctl.matmul("w", W * 1000), W @ W.T * 1000)
    assert_array_equal(ctl.matmul("small", W, "--output-type=s32"), W @ W.T)


@pytest.mark.parametrize("paths", [["arrays"], ["arrays/w.npy", "arrays/bias.npy"]])
def test_several_arrays_are_one_model(ctl, tmp_path, paths):
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays/w.npy", W)
    np.save(tmp_path / "arrays/bias.npy", W[0])
    ctl.run("load", *paths, cwd=tmp_path)
    assert list(ctl.entries("arrays")) == ["bias", "w"]
    assert_array_equal(ctl.read("w"), W)


def test_other_ranks_keep_their_type_in_any_order(ctl):
    for code, name in [(">f8", "F64"), (">i2", "I16"), (">c8", "C64"), ("?", "BOOL")]:
        array = np.asfortranarray(np.arange(120).reshape(2, 3, 4, 5).astype(code))
        assert ctl.load_array("t", array, "--replace").stderr == ""
        assert ctl.entries("t")["t"]["type"] == name
        assert_array_equal(ctl.read("t"), array)


def test_only_arrays_go_together(empty_ctl, tmp_path):
    np.save(tmp_path / "w.npy", W)
    other = save(tmp_path / "other", {"x": matrix(2, 2)})
    assert "only .npy files" in empty_ctl.fail("load", tmp_path / "w.npy", other)
