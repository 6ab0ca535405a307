"""python -m amxgemm load, on PyTorch's files and on names of the Hub."""

import argparse
import hashlib
import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import torch
from loading import load
from safetensors.torch import load_file, save_file
from small_models import language_model, perceptron

import amxgemm
from amxgemm._convert import convert

COMMIT = "c0ffee" * 6 + "abcd"


def loaded_by_amxgemmctl(daemon, client, *arguments):
    """And dropped again. Equal versions mean equal names, values and metadata."""
    daemon.run("load", *arguments)
    (model,) = client.list_models()
    client.drop_model(model.name)
    return [model]


def to_pickles(folder, shards=1, **options):
    tensors = load_file(folder / "model.safetensors")
    names = [f"pytorch_model-{i + 1:05}-of-{shards:05}.bin" for i in range(shards)]
    places = {key: names[i % shards] for i, key in enumerate(tensors)}
    for name in names:
        shard = {key: tensor for key, tensor in tensors.items() if places[key] == name}
        torch.save(shard, folder / (name if shards > 1 else "pytorch_model.bin"), **options)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    ("shards", "is_zip", "source"),
    [
        (1, True, ""),
        (1, False, "pytorch_model.bin"),
        (3, True, ""),
        (3, False, "pytorch_model.bin.index.json"),
    ],
)
def test_pickles_give_the_same_model(daemon, client, tmp_path, shards, is_zip, source):
    language_model("gpt2").bfloat16().save_pretrained(tmp_path)
    torch.save(argparse.Namespace(), tmp_path / "training_args.bin")
    expected = loaded_by_amxgemmctl(daemon, client, tmp_path, "--store-as=s8")
    to_pickles(tmp_path, shards, _use_new_zipfile_serialization=is_zip)
    files = sorted(tmp_path.iterdir())
    load("--store-as=s8", tmp_path / source)
    assert client.list_models() == expected
    assert sorted(tmp_path.iterdir()) == files


def test_a_missing_shard_fails_the_load_even_with_no_index(client, tmp_path):
    torch.save({"w": torch.ones(2, 2)}, tmp_path / "pytorch_model-00001-of-00002.bin")
    assert "00002-of-00002.bin: this shard is missing" in load(tmp_path, status=1)
    assert client.list_models() == []


def test_safetensors_are_preferred_to_pickles(client, tmp_path):
    save_file({"w": torch.ones(2, 2)}, tmp_path / "model.safetensors")
    torch.save({"stale": torch.ones(2, 2)}, tmp_path / "pytorch_model.bin")
    load(tmp_path, "--name=m")
    assert list(client.open_model("m")) == ["w"]


def test_a_variant_in_a_component(client, tmp_path):
    (tmp_path / "model_index.json").write_text(
        '{"unet": ["diffusers", "UNet"], "vae": [null, null]}'
    )
    (unet := tmp_path / "unet").mkdir()
    torch.save({"w": torch.ones(2, 2)}, unet / "diffusion_pytorch_model.bin")
    torch.save({"w": torch.ones(2, 2).half()}, unet / "diffusion_pytorch_model.fp16.bin")
    load(tmp_path, "--name=m", "--variant=fp16")
    assert client.open_model("m")["unet/w"].dtype == "f16"


@pytest.mark.parametrize("nest", ["state_dict", "model", "model_state_dict", None])
def test_a_trainers_checkpoint(daemon, client, tmp_path, nest):
    model = perceptron()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(32)).sum().backward()
    optimizer.step()
    save_file(model.state_dict(), tmp_path / "last.safetensors")
    expected = loaded_by_amxgemmctl(daemon, client, tmp_path / "last.safetensors")
    rest = {"epoch": 3, "optimizer": optimizer.state_dict()}
    saved = {nest: model.state_dict(), "loss": torch.ones(())} if nest else model.named_parameters()
    torch.save(dict(saved) | rest, tmp_path / "last.pth")
    load(tmp_path / "last.pth")
    assert client.list_models() == expected


