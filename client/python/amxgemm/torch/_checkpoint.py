"""Fits a module to a model in the daemon, much as transformers fits it to a checkpoint."""

import copy
import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._errors import NotFoundError
from .._model import Model
from ._experts import stack_layout
from ._inventory import Part
from ._origin import essence_of, is_from_transformers
from ._record import (
    Record,
    check_same,
    commonest,
    conflict,
    dtypes_in,
    main_dtype,
    record_of,
    sources_in,
)

_NUMBERED = re.compile(r"\.(\d+)(?=\.[^.]+\.weight$)")
_UNNUMBERED = re.compile(r"(?=\.[^.]+\.weight$)")


class _Target(NamedTuple):
    """What a checkpoint's tensor becomes."""

    path: str
    block: int | None = None  # of a stack that is made of several


def match(
    model: nn.Module, parts: list[Part], stored: Model, is_as_stored: bool = True
) -> list[Part]:
    """The parts, each with its entries in the stored model, or else with values of its own.

    What a checkpoint would lack follows from the configuration. So it is taken from a model that
    was shared from Python only if this one `is_as_stored`.
    """
    paths = {path for part in parts for path in part.places}
    stacks: dict[str, list[list[str]]] = {}
    if record := record_of(stored):
        held = sources_in(record)
        found = {path: next(filter(held.__contains__, forms_of(model, path)), "") for path in paths}
        sources = {path: held[form] for path, form in found.items() if form}
    else:
        sources, stacks = _sources(model, paths, stored)
    has_all = record is not None and is_as_stored
    matched = [
        piece
        for part in parts
        for piece in _untie(part, sources if has_all or part.is_saved else {})
    ]
    for part in matched:
        if part.source:
            _check_fit(part, part.source, stored)
        elif part.path in stacks and _is_made_of(part, stacks[part.path], stored):
            part.blocks = stacks[part.path]
        else:
            part.layout = None
    if not any(part.layout for part in matched):
        wanted = next((part.path for part in parts if part.layout), "nothing to share")
        example = next(iter(stored), "nothing")
        raise conflict(stored.name, f"it has {example} and the like, and this one {wanted}")
    for part in matched:
        if not part.entries and part.tensor.is_meta:
            part.tensor = _initial_value(model, part, stored.name)
    if any(part.tensor.is_meta for part in parts):
        _settle_dtypes(model, matched, record)
        for part in matched:  # some layers draw random values even on the meta device
            if part.source and not part.layout and not part.tensor.is_meta:
                empty = part.tensor.detach().to("meta")
                is_parameter = isinstance(part.tensor, nn.Parameter)
                part.tensor = nn.Parameter(empty, requires_grad=False) if is_parameter else empty
    return matched


def forms_of(model: nn.Module, path: str) -> tuple[str, ...]:
    """Either side may lack the base model's prefix."""
    prefix = getattr(model, "base_model_prefix", "")
    return (path, path.removeprefix(f"{prefix}."), f"{prefix}.{path}") if prefix else (path,)


