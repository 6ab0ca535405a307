"""What load registers, and what it leaves behind when it fails."""

import contextlib
import os
import signal
import struct
import termios
import time
from pathlib import Path

import numpy as np
import pytest
from formats import entry, frame, matrix, save, to_bf16
from numpy.testing import assert_array_equal
from service import ALICE, user

MIB = 1 << 20


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("layout", "expected"), [("kn", [1, 2]), ("nk", [1, 3])])
def test_layout_decides_the_orientation_in_either_order(ctl, order, layout, expected):
    ctl.load_array("w", np.array([[1, 2], [3, 4]], np.float32, order=order), "--layout", layout)
    assert ctl.matmul("w", np.float32([1, 0])).tolist() == expected


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_form_of_npy_gives_the_same_weight(ctl, tmp_path, version):
    w = matrix(37, 21)
    path = tmp_path / "layer.0.npy"
    for dtype, order in [("<f4", "F"), (">f4", "C"), ("<f8", "C"), (">f8", "F")]:
        with path.open("wb") as file:
            np.lib.format.write_array(file, w.astype(dtype, order=order), (version, 0))
        ctl.run("load", path, "--prefix", "p/")  # other content would be refused
    assert_array_equal(ctl.read("p/layer.0"), w)


def test_an_npy_header_from_another_writer_loads(ctl, tmp_path):
    header = b'{"shape":(1L,2L,),"fortran_order":False,"descr":"=f4"}\n'
    path = tmp_path / "w.npy"
    path.write_bytes(
        b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + struct.pack("2f", 5, 7)
    )
    ctl.run("load", path)
    assert ctl.read("w").tolist() == [[5, 7]]


def test_float64_is_rounded_and_says_so(ctl):
    w = np.random.default_rng(0).standard_normal((20_000, 33))  # more than one chunk
    assert "float64 tensor to f32" in ctl.load_array("w", w).stderr
    assert_array_equal(ctl.read("w"), w.astype(np.float32))


def test_matrices_load_and_the_rest_are_listed_as_skipped(ctl, tmp_path):
    w = matrix(5, 3)
    tensors = {
        "s8": w.astype(np.int8),
        "f32": w,
        "bf16": to_bf16(w),
        "scalar": np.array(1, np.float32),
        "bias": w[0],
        "cube": w[None],
        "empty": w[:0],
        "ids": w.astype(np.int64),
    }
    result = ctl.run("load", save(tmp_path / "model.safetensors", tensors))
    assert result.stdout.splitlines() == [
        "skipped scalar: it is 0-D, not 2-D",
        "skipped bias: it is 1-D, not 2-D",
        "skipped cube: it is 3-D, not 2-D",
        "skipped empty: it is empty (0 x 3)",
        "skipped ids: it is I64 indexes or a mask",
        "loaded 3 weights (12.0 KiB), skipped 5 tensors",
    ]
    assert result.stderr == ""
    assert [weight["dtype"] for weight in ctl.weights().values()] == ["s8", "f32", "bf16"]
    assert_array_equal(ctl.read("f32"), w)
    assert_array_equal(ctl.read("bf16"), w)
    assert_array_equal(ctl.read("s8"), w)


def test_a_type_from_the_future_fails_the_load_unless_it_is_left_out(ctl, tmp_path):
    header = {"w": entry("I8", [1, 1], 3, 4), "new": entry("F3", [2, 4], 0, 3)}
    (tmp_path / "model").write_bytes(frame(header, bytes(4)))
    assert 'cannot load "new" (F3)' in ctl.fail("load", tmp_path / "model")
    assert ctl.status()["packings"] == 0
    ctl.run("load", tmp_path / "model", "--only=!(new)")
    assert list(ctl.weights()) == ["w"]


@pytest.mark.parametrize("header_bytes", [ord("<"), ord("{"), 0x0280, 0x4B50])
def test_a_header_length_that_looks_like_another_format_loads(ctl, tmp_path, header_bytes):
    header = b'{"w":{"dtype":"I8","shape":[1,1],"data_offsets":[0,1]}}'.ljust(header_bytes)
    (tmp_path / "model.bin").write_bytes(frame(header, b"\7"))
    ctl.run("load", tmp_path / "model.bin")
    assert ctl.matmul("w", np.int8([2])).tolist() == [14]


