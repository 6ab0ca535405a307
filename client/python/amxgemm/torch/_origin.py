"""Says where a model came from, without looking at its tensors."""

import json
import os
from pathlib import Path
from typing import Any

from torch import nn

# Loading or generating sets these, and they do not make it another model.
_INCIDENTAL = {"transformers_version", "architectures", "dtype", "torch_dtype", "use_cache"}
_CHECKPOINT_SUFFIXES = {".safetensors", ".bin"}


def is_from_transformers(module: nn.Module) -> bool:
    """Told by name, so that transformers need not be installed."""
    return any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__)


def settings_of(config: Any) -> dict[str, str]:
    return {
        f"config.{key}": json.dumps(value, sort_keys=True, default=str)
        for key, value in config.to_dict().items()
        if key not in _INCIDENTAL
    }


def essence_of(config: Any) -> dict[str, str]:
    """Its settings, wherever it came from and however its weights were stored."""
    return settings_of(config) | {"config._name_or_path": "", "config.quantization_config": ""}


def files_of(model: Any) -> dict[str, str]:
    """What from_pretrained needs besides the tensors."""
    if not is_from_transformers(model):
        return {}
    configs = {
        "config": model.config,
        "generation_config": getattr(model, "generation_config", None),
    }
    return {
        f"{name}.json": config.to_json_string(use_diff=False)
        for name, config in configs.items()
        if config is not None
    }


def origin_of(model: nn.Module) -> dict[str, str]:
    """Its class, and for a model from transformers its configuration and its checkpoint."""
    origin = {"the class": type(model).__qualname__}
    config = getattr(model, "config", None)
    if config is None or not hasattr(config, "name_or_path"):
        return origin

    origin |= settings_of(config)
    origin["config._commit_hash"] = json.dumps(getattr(config, "_commit_hash", None))
    folder = Path(config.name_or_path)
    if os.path.isdir(config.name_or_path):
        origin["config._name_or_path"] = json.dumps(str(folder.resolve()))
        for file in folder.iterdir():
            if file.suffix in _CHECKPOINT_SUFFIXES:
                status = file.stat()
                origin[file.name] = f"{status.st_size} bytes written at {status.st_mtime_ns} ns"
    return origin
