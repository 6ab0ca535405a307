"""matmul against NumPy."""

import io
import os
import resource

import numpy as np
import pytest
from formats import matrix
from numpy.testing import assert_array_equal

N, K = 45, 70
W = matrix(N, K)


@pytest.mark.parametrize(
    ("weight_type", "a_types"),
    [
        ("f4", ["<f4", ">f4", "<f2", ">f2", "<f8", ">f8"]),
        ("f2", ["f4", "f2"]),
        ("i1", ["i1", "u1"]),
    ],
)
def test_every_type_and_order_of_a_gives_the_product(ctl, weight_type, a_types):
    ctl.load_array("w", W.astype(weight_type))
    for a_type in a_types:
        for order in "CF":
            a = np.asarray(matrix(19, K, a_type), order=order)
            c = ctl.matmul("w", a)
            assert c.dtype == np.float32
            assert_array_equal(c, a.astype(np.float64) @ W.T)


@pytest.mark.parametrize("shape", [(K,), (1, K), (0, K)])
def test_c_keeps_the_rank_and_rows_of_a(ctl, shape):
    ctl.load_array("w", W)
    a = np.ones(shape)
    c = ctl.matmul("w", a)
    assert c.shape == (*shape[:-1], N)
    assert_array_equal(c, a @ W.T)


def test_s32_keeps_sums_that_f32_would_round(ctl):
    ctl.load_array("w", np.full((2, 999), 127, np.int8))
    c = ctl.matmul("w", np.full(999, 255, np.uint8), "--output-type", "s32")
    assert c.dtype == np.int32
    assert c.tolist() == [999 * 255 * 127] * 2


@pytest.mark.parametrize("shape", [(K,), (19, K)])
def test_an_f16_c_is_the_product_rounded_once(ctl, shape):
    ctl.load_array("w", W)
    a = 37 * matrix(19, K).flat[: np.prod(shape)].reshape(shape)
    c = ctl.matmul("w", a, "--output-type", "f16")
    assert c.dtype == np.float16
    assert_array_equal(c, (a @ W.T).astype(np.float16))


@pytest.mark.parametrize("a_type", ["f2", "f4", "f8"])
@pytest.mark.parametrize("dtype", ["s8", "s4"])
def test_an_integer_weight_takes_a_floating_a(ctl, dtype, a_type):
    # With these extremes in each row, every scale is 1 and quantising changes nothing.
    w, a = W.clip(-8, 7), matrix(19, K, a_type)
    w[:, :2] = (-127, 127) if dtype == "s8" else (-8, 7)
    a[:, ::2] = 127  # too many to be outliers
    ctl.load_array("w", w, "--store-as", dtype, "--group-size=0")
    assert_array_equal(ctl.matmul("w", a), a.astype(np.float64) @ w.T)


@pytest.fixture
def folder(ctl, tmp_path):
    """With a weight "w", an A that fits it, and an old C."""
    ctl.load_array("w", W)
    np.save(tmp_path / "a.npy", matrix(3, K))
    (tmp_path / "c.npy").write_text("old")
    return tmp_path


def assert_untouched(folder):
    assert sorted(os.listdir(folder)) == ["a.npy", "c.npy"]
    assert (folder / "c.npy").read_text() == "old"


def test_a_float64_a_is_rounded_and_says_so(ctl, folder):
    a = np.full(K, 0.1)
    np.save(folder / "a.npy", a)
    assert "rounding float64 to f32" in ctl.run("matmul", "w", "a.npy", "c.npy", cwd=folder).stderr
    assert_array_equal(np.load(folder / "c.npy"), ctl.matmul("w", a.astype(np.float32)))


@pytest.mark.parametrize(
    ("name", "a", "message"),
    [
        ("w", matrix(2, 9), f'A has 9 columns, but "w" has k {K}\n'),
        (
            "w",
            matrix(2, N),
            f"has k {K}; A fits its n, so drop it and load it with the other --layout",
        ),
        ("w", matrix(2, K)[None], "A is 3-D"),
        ("w", matrix(2, K, np.complex64), "A has type complex64"),
        ("w", matrix(2, K, np.int8), "s8 is not supported with a weight of f32"),
        ("x", matrix(2, K), 'no weight is named "x"'),
    ],
)
def test_a_refused_product_leaves_the_old_c(ctl, folder, name, a, message):
    np.save(folder / "a.npy", a)
    assert message in ctl.fail("matmul", name, "a.npy", "c.npy", cwd=folder)
    assert_untouched(folder)


def test_a_failed_write_leaves_the_old_c(ctl, folder):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    # No rows, because the limit also covers the shared memory that rows would need.
    np.save(folder / "a.npy", matrix(0, K))
    error = ctl.fail("matmul", "w", "a.npy", "c.npy", cwd=folder, preexec_fn=limit_file_size)
    assert "c.npy: cannot write: File too large" in error
    assert_untouched(folder)


def test_c_may_replace_a_through_a_symlink_and_keeps_its_mode(ctl, folder):
    (folder / "link").symlink_to("a.npy")
    (folder / "a.npy").chmod(0o640)
    ctl.run("matmul", "w", "a.npy", "link", cwd=folder)
    assert_array_equal(np.load(folder / "a.npy"), matrix(3, K) @ W.T)
    assert (folder / "a.npy").stat().st_mode & 0o777 == 0o640


def test_c_may_be_a_pipe(ctl, folder):
    os.mkfifo(folder / "pipe")
    with open(os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        ctl.run("matmul", "w", "a.npy", "pipe", cwd=folder)
        assert_array_equal(np.load(io.BytesIO(pipe.read())), matrix(3, K) @ W.T)


def test_c_may_be_standard_output_redirected_to_a_file(ctl, folder):
    with open(folder / "log", "a+b") as log:
        log.write(b"before")
        log.flush()
        ctl.run("matmul", "w", "a.npy", "/dev/stdout", cwd=folder, stdout=log)
        log.seek(0)
        assert log.read(6) == b"before"
        assert_array_equal(np.load(log), matrix(3, K) @ W.T)
