"""A folder is read as its own framework would read it."""

import json
import shlex

import numpy as np
import pytest
from formats import matrix, safetensors
from numpy.testing import assert_array_equal

RIGHT, WRONG = matrix(3, 4), matrix(3, 4, seed=1)
GOOD, STALE = safetensors({"w": RIGHT}), safetensors({"w": WRONG, "stale": WRONG})
PICKLE = b"\x80\2\x8a\n" + bytes(8)
CONFIG = {"config.json": {}}
DIFFUSERS = "diffusion_pytorch_model.safetensors"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / name).write_bytes(data)
    return folder


def index(name, shard, content):
    return {name: {"weight_map": {"w": shard}}, shard: content}


SHARD = "model-00001-of-00001.safetensors"
CHOICES = {
    "a file before an index": {"model.safetensors": GOOD}
    | index("model.safetensors.index.json", SHARD, STALE),
    "an index before its leftovers": index("model.safetensors.index.json", SHARD, GOOD)
    | {"model-00001-of-00002.safetensors": STALE},
    "no variant": {"model.safetensors": GOOD, "model.fp16.safetensors": STALE},
    "not consolidated": {"model.safetensors": GOOD, "consolidated.safetensors": STALE},
    "shards, not consolidated": {SHARD: GOOD, "consolidated.safetensors": STALE},
    "consolidated alone": {"consolidated.safetensors": GOOD, "params.json": {}},
    "a variant alone": {"model.fp16.safetensors": GOOD},
    "no other name": {"model.safetensors": GOOD, "backup.safetensors": STALE} | CONFIG,
    "no pickle": {"model.safetensors": GOOD, "pytorch_model.bin": PICKLE} | CONFIG,
    "the config's": {
        "config.json": {"transformers_weights": "own.safetensors"},
        "own.safetensors": GOOD,
        "model.safetensors": STALE,
    },
    "diffusers' index before its file": {DIFFUSERS: STALE}
    | index(f"{DIFFUSERS}.index.json", "shard.safetensors", GOOD),
    "no copies": {"model.safetensors": GOOD}
    | {f"{copy}/model.safetensors": STALE for copy in ["onnx", "original", "checkpoint-500"]},
}


@pytest.mark.parametrize("case", CHOICES)
def test_leftovers_of_other_saves_are_passed_over(ctl, tmp_path, case):
    ctl.run("load", write(tmp_path, CHOICES[case]))
    assert list(ctl.weights()) == ["w"]
    assert_array_equal(ctl.read("w"), RIGHT)


@pytest.mark.parametrize(
    "files",
    [
        {"model.fp16.safetensors": GOOD, "model.safetensors": STALE},
        index("model.safetensors.index.fp16.json", "a", GOOD) | {"model.safetensors": STALE},
        index(f"{DIFFUSERS}.index.fp16.json", "a", GOOD) | {DIFFUSERS: STALE},
        index(f"{DIFFUSERS}.fp16.index.json", "a", GOOD) | {DIFFUSERS: STALE},
    ],
)
def test_a_variant_is_loaded_if_it_is_asked_for(ctl, tmp_path, files):
    assert 'no variant "bf16"' in ctl.fail("load", write(tmp_path, files), "--variant=bf16")
    ctl.run("load", tmp_path, "--variant=fp16")
    assert_array_equal(ctl.read("w"), RIGHT)


def test_weights_that_are_passed_over_are_named(ctl, tmp_path):
    files = CHOICES["no copies"] | CHOICES["no other name"] | {"head/model.safetensors": STALE}
    assert ctl.run("load", write(tmp_path, files)).stderr.endswith(": backup.safetensors, head/\n")


def test_without_a_config_files_of_other_names_are_parts_of_the_model(ctl, tmp_path):
    write(tmp_path, {"model.safetensors": GOOD, "head.safetensors": safetensors({"h": WRONG})})
    ctl.run("load", tmp_path)
    assert sorted(ctl.weights()) == ["h", "w"]


