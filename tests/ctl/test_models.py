"""What a load's model holds, what it is called, and how it is looked at and dropped."""

import json

import numpy as np
import pytest
from exposition import scrape
from formats import from_bf16, matrix, save, to_bf16
from numpy.testing import assert_array_equal
from service import ALICE, serve, user


def checkpoint(folder, names="ab", seed=0, **config):
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: matrix(4, 4, seed=seed + ord(name)) for name in names}
    save(folder / "model.safetensors", tensors | {"norm": np.float32([seed, len(names)])})
    (folder / "config.json").write_text(json.dumps({"names": names, **config}))
    return folder


# ---- Entries


def test_every_tensor_is_kept_as_it_is(ctl, tmp_path):
    w = matrix(5, 3)
    tensors = {
        "scalar": np.array(1.1, np.float64),
        "norm": to_bf16(matrix(1, 1_100_000)[0]),  # more than one batch
        "conv": w.astype(np.float16)[None, None],
        "empty": w[:0],
        "position_ids": w.astype(np.int64) << 40,
        "mask": w > 0,
    }
    ctl.run("load", save(tmp_path / "m", tensors | {"w": w}), "--name=m", "--store-as=s8")
    assert list(ctl.weights()) == ["m/w"]
    for name, tensor in tensors.items():
        expected = from_bf16(tensor) if name == "norm" else tensor
        assert_array_equal(ctl.read(f"m/{name}"), expected, strict=True)


def test_only_known_files_become_metadata(ctl, tmp_path):
    known = ["chat_template.jinja", "generation_config.json", "merges.txt", "tokenizer.model"]
    known += ["additional_chat_templates/tools.jinja", "tokenizer.json"]
    folder = checkpoint(tmp_path / "m")
    (folder / "additional_chat_templates").mkdir()
    for name in [*known, "credentials.json", "notes.txt", "._config.json"]:
        (folder / name).write_bytes(b"\xff\0" + name.encode())
    ctl.run("load", folder)
    assert set(ctl.entries("m")) == {*known, "a", "b", "norm", "config.json"}
    for name in known:
        ctl.run("read", "--model=m", name, tmp_path / "out")
        assert (tmp_path / "out").read_bytes() == (folder / name).read_bytes()


def test_read_asks_which_model_if_two_have_the_name(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path / "m", "a"))
    ctl.run("load", checkpoint(tmp_path / "n", "bc"))
    assert "give --model" in ctl.fail("read", "norm", tmp_path / "out")
    assert ctl.read("n/norm").tolist() == [0, 2]


def test_matmul_takes_the_names_that_read_does_and_says_what_is_no_weight(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path / "m"))
    assert_array_equal(ctl.matmul("m/a", matrix(2, 4)), ctl.matmul("a", matrix(2, 4)))
    assert '"m/norm" is a plain tensor' in ctl.fail("matmul", "m/norm", "a.npy", "c.npy")
    assert "is metadata" in ctl.fail("matmul", "m/config.json", "a.npy", "c.npy")


# ---- Names

SNAPSHOT = "hub/models--org--a-b/snapshots/0123abc"


@pytest.mark.parametrize(
    ("folder", "arguments", "name", "prefix"),
    [
        ("m", ["."], "m", ""),
        ("m", ["../m//"], "m", ""),
        ("m", ["model.safetensors"], "m", ""),
        ("m", [".", "--prefix=p/"], "p", "p/"),
        ("m", [".", "--prefix=/"], "m", "/"),
        ("m", [".", "--name=n"], "n", "n/"),
        ("m", [".", "--name=n", "--prefix="], "n", ""),
        ("caf\udce9", ["."], "caf_", ""),
        (SNAPSHOT, ["."], "org/a-b", ""),
        (f"{SNAPSHOT}/vae", ["model.safetensors"], "org/a-b/vae", ""),
    ],
)
def test_the_name_and_prefix_have_defaults(ctl, tmp_path, folder, arguments, name, prefix):
    ctl.run("load", *arguments, cwd=checkpoint(tmp_path / folder, "a"))
    assert list(ctl.models()) == [name]
    assert list(ctl.weights()) == [f"{prefix}a"]


@pytest.mark.parametrize("path", ["mine", "mine/", "mine/model.safetensors"])
def test_a_link_to_a_snapshot_keeps_its_own_name(ctl, tmp_path, path):
    (tmp_path / "mine").symlink_to(checkpoint(tmp_path / SNAPSHOT))
    ctl.run("load", path, cwd=tmp_path)
    assert list(ctl.models()) == ["mine"]


@pytest.mark.parametrize("options", [[], ["--replace"], ["--prefix=model/", "--replace"]])
def test_a_made_up_name_never_takes_another_models(ctl, tmp_path, options):
    for _ in range(2):
        ctl.run("load", checkpoint(tmp_path / "x/model", "ab"), *options)
        second = ctl.run("load", checkpoint(tmp_path / "y/model", "cde"), *options)
        assert 'this one is "model-2"' in second.stderr
    assert {name: m["weights"] for name, m in ctl.models().items()} == {"model": 2, "model-2": 3}


