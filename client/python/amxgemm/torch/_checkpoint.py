"""Fits a module to a model that was loaded from a checkpoint, much as from_pretrained would."""

import copy
import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import NotFoundError
from .._model import Model
from ._inventory import Part
from ._origin import is_from_transformers, settings_of
from ._record import check_same, conflict


def match(model: nn.Module, parts: list[Part], stored: Model) -> list[Part]:
    """The parts, each with its `source` in the stored model, or else with values of its own."""
    if any(part.tensor.is_meta for part in parts):
        _check_config(model, stored)
    sources = _sources(model, {path for part in parts for path in part.places}, stored)
    matched = [piece for part in parts for piece in _untie(part, sources)]
    for part in matched:
        if part.source is None:
            part.layout = None
        else:
            _check_fit(part, part.source, stored)
    if not any(part.layout for part in matched):
        wanted = next(part.path for part in parts if part.layout)
        example = next(iter(stored), "nothing")
        raise conflict(stored.name, f"it has {example} and the like, and this one {wanted}")
    for part in matched:
        if part.source is None and part.tensor.is_meta:
            part.tensor = _initial_value(model, part, stored.name)
    return matched


def _check_config(model: nn.Module, stored: Model) -> None:
    if not is_from_transformers(model) or "config.json" not in stored.metadata:
        return
    config: Any = model.config
    try:
        saved = json.loads(stored.metadata["config.json"])
        kind = saved.get("model_type", config.model_type)
    except (ValueError, AttributeError):
        raise conflict(stored.name, "its config.json is no JSON object") from None
    if kind != config.model_type:
        raise conflict(stored.name, f"it is a {kind}, and this one a {config.model_type}")
    unnamed = {"config._name_or_path": ""}
    held = settings_of(type(config).from_dict(saved))
    check_same(stored.name, held | unnamed, settings_of(config) | unnamed)


def _sources(model: nn.Module, paths: set[str], stored: Model) -> dict[str, str]:
    """The entry for each path that has one. Either side may lack the base model's prefix."""
    rename = _renamer(model)
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    sources: dict[str, str] = {}
    for name in stored:
        if (renamed := rename(name)) is None:
            continue
        forms = (
            form
            for key in (renamed, name)
            for form in (key, key.removeprefix(prefix), prefix + key)
        )
        path = next((form for form in forms if form in paths), None)
        if path is not None and (path not in sources or path == name):
            sources[path] = name
    return sources


def _renamer(model: nn.Module) -> Callable[[str], str | None]:
    """A checkpoint's name as transformers has it today; None if it also rearranges the values."""
    if not is_from_transformers(model):
        return lambda name: name
    try:
        from transformers import conversion_mapping, core_model_loading
    except ImportError:  # before its version 5, modules were named as checkpoints are
        return lambda name: name
    loading: Any = core_model_loading
    steps = conversion_mapping.get_model_conversion_mapping(model)  # type: ignore[arg-type]
    renamings = [step for step in steps if isinstance(step, loading.WeightRenaming)]
    converters = [step for step in steps if isinstance(step, loading.WeightConverter)]

    def rename(name: str) -> str | None:
        renamed, converter = loading.rename_source_key(name, renamings, converters)
        return None if converter else str(renamed)

    return rename


def _untie(part: Part, sources: dict[str, str]) -> Iterator[Part]:
    """A checkpoint has one of a tied tensor's places, or several; and then they may differ."""
    found = [sources[path] for path in part.places if path in sources and part.is_saved]
    if not found:
        yield Part(part.tensor, part.places, part.layout)
    for source in found:
        places = {
            path: place
            for path, place in part.places.items()
            if sources.get(path, found[0]) == source
        }
        yield Part(part.tensor, places, part.layout, source)


def _check_fit(part: Part, source: str, stored: Model) -> None:
    entry = stored.entries[source]
    if entry.shape != part.tensor.shape:
        shapes = f"{list(entry.shape)} there, and {list(part.tensor.shape)} here"
        raise conflict(stored.name, f"{source} is {shapes}")
    if entry.kind != "weight":
        part.layout = None
    elif part.layout and part.layout != entry.layout:
        raise conflict(
            stored.name,
            f"{source} has the layout {entry.layout} there, and its layer needs {part.layout}, as"
            " loading the whole folder without --layout gives it",
        )


def _initial_value(model: nn.Module, part: Part, name: str) -> Tensor:
    """Of a buffer that no checkpoint has, such as rotary frequencies."""
    path, (module, attribute) = next(iter(part.places.items()))
    if part.is_saved:
        raise NotFoundError(f"the model {name!r} has no {path}, and ours is on the meta device")

    steps = path.split(".")
    lineage = [model.get_submodule(".".join(steps[:depth])) for depth in range(len(steps))]
    owner: Any = next(filter(is_from_transformers, reversed(lineage)), None)

    def initialised(filling: int) -> Tensor:
        twin = copy.deepcopy(module)
        for key, tensor in (vars(twin) | twin._buffers).items():
            if isinstance(tensor, Tensor) and tensor.is_meta:
                setattr(twin, key, torch.full_like(tensor, filling, device="cpu"))
        with torch.device("cpu"):  # even within a block that builds on the meta device
            owner._init_weights(twin)
        value: Tensor = getattr(twin, attribute)
        return value

    # What depends on the filling was not set, or was set by chance.
    if owner is None or not torch.equal(value := initialised(0), initialised(1)):
        raise NotFoundError(
            f"{path} is in no checkpoint, and has no values on the meta device; build its module"
            " on the CPU, as accelerate.init_empty_weights does with buffers"
        )
    return value