def test_views_several_networks_and_a_bare_tensor(client, tmp_path):
    w = torch.arange(12.0).view(3, 4)
    torch.save({"g": {"w": w.T}, "d": {"w": w[1:], "b": w[:, 0].bfloat16()}}, tmp_path / "gan.pt")
    torch.save(w, tmp_path / "table.pt")
    for name in "gan.pt", "table.pt":
        load(tmp_path / name, "--name=m")
    model = client.open_model("m")
    assert list(model) == ["d.b", "d.w", "g.w", "table"]
    assert client.read_rows(model["g.w"], range(4)).tolist() == w.T.tolist()
    assert model["d.b"].tolist() == [0, 4, 8]


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickle_that_would_run_code_is_refused(client, tmp_path, is_zip):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    saved = {"w": torch.ones(2, 2), "x": MakesFolder()}
    torch.save(saved, tmp_path / "m.pt", _use_new_zipfile_serialization=is_zip)
    assert "mkdir) and could run code" in load(tmp_path / "m.pt", status=1)
    assert not (tmp_path / "made").exists() and client.list_models() == []


def test_bad_checkpoints(tmp_path, monkeypatch):
    def refuse(saved, message, size=None):
        torch.save(saved, path := tmp_path / "m.pt", _use_new_zipfile_serialization=False)
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(amxgemm.Error, match=message):
            convert(path, io.BytesIO())

    refuse({"epoch": 1}, "has no tensors")
    refuse({"w": torch.eye(2).to_sparse()}, "w is sparse_coo")
    refuse({"w": torch.eye(20)}, "torch cannot read", size=-9)
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    refuse({"w": torch.eye(2)}, "upgrade to 2.6")


class Hub(BaseHTTPRequestHandler):
    """Serves a folder as the model org/name, and notes which of its files are downloaded."""

    def do_GET(self):
        folder, path = self.server.folder, unquote(urlsplit(self.path).path)
        files = {
            str(file.relative_to(folder)): file.read_bytes()
            for file in folder.rglob("*")
            if file.is_file()
        }
        name = path.split("/", 5)[-1]
        if "org/name/" not in f"{path}/":
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif path.startswith("/api/") and "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
                for name, data in files.items()
            ]
            self.reply(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            info = {"id": "org/name", "sha": COMMIT, "siblings": siblings}
            self.reply(200, json.dumps(info).encode())
        elif name in files:
            self.server.downloads.update([name] if self.command == "GET" else [])
            self.reply(200, files[name], {"ETag": f'"{digest(files[name])}"'})
        else:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for header in dict(
            headers, **{"X-Repo-Commit": COMMIT, "Content-Length": len(body)}
        ).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.downloads = tmp_path / "repository", set()
        for variable in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(variable)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_safetensors", [True, False])
def test_only_what_the_framework_reads_is_downloaded(daemon, client, hub, has_safetensors):
    language_model().save_pretrained(hub.folder)
    expected = loaded_by_amxgemmctl(daemon, client, hub.folder, "--name=org/name", "--prefix=")
    if not has_safetensors:
        to_pickles(hub.folder, 2)
    wanted = {file.name for file in hub.folder.iterdir()}
    (hub.folder / "onnx").mkdir()
    unwanted = "onnx/generation_config.json tf_model.h5 model.fp16.safetensors training_args.bin"
    for name in unwanted.split() + ["pytorch_model.bin"] * has_safetensors:
        (hub.folder / name).write_text("unwanted")
    load("org/name")
    assert (client.list_models(), hub.downloads) == (expected, wanted)
    client.drop_model("org/name")
    load("org/name", HF_HUB_OFFLINE="1")
    assert client.list_models() == expected


def test_the_components_of_a_pipeline_and_their_variants(client, hub):
    wanted = "unet/diffusion_pytorch_model.fp16.safetensors", "text_encoder/model.safetensors"
    unwanted = "unet/diffusion_pytorch_model.safetensors", "model.fp16.safetensors"
    for name in wanted + unwanted:
        (hub.folder / name).parent.mkdir(parents=True, exist_ok=True)
        save_file({"w": torch.ones(2, len(name))}, hub.folder / name)
    index = {"unet": ["diffusers", "UNet"], "text_encoder": ["transformers", "CLIP"], "_v": "1"}
    (hub.folder / "model_index.json").write_text(json.dumps(index))
    (hub.folder / "unet/config.json").write_text("{}")
    load("org/name", "--variant", "fp16", "--revision", "v2")
    assert hub.downloads == {*wanted, "model_index.json", "unet/config.json"}
    assert list(client.open_model("org/name")) == ["text_encoder/w", "unet/w"]


def test_names_that_the_hub_cannot_serve(hub):
    hub.folder.mkdir()
    (hub.folder / "config.json").write_text("{}")
    assert "org/name has no model.safetensors" in load("org/name", status=1)
    assert "org/other is no file or folder, and fetching it failed" in load("org/other", status=1)