def test_an_adapter_beside_the_model_is_loaded_too(ctl, tmp_path):
    adapter = {"adapter_config.json": {}, "adapter_model.safetensors": safetensors({"a": WRONG})}
    write(tmp_path, {"model.safetensors": GOOD} | CONFIG | adapter)
    assert "not merged" in ctl.run("load", tmp_path).stderr
    assert sorted(ctl.weights()) == ["a", "w"]


def test_a_folder_of_snapshots_names_them(empty_ctl, tmp_path):
    write(tmp_path, {"final/model.safetensors": GOOD})
    assert "there are weights in final/" in empty_ctl.fail("load", tmp_path)


# ---- Layouts

LAYERS = {name: matrix(4, 4, seed=len(name)) for name in ["h.0.attn.c_proj.weight", "wte.weight"]}


@pytest.mark.parametrize(
    ("config", "options", "transposed"),
    [
        ({"model_type": "gpt2"}, [], [True, False]),
        ({"model_type": "openai-gpt", "seed": 2**70, "limit": np.inf}, [], [True, False]),
        ({"architectures": ["GPT2LMHeadModel"]}, [], [True, False]),
        ({"model_type": "gpt_bigcode"}, [], [False, False]),
        ({"model_type": "gpt2"}, ["--layout=nk"], [False, False]),
        ({"model_type": "gpt2"}, ["--layout=kn"], [True, True]),
    ],
)
def test_gpt2_gets_its_layout_from_its_config(ctl, tmp_path, config, options, transposed):
    write(tmp_path, {"model.safetensors": safetensors(LAYERS), "config.json": config})
    ctl.run("load", tmp_path, *options)
    for (name, w), is_transposed in zip(LAYERS.items(), transposed, strict=True):
        assert_array_equal(ctl.read(name), w.T if is_transposed else w)


def test_only_the_half_that_is_gpt2_is_transposed(ctl, tmp_path):
    tensors = {f"{half}.mlp.c_fc.weight": RIGHT for half in ["encoder", "decoder"]}
    config = {"encoder": {"model_type": "clip"}, "decoder": {"model_type": "gpt2"}}
    ctl.run(
        "load", write(tmp_path, {"model.safetensors": safetensors(tensors), "config.json": config})
    )
    assert_array_equal(ctl.read("encoder.mlp.c_fc.weight"), RIGHT)
    assert_array_equal(ctl.read("decoder.mlp.c_fc.weight"), RIGHT.T)


def test_a_layout_is_not_guessed_from_a_broken_config(empty_ctl, tmp_path):
    write(tmp_path, {"model.safetensors": safetensors(LAYERS), "config.json": b'{"model_type": "g'})
    assert "mend it, or give --layout" in empty_ctl.fail("load", tmp_path)


def test_gpt2_still_loads_in_two_halves(ctl, tmp_path):
    write(
        tmp_path, {"model.safetensors": safetensors(LAYERS), "config.json": {"model_type": "gpt2"}}
    )
    ctl.run("load", tmp_path, "--only=h.*", "--layout=kn")
    ctl.run("load", tmp_path, "--only=w?e.weight")
    assert "all already there" in ctl.run("load", tmp_path).stdout
    assert list(ctl.entries(tmp_path.name)) == ["config.json", *LAYERS]


# ---- Sub-folders


def modules(**types):
    return [
        {"path": "" if path == "_" else path, "type": f"st.{kind}"} for path, kind in types.items()
    ]


SENTENCES = {
    "modules.json": modules(_="Transformer", pool="Pooling", dense="Dense", norm="Normalize"),
    "model.safetensors": GOOD,
    "pool/config.json": {"mean": True},
    "dense/model.safetensors": safetensors({"w": WRONG}),
}


