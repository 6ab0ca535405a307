"""Deals with the entries of a stored model for which a module without values has no place."""

import json
import re
import warnings
from typing import Any

from torch import nn

from .._client import Client
from .._errors import InvalidError, UnsupportedError
from .._model import Model
from ._checkpoint import forms_of
from ._inventory import Part
from ._record import conflict, record_of, sources_in
from ._values import read

_ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_PREFIXES = "base_model.", "prompt_embeddings"  # as PEFT saves them
_ONCE_SAVED = r"rotary_emb\.inv_freq|(^|\.)(position_ids|masked_bias)$"
_NAMED = 3


def adapter_of(stored: Model) -> list[str]:
    """The entries of a PEFT adapter that was beside the checkpoint."""
    has_adapter = _ADAPTER_CONFIG in stored.metadata
    return [name for name in stored if has_adapter and name.startswith(_ADAPTER_PREFIXES)]


def apply_adapter(model: Any, stored: Model, client: Client) -> None:
    """As transformers does for such a folder."""
    try:
        import peft
    except ImportError:
        raise UnsupportedError(f"{stored.name!r} has an adapter, which needs peft") from None
    try:
        config = peft.PeftConfig.from_peft_type(**json.loads(stored.metadata[_ADAPTER_CONFIG]))
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidError(f"{_ADAPTER_CONFIG} of {stored.name!r} is not PEFT's: {error}") from None
    values = {name: read(client, stored, name, model.dtype) for name in adapter_of(stored)}
    outcome = model.load_adapter(peft_config=config, adapter_state_dict=values)
    for key in sorted({*outcome.missing_keys, *outcome.unexpected_keys}):
        raise InvalidError(f"the adapter of {stored.name!r} does not fit this model, as at {key}")


def check_leftovers(
    model: nn.Module, parts: list[Part], stored: Model, is_same_class: bool
) -> None:
    """The class that was shared must take all that it had then.

    Another class, like the reader of a checkpoint, may lack whole components such as a head. For
    anything else it gets a warning, as from transformers.
    """
    used = {name for part in parts for block in part.entries for name in block}
    places = {form for part in parts for path in part.places for form in forms_of(model, path)}
    record = record_of(stored)
    held = sources_in(record) if record else {}
    used |= {held.get(place, place) for place in places} | set(adapter_of(stored))
    names = [name for name in stored if name not in used]
    if record and is_same_class:
        for name in names:
            if stored.entries[name].kind == "weight" or not _is_cache(model, name):
                raise conflict(stored.name, f"{name} is there, and absent here")
        return

    def component(path: str) -> str:
        return min(forms_of(model, path), key=len).partition(".")[0]

    components = {component(path) for part in parts for path in part.places}
    harmless = "|".join(
        [_ONCE_SAVED, *(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())]
    )
    names = [
        name for name in names if component(name) in components and not re.search(harmless, name)
    ]
    if names:
        warnings.warn(
            f"{type(model).__name__} does not use some tensors of {stored.name!r} ({len(names)} in"
            f" all): {', '.join(names[:_NAMED])}",
            stacklevel=3,
        )


def _is_cache(model: nn.Module, path: str) -> bool:
    """An attribute that a new module has with no tensor, and that a forward pass fills."""
    owner, _, attribute = path.rpartition(".")
    module = dict(model.named_modules(remove_duplicate=False)).get(owner)
    return module is not None and (attribute in vars(module) or attribute in module._buffers)