def test_only_matches_the_names_in_the_file(ctl, tmp_path):
    model = save(tmp_path / "model", {name: matrix(2, 2) for name in ["a.q", "a.k", "b.q", "c"]})
    assert '"m.*" matches no tensor' in ctl.fail(
        "load", model, "--prefix=m.", "--only=c", "--only=m.*"
    )
    assert ctl.weights() == {}
    ctl.run("load", model, "--prefix=m.", "--only=*.q", "--only=c")
    assert list(ctl.weights()) == ["m.a.q", "m.b.q", "m.c"]


def test_the_summary_gives_the_stored_size(ctl, tmp_path):
    model = save(tmp_path / "model", {"w": to_bf16(matrix(512, 512))})
    assert ctl.run("load", model, "--store-as=f32").stdout == "loaded 1 weight (1.0 MiB)\n"


def test_loading_twice_changes_nothing(ctl):
    ctl.load_array("w", matrix(4, 4))
    before = ctl.weights()
    assert "1 already there" in ctl.load_array("w", matrix(4, 4)).stdout
    assert ctl.weights() == before
    assert ctl.status()["packings"] == 1


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"taken": matrix(2, 2, seed=1)}, "already holds other content"),
        ({"big": matrix(600, 600)}, "raise --memory-limit"),
        ({"huge": np.array([[1e300]])}, "1e+300 is too large for f32"),
    ],
)
def test_a_failed_load_undoes_only_its_own_work(small_ctl, tmp_path, last, message):
    small_ctl.run("load", save(tmp_path / "old", {"kept": matrix(3, 3), "taken": matrix(2, 2)}))
    before = small_ctl.weights()
    model = save(tmp_path / "new", {"kept": matrix(3, 3), "added": matrix(4, 4), **last})
    error = small_ctl.fail("load", model)
    assert message in error
    assert "dropped the 1 weight" in error
    assert small_ctl.weights() == before


