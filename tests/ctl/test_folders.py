"""Models of several files."""

import json

import pytest
from formats import INDEX_NAME, matrix, save
from numpy.testing import assert_array_equal

FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
WEIGHT_MAP = {"a": FIRST, "b": SECOND, "c": FIRST}
TENSORS = {name: matrix(3, 4, seed=ord(name)) for name in WEIGHT_MAP}


def write_index(folder, weight_map):
    (folder / INDEX_NAME).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for shard in (FIRST, SECOND):
        save(folder / shard, {name: w for name, w in TENSORS.items() if WEIGHT_MAP[name] == shard})
    write_index(folder, WEIGHT_MAP)
    return folder


def assert_loaded(ctl):
    assert sorted(ctl.weights()) == sorted(TENSORS)
    for name, w in TENSORS.items():
        assert_array_equal(ctl.read(name), w)


@pytest.mark.parametrize("path", [".", INDEX_NAME])
def test_a_cache_of_symlinks_loads_by_folder_or_index(ctl, model, path):
    for number, file in enumerate(list(model.iterdir())):
        file.rename(model.parent / f"blob{number}")
        file.symlink_to(f"../blob{number}")
    ctl.run("load", path, cwd=model)
    assert_loaded(ctl)


def test_the_index_decides_where_a_tensor_comes_from(ctl, model):
    save(model / "consolidated.safetensors", {"other": matrix(2, 2)})
    save(model / SECOND, {"a": matrix(2, 2), "b": TENSORS["b"]})
    ctl.run("load", model)
    assert_loaded(ctl)


def test_a_folder_without_an_index_loads_its_safetensors(ctl, model):
    (model / INDEX_NAME).unlink()
    (model / f"._{FIRST}").write_bytes(b"\0\5\x16\7")
    (model / "pytorch_model.bin").write_bytes(b"\x80\2")
    ctl.run("load", model)
    assert_loaded(ctl)


def test_a_missing_shard_is_an_error_with_or_without_an_index(empty_ctl, model):
    (model / SECOND).unlink()
    assert f"{SECOND}: the index names this shard, but it is missing" in empty_ctl.fail(
        "load", model
    )
    (model / INDEX_NAME).unlink()
    assert f"{SECOND}: this shard is missing" in empty_ctl.fail("load", model)


def test_a_bad_last_shard_is_found_before_anything_is_registered(empty_ctl, model):
    (model / SECOND).write_bytes((model / SECOND).read_bytes()[:-1])
    assert f"{SECOND}: the file is cut off" in empty_ctl.fail("load", model)
    assert empty_ctl.status()["packings"] == 0


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({**WEIGHT_MAP, "d": SECOND}, f'{SECOND}: the index promises tensor "d"'),
        ({"a": f"../model/{FIRST}"}, "outside the index's folder"),
        ({"a": 1}, "not a file name"),
        ({}, 'no tensors in a "weight_map"'),
    ],
)
def test_a_wrong_index_is_refused(empty_ctl, model, weight_map, message):
    write_index(model, weight_map)
    assert message in empty_ctl.fail("load", model)


@pytest.mark.parametrize(
    ("text", "message"),
    [("// edited by hand\n{}", "not valid JSON: line 1"), ("<html>", "HTML"), ("", "empty")],
)
def test_an_index_that_is_not_json_says_what_it_is(empty_ctl, model, text, message):
    (model / INDEX_NAME).write_text(text)
    assert message in empty_ctl.fail("load", ".", cwd=model)


def test_a_tensor_in_two_files_is_ambiguous(empty_ctl, tmp_path):
    save(tmp_path / "new.safetensors", TENSORS)
    save(tmp_path / "old.safetensors", TENSORS)
    assert 'hold tensor "a"; load one of the files' in empty_ctl.fail("load", tmp_path)


def test_shards_may_repeat_a_buffer_but_not_disagree_on_it(ctl, tmp_path):
    save(tmp_path / FIRST, {"a": TENSORS["a"], "buffer": TENSORS["a"][0]})
    save(tmp_path / SECOND, {"b": TENSORS["b"], "buffer": TENSORS["b"][0]})
    assert 'hold tensor "buffer"' in ctl.fail("load", tmp_path)
    save(tmp_path / SECOND, {"b": TENSORS["b"], "buffer": TENSORS["a"][0]})
    assert "2 weights, 1 other tensor" in ctl.run("load", tmp_path).stdout


def test_shards_loaded_one_by_one_make_one_model(ctl, model):
    for shard in (FIRST, SECOND):
        ctl.run("load", model / shard)
    assert list(ctl.entries("model")) == sorted(TENSORS)


def test_a_folder_without_safetensors_says_what_it_has(empty_ctl, tmp_path):
    assert "has no .safetensors, .gguf or .npy file" in empty_ctl.fail("load", tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"\x80\2\x8a\n")
    assert "pytorch_model.bin: this is a pickle" in empty_ctl.fail("load", tmp_path)
