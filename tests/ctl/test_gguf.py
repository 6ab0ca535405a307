"""What the gguf package saves comes back from the daemon with the values that it reads itself."""

import json

import gguf
import numpy as np
import pytest
from formats import matrix
from gguf import GGMLQuantizationType, GGUFValueType
from numpy.testing import assert_array_equal
from writers import Encoded, noise, save_gguf

FLOATING = ["F32", "F16", "BF16"]
IN_BLOCKS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "MXFP4"]
IN_BLOCKS += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]
STORED = FLOATING + IN_BLOCKS
QUANTISED = ["Q8_0", "Q4_0"]
W = matrix(3, 5)


def blocks(type_name, scales, columns):
    """With the given f16 scales, and random bits for the integers."""
    _, block_bytes = gguf.GGML_QUANT_SIZES[GGMLQuantizationType[type_name]]
    data = np.random.default_rng(0).integers(0, 256, (len(scales), block_bytes), np.uint8)
    data[:, :2] = scales[:, None].view(np.uint8)
    return Encoded(type_name, data.reshape(-1, columns // 32 * block_bytes))


@pytest.mark.parametrize("type_name", STORED)
def test_each_type_keeps_its_values_and_loads_once(ctl, tmp_path, type_name):
    unit = max(gguf.GGML_QUANT_SIZES[GGMLQuantizationType[type_name]][0], 32)
    shapes = {"one block": (3, unit), "one row": (1, 2 * unit), "odd": (37, 3 * unit)}
    shapes["long"] = (70, 18 * unit)
    tensors = {
        name: Encoded.random(type_name, shape)
        if type_name in IN_BLOCKS
        else Encoded.of(type_name, noise(*shape))
        for name, shape in shapes.items()
    }
    model = save_gguf(tmp_path / "model.gguf", tensors)
    ctl.run("load", model)
    assert "all already there" in ctl.run("load", model).stdout
    assert ctl.status()["packings"] == 4

    weights = ctl.weights()
    assert weights["odd"]["dtype"] == type_name.lower()
    for name, (n, k) in shapes.items():
        assert (weights[name]["n"], weights[name]["k"]) == (n, k)
        assert_array_equal(ctl.read(name), tensors[name].values)


@pytest.mark.parametrize("type_name", IN_BLOCKS)
def test_blocks_multiply_and_convert(ctl, tmp_path, type_name):
    w, a = Encoded.random(type_name, (37, 512)), matrix(3, 512)
    model = save_gguf(tmp_path / "model.gguf", {"w": w})
    ctl.run("load", model)
    expected = a @ w.values.T
    assert np.linalg.norm(ctl.matmul("w", a) - expected) < 0.02 * np.linalg.norm(expected)
    for layout, values in [("nk", w.values), ("kn", w.values.T)]:
        ctl.run("load", model, "--store-as=f32", "--layout", layout, "--prefix", layout)
        assert_array_equal(ctl.read(layout + "w"), values)


@pytest.mark.parametrize("options", [[], ["--store-as=f32"], ["--store-as=s8"]])
@pytest.mark.parametrize("type_name", QUANTISED)
def test_every_finite_scale_and_every_integer_is_exact(ctl, tmp_path, type_name, options):
    """This is also several chunks' worth of blocks, and part of another."""
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    w = blocks(type_name, every[np.isfinite(every)], 64)
    ctl.run("load", save_gguf(tmp_path / "model.gguf", {"w": w}), *options)
    assert_array_equal(ctl.read("w"), w.values)


@pytest.mark.parametrize("scale", [np.nan, -np.inf])
@pytest.mark.parametrize("type_name", QUANTISED)
def test_a_scale_that_is_not_finite_undoes_the_load(ctl, tmp_path, type_name, scale):
    tensors = {"good": W, "bad": blocks(type_name, np.float16([1, 1, 1, scale]), 64)}
    error = ctl.fail("load", save_gguf(tmp_path / "model.gguf", tensors))
    assert f'cannot load "bad" ({type_name}): ' in error
    assert "scale" in error
    assert ctl.weights() == {}


def test_other_types_fail_the_load_unless_they_are_left_out(ctl, tmp_path):
    """Each is followed by another tensor, which would seem misplaced if its size were misjudged."""
    others = {
        f"{kind.name}.weight": Encoded(kind.name, np.zeros((32, block_bytes), np.uint8))
        for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items()
        if kind.name not in STORED
    }
    model = save_gguf(tmp_path / "model.gguf", others | {"norm": W[0], "w": W})
    for name, tensor in others.items():
        error = ctl.fail("load", model, "--only=w", "--only", name)
        assert f'cannot load "{name}" ({tensor.type.name}): ' in error
    assert ctl.status()["packings"] == 0
    ctl.run("load", model, "--only=!(*.weight)", "--name=m", "--prefix=")
    assert list(ctl.entries("m")) == ["gguf.json", "norm", "w"]
    assert_array_equal(ctl.read("w"), W)


def test_metadata_of_every_type_becomes_json(ctl, tmp_path):
    def add_metadata(writer):
        for kind in set(GGUFValueType) - {GGUFValueType.STRING, GGUFValueType.ARRAY}:
            writer.add_key_value(f"one.{kind.name}", 1, kind)
            writer.add_key_value(f"many.{kind.name}", [1, 0, 1], GGUFValueType.ARRAY, kind)
        writer.add_token_list([b"", b"\0", b"\xff", "é".encode()] * 5000)
        writer.add_array("nested", [[["a"], ["b", "c"]], [[1.5]], [1, 2]])
        writer.add_int16("negative", -2)
        writer.add_uint64("great", 2**64 - 1)
        writer.add_array("odd", [np.nan, -np.inf, 0.1])
        writer.add_string("general.alignment.note", "not the alignment")

    ctl.run("load", save_gguf(tmp_path / "model.gguf", {"w": W}, add_metadata))
    assert_array_equal(ctl.read("w"), W)
    keys = json.loads(ctl.run("read", "gguf.json", "/dev/stdout").stdout)
    assert keys["general.architecture"] == "llama"
    assert [value for key, value in keys.items() if key.startswith("many.")] == [[1, 0, 1]] * 11
    assert keys["one.BOOL"] is True
    assert keys["tokenizer.ggml.tokens"] == ["", "\0", {"bytes": [255]}, "é"] * 5000
    assert keys["nested"] == [[["a"], ["b", "c"]], [[1.5]], [1, 2]]
    assert (keys["negative"], keys["great"]) == (-2, str(2**64 - 1))
    assert keys["odd"] == ["NaN", "-Infinity", float(np.float32(0.1))]


def test_a_quantised_tensor_that_is_no_matrix_keeps_its_blocks(ctl, tmp_path):
    tensor = Encoded.random("Q8_0", (2, 2, 3, 32))
    ctl.run("load", save_gguf(tmp_path / "m.gguf", {"conv": tensor}))
    assert ctl.entries("m")["conv"]["type"] == "Q8_0"
    assert_array_equal(ctl.read("conv"), tensor.values)


@pytest.mark.parametrize("alignment", [1, 8, 64, 4096])
def test_any_alignment_is_followed(ctl, tmp_path, alignment):
    tensors = {"a": W, "b": -W}
    model = tmp_path / "model.gguf"
    ctl.run("load", save_gguf(model, tensors, lambda file: file.add_custom_alignment(alignment)))
    for name, w in tensors.items():
        assert_array_equal(ctl.read(name), w)


def test_a_big_endian_file_is_refused(empty_ctl, tmp_path):
    model = save_gguf(tmp_path / "model.gguf", {"w": W}, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in empty_ctl.fail("load", model)


def test_blocks_are_transposed_only_by_converting_them(ctl, tmp_path):
    w = Encoded.of("Q4_0", noise(5, 110_016))  # more than one chunk
    model = save_gguf(tmp_path / "model.gguf", {"first": W, "w": w})
    assert '"w" (Q4_0): with --layout kn, its scales' in ctl.fail("load", model, "--layout=kn")
    assert ctl.status()["packings"] == 0
    ctl.run("load", model, "--layout=kn", "--store-as=f32")
    assert_array_equal(ctl.read("w"), w.values.T)


def test_a_folder_loads_its_gguf_unless_it_has_a_choice(ctl, tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"\x80\2")
    save_gguf(tmp_path / "model-F32.gguf", {"w": W})
    ctl.run("load", tmp_path)
    assert_array_equal(ctl.read("w"), W)
    save_gguf(tmp_path / "model-F16.gguf", {"w": W.astype(np.float16)})
    assert 'hold tensor "w"; load one of the files' in ctl.fail("load", tmp_path)


SPLIT_TENSORS = {name: matrix(3, 5, seed=ord(name)) for name in "abcde"}


def save_parts(folder, tensors=SPLIT_TENSORS, **options):
    folder.mkdir(exist_ok=True)
    save_gguf(folder / "model.gguf", tensors, split_max_tensors=2, **options)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_or_the_folder_loads_a_whole_split_model(ctl, tmp_path, small_first_shard):
    parts = save_parts(tmp_path, small_first_shard=small_first_shard)
    for number, path in enumerate([*parts, tmp_path]):
        assert ctl.run("load", path, f"--prefix={number}/").stdout.startswith("loaded 5 weights")
    for name, w in SPLIT_TENSORS.items():
        assert_array_equal(ctl.read(f"1/{name}"), w)


def test_a_missing_part_is_named(empty_ctl, tmp_path):
    first, _, last = save_parts(tmp_path)
    last.unlink()
    for path in (first, tmp_path):
        assert f"{last}: this part of the model is missing" in empty_ctl.fail("load", path)


def test_a_cut_off_part_is_named(empty_ctl, tmp_path):
    first, _, last = save_parts(tmp_path)
    last.write_bytes(last.read_bytes()[:-8])
    assert f"{last}: the file is cut off" in empty_ctl.fail("load", first)


@pytest.mark.parametrize("alignment", [8, 128])
def test_a_part_that_does_not_state_its_alignment_is_not_misread(empty_ctl, tmp_path, alignment):
    """The package aligns every part, but says so only in the first."""
    first, *others = save_parts(tmp_path, prepare=lambda file: file.add_custom_alignment(alignment))
    assert empty_ctl.fail("load", first).split(": ")[1] in map(str, others)


def test_a_renamed_part_is_not_taken_for_the_model(empty_ctl, tmp_path):
    save_parts(tmp_path)[0].rename(tmp_path / "m")
    error = empty_ctl.fail("load", "m", cwd=tmp_path)
    assert 'part 1 of 3, so its name must end in "-00001-of-00003.gguf"' in error


def test_a_part_from_elsewhere_is_refused(empty_ctl, tmp_path):
    first, second, third = save_parts(tmp_path / "ours")
    foreign = save_parts(tmp_path / "theirs", SPLIT_TENSORS | {"f": W})[1]
    for source in (third, foreign):
        second.write_bytes(source.read_bytes())
        assert f"{second}: its header does not make it part 2" in empty_ctl.fail("load", first)
