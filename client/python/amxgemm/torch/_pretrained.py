"""Builds one of transformers' models from the daemon alone."""

import copy
import json
import sys
from typing import Any

import torch

from .._client import Client, connect
from .._errors import InvalidError, NotFoundError
from .._model import Model
from ._attach import attach, limit_threads
from ._checkpoint import match
from ._inventory import take_inventory
from ._leftovers import adapter_of, apply_adapter, check_leftovers
from ._origin import essence_of
from ._record import conflict, main_dtype, record_of
from ._share import open_or_migrate


def from_pretrained(
    name: str,
    model_class: Any = None,
    *,
    dtype: torch.dtype | None = None,
    config: Any = None,
    threads: int | None = 1,
    client: Client | None = None,
    **options: Any,
) -> Any:
    """The current version of a model that was shared or loaded, without ever holding its weights.

    `model_class` is one of transformers', such as AutoModel, and by default the one that was shared
    or saved; so are `dtype` and `config`. Other keywords, such as attn_implementation, are for its
    `from_config`. `threads` and `client` are as for `share`.
    """
    import transformers

    client = copy.copy(client) if client else connect()
    stored = open_or_migrate(client, name)
    if stored is None:
        raise NotFoundError(f"the daemon has no model named {name!r}")
    limit_threads(threads)
    record = record_of(stored)
    former = config and _former_config(stored, config)
    is_reconfigured = bool(config) and (not former or essence_of(former) != essence_of(config))
    config = config or _config(stored)
    if model_class is None:
        shared = [record["origin"]["the class"]] if record else []
        wanted = shared or config.architectures or ["AutoModel"]
        if (model_class := getattr(transformers, wanted[0], None)) is None:
            raise InvalidError(
                f"{name!r} is a {wanted[0]}, which transformers lacks; pass the class"
            )
    dtype = dtype or (main_dtype(record) if record else config.dtype) or torch.float32
    build = getattr(model_class, "_from_config", None) or model_class.from_config
    with torch.device("meta"):
        model = build(config, dtype=dtype, **options)
        if former and is_reconfigured:
            kept = model.state_dict()
            for path in build(former, dtype=dtype, **options).state_dict():
                if path not in kept:
                    raise conflict(name, f"{path} is there, and this configuration leaves it out")
    if "generation_config.json" in stored.metadata and model.can_generate():
        settings = _settings(stored, "generation_config.json")
        model.generation_config = transformers.GenerationConfig.from_dict(settings)
    has_options = any(not option.endswith("_implementation") for option in options)
    parts = match(model, take_inventory(model, ()), stored, not (is_reconfigured or has_options))
    is_same_class = record is not None and record["origin"]["the class"] == type(model).__qualname__
    check_leftovers(model, parts, stored, is_same_class and not has_options)
    attach(model, parts, stored, client)
    if adapter_of(stored):
        apply_adapter(model, stored, client)
    return model


def _former_config(stored: Model, config: Any) -> Any:
    """The stored one, if it is of the same type."""
    settings = _settings(stored, "config.json") if "config.json" in stored.metadata else {}
    settings.pop("quantization_config", None)
    is_alike = settings.get("model_type") == config.model_type
    return type(config).from_dict(settings) if is_alike else None


def _config(stored: Model) -> Any:
    from transformers import CONFIG_MAPPING

    if "config.json" not in stored.metadata:
        raise NotFoundError(f"the model {stored.name!r} has no config.json; pass config=")
    settings = _settings(stored, "config.json")
    settings.pop("quantization_config", None)  # the daemon deals with that
    record, kind = record_of(stored), str(settings.get("model_type"))
    shared = record and getattr(sys.modules["transformers"], record["origin"]["the class"], None)
    if shared and shared.config_class and shared.config_class.model_type == kind:
        return shared.config_class.from_dict(settings)
    if kind not in CONFIG_MAPPING:
        raise InvalidError(f"{stored.name!r} is a {kind}, which transformers lacks; pass config=")
    return CONFIG_MAPPING[kind].from_dict(settings)


def _settings(stored: Model, file: str) -> dict[str, Any]:
    from transformers import PreTrainedConfig

    try:  # transformers has its own spelling of infinities
        return dict(PreTrainedConfig._decode_special_floats(json.loads(stored.metadata[file])))
    except (ValueError, TypeError):
        raise InvalidError(f"{file} of the model {stored.name!r} is no JSON object") from None
