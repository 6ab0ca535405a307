"""Converting and quantising while loading."""

import numpy as np
import pytest
from formats import from_bf16, matrix, save, to_bf16
from numpy.testing import assert_array_equal, assert_array_less
from writers import Encoded, noise, save_gguf

N, K = 21, 256
W = noise(N, K)


def assert_quantised(stored, w, dtype, group_size):
    """As docs/numerics.md has it: s8 is within half a step, and s4 is at least as close, in squared
    error, as 16 levels that span the group."""
    groups = w.astype(np.float64).reshape(len(w), -1, group_size or w.shape[1])
    low, high = (end(groups, axis=2, initial=0, keepdims=True) for end in (np.min, np.max))
    errors = stored.reshape(groups.shape) - groups
    if dtype == "s8":
        assert_array_less(np.abs(errors) / (np.maximum(-low, high) / 127), 0.5001)
        return
    step = (high - low) / 15
    least = np.rint(low / step)
    spanned = np.clip(np.rint(groups / step), least, least + 15) * step
    assert_array_less((errors**2).sum(axis=2), ((spanned - groups) ** 2).sum(axis=2) * 1.0001)


def stored_as(ctl, name):
    weight = ctl.weights()[name]
    return weight["dtype"], weight["group_size"]


@pytest.mark.parametrize(
    ("w", "dtype", "expected"),
    [
        (W, "f32", W),
        (W, "f16", W.astype(np.float16)),
        (W, "bf16", Encoded.of("BF16", W).values),
        (W.astype(np.float16), "f32", W.astype(np.float16)),
        (to_bf16(W), "f32", from_bf16(to_bf16(W))),
        (matrix(N, K, np.int8), "bf16", matrix(N, K, np.int8)),
    ],
)
def test_a_floating_type_gets_the_nearest_values(ctl, tmp_path, w, dtype, expected):
    ctl.run("load", save(tmp_path / "model", {"w": w}), "--store-as", dtype)
    assert stored_as(ctl, "w") == (dtype, 0)
    assert_array_equal(ctl.read("w"), expected)


@pytest.mark.parametrize("dtype", ["s8", "s4"])
@pytest.mark.parametrize(("asked", "group_size"), [(0, 0), (32, 32), (128, 128), (K, 0)])
def test_groups_run_along_k_in_either_layout(ctl, dtype, asked, group_size):
    options = ["--store-as", dtype, f"--group-size={asked}"]
    for layout, w in [("nk", W), ("kn", W.T.copy())]:
        ctl.load_array(layout, w, "--layout", layout, *options)
        assert stored_as(ctl, layout) == (dtype, group_size)
        assert_quantised(ctl.read(layout), W, dtype, group_size)


@pytest.mark.parametrize(("dtype", "group_size"), [("s8", 0), ("s4", 32)])
@pytest.mark.parametrize("w", [W, matrix(N, K, np.int8)], ids=["f32", "s8"])
def test_s4_has_groups_of_32_by_default(ctl, w, dtype, group_size):
    ctl.load_array("w", w, "--store-as", dtype)
    assert stored_as(ctl, "w") == (dtype, group_size)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_floating_type_keeps_infinities_and_nan(ctl, tmp_path, dtype):
    w = np.float32([[-np.inf], [np.inf], [np.nan], [1]])
    ctl.run("load", save(tmp_path / "model", {"w": to_bf16(w)}), "--store-as", dtype)
    assert_array_equal(ctl.read("w"), w)


def test_loading_twice_changes_nothing_only_with_the_same_options(ctl):
    options = ["--store-as=s4", "--group-size=64"]
    ctl.load_array("w", W, *options)
    before = ctl.weights()
    assert "all already there" in ctl.load_array("w", W, *options).stdout
    for others in [[], ["--store-as=s4"], ["--store-as=s8", "--group-size=64"]]:
        assert "already holds other content" in ctl.fail("load", ctl.folder / "w.npy", *others)
    assert ctl.weights() == before
    assert ctl.status()["packings"] == 1


@pytest.mark.parametrize(("dtype", "value"), [("f16", 1e6), ("s8", np.nan), ("s4", np.inf)])
def test_a_value_that_the_type_cannot_hold_fails_the_load(ctl, tmp_path, dtype, value):
    model = save(tmp_path / "model", {"good": W, "bad": np.float32([[1, value]])})
    error = ctl.fail("load", model, "--store-as", dtype)
    assert f'cannot load "bad" (F32) with --store-as {dtype}: ' in error
    assert "Nothing was changed" in error
    assert ctl.weights() == {}


@pytest.mark.parametrize(("type_name", "dtype"), [("Q8_0", "s8"), ("Q4_0", "s4")])
def test_asking_for_what_blocks_already_are_keeps_them(ctl, tmp_path, type_name, dtype):
    w = Encoded.of(type_name, W)
    model = save_gguf(tmp_path / "model.gguf", {"w": w})
    ctl.run("load", model, "--store-as", dtype, "--group-size=32")
    assert_array_equal(ctl.read("w"), w.values)
    assert "all already there" in ctl.run("load", model).stdout


@pytest.mark.parametrize(
    ("options", "dtype", "group_size"),
    [([], "s4", 32), (["--group-size=128"], "s4", 128), (["--group-size=0"], "s8", 0)],
)
def test_blocks_are_quantised_anew(ctl, tmp_path, options, dtype, group_size):
    w = Encoded.of("Q8_0", W)
    ctl.run("load", save_gguf(tmp_path / "model.gguf", {"w": w}), "--store-as", dtype, *options)
    assert stored_as(ctl, "w") == (dtype, group_size)
    assert_quantised(ctl.read("w"), w.values, dtype, group_size)


@pytest.mark.parametrize(("dtype", "error"), [("fp8", 0.03), ("q4_k", 0.1), ("q6_k", 0.03)])
@pytest.mark.parametrize("type_name", ["F32", "Q8_0", "Q5_1"])
def test_fp8_and_the_k_types_can_be_made(ctl, tmp_path, type_name, dtype, error):
    w = Encoded.of(type_name, W)
    ctl.run("load", save_gguf(tmp_path / "model.gguf", {"w": w}), "--store-as", dtype)
    assert ctl.weights()["w"]["dtype"] == dtype
    assert np.linalg.norm(ctl.read("w") - w.values) < error * np.linalg.norm(w.values)


def test_rows_must_be_whole_blocks_of_a_k_type(empty_ctl, tmp_path):
    model = save(tmp_path / "model", {"good": W, "bad": noise(N, 576)})
    error = empty_ctl.fail("load", model, "--store-as=q4_k")
    assert '"bad" (F32): it has 576 inputs, but q4_k comes in blocks of 256' in error