def _settle_dtypes(model: nn.Module, parts: list[Part], record: Record | None) -> None:
    """Loading keeps some tensors of a 16-bit model in f32, and building one does not."""
    dtype = commonest(part.tensor.dtype for part in parts if part.layout)
    if record and main_dtype(record) == dtype:
        recorded = dtypes_in(record)
        for part in parts:
            part.dtype = recorded.get(part.source or "")
        return
    wide = list(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    if dtype == torch.float16:
        wide += getattr(model, "_keep_in_fp32_modules", None) or ()
    for part in parts:
        is_wide = any(re.search(name.replace("*", ".*"), part.path) for name in wide)
        if is_wide and part.tensor.is_floating_point():
            part.dtype = torch.float32


def check_config(model: nn.Module, stored: Model) -> None:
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
    check_same(stored.name, essence_of(type(config).from_dict(saved)), essence_of(config))


def _sources(
    model: nn.Module, paths: set[str], stored: Model
) -> tuple[dict[str, str], dict[str, list[list[str]]]]:
    """The entry for each path that has one, and the blocks for each that has several."""
    rename = _renamer(model)
    sources: dict[str, str] = {}
    pieces: dict[str, dict[int, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for name in stored:
        target = rename(name)
        if name not in paths and len(stored.entries[name].shape) == 3:  # as by --stack-experts
            numbered = rename(_UNNUMBERED.sub(".0", name, count=1))
            target = numbered if numbered and numbered.block is not None else target
        if target is None:
            continue
        forms = *forms_of(model, target.path), *forms_of(model, name)
        path = next((form for form in forms if form in paths), None)
        if path is not None and target.block is not None:
            is_matrix = len(stored.entries[name].shape) == 2
            numbers = _NUMBERED.findall(name) if is_matrix else []
            pieces[path][target.block][int(numbers[0]) if numbers else 0] = name
        elif path is not None and (path not in sources or path == name):
            sources[path] = name
    stacks = {
        path: [[block[e] for e in sorted(block)] for _, block in sorted(blocks.items())]
        for path, blocks in pieces.items()
    }
    return sources, stacks


def _renamer(model: nn.Module) -> Callable[[str], _Target | None]:
    """To transformers' names of today. None if it does more to the values than stack them."""
    if not is_from_transformers(model):
        return _Target
    try:
        from transformers import conversion_mapping, core_model_loading
    except ImportError:  # before its version 5, modules were named as checkpoints are
        return _Target
    loading: Any = core_model_loading
    steps: Any = conversion_mapping.get_model_conversion_mapping(model)  # type: ignore[arg-type]
    renamings = [step for step in steps if isinstance(step, loading.WeightRenaming)]
    converters = [step for step in steps if isinstance(step, loading.WeightConverter)]
    stacking = [(loading.MergeModulelist, 0), (loading.Concatenate, 1)]

    def rename(name: str) -> _Target | None:
        renamed, pattern = loading.rename_source_key(name, renamings, converters)
        if pattern is None:
            return _Target(renamed)
        converter = next(step for step in converters if pattern in step.source_patterns)
        operations = [(type(each), getattr(each, "dim", None)) for each in converter.operations]
        is_stacked = operations in (stacking[:1], stacking)
        return _Target(renamed, converter.source_patterns.index(pattern)) if is_stacked else None

    return rename


def _untie(part: Part, sources: dict[str, str]) -> Iterator[Part]:
    """A checkpoint has one of a tied tensor's places, or several; and then they may differ."""
    found = list(dict.fromkeys(sources[path] for path in part.places if path in sources))
    if not found:
        yield dataclasses.replace(part, source=None)
    for source in found:
        places = {
            path: place
            for path, place in part.places.items()
            if sources.get(path, found[0]) == source
        }
        yield dataclasses.replace(part, places=places, source=source)


def _is_made_of(part: Part, blocks: list[list[str]], stored: Model) -> bool:
    if part.tensor.ndim != 3 or part.layout == "kn":
        return False
    experts, n, k = part.tensor.shape
    channels = n // len(blocks)
    forms = (1, (experts, channels, k)), (experts, (channels, k))
    return all(
        (len(block), entry.shape) in forms and (entry.kind, entry.layout) == ("weight", "nk")
        for block in blocks
        for entry in map(stored.entries.__getitem__, block)
    )


def _check_fit(part: Part, source: str, stored: Model) -> None:
    if source not in stored:
        raise conflict(stored.name, f"{source} has been dropped from it")
    entry, shape = stored.entries[source], as_given(stored, source, part).shape
    if entry.shape != shape:
        raise conflict(
            stored.name, f"{source} is {list(entry.shape)} there, and {list(shape)} here"
        )
    if entry.kind != "weight":
        part.layout = None
    elif part.layout and part.layout != entry.layout and not is_turned(stored, source, part):
        raise conflict(
            stored.name,
            f"{source} has the layout {entry.layout} there, and its layer needs {part.layout}, as"
            " loading the whole folder without --layout gives it",
        )


def as_given(stored: Model, source: str, part: Part) -> Tensor:
    """The part's tensor, in the shape that its entry has."""
    return part.tensor.mT if is_turned(stored, source, part) else part.tensor


def is_turned(stored: Model, source: str, part: Part) -> bool:
    """MXFP4 checkpoints have experts as n x k, which gpt-oss's layers have as k x n."""
    is_kn = any(stack_layout(*place) == "kn" for place in part.places.values())
    entry = stored.entries[source]
    return is_kn and entry.layout == "nk" and entry.type not in ("F32", "BF16", "F16")


def _initial_value(model: nn.Module, part: Part, name: str) -> Tensor:
    """Of a buffer that no checkpoint has, such as rotary frequencies."""
    path, (module, attribute) = next(iter(part.places.items()))
    if part.is_saved:
        raise NotFoundError(
            f"the model {name!r} has no {path}, and ours is on the meta device; if transformers"
            " makes that as it loads the checkpoint, share the model from Python"
        )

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
