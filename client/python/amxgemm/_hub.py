"""Downloads those files of a model on the Hugging Face Hub that its framework would."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from ._errors import Error, InvalidError, NotFoundError, UnsupportedError

# The configuration and the tokeniser, which amxgemmctl keeps as metadata.
_SMALL_FILES = (
    "config.json", "*_config.json", "config_sentence_transformers.json", "modules.json",
    "model_index.json", "params.json", "tekken.json", "tokenizer*.json", "tokenizer.model*",
    "vocab*.json", "vocab*.txt", "merges.txt", "special_tokens_map.json", "added_tokens.json",
    "normalizer.json", "*.model", "*.spm", "*.tiktoken", "bpe.codes", "chat_template.jinja",
    "chat_template.json",
)  # fmt: skip
_TEMPLATES = "additional_chat_templates"
# What may hold the weights or list them, in order of preference. A variant goes in the braces.
_WEIGHTS = (
    "model{}.safetensors", "model.safetensors.index{}.json",
    "diffusion_pytorch_model.safetensors.index{}.json", "diffusion_pytorch_model{}.safetensors",
    "pytorch_model{}.bin", "pytorch_model.bin.index{}.json", "diffusion_pytorch_model{}.bin",
    "consolidated{}.safetensors", "consolidated.safetensors.index{}.json",
)  # fmt: skip
_ADAPTERS = "adapter_model.safetensors", "adapter_model.bin"
_FILE_SUFFIXES = {".safetensors", ".gguf", ".npy", ".npz", ".bin", ".pt", ".pth", ".ckpt", ".json"}


def is_hub_name(source: str) -> bool:
    """A mistyped path should not be sent to the Hub, as far as one can tell."""
    return (
        re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source, re.ASCII) is not None
        and PurePath(source).suffix not in _FILE_SUFFIXES
        and not os.path.lexists(source)
    )


def download(name: str, revision: str | None, variant: str | None) -> Path:
    """Returns the folder in the Hub's cache."""
    try:
        snapshot = _Snapshot(name, revision)
        has_weights = snapshot.fetch_model(variant)
    except Error:
        raise
    except ImportError as error:
        raise UnsupportedError(
            f"{name} is no file or folder, and fetching it from the Hub needs huggingface_hub"
            f" ({error}); pip install huggingface_hub"
        ) from None
    except Exception as error:  # its own, those of its HTTP library, and any from malformed JSON
        reason = " ".join(str(error).split())
        raise Error(f"{name} is no file or folder, and fetching it failed: {reason}") from None
    if not has_weights:
        raise NotFoundError(
            f"{name} has no {_weights(variant)[0]} or the like on the Hub; for a file of another"
            f" name, such as a GGUF, run `hf download {name} FILE` and load that"
        )
    return snapshot.folder


def _weights(variant: str | None) -> list[str]:
    return [pattern.format(f".{variant}" if variant else "") for pattern in _WEIGHTS]


class _Snapshot:
    """All of its files are from one commit, which is the name of its folder."""

    def __init__(self, name: str, revision: str | None) -> None:
        import huggingface_hub

        self._hub: Any = huggingface_hub
        self._name = name
        patterns = {"allow_patterns": list(_SMALL_FILES), "ignore_patterns": "*/*"}
        self.folder = Path(self._hub.snapshot_download(name, revision=revision, **patterns))
        try:
            files = self._hub.list_repo_files(name, revision=self.folder.name)
        except Exception as error:  # offline, by choice or not
            print(f"amxgemm: taking {name} from the cache alone: {error}", file=sys.stderr)
            files = [path.relative_to(self.folder) for path in self.folder.rglob("*")]
        self._files = set(map(PurePath, files))

    def fetch_model(self, variant: str | None) -> bool:
        """Returns whether it has any weights."""
        parts = [
            *(name for name, kind in self._json("model_index.json").items() if _is_class(kind)),
            *(module["path"] for module in self._json("modules.json")),
        ]
        found = [self._fetch_part(self._inside(part), variant) for part in parts or [""]]
        return any(found)

    def _fetch_part(self, part: PurePath, variant: str | None) -> bool:
        for file in self._files:
            is_small = file.parent == part and any(map(file.match, _SMALL_FILES))
            if is_small or (file.parent == part / _TEMPLATES and file.suffix == ".jinja"):
                self._fetch(file)
        routes = self._json(part / "router_config.json").get("types", ())
        found = [self._fetch_part(part / self._inside(route), variant) for route in routes]

        # As in diffusers, a component that lacks the variant has its plain weights.
        names = _weights(variant) + (_weights(None) if variant and part.name else [])
        stated = self._json(part / "config.json").get("transformers_weights")
        found.append(self._fetch_first(part, [stated] if stated else names))
        if part / "adapter_config.json" in self._files:
            found.append(self._fetch_first(part, _ADAPTERS))
        return any(found)

    def _fetch_first(self, part: PurePath, names: Sequence[str]) -> bool:
        file = next((part / name for name in names if part / name in self._files), None)
        if file is None:
            return False
        self._fetch(file)
        if file.suffix == ".json":
            for shard in sorted(set(self._json(file)["weight_map"].values())):
                self._fetch(part / self._inside(shard))
        return True

    def _fetch(self, file: PurePath) -> None:
        if not (self.folder / file).exists():
            self._hub.hf_hub_download(self._name, str(file), revision=self.folder.name)

    def _json(self, file: PurePath | str) -> Any:
        path = self.folder / file
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise InvalidError(f"{path} is not valid JSON: {error}") from None

    def _inside(self, name: str) -> PurePath:
        """Such a name comes with the model, so it does not get to lead elsewhere."""
        if (path := PurePath(name)).is_absolute() or ".." in path.parts:
            raise InvalidError(f"{self._name} names {name!r}, which is outside its folder")
        return path


def _is_class(component: object) -> bool:
    """A library and a class; or two nulls, for one that the pipeline goes without."""
    return isinstance(component, list) and len(component) == 2 and all(component)