@contextlib.contextmanager
def stalled_load(ctl, model):
    """A load that waits in its first progress line, on a terminal stopped as by Ctrl-S."""
    master, slave = os.openpty()
    termios.tcflow(slave, termios.TCOOFF)
    process = ctl.start(
        "load", model, stderr=slave, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None and not blocks_sigterm(status.read_text()):
            time.sleep(0.001)
        yield process, lambda: termios.tcflow(slave, termios.TCOON)
    finally:
        process.kill()
        os.close(slave)
        os.close(master)


def blocks_sigterm(status):
    return int(status.split("SigBlk:")[1].split()[0], 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_load_undoes_its_work(ctl, tmp_path, number):
    ctl.load_array("kept", matrix(2, 2))
    model = save(tmp_path / "model", {name: matrix(2, 2) for name in ["a", "kept", "b"]})
    with stalled_load(ctl, model) as (process, resume):
        process.send_signal(number)
        resume()
        ctl.finish(process, status=1)
    assert ctl.status()["packings"] == 2
    assert list(ctl.weights()) == ["kept"]


def test_progress_shows_on_a_terminal_and_is_wiped(ctl, tmp_path):
    model = save(tmp_path / "model", {name: matrix(16, 16) for name in "ab"})
    master, slave = os.openpty()
    result = ctl.run("load", model, stderr=slave)
    os.close(slave)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal reports its end
        while chunk := os.read(master, 4096):
            shown += chunk
    os.close(master)
    assert [line.strip() for line in shown.decode().split("\r") if line] == [
        "0%  0/2 weights, 0 B of 2.0 KiB",
        "50%  1/2 weights, 1.0 KiB of 2.0 KiB",
        "",
    ]
    assert result.stdout == "loaded 2 weights (8.0 KiB)\n"


def test_a_load_does_not_keep_the_file_in_memory(ctl, tmp_path):
    count, size = 32, 4 * MIB
    header = {f"w{i}": entry("F32", [1024, 1024], i * size, (i + 1) * size) for i in range(count)}
    model = tmp_path / "model"
    model.write_bytes(frame(header))
    os.truncate(model, model.stat().st_size + count * size)

    # Sampled, because the peak that wait4 reports includes the Python that was forked.
    process = ctl.start("load", model)
    peak_kib = 0
    while process.poll() is None:
        fields = Path(f"/proc/{process.pid}/status").read_text().split()
        if "VmHWM:" in fields:
            peak_kib = int(fields[fields.index("VmHWM:") + 1])
        time.sleep(0.005)
    ctl.finish(process)
    assert 0 < peak_kib * 1024 < 64 * MIB


def test_metadata_may_hold_any_character(ctl, tmp_path):
    w = matrix(2, 3)
    header = {"__metadata__": {"note": "a\0b"}, "w": entry("F32", w.shape, 0, w.nbytes)}
    (tmp_path / "m.safetensors").write_bytes(frame(header, w.tobytes()))
    ctl.run("load", tmp_path / "m.safetensors")
    assert_array_equal(ctl.read("w"), w)


def test_replace_swaps_what_differs_and_keeps_the_ids(ctl, tmp_path):
    ctl.run("load", save(tmp_path / "old", {"same": matrix(2, 2), "changed": matrix(2, 2)}))
    before = ctl.weights()
    new = {"same": matrix(2, 2), "changed": matrix(2, 2, seed=1), "added": matrix(2, 2)}
    summary = ctl.run("load", "--replace", save(tmp_path / "new", new)).stdout
    assert summary == "loaded 3 weights (12.0 KiB), 1 replaced, 1 already there\n"
    assert ctl.weights()["changed"]["id"] == before["changed"]["id"]
    assert_array_equal(ctl.read("changed"), new["changed"])


def test_replace_hides_a_public_weight_unless_it_is_public_too(ctl):
    old, own, new = (matrix(2, 2, seed=seed) for seed in range(3))
    ctl.load_array("w", old, "--public")
    [public] = ctl.list()
    assert "already there" in ctl.load_array("w", old, "--replace").stdout
    assert "replaced" not in ctl.load_array("w", own, "--replace").stdout
    assert_array_equal(ctl.read("w"), own)
    ctl.run("drop", "w")
    assert_array_equal(ctl.read("w"), old)

    assert "1 replaced" in ctl.load_array("w", new, "--replace", "--public").stdout
    assert [weight["id"] for weight in ctl.list()] == [public["id"]]
    assert_array_equal(ctl.read("w"), new)


def test_a_failed_load_says_what_it_has_replaced(ctl, tmp_path):
    ctl.run("load", save(tmp_path / "old", {"a": matrix(2, 2), "b": matrix(2, 2)}))
    new = {"a": matrix(2, 2, seed=1), "added": matrix(2, 2), "b": matrix(3, 3)}
    error = ctl.fail("load", "--replace", save(tmp_path / "new", new))
    assert "dropped the 1 weight" in error
    assert "replaced 1 weight, which cannot be undone" in error
    assert list(ctl.weights()) == ["a", "b"]
    assert_array_equal(ctl.read("a"), new["a"])


def test_everyone_sees_a_public_weight_but_few_may_load_one(ctl):
    ctl.admit_other_users()
    model = save(ctl.folder / "model", {"w": matrix(2, 2)})
    assert "root and the daemon's own user" in ctl.fail("load", "--public", model, **user(ALICE))
    ctl.run("load", "--public", model)
    assert ctl.weights(**user(ALICE))["w"]["public"]


def test_a_failed_load_leaves_a_public_weight_that_a_private_one_hides(ctl, tmp_path):
    ctl.load_array("w", matrix(2, 2, seed=1))
    ctl.load_array("w", matrix(2, 2), "--public")
    before = ctl.list()
    new = {"w": matrix(2, 2), "added": matrix(2, 2), "huge": np.array([[1e300]])}
    assert "dropped the 1 weight" in ctl.fail("load", "--public", save(tmp_path / "new", new))
    assert ctl.list() == before
