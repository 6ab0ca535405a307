"""What load makes of a file, and what it says."""

import contextlib
import os
import struct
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


def test_matrices_become_weights_and_the_rest_tensors(ctl, tmp_path):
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
    assert result.stdout == f'loaded 3 weights, 5 other tensors (12.2 KiB) as "{tmp_path.name}"\n'
    assert result.stderr == ""
    assert {n: w["dtype"] for n, w in ctl.weights().items()} == {n: n for n in list(tensors)[:3]}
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
    error = ctl.fail("load", model, "--prefix=m.", "--only=c", "--only=m.*")
    assert '"m.*" matches no tensor' in error and 'such as "b.q"' in error
    assert ctl.weights() == {}
    ctl.run("load", model, "--prefix=m.", "--only=*.q", "--only=c")
    assert sorted(ctl.weights()) == ["m.a.q", "m.b.q", "m.c"]


def test_the_summary_gives_the_stored_size(ctl, tmp_path):
    model = save(tmp_path / "model", {"w": to_bf16(matrix(512, 512))})
    assert ctl.run("load", model, "--store-as=f32").stdout.startswith("loaded 1 weight (1.0 MiB)")


def test_loading_twice_changes_nothing(ctl):
    ctl.load_array("w", matrix(4, 4))
    before = ctl.weights()
    assert "all already there" in ctl.load_array("w", matrix(4, 4)).stdout
    assert ctl.weights() == before
    assert ctl.status()["packings"] == 1


def test_progress_shows_on_a_terminal_and_is_wiped(ctl, tmp_path):
    model = save(tmp_path / "model", {name: matrix(16, 16, seed=ord(name)) for name in "ab"})
    master, slave = os.openpty()
    result = ctl.run("load", model, stderr=slave)
    os.close(slave)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal reports its end
        while chunk := os.read(master, 4096):
            shown += chunk
    os.close(master)
    assert [line.strip() for line in shown.decode().split("\r") if line] == [
        "0%  0/2 tensors, 0 B of 2.0 KiB",
        "50%  1/2 tensors, 1.0 KiB of 2.0 KiB",
        "",
    ]
    assert result.stdout == 'loaded 2 weights (8.0 KiB) as "model"\n'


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
    ctl.run("load", save(tmp_path / "m", {"same": matrix(2, 2), "changed": matrix(2, 2, seed=2)}))
    before = ctl.weights()
    new = {"same": matrix(2, 2), "changed": matrix(2, 2, seed=1), "added": matrix(3, 3)}
    summary = ctl.run("load", "--replace", save(tmp_path / "m", new)).stdout
    assert summary == 'loaded 3 weights (12.0 KiB) into "m", 4.0 KiB already there\n'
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

    assert 'into "w"' in ctl.load_array("w", new, "--replace", "--public").stdout
    assert [weight["id"] for weight in ctl.list()] == [public["id"]]
    assert_array_equal(ctl.read("w"), new)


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
    assert "Nothing was changed" in ctl.fail("load", "--public", save(tmp_path / "new", new))
    assert ctl.list() == before