def test_other_metadata_fails_a_load_only_under_a_given_name(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path / "m"))
    checkpoint(tmp_path / "m", edited=True)
    assert "--replace" in ctl.fail("load", tmp_path / "m", "--name=m", "--prefix=")
    assert 'as "m-2"' in ctl.run("load", tmp_path / "m").stdout


def test_arrays_under_one_prefix_extend_one_model(ctl):
    for name in "abc":
        ctl.load_array(name, matrix(2, 2, seed=ord(name)), "--prefix=p/")
    ctl.load_array("b", matrix(2, 2), "--prefix=p/", "--replace")
    assert list(ctl.entries("p")) == ["a", "b", "c"]
    assert_array_equal(ctl.read("p/b"), matrix(2, 2))


# ---- Replacing


def test_a_whole_checkpoint_replaces_all_and_a_part_only_its_own(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path / "1", "abc"), "--prefix=m/")
    new = checkpoint(tmp_path / "2", "abd", seed=1)
    assert "into" in ctl.run("load", new, "--prefix=m/", "--replace", "--only=a").stdout
    assert sorted(ctl.weights()) == ["m/a", "m/b", "m/c"]
    assert "in place of" in ctl.run("load", new, "--prefix=m/", "--replace").stdout
    assert sorted(ctl.weights()) == ["m/a", "m/b", "m/d"]
    assert ctl.read("m/norm").tolist() == [1, 3]


def test_replacing_from_another_folder_frees_the_old_model(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path / "monday"))
    error = ctl.fail("load", checkpoint(tmp_path / "tuesday", seed=5))
    assert 'in the model "monday"' in error
    assert error.index("--name or --prefix") < error.index("replace")
    assert 'dropped the model "monday"' in ctl.run("load", tmp_path / "tuesday", "--replace").stdout
    assert list(ctl.models()) == ["tuesday"]


@pytest.mark.parametrize("scope", [[], ["--public"]])
def test_a_replacement_names_each_model_that_it_harms_and_no_other(ctl, tmp_path, scope):
    def load(name, *arguments, **options):
        folder = checkpoint(tmp_path / name, *arguments, **options)
        return ctl.run("load", folder, "--replace", *scope).stdout.splitlines()[1:]

    ctl.run("load", checkpoint(tmp_path / "apart"), "--name=apart", *scope)
    assert load("abc", "abc") == load("ad", "ad") == load("b", "b") == load("e", "e") == []
    assert load("new", "ab", seed=5) == [
        'took 2 weight names from the model "abc"',
        'took 1 weight name from the model "ad"',
        'dropped the model "b": this one has all its weights\' names',
    ]
    assert load("new", "ab", seed=9) == []
    assert set(ctl.models()) == {"apart", "abc", "ad", "e", "new"}


def test_a_whole_checkpoint_says_that_it_leaves_an_extension(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path / "m"), "--name=m")
    assert ctl.load_array("extra", matrix(2, 2), "--name=m").stderr == ""
    assert "keeps 1 entry that" in ctl.run("load", tmp_path / "m", "--name=m").stderr
    assert "extra" in ctl.entries("m")
    assert ctl.run("load", tmp_path / "m", "--name=m", "--replace").stderr == ""
    assert "extra" not in ctl.entries("m")


# ---- Views


def test_models_and_show_describe_a_model(ctl, tmp_path):
    assert ctl.run("models").stdout == "0 models\n"
    ctl.run("load", checkpoint(tmp_path, "a"), "--name=m", "--store-as=f16", "--layout=kn")
    model, shown = ctl.models()["m"], json.loads(ctl.run("show", "m", "--json").stdout)
    assert all(model[key] == shown[key] for key in ["version", "prefix", "bytes", "public"])
    assert model["bytes"] == sum(entry["bytes"] for entry in shown["entries"])

    heading, row, _ = ctl.run("models").stdout.splitlines()
    assert row.split()[:4] == ["m", "m/", "3", "1"]
    assert heading.index("VERSION") == row.index(model["version"])
    assert [line.split() for line in ctl.run("show", "m").stdout.splitlines()[1:-1]] == [
        ["a", "weight", "F32", "f16", "kn", "4.0", "KiB", "4", "x", "4"],
        ["config.json", "metadata", "-", "-", "-", "14", "B", "-"],
        ["norm", "tensor", "F32", "-", "-", "8", "B", "2"],
    ]


