"""Files that cannot be loaded get a message that names the cause."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from formats import entry, frame, matrix, safetensors


def written_by(write, *arguments):
    file = io.BytesIO()
    write(file, *arguments)
    return file.getvalue()


def write_torch_archive(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


def one_tensor(*fields):
    return frame({"w": entry(*fields)}, bytes(4))


MODEL = safetensors({"w": matrix(4, 4)})
NPY = written_by(np.save, matrix(4, 4))
BYTE = entry("I8", [1, 1], 0, 1)

CASES = {
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
    "empty": (b"", "the file is empty"),
    "html": (b"\n<!DOCTYPE html><title>401</title>", "HTML"),
    "gguf with a brace": (b"GGUF\0\0\0\0{" + bytes(16), "GGUF version 0"),
    "npz": (written_by(np.savez, matrix(2, 2)), ".npz archive"),
    "pickle": (pickle.dumps({}, 2), "pickle checkpoint"),
    "torch zip": (written_by(write_torch_archive), "this is a pickle checkpoint"),
    "config": (b'{"model_type": "gpt2"}', "no shard index"),
    "text": (b"1.0, 2.0\n3.0, 4.0\n", "not a .safetensors, GGUF or .npy file"),
    "cut in the length": (MODEL[:5], "cut off"),
    "cut in the header": (MODEL[:20], "cut off"),
    "cut in the data": (
        MODEL[:-1],
        f"has {len(MODEL) - 1} bytes, and its header needs {len(MODEL)}",
    ),
    "cut index": (b'{"weight_map": {"a": "mod', "cut off"),
    "appended to": (MODEL + b"\0", "appended"),
    "no tensors": (frame({}), "holds no tensors"),
    "bad json": (frame(b"{nope}"), "not valid JSON"),
    "repeated name": (frame(b'{"w": {}, "w": {}}'), "duplicate"),
    "no offsets": (frame({"w": {"dtype": "F32", "shape": []}}), "two data_offsets"),
    "wrong size": (one_tensor("F32", [2, 2], 0, 4), "take 16 bytes, but data_offsets span 4"),
    "negative offset": (one_tensor("F32", [1, 2], -4, 4), "not a range"),
    "negative shape": (one_tensor("F32", [-1, -1], 0, 4), "negative dimension"),
    "fractional shape": (one_tensor("F32", [1.5, 1], 0, 4), "not a whole number"),
    "overflowing shape": (one_tensor("F32", [2**62 + 1, 1], 0, 4), "too large"),
    "overlap": (frame({"a": BYTE, "b": BYTE}, bytes(1)), "an overlap"),
    "gap": (one_tensor("I8", [1, 1], 3, 4), "a gap"),
    "npy cut in the length": (NPY[:9], "cut off"),
    "npy cut in the header": (NPY[:30], "cut off"),
    "npy cut in the data": (NPY[:-1], "cut off"),
    "npy of two arrays": (NPY + NPY, "appended"),
    "npy version": (NPY.replace(b"NUMPY\1", b"NUMPY\4"), "version 4"),
    "npy syntax": (NPY.replace(b"(4, 4)", b"(4; 4)"), 'malformed at "; 4)'),
    "npy without order": (NPY.replace(b"'fortran_order': False,", b" " * 23), "needs descr"),
    "npy of text": (written_by(np.save, np.array(["a"])), "<U1 cannot be stored"),
    "npy of nine dimensions": (written_by(np.save, np.ones([1] * 9)), "the limit is 8"),
    "npy of complex": (
        written_by(np.save, matrix(2, 2, np.complex64)),
        "complex64 cannot be stored",
    ),
    "npy of objects": (written_by(np.save, matrix(2, 2, object)), "pickle"),
    "npy of records": (written_by(np.save, np.zeros((2, 2), "f4,i4")), "structured array"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_message_names_the_file_and_the_cause(empty_ctl, tmp_path, case):
    content, cause = CASES[case]
    assert cause in empty_ctl.fail_to_load(tmp_path / "model.safetensors", content)


def test_a_missing_file_and_a_pipe_are_refused(empty_ctl, tmp_path):
    assert "No such file" in empty_ctl.fail("load", tmp_path / "model")
    os.mkfifo(tmp_path / "model")
    assert "a pipe" in empty_ctl.fail("load", tmp_path / "model")
