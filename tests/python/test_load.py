"""python -m amxgemm load, as far as NumPy alone takes it."""

import pickle
import re
import resource
import shutil
import zipfile

import numpy as np
import pytest
from forking import in_child
from loading import load
from numpy.testing import assert_array_equal

from amxgemm.__main__ import main

ARRAYS = {
    "whole": np.arange(12).reshape(3, 4),
    "double": np.linspace(0, 1, 128).reshape(2, 64),
    "swapped": np.arange(6, dtype=">f4").reshape(2, 3),
    "bias": np.float16([1, 2, 3]),
    "stack": np.ones((2, 3, 4), bool),
    "scale": np.ones((2, 2), np.int8),
    "step": np.array(7),
}


@pytest.mark.parametrize(
    ("save", "options"),
    [(np.savez, []), (np.savez_compressed, ["--store-as", "s8", "--layout=kn", "--only", "*le"])],
)
def test_an_npz_gives_the_model_that_a_folder_of_npy_does(daemon, client, tmp_path, save, options):
    (folder := tmp_path / "net").mkdir()
    for name, array in ARRAYS.items():
        np.save(folder / name, array)
    daemon.run("load", folder, *options)
    expected = client.list_models()
    client.drop_model("net")
    save(tmp_path / "net.npz", **ARRAYS)
    load(*options, tmp_path / "net.npz")
    assert client.list_models() == expected


def test_names_with_slashes_and_text(client, tmp_path):
    np.savez(tmp_path / "a.npz", **{"dense/kernel": ARRAYS["whole"].T, "words": np.array(["a"])})
    (scratch := tmp_path / "scratch").mkdir()
    error = load(tmp_path / "a.npz", "--name", "m", TMPDIR=scratch)
    assert "leaving out words, which is text" in error
    model = client.open_model("m")
    assert list(model) == ["dense/kernel"]
    assert_array_equal(client.read_rows(model["dense/kernel"], range(4)), ARRAYS["whole"].T)
    assert not list(scratch.iterdir())


def cut_off(path):
    np.savez(path, **ARRAYS)
    path.write_bytes(path.read_bytes()[:-100])


def damaged(path):
    np.savez(path, w=np.full((9, 9), 0x41, np.int8))
    path.write_bytes(path.read_bytes().replace(b"AAAA", b"AAAB"))


def other_archive(path):
    np.savez(path, w=np.eye(2))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "hello")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: np.savez(path, w=np.eye(2), x=np.array([{}])), "will not read x.*pickle"),
        (lambda path: np.savez(path, w=np.array([[2**24 + 1]])), "16777217"),
        (lambda path: np.savez(path, w=np.ones([1] * 9)), "cannot hold w"),
        (cut_off, "bad.npz: it is cut off or damaged"),
        (damaged, "will not read w.*CRC"),
        (other_archive, "notes.txt is no array"),
        (lambda path: None, "bad.npz: No such file"),
    ],
)
def test_bad_files(client, tmp_path, write, message):
    write(tmp_path / "bad.npz")
    assert re.search(message, load(tmp_path / "bad.npz", status=1))
    assert client.list_models() == []


def test_no_room_for_the_converted_copy(client, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    np.savez(tmp_path / "a.npz", w=np.eye(100))
    assert "TMPDIR" in load(tmp_path / "a.npz", status=1, TMPDIR=tmp_path / "missing")
    assert "TMPDIR" in in_child(lambda: limit() or load(tmp_path / "a.npz", status=1))
    assert client.list_models() == []


def test_missing_libraries_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}, 2))
    for library, source in ("torch", tmp_path), ("huggingface_hub", "org/name"):
        (tmp_path / f"{library}.py").write_text("raise ImportError")
        assert f"pip install {library}" in load(source, status=1)


def test_a_missing_amxgemmctl_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(SystemExit, match="amxgemmctl, which does the loading, is not on PATH"):
        main(["load", "a.npz"])


def test_it_has_every_option_of_amxgemmctl_load(daemon, capsys, tmp_path):
    section = re.search(r"^  load .*?^  \w", daemon.run("--help").stdout, re.S | re.M)[0]
    theirs = set(re.findall(r"^    (--[\w-]+)", section, re.M))
    with pytest.raises(SystemExit):
        main(["--help"])
    assert theirs and theirs <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    assert "s5" in load(tmp_path, "--store-as=s5", status=2)