def test_shared_content_is_counted_once_everywhere(ctl, tmp_path):
    base = {"w": matrix(512, 512)}
    ctl.run("load", save(tmp_path / "base", base), "--name=base")
    tuned = save(tmp_path / "tuned", base | {"head": matrix(512, 512, seed=1)})
    assert (
        '(2.0 MiB) as "tuned", 1.0 MiB already there'
        in ctl.run("load", tuned, "--name=tuned").stdout
    )
    assert ctl.run("list").stdout.endswith("3 weights, 2.0 MiB\n")
    assert "saves 1.0 MiB" in " ".join(ctl.start("doctor").communicate()[0].split())
    shared = {s.labels["name"]: s.value for s in scrape(ctl).find("model_shared_bytes")}
    assert shared == dict.fromkeys(["base", "tuned"], ctl.weights()["base/w"]["packed_bytes"])
    assert "tuned/w (shared)" in ctl.run("top", "--count=1", "--interval=0.01").stdout


def test_ready_succeeds_only_with_every_model(ctl, tmp_path):
    ctl.run("ready")
    ctl.run("load", checkpoint(tmp_path), "--name=m")
    assert ctl.run("ready", "m").stdout == ""
    assert '"other"' in ctl.fail("ready", "m", "other")


@pytest.mark.parametrize("words", [["m"], ["--model", "m"], ["m/a", "m/b"]])
def test_a_dropped_model_leaves_nothing(ctl, tmp_path, words):
    ctl.run("load", checkpoint(tmp_path), "--name=m")
    ctl.run("drop", *words)
    assert (ctl.models(), ctl.weights()) == ({}, {})
    ctl.fail("drop", *words)


def test_a_dropped_weight_can_be_loaded_again_in_any_form(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path), "--prefix=m/")
    for options in [[], ["--only=a", "--layout=kn"]]:
        ctl.run("drop", "m/a")
        ctl.run("load", tmp_path, "--prefix=m/", *options)
        assert {name: model["entries"] for name, model in ctl.models().items()} == {"m": 4}


def test_a_weight_is_dropped_before_a_model_of_its_name(ctl, tmp_path):
    ctl.run("load", checkpoint(tmp_path / "a"))
    ctl.run("drop", "a")
    assert list(ctl.weights()) == ["b"]
    ctl.run("drop", "a")
    assert ctl.models() == {}


def test_others_read_a_public_model_but_cannot_drop_it(ctl):
    ctl.admit_other_users()
    ctl.run("load", checkpoint(ctl.folder / "m"), "--public")
    assert (
        ctl.run("read", "m/config.json", "/dev/stdout", **user(ALICE)).stdout == '{"names": "ab"}'
    )
    assert 'cannot drop "m"' in ctl.fail("drop", "m", **user(ALICE))


def test_a_damaged_state_file_is_reported_and_mended_by_a_load(build, tmp_path):
    (tmp_path / "m").mkdir()
    save(tmp_path / "m/model.safetensors", {"w": matrix(512, 512)})
    with serve(build, "--state-dir", tmp_path / "state") as ctl:
        ctl.run("load", tmp_path / "m")
        ctl.crash()
        largest = max((tmp_path / "state").rglob("*"), key=lambda path: path.stat().st_size)
        data = bytearray(largest.read_bytes())
        data[len(data) // 2] ^= 1
        largest.write_bytes(data)
        ctl.restart()
        ctl.await_checks()

        assert '"m"' in ctl.fail("ready", "m") and '"m"' in ctl.fail("show", "m")
        assert ctl.models()["m"]["damaged"]
        assert '"m", of user' in " ".join(ctl.run("doctor", status=1).stdout.split())
        assert ctl.run("load", tmp_path / "m").stdout.endswith('as "m", now mended\n')
        ctl.run("ready", "m")
        assert "problem" not in [each["verdict"] for each in findings(ctl, "state")]


def findings(ctl, *checks):
    everything = json.loads(ctl.start("doctor", "--json").communicate()[0])
    return [each for each in everything if each["check"] in checks]


def test_a_model_with_no_room_is_not_called_damaged(build, tmp_path):
    with serve(build, "--state-dir", tmp_path / "state") as ctl:
        ctl.run("load", save(tmp_path / "m", {"w": matrix(1024, 512)}))
        ctl.command += ["--memory-limit", "1M"]
        ctl.restart()
        for table in "models", "list":
            assert ctl.run(table).stdout.splitlines()[1].split()[-1] == "unloaded"
        text = str(findings(ctl, "state", "weights", "models"))
        assert '"m", of user' in text and "is not served for lack of memory" in text
        assert "0 models can be opened" in text
        assert "is damaged" not in text and "drop" not in text.lower()


def test_a_lost_model_is_a_problem(build, tmp_path):
    with serve(build, "--state-dir", tmp_path / "state") as ctl:
        ctl.run("load", checkpoint(tmp_path / "m"))
        ctl.crash()
        [record] = (tmp_path / "state").glob("*.record")
        record.write_bytes(record.read_bytes()[:20])
        ctl.restart()
        [problem] = (each for each in findings(ctl, "state") if each["verdict"] == "problem")
        assert "were lost" in problem["finding"] and problem["advice"][0].startswith("Load again")
