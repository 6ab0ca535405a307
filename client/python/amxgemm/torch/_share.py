"""Puts a model's values in the daemon, and makes the model use them there."""

import contextlib
import copy
from collections.abc import Collection
from typing import NamedTuple, TypeVar

from torch import Tensor, nn

from .._client import Client, connect
from .._description import default_group_size
from .._errors import Error, ExistsError, InvalidError, NotFoundError
from .._library import DType, libc
from .._weight import WeightInfo
from ._inventory import Entry, is_linear, take_inventory
from ._layers import PerThread, SharedLinear, SharedWeight, refuse_state_dict
from ._origin import origin_of
from ._shelf import CLAIM, SEAL, Shelf
from ._tensor import from_bytes, to_bytes

Model = TypeVar("Model", bound=nn.Module)


class _Options(NamedTuple):
    store_as: DType | None = None
    group_size: int = 0
    activation_bits: int | None = None

    def record(self) -> dict[str, str]:
        bits = {"activation_bits": str(self.activation_bits)} if self.activation_bits else {}
        return {"store_as": str(self.store_as), "group_size": str(self.group_size), **bits}


def share(
    model: Model,
    name: str,
    *,
    store_as: DType | None = None,
    group_size: int | None = None,
    activation_bits: int | None = None,
    exclude: Collection[str] = (),
    client: Client | None = None,
) -> Model:
    """Moves the weights of each nn.Linear, Conv1D and nn.Embedding to the daemon, for inference.

    The first process to use `name` stores the model there. Later ones are checked against it, and
    get ExistsError if their model or options differ. A model on the meta device gets all of its
    values from the daemon. The model is changed in place, only on success, and returned.

    `store_as`, `group_size` and `activation_bits` are those of `Client.register`, for the weights
    that are multiplied. `exclude` has glob patterns for modules to leave alone. Each thread that
    runs the model connects as `client` did, or by default as `amxgemm.connect()` does.
    """
    if not name:
        raise InvalidError("the name is empty")
    entries = take_inventory(model, [exclude] if isinstance(exclude, str) else exclude)
    if not any(entry.layout for entry in entries):
        raise InvalidError("the model has no nn.Linear, Conv1D or nn.Embedding to share")
    if group_size is None:
        group_size = default_group_size(store_as)
    shelf = Shelf(client or connect(), name)
    options = _Options(store_as, group_size, activation_bits)
    weights = _find_or_store(shelf, entries, origin_of(model), options)
    _attach(shelf, entries, weights)
    entries.clear()  # the last references to the model's own weights
    libc.malloc_trim(0)  # or glibc would keep the memory of all but the largest
    model.eval()
    return model


def unshare(name: str, *, client: Client | None = None) -> None:
    """Drops a model from the daemon. Processes that still run it get NotFoundError."""
    shelf = Shelf(client or connect(), name)
    if not shelf.has(CLAIM):
        raise NotFoundError(f"the daemon has no model named {name!r}")
    shelf.clear()


def _find_or_store(
    shelf: Shelf, entries: list[Entry], origin: dict[str, str], options: _Options
) -> dict[str, WeightInfo]:
    has_all_values = not any(entry.tensor.is_meta for entry in entries)
    if not has_all_values and not shelf.has(SEAL):
        raise NotFoundError(
            f"the daemon has no model named {shelf.name!r}, and this one is on the meta device;"
            " share a model that has its weights first"
        )
    claim = {
        "options": options.record(),
        "tensors": {entry.path: entry.describe() for entry in entries},
    }
    was_free = not shelf.has(CLAIM)
    shelf.offer_record(CLAIM, claim)
    shelf.check_same(shelf.get_record(CLAIM), claim)

    try:
        for entry in entries:
            if not entry.tensor.is_meta:
                _store(shelf, entry, options)
    except ExistsError:
        raise
    except Error:
        with contextlib.suppress(Error):  # a bad option or a full daemon leaves the name free
            if was_free and not shelf.has(SEAL):
                shelf.clear()
        raise
    weights = {entry.path: shelf.lookup(entry.path) for entry in entries}
    hashes = {path: f"hashed to {weight.content_hash.hex()}" for path, weight in weights.items()}
    seal = {"origin": origin, "hashes": hashes}
    if has_all_values:
        shelf.offer_record(SEAL, seal)
        del seal["origin"]  # the same values are the same model, wherever they came from
    shelf.check_same(shelf.get_record(SEAL), seal)
    return weights


def _store(shelf: Shelf, entry: Entry, options: _Options) -> None:
    """If the tensor is there already, this only compares hashes."""
    if not entry.is_multiplied:  # a table that is only read gains no speed from losing precision
        options = _Options()
    try:
        if entry.layout:
            shelf.client.register(
                entry.tensor.detach().contiguous(),
                shelf.name_of(entry.path),
                layout=entry.layout,
                **options._asdict(),
            )
        else:
            shelf.put_bytes(entry.path, to_bytes(entry.tensor))
    except ExistsError:
        raise shelf.conflict(f"{entry.path} has other values there") from None
    except Error as error:
        raise type(error)(f"{entry.path}: {error}") from None


def _attach(shelf: Shelf, entries: list[Entry], weights: dict[str, WeightInfo]) -> None:
    """Even local tensors that have values are replaced: they may keep a whole checkpoint mapped."""
    local = PerThread(copy.copy(shelf.client))  # a copy, so as not to keep its connection open
    replacements = [_replacement(shelf, entry, weights[entry.path], local) for entry in entries]
    for entry, replacement in zip(entries, replacements, strict=True):
        for module, attribute in set(entry.places.values()):
            if entry.layout:
                delattr(module, attribute)  # so that it is no longer a parameter
                module.register_state_dict_pre_hook(refuse_state_dict)  # type: ignore[no-untyped-call]
                if is_linear(module):
                    module.__class__ = SharedLinear
            setattr(module, attribute, replacement)


def _replacement(shelf: Shelf, entry: Entry, stored: WeightInfo, local: PerThread) -> Tensor:
    old = entry.tensor
    if entry.layout:
        return SharedWeight(entry.path, old.shape, old.dtype, stored, local)
    new = from_bytes(shelf.get_bytes(stored)[: old.nbytes], old.shape, old.dtype)
    return nn.Parameter(new, requires_grad=False) if isinstance(old, nn.Parameter) else new