def test_the_modules_of_a_sentence_transformer_are_loaded(ctl, tmp_path):
    assert ctl.run("load", write(tmp_path, SENTENCES), "--name=m").stderr == ""
    assert list(ctl.entries("m")) == ["dense/w", "modules.json", "pool/config.json", "w"]
    assert_array_equal(ctl.read("m/dense/w"), WRONG)


def test_the_routes_of_a_router_are_loaded(ctl, tmp_path):
    files = {
        "modules.json": modules(_="Router"),
        "router_config.json": {"types": {"query": "st.Transformer", "document": "st.Dense"}},
        "query/model.safetensors": GOOD,
        "document/model.safetensors": GOOD,
    }
    ctl.run("load", write(tmp_path, files))
    assert sorted(ctl.weights()) == ["document/w", "query/w"]


def test_each_component_of_a_pipeline_has_its_own_config_and_variant(ctl, tmp_path):
    parts = {name: ["library", "Class"] for name in ["unet", "text", "tokenizer"]}
    files = {
        "model_index.json": {"_class_name": "P", "checker": [None, None], "scale": 2} | parts,
        "single-file-copy.safetensors": STALE,
        f"unet/{DIFFUSERS}": STALE,
        "unet/diffusion_pytorch_model.fp16.safetensors": safetensors({"c_fc.weight": RIGHT}),
        "text/model.safetensors": safetensors({"c_fc.weight": RIGHT}),
        "text/config.json": {"model_type": "gpt2"},
        "tokenizer/merges.txt": b"a b",
    }
    ctl.run("load", write(tmp_path, files), "--variant=fp16", "--name=m")
    assert sorted(ctl.weights()) == ["m/text/c_fc.weight", "m/unet/c_fc.weight"]
    assert "tokenizer/merges.txt" in ctl.entries("m")
    assert_array_equal(ctl.read("m/unet/c_fc.weight"), RIGHT)
    assert_array_equal(ctl.read("m/text/c_fc.weight"), RIGHT.T)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": modules(lost="Dense")}, "lost/: this folder of the model is missing"),
        ({"modules.json": modules(pool="Dense")}, "pool/: the folder has no .safetensors"),
        ({"modules.json": modules(old="Dense"), "old/pytorch_model.bin": PICKLE}, "python -m"),
        ({"modules.json": [{"path": "pool/../.."}]}, "outside the model's folder"),
        ({"modules.json": b'[{"path": '}, "modules.json: it is not valid JSON"),
        ({"model_index.json": {"vae": ["a", "B"]}}, "vae/: this folder of the model is missing"),
    ],
)
def test_a_sub_folder_that_cannot_be_loaded_fails_the_load(empty_ctl, tmp_path, files, message):
    assert message in empty_ctl.fail("load", write(tmp_path, SENTENCES | files))


# ---- What is for Python


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("it's.pt", {"it's.pt": PICKLE}),
        ("m", {"m/pytorch_model.bin": PICKLE}),
        (
            "m",
            {"m/pytorch_model.bin": PICKLE, "m/model.fp16.safetensors": GOOD, "m/config.json": {}},
        ),
        ("a.npz", {"a.npz": b"PK\3\4 arr_0.npy"}),
        ("HuggingFaceTB/SmolLM2-1.7B-Instruct", {}),
        ("gpt2", {}),
    ],
)
def test_the_refusal_gives_the_python_command(empty_ctl, tmp_path, path, files):
    arguments = [path, "--only", "h.* x", "--store-as=s8", "--name", "load"]
    error = empty_ctl.fail("--replace", "load", *arguments, cwd=write(tmp_path, files))
    command = shlex.split(error.split("Load it with: ")[1])
    assert command == ["python", "-m", "amxgemm", "load", "--replace", *arguments]


@pytest.mark.parametrize("path", ["./gpt2", "/no/such", "a/b/c", "model.safetensors"])
def test_a_missing_path_is_not_taken_for_a_name_on_the_hub(empty_ctl, tmp_path, path):
    assert "python" not in empty_ctl.fail("load", path, cwd=tmp_path)
